"""`mbarrier`: barriers in shared memory that count arrivals and bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from tegula.ptx import Integer, Operand
from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.checks.clocks import Agent
from tegula.simulator.checks.races import Access
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.errors import UninitializedError
from tegula.simulator.instructions.ordering import SCOPES, SEMANTICS, by_value, warps_of
from tegula.simulator.machine.asynchronous import MBarrier
from tegula.simulator.machine.spaces import SPACES, WINDOWS
from tegula.simulator.machine.step import Action, Step
from tegula.simulator.machine.threads import WARP, Lanes
from tegula.simulator.machine.wave import Poll, Wave

_SIZE = 8
_MARK = 0x7FF8_B0A7_7FC0_B0A7
"""A live barrier's bytes, by which we notice a store that tramples it. Its state is in `Wave.mbarriers`."""
Locator = Callable[[Wave, Lanes], Array]


def bind_barrier(site: Site, operand: Operand, space: str | None = None) -> Locator:
    """Return a function that gives the index of each thread's barrier."""
    space = space or SPACES[site.modifiers.choice(SPACES, "")]
    read, window = site.address(operand, space == "generic"), WINDOWS["shared"] * (space == "generic")
    site.note_shared_access(_SIZE)
    return lambda wave, lanes: wave.shared.locate(
        lanes.pick(read(wave.registers)) - window, _SIZE, lanes.threads, cluster=space != "shared"
    )


def find_barriers(wave: Wave, step: Step, indices: Array, threads: Array) -> Iterator[tuple[MBarrier, Array]]:
    """Check that threads may use the barriers at `indices`; yield each barrier, and which of them use it."""
    marks = wave.shared.peek(indices, _SIZE)
    wave.shared.note_read(indices, _SIZE, Access(step, threads))
    for index, which in by_value(indices):
        if index not in wave.mbarriers or marks[which.argmax()] != _MARK:
            state = "has been overwritten" if index in wave.mbarriers else "is not initialised"
            raise UninitializedError(
                f"{wave.geometry.name_thread(threads[which.argmax()])} uses the mbarrier at "
                f"byte {index % wave.shared.stride} of shared memory, which {state}"
            )
        yield wave.mbarriers[index], which


def deliver(wave: Wave, indices: Array, units: Array, barrier_index: int, access: Access) -> None:
    """Start an asynchronous write to shared memory that signals an mbarrier. The data lands when that is waited on."""
    clocks, threads = wave.clocks, access.threads[:1]
    for barrier, _ in find_barriers(wave, access.step, np.array([barrier_index]), threads):
        wave.shared.note_write(indices, units.itemsize, access._replace(agent=Agent.MBARRIER, mbarrier=barrier_index))
        clock = clocks.release(threads // WARP)
        clock[clocks.mbarrier_column(barrier_index)] = clocks.now

        def land(barrier: MBarrier = barrier, clock: Array = clock) -> None:
            wave.shared.poke(indices, units)
            barrier.transfer(-units.nbytes, clock)

        barrier.deferred.append(land)


def store_and_signal(wave: Wave, addresses: Array, units: Array, barriers: Array, access: Access) -> None:
    """`st.async`."""
    indices = wave.shared.locate(addresses, units.itemsize, access.threads, cluster=True)
    for index, which in by_value(wave.shared.locate(barriers, _SIZE, access.threads, cluster=True)):
        deliver(wave, indices[which], units[which], index, access._replace(threads=access.threads[which]))


def _initialise(site: Site) -> Action:
    address, count = site.operands(2)
    step, locate, read_count = site.step, bind_barrier(site, address), site.source(count, "u32")

    def initialise(wave: Wave, lanes: Lanes) -> None:
        indices, counts = locate(wave, lanes), lanes.pick(read_count(wave.registers))
        wave.shared.note_write(indices, _SIZE, Access(step, lanes.threads))
        wave.shared.poke(indices, np.full(len(indices), _MARK, np.uint64))
        for index, count in zip(indices.tolist(), counts.tolist()):
            name = f"the mbarrier at byte {index % wave.shared.stride} of shared memory"
            wave.mbarriers[index] = MBarrier(name, count, np.zeros_like(wave.clocks.known[0]))

    return initialise


def _invalidate(site: Site) -> Action:
    step, locate = site.step, bind_barrier(site, site.operands(1)[0])

    def invalidate(wave: Wave, lanes: Lanes) -> None:
        indices = locate(wave, lanes)
        wave.shared.note_write(indices, _SIZE, Access(step, lanes.threads))
        for index in indices.tolist():
            wave.mbarriers.pop(index, None)

    return invalidate


def _arrive(site: Site, drop: bool) -> Action:
    expects = site.modifiers.flag("expect_tx")
    site.modifiers.flag("noComplete")
    result, address, *rest = site.operands(3) if expects else site.operands(2, 3)
    step, locate, write = site.step, bind_barrier(site, address), site.target(result, "b64")
    read_amount = site.source(rest[0] if rest else Integer(1), "u32")

    def arrive(wave: Wave, lanes: Lanes) -> None:
        amounts, phases = lanes.pick(read_amount(wave.registers)), np.zeros(lanes.count, np.uint64)
        for barrier, which in find_barriers(wave, step, locate(wave, lanes), lanes.threads):
            clock = wave.clocks.release(warps_of(lanes.threads[which]))
            for element, amount in zip(which.nonzero()[0].tolist(), amounts[which].tolist()):
                phases[element] = barrier.phase
                barrier.arrive(1 if expects else amount, clock, amount if expects else 0, drop)
        write(wave.registers, lanes.spread(phases), lanes)

    return arrive


def _count_bytes(site: Site, sign: int) -> Action:
    address, amount = site.operands(2)
    step, locate, read_amount = site.step, bind_barrier(site, address), site.source(amount, "u32")

    def count(wave: Wave, lanes: Lanes) -> None:
        amounts = lanes.pick(read_amount(wave.registers))
        for barrier, which in find_barriers(wave, step, locate(wave, lanes), lanes.threads):
            barrier.transfer(sign * int(amounts[which].sum()))

    return count


def _wait(site: Site) -> Action:
    """Neither form blocks: a loop that finds the phase incomplete rests until the next round."""
    by_parity = site.modifiers.flag("parity")
    result, address, phase = site.operands(3, 4)[:3]
    step, locate, write = site.step, bind_barrier(site, address), site.target(result, "pred")
    read_phase = site.source(phase, "u32" if by_parity else "b64")

    def wait(wave: Wave, lanes: Lanes) -> None:
        wanted, passed = lanes.pick(read_phase(wave.registers)), np.zeros(lanes.count, bool)

        def is_over(barrier: MBarrier) -> Array:
            return wanted & 1 != barrier.phase & 1 if by_parity else wanted < barrier.phase

        for barrier, which in find_barriers(wave, step, locate(wave, lanes), lanes.threads):
            if barrier.deferred and (which & ~is_over(barrier)).any():
                barrier.settle()
            over = which & is_over(barrier)
            passed |= over
            if over.any():
                wave.clocks.acquire(warps_of(lanes.threads[over]), barrier.released)
            if (waiting := which & ~over).any():
                seen = b"%d %d" % (id(barrier), barrier.phase)
                wave.polls.append(Poll(step, Lanes(lanes.spread(waiting)), seen, barrier))
        write(wave.registers, lanes.spread(passed), lanes)

    return wait


def arrive_after_copies(site: Site) -> Action:
    """`cp.async.mbarrier.arrive`, which arrives when the thread's earlier `cp.async` have finished."""
    counted = site.modifiers.flag("noinc")
    site.modifiers.flag("b64")
    step, locate = site.step, bind_barrier(site, site.operands(1)[0])

    def arrive(wave: Wave, lanes: Lanes) -> None:
        for barrier, which in find_barriers(wave, step, locate(wave, lanes), lanes.threads):
            warps, count, now = warps_of(lanes.threads[which]), int(which.sum()), wave.clocks.now
            clock, mask = wave.clocks.release(warps), lanes.spread(which)
            clock[wave.clocks.column(Agent.COPY, warps)] = now
            barrier.pending += 0 if counted else count

            def land(barrier: MBarrier = barrier, clock: Array = clock, mask: Array = mask, now: int = now) -> None:
                wave.groups[Agent.COPY].settle(mask, now)
                barrier.arrive(int(mask.sum()), clock)

            barrier.deferred.append(land)

    return arrive


_OPERATIONS: dict[str, Decoder] = {
    "init": _initialise,
    "inval": _invalidate,
    "arrive": lambda site: _arrive(site, drop=False),
    "arrive_drop": lambda site: _arrive(site, drop=True),
    "expect_tx": lambda site: _count_bytes(site, 1),
    "complete_tx": lambda site: _count_bytes(site, -1),
    "test_wait": _wait,
    "try_wait": _wait,
}


def _mbarrier(site: Site) -> Action | None:
    site.modifiers.ignore((*SEMANTICS, *SCOPES, "b64"))
    return _OPERATIONS[site.modifiers.choice(_OPERATIONS)](site)


DECODERS: dict[str, Decoder] = {"mbarrier": _mbarrier}
