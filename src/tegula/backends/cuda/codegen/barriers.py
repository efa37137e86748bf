"""Inserts the barriers and proxy fences that make a partition's accesses appear in program order.

It runs after allocation, because buffers that share an address conflict as well.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from tegula.backends.cuda.codegen.assembly import Line
from tegula.backends.cuda.codegen.trace import (
    Branch,
    Event,
    Fork,
    GlobalUse,
    Loop,
    Release,
    SharedUse,
    Synchronization,
    Trace,
    Wait,
    walk,
)

PROXY_FENCE = "fence.proxy.async.shared::cta"
WARP_BARRIER = "bar.warp.sync -1"
_MOST_USES = 128
"""An access that would have to be checked against more than this many gets a barrier, which keeps the pass linear."""

Use = SharedUse | GlobalUse


@dataclass
class _State:
    """What some warp may have done since the last barrier, and the plain writes since the last fence."""

    reads: set[Use] = field(default_factory=set)
    writes: set[Use] = field(default_factory=set)
    unfenced: set[SharedUse] = field(default_factory=set)
    reads_tma_buffer: bool = False
    """Whether such a load may be pending. An arrival can overtake it, and so can the copy that the arrival allows."""

    def __or__(self, other: _State) -> _State:
        is_reading = self.reads_tma_buffer or other.reads_tma_buffer
        return _State(self.reads | other.reads, self.writes | other.writes, self.unfenced | other.unfenced, is_reading)

    def synchronize(self, barrier: str) -> None:
        self.reads.clear()
        self.writes.clear()
        self.reads_tma_buffer &= barrier == WARP_BARRIER  # That one costs nothing, and waits for nothing.

    def endangers(self, use: Use) -> bool:
        earlier = [*self.writes, *self.reads] if use.writes else self.writes
        return len(earlier) > _MOST_USES or any(_conflict(each, use) for each in earlier)


def _overlap(one: SharedUse, other: SharedUse) -> bool:
    return any(mine.overlaps(theirs) for mine in one.allocations for theirs in other.allocations)


def _conflict(earlier: Use, later: Use) -> bool:
    """One of the two writes."""
    if isinstance(earlier, SharedUse) and isinstance(later, SharedUse):
        return _overlap(earlier, later) and (earlier.kin is None or earlier.kin != later.kin)
    if isinstance(earlier, SharedUse) or isinstance(later, SharedUse):
        return False
    if earlier.origins is None or later.origins is None:
        return True
    # What a thread does to its own elements is in order anyway. Two arguments may be one array, updated in place.
    same_owners = earlier.owners is not None and earlier.owners == later.owners
    if earlier.origins.isdisjoint(later.origins):
        return earlier.nbytes == later.nbytes and earlier.writes != later.writes and not same_owners
    return not same_owners or (earlier.pointer != later.pointer and earlier.writes != later.writes)


class _Inserter:
    def __init__(self, barrier: str, has_proxy: bool) -> None:
        self.barrier, self.has_proxy = barrier, has_proxy
        self._after_loop: dict[Loop, _State] = {}

    def run(self, trace: Trace, state: _State) -> _State:
        state = state | _State()
        for event in trace:
            if isinstance(event, SharedUse | GlobalUse):
                if event.slot:
                    self._protect([event], [event], event.slot, state)
                if isinstance(event, GlobalUse) or event.is_finished:
                    self._record(event, state)
            elif isinstance(event, Wait):
                for use in event.finished:
                    self._record(use, state)
            elif isinstance(event, Synchronization) and event.is_fence:
                state.writes |= state.unfenced  # Another thread may go on only after a barrier that follows the fence.
                state.unfenced.clear()
                state.reads_tma_buffer = False
            elif isinstance(event, Release) and state.reads_tma_buffer:
                event.slot.text, state.reads_tma_buffer = PROXY_FENCE, False
            elif isinstance(event, Synchronization):
                state.synchronize(self.barrier)
            elif isinstance(event, Branch):
                state = self.run(event.arms[0], state) | self.run(event.arms[1], state)
            elif isinstance(event, Loop):
                state = self._loop(event, state)
            elif isinstance(event, Fork):
                if state.unfenced:
                    event.slot.text = PROXY_FENCE
                ends = [
                    _Inserter(barrier, self.has_proxy).run(partition, _State())
                    for partition, barrier in zip(event.partitions, event.barriers)
                ]
                state = _State(unfenced={use for end in ends for use in end.unfenced})
        return state

    def _record(self, use: Use, state: _State) -> None:
        (state.writes if use.writes else state.reads).add(use)
        if isinstance(use, SharedUse) and not (use.writes or use.through_proxy):
            state.reads_tma_buffer |= any(allocation.is_filled_by_tma for allocation in use.allocations)
        # A fence drains the thread's memory accesses, and what `cp.async` wrote needs none once it has been waited for.
        if self.has_proxy and isinstance(use, SharedUse) and use.writes and not (use.through_proxy or use.queue):
            state.unfenced.add(use)

    def _protect(self, next_uses: list[Use], all_uses: Iterable[Event], slot: Line, state: _State) -> None:
        """Fill `slot` with the barrier that `next_uses` need, or the fence that `all_uses` do, and apply it."""
        proxied = (use for use in all_uses if isinstance(use, SharedUse) and use.through_proxy and use.slot)
        if state.unfenced and any(_overlap(write, use) for use in proxied for write in state.unfenced):
            slot.text = f"{PROXY_FENCE};\n\t{self.barrier}"
        elif not slot.text and any(map(state.endangers, next_uses)):
            slot.text = self.barrier
        if slot.text:
            state.synchronize(self.barrier)
        if slot.text.startswith(PROXY_FENCE):
            state.unfenced.clear()
            state.reads_tma_buffer = False

    def _loop(self, loop: Loop, entry: _State) -> _State:
        """The body is settled once, alone; what only the first iteration needs goes before the loop."""
        if loop not in self._after_loop:
            self._after_loop[loop] = self.run(loop.body, self.run(loop.body, _State()))
        if entry.reads_tma_buffer and any(isinstance(event, Release) for event in walk(loop.body)):
            loop.slot.text = f"{PROXY_FENCE};\n\t{self.barrier}"
        self._protect(_exposed(loop.body)[0], walk(loop.body), loop.slot, entry)
        return entry | self._after_loop[loop]


def _exposed(trace: Trace) -> tuple[list[Use], bool]:
    """The accesses that can be reached without passing a barrier, and whether the end can."""
    uses: list[Use] = []
    for event in trace:
        if isinstance(event, SharedUse | GlobalUse) and event.slot:
            if event.slot.text:
                return uses, False
            uses.append(event)
        elif isinstance(event, Fork) or (isinstance(event, Synchronization) and not event.is_fence):
            return uses, False
        elif isinstance(event, Loop):
            if event.slot.text:
                return uses, False
            uses += _exposed(event.body)[0]
        elif isinstance(event, Branch):
            arms = [_exposed(arm) for arm in event.arms]
            uses += [use for reached, _ in arms for use in reached]
            if not any(is_open for _, is_open in arms):
                return uses, False
    return uses, True


def insert_barriers(trace: Trace, barrier: str, has_proxy: bool) -> None:
    """`barrier` is the instruction that the program's own warps meet at; `has_proxy`, whether anything needs fences."""
    _Inserter(barrier, has_proxy).run(trace, _State())
