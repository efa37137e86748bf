"""Small internals of Triton's that PyTorch imports."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tegula.language.function import SourceFunction
from tegula.runtime.arrays import ELEMENTS, spelled_element
from tegula.runtime.jit import JITFunction
from tegula.runtime.parameters import KernelParam
from tegula.runtime.source import type_text
from tegula.runtime.specialization import Launch, argument_of, specialize

JITCallable = SourceFunction

_SPELLINGS = (
    "bool int1 int8 int16 int32 int64 uint8 uint16 uint32 uint64 half float16 bfloat16 float32 double float64 "
    "float8e4nv float8_e4m3fn float8e4b8 float8_e4m3fnuz float8e5 float8_e5m2 float8e5b16 float8_e5m2fnuz float8e4b15"
)
type_canonicalisation_dict = {name: spelled_element(name) for name in (*_SPELLINGS.split(), *ELEMENTS)}


class InterpretedFunction(JITFunction[Any]):
    """What `jit` gives under Triton's interpreter. Here the interpreter is a target, so `jit` never gives one."""


def mangle_type(arg: Any, specialize_values: bool = False) -> Any:
    """The entry of a signature for one argument, such as "*fp32"."""
    parameter = KernelParam(0, "arg", None, "", "", False, False, not specialize_values, False)
    (form,) = specialize("mangle_type", [parameter], [arg], Launch())
    return type_text(argument_of(form, arg))


def get_iterable_path(iterable: Any, path: Sequence[int]) -> Any:
    return functools.reduce(lambda nested, index: nested[index], path, iterable)


def find_paths_if(iterable: Any, pred: Callable[[tuple[int, ...], Any], bool]) -> list[tuple[int, ...]]:
    """The positions of the leaves of nested tuples and lists for which `pred(position, leaf)` holds."""

    def search(path: tuple[int, ...], item: Any) -> list[tuple[int, ...]]:
        if isinstance(item, tuple | list):
            return [found for index, inner in enumerate(item) for found in search((*path, index), inner)]
        return [path] if pred(path, item) else []

    return search((), iterable)
