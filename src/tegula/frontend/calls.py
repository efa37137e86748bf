"""Calls and attribute look-ups, on the language's values and on Python's."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from tegula.errors import CompilationError
from tegula.frontend.spelling import suggestion
from tegula.language import loops
from tegula.language.arithmetic import maximum, minimum
from tegula.language.compile_time import Tuple, admit, base_value, constexpr, constexpr_type
from tegula.language.conversions import is_number, to_tensor
from tegula.language.debugging import device_print
from tegula.language.extensions import call_extension, is_extension
from tegula.language.tensors import METHODS, tensor

_NOTHING = object()


def attribute(owner: Any, name: str, default: Any = _NOTHING) -> Any:
    if isinstance(owner, Tuple) and name in (owner.fields or ()):  # A field goes before a method such as `index`.
        return owner[(owner.fields or ()).index(name)]
    try:
        return admit(getattr(owner, name))
    except AttributeError:
        pass
    if not isinstance(owner, base_value | ModuleType):
        # Triton keeps compile-time values boxed, and programs use the box's members.
        if name == "value":
            return owner
        if name == "type":
            return constexpr_type(owner)
        if is_number(owner) and default is _NOTHING and (name in METHODS or name in ("dtype", "shape", "numel")):
            return getattr(to_tensor(owner), name)
    if default is not _NOTHING:
        return default
    shown = f"module {owner.__name__!r}" if isinstance(owner, ModuleType) else repr(owner)
    raise CompilationError(f"{shown} has no attribute {name!r}", hint=suggestion(name, dir(owner)))


def _extreme(python: Callable[..., Any], elementwise: Callable[..., tensor]) -> Callable[..., Any]:
    def choose(*args: Any, **kwargs: Any) -> Any:
        values = args[0] if len(args) == 1 and isinstance(args[0], Tuple) else args
        if any(isinstance(value, tensor) for value in values):
            return functools.reduce(functools.partial(elementwise, **kwargs), values)
        return python(values)

    return choose


def _isinstance(value: Any, kinds: Any) -> bool:
    kinds = tuple(kinds) if isinstance(kinds, Tuple) else (kinds,)
    return isinstance(value, kinds) or (constexpr in kinds and not isinstance(value, base_value | Tuple))


def _print(*args: Any, hex: bool = False) -> None:
    words = [arg for arg in args if not (isinstance(arg, tensor) or is_number(arg))]
    device_print(" ".join(map(str, words)), *(arg for arg in args if all(arg is not word for word in words)), hex=hex)


def _compile_time_only(convert: type, type_name: str) -> Callable[..., Any]:
    def checked(*args: Any) -> Any:
        if any(isinstance(arg, tensor) for arg in args):
            raise CompilationError(f"{convert.__name__}() needs a compile-time value", hint=f"use x.to(tl.{type_name})")
        return convert(*args)

    return checked


_PYTHON_BUILTINS: dict[Any, Callable[..., Any]] = {
    builtins.abs: lambda x: x.abs() if isinstance(x, tensor) else abs(x),
    builtins.float: _compile_time_only(float, "float32"),
    builtins.getattr: attribute,
    builtins.int: _compile_time_only(int, "int32"),
    builtins.isinstance: _isinstance,
    builtins.max: _extreme(max, maximum),
    builtins.min: _extreme(min, minimum),
    builtins.print: _print,
    builtins.range: loops.range,
}


def call(function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if not callable(function):
        raise CompilationError(f"{function!r} is not a function")
    if getattr(function, "__module__", None) == "builtins":
        function = _PYTHON_BUILTINS.get(function, function)
    elif is_extension(function):
        return admit(call_extension(function, args, kwargs))
    elif _is_plain_python(function) and any(isinstance(arg, base_value) for arg in (*args, *kwargs.values())):
        raise CompilationError(
            f"{function.__name__} is a plain Python function, and cannot take run-time values",
            hint="decorate it with @triton.jit",
        )
    return admit(function(*args, **kwargs))


def _is_plain_python(function: Any) -> bool:
    is_ours = hasattr(function, "is_builtin") or str(getattr(function, "__module__", "")).startswith("tegula.")
    return isinstance(function, FunctionType) and not is_ours
