"""Work in flight, which finishes only when something waits for it: commit groups and mbarriers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.errors import InvalidProgramError
from tegula.simulator.machine.threads import Lanes

_LARGEST_COUNT = 2**20 - 1


@dataclass(slots=True, eq=False)
class Work:
    """One instruction's asynchronous work."""

    threads: Array
    time: int
    finish: Callable[[Array], None]
    """Moves the data of the threads that a mask picks."""
    unfinished: Array = field(init=False)

    def __post_init__(self) -> None:
        self.unfinished = np.ones(len(self.threads), bool)

    def complete(self, which: Array) -> None:
        if (which := which & self.unfinished).any():
            self.unfinished &= ~which
            self.finish(which)


class Groups:
    """Each thread's commit groups of one kind."""

    def __init__(self, size: int) -> None:
        self._committed = np.zeros(size, np.int64)
        self._queue: list[tuple[Work, Array]] = []
        """Work, with the group that it joined in each of its threads, or `_WAITED`."""

    _WAITED = 2**62

    def issue(self, work: Work) -> None:
        self._queue.append((work, self._committed.take(work.threads)))

    def commit(self, lanes: Lanes) -> None:
        self._committed += lanes.mask

    def wait(self, lanes: Lanes, allowed: int) -> list[tuple[Array, int]]:
        """Finish all but the newest `allowed` groups of some threads. Return each work's threads and time."""
        limit = np.where(lanes.mask, self._committed - allowed, 0)
        finished, kept = [], []
        for work, groups in self._queue:
            due = groups < limit.take(work.threads)
            if due.any():
                work.complete(due)
                groups[due] = self._WAITED
                finished.append((work.threads[due], work.time))
                if groups.min() == self._WAITED:
                    continue
            kept.append((work, groups))
        self._queue = kept
        return finished

    def settle(self, mask: Array | None = None, until: int | None = None) -> None:
        """Move the data of some threads' work although they have not waited, as the hardware does in the end."""
        for work, _ in self._queue:
            if until is None or work.time <= until:
                work.complete(work.unfinished if mask is None else mask[work.threads])
        if mask is not None:
            self._queue = [entry for entry in self._queue if entry[0].unfinished.any()]


class MBarrier:
    def __init__(self, name: str, count: int, clock: Array) -> None:
        if not 0 < count <= _LARGEST_COUNT:
            raise InvalidProgramError(f"an mbarrier's count must be from 1 to {_LARGEST_COUNT}, but this is {count}")
        self.name = name
        self.expected = self.pending = count
        self.bytes = 0
        self.phase = 0
        self.gathered = self._last_clock = clock
        self.released = clock
        """What a thread knows once it has seen the last phase complete."""
        self.deferred: list[Callable[[], None]] = []
        """Finishes the copies that will signal this barrier."""

    def settle(self) -> None:
        while self.deferred:
            self.deferred.pop(0)()

    def arrive(self, count: int, clock: Array, expected_bytes: int = 0, drop: bool = False) -> None:
        if count > self.pending:
            self.settle()
        if count > self.pending:
            raise InvalidProgramError(f"{count} more arrive at {self}", hint="check the count that it was given")
        self.pending -= count
        self.expected -= count * drop
        self.transfer(expected_bytes, clock)

    def transfer(self, expected_bytes: int, clock: Array | None = None) -> None:
        """Expect more bytes, or with a negative number, receive some."""
        self.bytes += expected_bytes
        if abs(self.bytes) > _LARGEST_COUNT:
            raise InvalidProgramError(f"an mbarrier cannot count {self.bytes} bytes; the most is {_LARGEST_COUNT}")
        if clock is not None and clock is not self._last_clock:
            self._last_clock = clock
            self.gathered = np.maximum(self.gathered, clock)
        if self.pending == 0 and self.bytes == 0:
            self.phase += 1
            self.pending, self.released = self.expected, self.gathered

    def __str__(self) -> str:
        lacks = f"{self.pending} of {self.expected} arrivals"
        if self.bytes:
            lacks += f" and {self.bytes} bytes" if self.bytes > 0 else f" and has {-self.bytes} bytes too many"
        return f"{self.name}, whose phase {self.phase} lacks {lacks}"
