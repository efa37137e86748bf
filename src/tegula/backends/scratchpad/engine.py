"""The DMA engine on the host: it moves the data, checks how it is used, and counts cycles.

It is unkind. A transfer's destination in the scratchpad is poisoned at the start, and nothing moves until the wait.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tegula.backends.hardware import DmaEngine
from tegula.backends.scratchpad import interface
from tegula.errors import LaunchError

POISON = 0xFF  # A NaN in most float formats.


class DmaError(LaunchError):
    """A transfer was misused."""


@dataclass
class Statistics:
    """Totals over a launch's programs."""

    programs: int = 0
    cycles: int = 0  # With the programs run one after another, on one core.
    stalled_cycles: int = 0  # Those of them spent waiting for transfers.
    transfers: int = 0
    dma_bytes: int = 0
    core_bytes: int = 0  # What the core moved itself, counting masked-off lanes.


class Span(NamedTuple):
    """`rows` runs of `length` bytes, `stride` apart."""

    address: int
    length: int
    rows: int = 1
    stride: int = 0

    @property
    def low(self) -> int:
        return self.address + min(0, (self.rows - 1) * self.stride)

    @property
    def high(self) -> int:
        return self.address + max(0, (self.rows - 1) * self.stride) + self.length

    def overlaps(self, other: Span) -> bool:
        if self.high <= other.low or other.high <= self.low:
            return False
        mine, theirs = (span.address + span.stride * np.arange(span.rows) for span in (self, other))
        gaps = mine[:, None] - theirs
        return bool(((gaps < other.length) & (gaps > -self.length)).any())

    def view(self) -> np.ndarray[Any, Any]:
        memory = memoryview((ctypes.c_char * (self.high - self.low)).from_address(self.low))
        return np.ndarray((self.rows, self.length), np.uint8, memory, self.address - self.low, (self.stride, 1))


class Transfer(NamedTuple):
    tag: int
    to: Span
    source: Span
    done_at: int


@dataclass
class Core:
    """One program's view of the engine."""

    dma: DmaEngine | None
    scratchpad: Span
    totals: Statistics = field(default_factory=lambda: Statistics(programs=1))
    in_flight: list[Transfer] = field(default_factory=list)
    engine_free_at: int = 0

    def _is_local(self, span: Span) -> bool:
        return self.scratchpad.low <= span.low and span.high <= self.scratchpad.high

    def _check_tag(self, space: int, tag: int) -> DmaEngine:
        if self.dma is None or space != self.dma.tag_space or not 0 <= tag < self.dma.tags:
            raise DmaError(f"the hardware has no DMA tag {tag} in space {space}")
        return self.dma

    def _check_free(self, span: Span, what: str, *, writes: bool) -> None:
        for transfer in self.in_flight:
            if span.overlaps(transfer.to) or (writes and span.overlaps(transfer.source)):
                raise DmaError(f"{what} before the wait for the transfer with tag {transfer.tag}, which overlaps it")

    def start(self, space: int, tag: int, to: int, source: int, length: int, rows: int, *strides: int) -> None:
        dma = self._check_tag(space, tag)
        target, origin = (Span(address, length, rows, stride) for address, stride in zip((to, source), strides))
        if length < 1 or rows < 1:
            raise DmaError(f"a transfer has {rows} rows of {length} bytes")
        if not (self._is_local(target) or self._is_local(origin)):
            raise DmaError(f"a transfer does not fit within the {self.scratchpad.length} bytes of scratchpad in use")
        self._check_free(target, "a transfer writes memory", writes=True)
        self._check_free(origin, "a transfer reads memory", writes=False)
        if self._is_local(target):
            target.view()[:] = POISON
        # Transfers queue for the engine's bandwidth, but their latencies overlap.
        busy = rows * (dma.cycles_per_row + -(-length // dma.bytes_per_cycle))
        self.engine_free_at = max(self.engine_free_at, self.totals.cycles) + busy
        self.in_flight.append(Transfer(tag, target, origin, self.engine_free_at + dma.latency))
        self.totals.transfers += 1
        self.totals.dma_bytes += rows * length

    def wait(self, space: int, tag: int) -> None:
        self._check_tag(space, tag)
        for transfer in [transfer for transfer in self.in_flight if transfer.tag == tag]:
            self.in_flight.remove(transfer)
            transfer.to.view()[:] = transfer.source.view()
            stall = max(0, transfer.done_at - self.totals.cycles)
            self.totals.cycles += stall
            self.totals.stalled_cycles += stall

    def work(self, cycles: int, size: int) -> None:
        self.totals.cycles += cycles
        self.totals.core_bytes += size

    def touch(self, buffer: int, size: int, writes: int) -> None:
        self._check_free(Span(buffer, size), f"a buffer is {'written' if writes else 'read'}", writes=bool(writes))

    def end(self) -> None:
        if self.in_flight:
            raise DmaError(f"a program ends before the wait for the transfer with tag {self.in_flight[0].tag}")


class Model:
    """The functions of `interface` for one kernel. Each thread runs one program at a time, and so has one `Core`."""

    def __init__(self, dma: DmaEngine | None, scratchpad_bytes: int) -> None:
        self._dma, self._size = dma, scratchpad_bytes
        self._cores: dict[int, Core] = {}
        self._finished: list[Statistics] = []
        self._errors: list[BaseException] = []
        functions: dict[str, tuple[Callable[..., None], int]] = {
            interface.MODEL_BEGIN: (self._begin, 1),
            interface.MODEL_END: (self._end, 0),
            interface.DMA_START: (lambda *numbers: self._core.start(*numbers), 8),
            interface.DMA_WAIT: (lambda *numbers: self._core.wait(*numbers), 2),
            interface.MODEL_WORK: (lambda *numbers: self._core.work(*numbers), 2),
            interface.MODEL_TOUCH: (lambda *numbers: self._core.touch(*numbers), 3),
        }
        self._callbacks = {name: self._callback(*function) for name, function in functions.items()}
        self.addresses = {name: ctypes.cast(call, ctypes.c_void_p).value or 0 for name, call in self._callbacks.items()}

    def _callback(self, function: Callable[..., None], count: int) -> Any:
        def guarded(*numbers: int) -> None:
            try:
                function(*numbers)
            except BaseException as error:  # It cannot unwind through native code, so the launch raises it.
                self._errors.append(error)

        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(guarded)

    @property
    def _core(self) -> Core:
        return self._cores[threading.get_ident()]

    def _begin(self, scratchpad: int) -> None:
        span = Span(scratchpad, self._size)
        self._cores[threading.get_ident()] = Core(self._dma, span)
        ctypes.memset(scratchpad, POISON, self._size)

    def _end(self) -> None:
        core = self._cores.pop(threading.get_ident())
        self._finished.append(core.totals)
        core.end()

    def collect(self) -> Statistics:
        """End a launch: give its totals, or raise its first fault."""
        finished, errors = self._finished, self._errors
        self._finished, self._errors, self._cores = [], [], {}
        if errors:
            raise errors[0]
        return Statistics(*map(sum, zip(*(vars(totals).values() for totals in finished))))
