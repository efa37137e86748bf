"""Builtins that libraries write in Triton's convention: boxed constants, and a context keyword if they ask for one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

from tegula.language.compile_time import Tuple, base_value, constexpr
from tegula.language.conversions import to_tensor
from tegula.language.tracing import CONTEXT_KEYWORDS, F, current, is_tracing, outside_kernel


def builtin(function: F) -> F:
    """Mark a Python function that builds part of a kernel by calling the language's own functions."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing() and all(kwargs.get(name) is None for name in CONTEXT_KEYWORDS):
            raise outside_kernel(function.__name__)
        return function(*args, **kwargs)

    checked.__triton_builtin__ = True  # type: ignore[attr-defined]
    return cast(F, checked)


def is_extension(function: Any) -> bool:
    return getattr(function, "__triton_builtin__", False)


def call_extension(function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
    def boxed(value: Any) -> Any:
        return value if isinstance(value, base_value | Tuple) else constexpr(value)

    context = SimpleNamespace(builder=current().builder, to_tensor=to_tensor)
    wanted = {name: context for name in CONTEXT_KEYWORDS if name in inspect.signature(function).parameters}
    return function(*map(boxed, args), **{name: boxed(value) for name, value in kwargs.items()}, **wanted)
