"""`tl.extra`: libdevice, and what is particular to CUDA."""

from tegula.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]
