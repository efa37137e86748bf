"""Runs the waves of a launch, with more than one alive if they wait for each other, and tells when none can go on."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.errors import DeadlockError
from tegula.simulator.scheduler import Scheduler

_PATIENCE = 20_000
"""How many times waiting loops may see nothing new. It ends those that count their tries, and so never repeat."""
_MOST_WAITS_LISTED = 12


class _Progress:
    """Tells whether a wave's last round learnt anything."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._seen: set[int] = set()

    def is_idle(self) -> bool:
        polls = self.scheduler.wave.polls
        sights = {hash((id(poll.step), poll.seen)) for poll in polls}
        news, self._seen = not sights <= self._seen, self._seen | sights if len(self._seen) < 64 else sights
        return not news and all(
            any((mask & poll.lanes.mask).any() for poll in polls) for mask in self.scheduler.resting
        )


def _state(schedulers: list[Scheduler], copy: bool) -> list[Array]:
    """List all that decides what the waves do next, but global memory, which shows in the registers that load it."""
    state = []
    for scheduler in schedulers:
        wave = scheduler.wave
        state += [*wave.registers, np.array(sorted(scheduler.strands))]
        state += [strand.lanes.mask for _, strand in sorted(scheduler.strands.items())]
        state += [memory.copy() if copy else memory for memory in (wave.shared.bytes, wave.local)]
    return state


def _same(first: list[Array], second: list[Array]) -> bool:
    return len(first) == len(second) and all(a is b or a.tobytes() == b.tobytes() for a, b in zip(first, second))


def run_grid(waves: Iterator[Scheduler], most_alive: int) -> None:
    """Run every wave to its end. `most_alive` is how many the GPU would hold at once."""
    alive: list[_Progress] = []
    rounds = idle_rounds = 0
    remembered: list[Array] = []
    stuck = True
    while True:
        if (stuck or idle_rounds) and len(alive) < most_alive and (scheduler := next(waves, None)):
            alive.append(_Progress(scheduler))
            rounds = idle_rounds = 0
        elif not alive:
            return
        elif stuck or idle_rounds * len(alive) > _PATIENCE:
            waits = (wait for progress in alive for wait in progress.scheduler.waits())
            hint = "the GPU cannot hold all of the grid's blocks at once" if next(waves, None) else None
            raise DeadlockError("deadlock: no thread can go on", list(islice(waits, _MOST_WAITS_LISTED)), hint)
        for progress in alive:
            progress.scheduler.run_round()
        before, alive = len(alive), [progress for progress in alive if progress.scheduler.strands]
        if len(alive) < before:
            rounds = idle_rounds = 0
            stuck = not alive
            continue
        schedulers = [progress.scheduler for progress in alive]
        idle_rounds = idle_rounds + 1 if all([progress.is_idle() for progress in alive]) else 0  # noqa: C419
        # Brent's way to find a cycle: compare with the state at the last round that was a power of two.
        rounds += 1
        stuck = rounds > 4 and rounds % 4 == 0 and _same(remembered, _state(schedulers, copy=False))
        if rounds >= 4 and rounds & rounds - 1 == 0:
            remembered = _state(schedulers, copy=True)
