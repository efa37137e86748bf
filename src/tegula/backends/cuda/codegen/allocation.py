"""Gives every allocation, a user's or the compiler's, its place in shared memory. Lives that do not meet share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise, product

from tegula.backends.cuda.codegen.trace import Allocation, Declaration, Fork, Loop, SharedUse, Trace, Wait, inner_traces

_SMALL_SCRATCH = 1024


@dataclass
class _Span:
    """A stretch of the trace, in steps."""

    first: int
    last: int


@dataclass
class _Life:
    declared: int
    spans: list[_Span] = field(default_factory=list)
    partitions: dict[Fork, int] = field(default_factory=dict)
    """The partition of each fork that it was declared in."""


class _Lives:
    """When each allocation holds something that is still needed."""

    def __init__(self, trace: Trace) -> None:
        self.lives: dict[Allocation, _Life] = {}
        self.step = 0
        self._visit(trace, [], {})

    def _visit(self, trace: Trace, around: list[_Span], partitions: dict[Fork, int]) -> None:
        for event in trace:
            self.step += 1
            if isinstance(event, Declaration):
                life = self.lives.setdefault(event.allocation, _Life(0))
                life.declared, life.partitions = self.step, partitions
            elif isinstance(event, SharedUse):
                self.touch(event.allocations, around)
            elif isinstance(event, Wait):
                self.touch((each for use in event.finished for each in use.allocations), around)
            else:
                span = _Span(self.step, self.step)
                inside = [*around, span] if isinstance(event, Loop | Fork) else around
                for number, inner in enumerate(inner_traces(event)):
                    self._visit(inner, inside, {**partitions, event: number} if isinstance(event, Fork) else partitions)
                span.last = self.step

    def touch(self, allocations: Iterable[Allocation], around: list[_Span]) -> None:
        """What comes from outside a loop or a fork, or from an earlier iteration, lives all through it."""
        for allocation in allocations:
            life = self.lives.setdefault(allocation, _Life(0))
            life.spans.append(
                next((span for span in around if span.first > life.declared), _Span(self.step, self.step))
            )


def _find_neighbours(
    spans: dict[Allocation, _Span], lives: dict[Allocation, _Life]
) -> dict[Allocation, list[Allocation]]:
    """For each allocation, those that may be live at the same time."""
    neighbours: dict[Allocation, list[Allocation]] = {each: [] for each in spans}
    live: list[Allocation] = []
    for allocation in sorted(spans, key=lambda each: spans[each].first):
        live = [other for other in live if spans[other].last >= spans[allocation].first]
        for other in live:
            neighbours[other].append(allocation)
        neighbours[allocation] += live
        live.append(allocation)
    in_forks = [each for each in spans if lives[each].partitions]
    for one, other in product(in_forks, in_forks):
        if any(lives[other].partitions.get(fork, number) != number for fork, number in lives[one].partitions.items()):
            neighbours[one].append(other)
    return neighbours


def allocate(trace: Trace, unfinished: Iterable[SharedUse]) -> int:
    """Place everything that `trace` touches, and return the bytes that this takes."""
    analysis = _Lives(trace)
    analysis.touch((each for use in unfinished for each in use.allocations), [])
    lives = analysis.lives
    spans = {
        allocation: _Span(min(span.first for span in life.spans), max(span.last for span in life.spans))
        for allocation, life in lives.items()
        if life.spans
    }
    spans.update({each: _Span(0, analysis.step) for each in spans if each.is_public})
    # Reusing scratch at once would cost a barrier, so small pieces outlive the next one.
    small = [spans[each] for each in spans if each.is_scratch and each.size <= _SMALL_SCRATCH]
    for span, following in pairwise(small):
        span.last = max(span.last, following.first)

    neighbours = _find_neighbours(spans, lives)
    placed: set[Allocation] = set()
    for allocation in sorted(spans, key=lambda each: (-each.alignment, -each.size)):
        for other in sorted(
            (other for other in neighbours[allocation] if other in placed), key=lambda each: each.offset
        ):
            if allocation.overlaps(other):
                allocation.offset = -(-(other.offset + other.size) // allocation.alignment) * allocation.alignment
        placed.add(allocation)
    for allocation in lives:
        for line in allocation.mentions:
            line.text += f"+{allocation.offset}"
    return max((each.offset + each.size for each in placed), default=0)
