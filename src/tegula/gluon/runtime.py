"""`@gluon.jit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from tegula.runtime.jit import JITFunction

T = TypeVar("T")


class GluonJITFunction(JITFunction[T]):
    explicit_layouts = True


def jit(
    fn: Callable[..., Any] | None = None,
    *,
    version: object = None,
    repr: Callable[[Any], str] | None = None,
    launch_metadata: Callable[..., Any] | None = None,
    do_not_specialize: Iterable[int | str] | None = None,
    do_not_specialize_on_alignment: Iterable[int | str] | None = None,
    debug: bool | None = None,
    noinline: bool | None = None,
) -> Any:
    """Mark a function as written in Gluon. The keywords are those of `tegula.jit`."""
    keywords = version, do_not_specialize, do_not_specialize_on_alignment, debug, noinline, repr, launch_metadata
    return GluonJITFunction(fn, *keywords) if fn else lambda function: GluonJITFunction(function, *keywords)
