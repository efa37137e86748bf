"""Wraps the native launcher as a built-in function."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from tegula.backends.native.support import load_support
from tegula.runtime.fast_launch.machine import launcher_module

_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _definition() -> _MethodDefinition:
    library = load_support(launcher_module, ["launch"], f"{sys.version} {object.__basicsize__}")
    definition = _MethodDefinition(b"launch", library["launch"], _FASTCALL_WITH_KEYWORDS, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Functions read it until the very end of the process.
    return definition


def make_launcher(recipes: list[Any], slow: Callable[..., Any]) -> Callable[..., Any]:
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return prototype(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(_definition()), (recipes, slow), None)
