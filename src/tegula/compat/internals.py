"""Small internals of Triton's that PyTorch imports."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tegula.language.function import SourceFunction
from tegula.runtime.jit import JITFunction
from tegula.runtime.parameters import KernelParam
from tegula.runtime.source import type_text
from tegula.runtime.specialization import Launch, argument_of, specialize

JITCallable = SourceFunction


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
