"""Bank conflicts and global transactions, from the addresses of each request."""

from __future__ import annotations

import numpy as np

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.counters import Counters, LineCounts
from tegula.simulator.machine.step import Step
from tegula.simulator.machine.threads import WARP

_BANKS, _BANK_BYTES, _SECTOR_BYTES = 32, 4, 32


def _line(counters: Counters, step: Step) -> LineCounts:
    place = step.place
    key = (place.file, place.line) if place.file else ("PTX", place.ptx_line)
    return counters.lines.setdefault(key, LineCounts())


def _distinct(groups: Array, values: Array) -> tuple[Array, Array]:
    """Return the distinct pairs of a group, below 2**15, and a value, below 2**48."""
    return np.divmod(np.unique(groups << 48 | values & 2**48 - 1), 2**48)


def count_shared(counters: Counters, step: Step, threads: Array, indices: Array, size: int) -> None:
    """The banks serve 128 bytes a pass: a warp's 4-byte accesses, half a warp's 8-byte ones, a quarter's 16-byte ones.

    Within such a group, threads that want different words of one bank take turns. A wide access covers its banks
    whole, so it is enough to look at each access's first word.
    """
    group_size = min(WARP, _BANKS * _BANK_BYTES // size)
    groups, words = _distinct(threads // group_size, indices // _BANK_BYTES)
    turns = np.bincount(groups * _BANKS + words % _BANKS, minlength=(groups[-1] + 1) * _BANKS)
    passes = turns.reshape(-1, _BANKS).max(axis=1)
    line = _line(counters, step)
    line.shared_requests += len(np.unique(threads // WARP))
    line.bank_conflicts += int(passes.sum()) - int(np.count_nonzero(passes))


def count_global(counters: Counters, step: Step, threads: Array, addresses: Array, size: int) -> None:
    warps = threads // WARP
    line = _line(counters, step)
    line.global_requests += len(np.unique(warps))
    line.global_transactions += len(_distinct(warps, addresses // _SECTOR_BYTES)[0])
    line.global_bytes += size * len(_distinct(warps, addresses)[0])


def count_bulk(counters: Counters, step: Step, rows: Array, row_bytes: int) -> None:
    """Count one bulk copy, of rows that start at the given addresses."""
    line = _line(counters, step)
    line.global_requests += 1
    line.global_bytes += row_bytes * len(rows)
    first, last = np.sort(rows) // _SECTOR_BYTES, (np.sort(rows) + row_bytes - 1) // _SECTOR_BYTES
    line.global_transactions += int((last - first + 1).sum()) - int(np.count_nonzero(first[1:] == last[:-1]))
