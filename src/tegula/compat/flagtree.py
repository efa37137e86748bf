"""What FlagTree adds to Triton's modules, apart from TLE."""

from __future__ import annotations

from tegula import settings


def __getattr__(name: str) -> str:
    if name != "FLAGTREE_BACKEND":
        raise AttributeError(name)
    return settings.vendor()
