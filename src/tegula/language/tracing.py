"""The context in which the language's functions build IR.

Every function of the language is ordinary Python that appends ops to the current builder. The front end calls them as
it walks a kernel, and passes call them to expand an op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from tegula.errors import CompilationError
from tegula.ir import Builder, Kernel
from tegula.language.compile_time import constexpr
from tegula.options import Options, Target

F = TypeVar("F", bound=Callable[..., Any])

# What Triton passes its builtins. Code written against its internals hands them on to ours.
CONTEXT_KEYWORDS = ("_semantic", "_builder", "_generator")


@dataclass
class Trace:
    builder: Builder
    options: Options = field(default_factory=Options)
    target: Target | None = None
    kernel: Kernel | None = None
    inline: Callable[..., Any] | None = None  # How the front end runs a call to a `@jit` function.
    partition: int | None = None  # Which role of a `warp_specialize` this code has.
    notes: dict[Any, Any] = field(default_factory=dict)  # What builtins remember for the rest of the kernel.

    @property
    def explicit_layouts(self) -> bool:
        return self.kernel is not None and self.kernel.explicit_layouts


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(context: Builder | Trace) -> Iterator[None]:
    token = _current.set(context if isinstance(context, Trace) else Trace(context))
    try:
        yield
    finally:
        _current.reset(token)


def is_tracing() -> bool:
    return _current.get() is not None


# Dynamo cannot follow a context variable, and the host code that it traces is never inside a kernel.
is_tracing._dynamo_marked_constant = True  # type: ignore[attr-defined]


def current() -> Trace:
    trace = _current.get()
    if trace is None:
        raise OutsideKernelError("tile operations can only be used inside a kernel")
    return trace


class OutsideKernelError(CompilationError, ValueError, RuntimeError):
    """Something that builds a kernel was called from ordinary Python."""


def outside_kernel(name: str) -> OutsideKernelError:
    return OutsideKernelError(
        f"{name} can only be called inside a kernel, not outside of JIT functions",
        hint="Did you forget to add @triton.jit ? A kernel is launched as kernel[grid](...)",
    )


def builtin(function: F) -> F:
    """Mark a function that kernels may call. It gets compile-time arguments as plain Python values."""

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        if _current.get() is None:
            raise outside_kernel(function.__name__)
        if kwargs:
            kwargs = {k: v.value if type(v) is constexpr else v for k, v in kwargs.items() if k not in CONTEXT_KEYWORDS}
        return function(*[arg.value if type(arg) is constexpr else arg for arg in args], **kwargs)

    checked.is_builtin = True  # type: ignore[attr-defined]
    return cast(F, checked)
