"""Libraries of functions."""

from tegula.language.extra import libdevice

__all__ = ["libdevice"]
