"""What each generation of NVIDIA's GPUs adds."""

from tegula.language.gluon.nvidia import ampere, hopper

__all__ = ["ampere", "hopper"]
