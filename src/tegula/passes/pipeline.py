"""Runs passes in order, and lets tests and tools watch."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tegula.errors import InternalError, TritonError
from tegula.ir import Kernel

Pass = Callable[[Kernel], object]
Observer = Callable[[str, Kernel, float], None]  # A pass's name, the kernel after it, and its seconds.

_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Call `observer` after every pass, to verify or show the kernel."""
    token = _observers.set((*_observers.get(), observer))
    try:
        yield
    finally:
        _observers.reset(token)


def run_passes(kernel: Kernel, passes: Iterable[Pass]) -> None:
    """Apply each pass in place. A pass is a function, or a `functools.partial` of one."""
    for run in passes:
        name = getattr(run, "func", run).__name__
        with blaming(kernel, name):
            started = time.perf_counter()
            run(kernel)
            seconds = time.perf_counter() - started
            for observer in _observers.get():
                observer(name, kernel, seconds)


@contextmanager
def blaming(kernel: Kernel, stage: str) -> Iterator[None]:
    """Report a crash as a fault of ours, naming the kernel and the stage."""
    try:
        yield
    except TritonError:
        raise
    except Exception as error:
        raise InternalError(f"tegula failed in {stage} on the kernel {kernel.name}: {error!r}") from error
