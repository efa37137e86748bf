"""A record of the memory that the emitted code touches, in the shape of its control flow.

Lowering leaves an empty line wherever an address or a barrier may be needed. `allocation` and `barriers` then read
the record and fill those lines in, so neither has to know what any op does.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from tegula.backends.cuda.codegen.assembly import Line

Queue = Literal["copies", "products", "stores"]
"""The kinds of asynchronous work that each thread waits for by counting: `cp.async`, `wgmma` and TMA stores."""


@dataclass(eq=False)
class Allocation:
    """A piece of shared memory: a user's buffer, or scratch space of one op."""

    size: int
    alignment: int
    is_scratch: bool = False
    is_public: bool = False
    """Whether other blocks reach it. They keep their own pace, so it lives as long as the kernel."""
    is_filled_by_tma: bool = False
    offset: int = 0
    mentions: list[Line] = field(default_factory=list)
    """Instructions that end where the offset belongs."""

    def overlaps(self, other: Allocation) -> bool:
        return self.offset < other.offset + other.size and other.offset < self.offset + self.size


@dataclass(eq=False)
class Declaration:
    """Where an allocation's contents start afresh."""

    allocation: Allocation


@dataclass(eq=False)
class SharedUse:
    """An access to shared memory. A barrier for it goes in `slot`; without a slot, it never needs one."""

    allocations: tuple[Allocation, ...]
    slot: Line | None
    writes: bool
    is_finished: bool = True
    """False for asynchronous work, whose end is marked by a `Wait` or an mbarrier, and for mere keep-alives."""
    through_proxy: bool = False
    """Whether TMA, `wgmma` or an mbarrier is behind it: those see plain writes only after a proxy fence."""
    queue: Queue | None = None
    kin: str | None = None
    """Accesses of the same kin need no barrier between them: one thread makes them all, or they commute."""


@dataclass(eq=False)
class GlobalUse:
    """An access to global memory through pointers that come from `origins` (from anywhere, if it is None)."""

    origins: frozenset[Hashable] | None
    slot: Line
    writes: bool
    pointer: Hashable
    nbytes: int
    owners: Hashable | None
    """Equal for accesses that give the same elements to the same, single, thread; None if threads share elements."""


@dataclass(eq=False)
class Wait:
    """The end of earlier work in `queue`: of all of it, if `drains`."""

    queue: Queue
    drains: bool
    finished: dict[SharedUse, None] = field(default_factory=dict)
    """The work that may end here, in order. `resolve_waits` fills it in."""


@dataclass(eq=False)
class Synchronization:
    """A barrier or a proxy fence that is there already."""

    is_fence: bool = False


@dataclass(eq=False)
class Release:
    """A step that lets TMA refill a buffer, with no barrier of the block before it. A proxy fence goes in `slot`."""

    slot: Line


@dataclass(eq=False)
class Loop:
    slot: Line
    body: Trace


@dataclass(eq=False)
class Branch:
    arms: list[Trace]


@dataclass(eq=False)
class Fork:
    """Partitions that run at once, each with its own barrier instruction. They start and end with a common one."""

    slot: Line
    partitions: list[Trace]
    barriers: list[str]


Event = Declaration | SharedUse | GlobalUse | Wait | Synchronization | Release | Loop | Branch | Fork
Trace = list[Event]


def inner_traces(event: Event) -> list[Trace]:
    if isinstance(event, Loop):
        return [event.body]
    return event.arms if isinstance(event, Branch) else event.partitions if isinstance(event, Fork) else []


def walk(trace: Trace) -> Iterator[Event]:
    for event in trace:
        yield event
        for inner in inner_traces(event):
            yield from walk(inner)


def resolve_waits(trace: Trace, in_flight: dict[SharedUse, None]) -> dict[SharedUse, None]:
    """Tell each wait what it may be waiting for, and return what may still be in flight at the end."""
    for event in trace:
        if isinstance(event, SharedUse) and event.queue:
            in_flight = {**in_flight, event: None}
        elif isinstance(event, Wait):
            event.finished.update({use: None for use in in_flight if use.queue == event.queue})
            if event.drains:
                in_flight = {use: None for use in in_flight if use.queue != event.queue}
        elif isinstance(event, Loop):
            while not (after := resolve_waits(event.body, in_flight)).keys() <= in_flight.keys():
                in_flight = in_flight | after
        elif isinstance(event, Branch):
            in_flight = {use: None for arm in event.arms for use in resolve_waits(arm, in_flight)}
        elif isinstance(event, Fork):
            for worker in event.partitions[1:]:
                resolve_waits(worker, {})
            in_flight = resolve_waits(event.partitions[0], in_flight)
    return in_flight
