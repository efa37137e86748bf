"""TLE, FlagTree's extensions to the tile language. Kernels use `tegula.tle.language`; its names are here too."""

import sys
from typing import Any

from tegula.language import tle as language
from tegula.language.tle import dsa, gpu
from tegula.tle import raw
from tegula.tle.primitives import (
    TLE_PRIMITIVES,
    TLEUnsupportedPrimitiveError,
    get_supported_primitives,
    is_primitive_supported,
    primitive_name,
    require_tle,
)

__all__ = [
    "TLE_PRIMITIVES",
    "TLEUnsupportedPrimitiveError",
    "dsa",
    "get_supported_primitives",
    "gpu",
    "is_primitive_supported",
    "language",
    "primitive_name",
    "raw",
    "require_tle",
]

# So that `import tegula.tle.language.gpu` finds the modules that are already loaded.
sys.modules.update(
    {f"{__name__}.language{part}": getattr(language, part[1:], language) for part in ("", ".gpu", ".dsa", ".raw")}
)


def __getattr__(name: str) -> Any:
    return getattr(language, name)
