"""The host's side of Gluon for NVIDIA's GPUs."""

from tegula.gluon.nvidia import hopper

__all__ = ["hopper"]
