"""Changes to every simulated launch inside a `with` block, whoever starts it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tegula.simulator.counters import Counters
from tegula.simulator.options import Checks

skipped_checks: ContextVar[tuple[str, ...]] = ContextVar("skipped_checks", default=())
active_counters: ContextVar[Counters | None] = ContextVar("active_counters", default=None)
T = TypeVar("T")


@contextmanager
def _holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def skip_checks(*names: str) -> Iterator[None]:
    """Turn off checks, named as the fields of `Checks` are, or `"all"`."""
    Checks.without(*names)
    with _holding(skipped_checks, (*skipped_checks.get(), *names)):
        yield


@contextmanager
def count() -> Iterator[Counters]:
    """Count bank conflicts and global transactions per source line. Print the result for a table."""
    counters = Counters()
    with _holding(active_counters, counters):
        yield counters
