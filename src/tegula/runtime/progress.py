"""One line on a terminal that shows how far long work has come."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

QUIET_SECONDS = 1.0
_CLEAR_LINE = "\r\x1b[K"


def showing_progress(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`. Work that ends soon, or whose standard error is no terminal, shows nothing."""
    total = len(items) if isinstance(items, Sized) else total
    stream, started, shown = sys.stderr, time.monotonic(), False
    try:
        for done, item in enumerate(items):
            if time.monotonic() - started >= QUIET_SECONDS and stream is not None and stream.isatty():
                print(f"{_CLEAR_LINE}tegula: {title}: {done}/{total}", end="", file=stream, flush=True)
                shown = True
            yield item
    finally:
        if shown:
            print(_CLEAR_LINE, end="", file=stream, flush=True)
