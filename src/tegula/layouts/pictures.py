"""Layouts as text, for people."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tegula.layouts import gf2
from tegula.layouts.linear import WARP_SIZE, DistributedLayout, Shape, SharedLayout, unflatten


def _grid(cells: Sequence[str], columns: int) -> str:
    width = max(map(len, cells))
    rows = (cells[first : first + columns] for first in range(0, len(cells), columns))
    return "".join(" ".join(cell.rjust(width) for cell in row) + "\n" for row in rows)


def _element(flat: int, shape: Shape) -> str:
    return f"({','.join(map(str, unflatten(flat, shape)))})"


def distributed_tensor_view(layout: DistributedLayout) -> str:
    """`T5:2` is register 2 of thread 5; bars separate the copies of an element."""
    holders: list[list[str]] = [[] for _ in range(prod(layout.shape))]
    registers = gf2.table(layout.columns.register)
    for thread, origin in enumerate(gf2.table(layout.columns.thread)):
        for register, step in enumerate(registers):
            holders[origin ^ step].append(f"T{thread}:{register}")
    return _grid(["|".join(each) for each in holders], layout.shape[-1] if layout.shape else 1)


def distributed_hardware_view(layout: DistributedLayout) -> str:
    """For each warp, a row for each register and a column for each lane."""
    elements = gf2.table(layout.columns.lane + layout.columns.register)
    return "".join(
        f"Warp{warp}:\n" + _grid([_element(origin ^ flat, layout.shape) for flat in elements], WARP_SIZE)
        for warp, origin in enumerate(gf2.table(layout.columns.warp + layout.columns.block))
    )


def shared_tensor_view(layout: SharedLayout) -> str:
    count = 1 << len(layout.offset)
    return _grid([str(layout.padded(offset % count)) for offset in gf2.table(layout.inverse)], layout.shape[-1])


def shared_hardware_view(layout: SharedLayout) -> str:
    elements = gf2.table(layout.columns[: len(layout.offset)])
    return "".join(f"{layout.padded(at)}: {_element(flat, layout.shape)}\n" for at, flat in enumerate(elements))
