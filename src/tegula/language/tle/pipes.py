"""Pipes: a ring of stages in shared memory that partitions fill and drain.

Chunk `iter` uses stage `iter % capacity`. Each stage has a `full` and an `empty` mbarrier, and a word that holds
`iter + 1` if that chunk closed the stream.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from tegula import ir
from tegula.language import memory
from tegula.language.checks import describe
from tegula.language.compile_time import Tuple, base_value, tuple_type
from tegula.language.gluon.nvidia.hopper import mbarrier
from tegula.language.tensors import tensor
from tegula.language.tle.arguments import counted, scalar
from tegula.language.tle.buffers import buffered_tensor, checked_buffer, smem
from tegula.language.tle.counters import zeroed_counters
from tegula.language.tle.gpu.barriers import initialised_mbarriers
from tegula.language.tracing import builtin, current


class _Writers:
    """A stage is full when each writing partition has committed. Their number is known only once all are built."""

    def __init__(self, inits: list[ir.MBarrierInit]) -> None:
        self.inits = inits
        self.partitions: set[int] = set()

    def include(self, partition: int | None) -> None:
        self.partitions |= set() if partition is None else {partition}
        for init in self.inits:
            init.count = max(1, len(self.partitions))


class pipe_slot(base_value):
    """One stage of each field."""

    def __init__(self, buffers: Tuple) -> None:
        self._buffers = buffers

    @property
    def fields(self) -> dict[str, buffered_tensor]:
        return dict(zip(self._buffers.fields or (), self._buffers))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._buffers, name)


class pipe_wait_result(base_value):
    def __init__(self, slot: pipe_slot, is_closed: tensor) -> None:
        self.slot, self.is_closed = slot, is_closed


class pipe_value(base_value):
    def __init__(self, capacity: int, fields: Tuple, readers: Tuple | None, one_shot: bool, name: str | None) -> None:
        self.capacity, self.fields, self.readers, self.one_shot, self.name = capacity, fields, readers, one_shot, name
        ops = current().builder.block.ops
        first = len(ops)
        self.full = initialised_mbarriers(capacity, 1)
        self.writers = _Writers([op for op in ops[first:] if isinstance(op, ir.MBarrierInit)])
        self.empty = initialised_mbarriers(capacity, len(readers or [None]))
        self.closings = zeroed_counters(capacity)

    def writer(self) -> pipe_writer:
        return pipe_writer(self, self.fields)

    def reader(self, name: str | None = None, fields: Any = None) -> pipe_reader:
        if name not in (self.readers or [None]):
            declared = f"one of {list(self.readers)}" if self.readers else "left out, as the pipe declares no readers"
            raise ValueError(f"the reader's name must be {declared}, not {name!r}")
        if fields is None:
            return pipe_reader(self, self.fields)
        names = _names(fields, "fields")
        if unknown := [one for one in names if one not in (self.fields.fields or ())]:
            raise ValueError(f"the pipe has no field {unknown[0]!r}")
        return pipe_reader(self, Tuple([getattr(self.fields, one) for one in names], tuple_type((), names)))


class _Endpoint(base_value):
    def __init__(self, pipe: pipe_value, fields: Tuple) -> None:
        self.pipe, self.fields = pipe, fields

    def _stage(self, iter: Any) -> tensor:
        return scalar(iter, "a chunk's number") % self.pipe.capacity

    def _round(self, iter: Any) -> tensor:
        return scalar(iter, "a chunk's number") // self.pipe.capacity & 1

    def _slot(self, iter: Any) -> pipe_slot:
        return pipe_slot(Tuple.like(self.fields, [buffer.slot(self._stage(iter)) for buffer in self.fields]))


class pipe_writer(_Endpoint):
    def acquire(self, iter: Any) -> pipe_slot:
        """Wait until the chunk's stage is free."""
        if not self.pipe.one_shot:
            mbarrier.wait(self.pipe.empty.index(self._stage(iter)), self._round(iter) ^ 1)
        return self._slot(iter)

    def commit(self, iter: Any) -> None:
        """Publish all writes to the chunk's stage."""
        self.pipe.writers.include(current().partition)
        current().builder.append(ir.ProxyFence())
        mbarrier.arrive(self.pipe.full.index(self._stage(iter)))

    def close(self, iter: Any) -> None:
        """Publish a chunk that holds nothing, and ends the stream."""
        if self.pipe.one_shot:
            raise ValueError("a one-shot pipe cannot be closed")
        self.acquire(iter)
        memory.store(self.pipe.closings.pointers([self._stage(iter)]), iter + 1)
        self.commit(iter)


class pipe_reader(_Endpoint):
    def wait(self, iter: Any) -> pipe_wait_result:
        """Wait until the chunk is committed, or closes the stream."""
        mbarrier.wait(self.pipe.full.index(self._stage(iter)), self._round(iter))
        return pipe_wait_result(
            self._slot(iter), memory.load(self.pipe.closings.pointers([self._stage(iter)])) == iter + 1
        )

    def release(self, iter: Any) -> None:
        """Give the chunk's stage back."""
        if not self.pipe.one_shot:
            mbarrier.arrive(self.pipe.empty.index(self._stage(iter)))


def _names(names: Any, what: str) -> Tuple:
    if isinstance(names, str) or not isinstance(names, Collection) or not names or len(set(names)) != len(names):
        raise ValueError(f"{what} must be one or more distinct names, not {describe(names)}")
    for name in names:
        if not isinstance(name, str) or not name.isidentifier() or name[0] == "_" or name in ("fields", "readers"):
            raise ValueError(f"{name!r} cannot be the name of a pipe's field or reader")
    return Tuple(names)


@builtin
def pipe(
    *,
    capacity: int,
    scope: str = "cta",
    name: str | None = None,
    readers: Any = None,
    one_shot: bool = False,
    **fields: Any,
) -> pipe_value:
    """A ring of `capacity` stages over buffers whose first axis is that long. Each of `readers` sees every chunk."""
    capacity = counted(capacity, "a pipe's capacity")
    if scope != "cta" or not isinstance(name, str | None) or not isinstance(one_shot, bool):
        raise ValueError(
            f'a pipe takes scope="cta", a string as name and a bool as one_shot, not {(scope, name, one_shot)}'
        )
    names = _names(list(fields), "a pipe's fields")
    for field, buffer in fields.items():
        if (
            checked_buffer(buffer, f"the field {field}").storage != smem
            or len(buffer.shape) < 2
            or buffer.shape[0] != capacity
        ):
            raise ValueError(
                f"the field {field} must be in smem, with {capacity} stages along the first of its axes, not {buffer}"
            )
    buffers = Tuple(fields.values(), tuple_type((), names))
    return pipe_value(capacity, buffers, None if readers is None else _names(readers, "readers"), one_shot, name)
