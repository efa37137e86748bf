"""Barriers of warps, blocks and clusters, and fences."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby

import numpy as np

from tegula.ptx import Integer
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.errors import InvalidProgramError
from tegula.simulator.instructions.warp import bind_members
from tegula.simulator.machine.barriers import CLUSTER
from tegula.simulator.machine.step import HOLD, Action, Jumps
from tegula.simulator.machine.threads import WARP, Lanes
from tegula.simulator.machine.wave import Wave

_NAMED_BARRIERS = 16
_TALLIES: dict[str, Callable[[list[bool]], int]] = {"popc": sum, "and": all, "or": any}


def _held(wave: Wave, lanes: Lanes, cluster: bool) -> Jumps | None:
    """Hold the threads of the warps that still have a ticket."""
    waiting = np.zeros(wave.geometry.warps, bool)
    waiting[[warp for warp, of_cluster in wave.barriers.tickets if of_cluster == cluster]] = True
    held = lanes.where(waiting.repeat(WARP))
    return [(HOLD, held)] if held else None


def _warp_barrier(site: Site) -> Action:
    bind_members(site, site.operands(1)[0])
    return lambda wave, lanes: wave.clocks.converge(lanes.warps)


def _cluster_barrier(site: Site) -> Action:
    site.modifiers.ignore(("release", "relaxed", "acquire"))

    def arrive(wave: Wave, lanes: Lanes) -> None:
        for _, group in groupby(lanes.warps.tolist(), lambda warp: warp // wave.geometry.cluster_warps):
            warps = list(group)
            if any((warp, True) in wave.barriers.tickets for warp in warps):
                raise InvalidProgramError("a warp arrives at the cluster's barrier again before it has waited there")
            wave.barriers.arrive(warps, CLUSTER, None, waits=True)

    def wait(wave: Wave, lanes: Lanes) -> Jumps | None:
        warps = lanes.warps.tolist()
        if not all((warp, True) in wave.barriers.tickets for warp in warps):
            raise InvalidProgramError("a warp waits at the cluster's barrier without having arrived there")
        wave.barriers.leave(warps, cluster=True)
        return _held(wave, lanes, cluster=True)

    return arrive if site.modifiers.choice(("arrive", "wait")) == "arrive" else wait


def _block_barrier(site: Site) -> Action:
    kind = site.modifiers.choice(("sync", "arrive", "red"))
    operands = list(site.operands(3, 4) if kind == "red" else site.operands(1, 2))
    tally = _TALLIES[site.modifiers.choice(_TALLIES)] if kind == "red" else None
    if tally:
        type = site.modifiers.choice(("u32", "pred"))
        write, read_vote = site.target(operands.pop(0), type), site.source(operands.pop(), "pred")
    read_number, read_count = site.source(operands[0], "u32"), site.source([*operands, Integer(0)][1], "u32")
    constants = [operand.value for operand in operands if isinstance(operand, Integer)]
    plain = kind == "sync" and len(constants) == len(operands) and 0 <= constants[0] < _NAMED_BARRIERS

    def arrive(wave: Wave, lanes: Lanes, warps: list[int]) -> None:
        leaders = np.arange(0, len(lanes.mask), WARP) + lanes.mask.reshape(-1, WARP).argmax(axis=1)
        numbers, counts = (read(wave.registers)[leaders].tolist() for read in (read_number, read_count))
        block_warps = wave.geometry.block_warps
        for (_, number, count), group in groupby(
            warps, lambda warp: (warp // block_warps, numbers[warp], counts[warp])
        ):
            if number >= _NAMED_BARRIERS:
                raise InvalidProgramError(f"a block has barriers 0 to {_NAMED_BARRIERS - 1}, but this is {number}")
            members = list(group)
            meeting = wave.barriers.arrive(members, number, count if len(operands) > 1 else None, kind != "arrive")
            if tally:
                voters = lanes.mask.reshape(-1, WARP)[members]
                meeting.votes += read_vote(wave.registers).reshape(-1, WARP)[members][voters].tolist()

    def barrier(wave: Wave, lanes: Lanes) -> Jumps | None:
        barriers, geometry = wave.barriers, wave.geometry
        whole_blocks = plain and constants[1:] in ([], [geometry.block_threads])
        if whole_blocks and lanes.everyone and not barriers.open and not barriers.tickets:
            wave.clocks.join_blocks(geometry.block_warps)
            return None
        warps = lanes.warps.tolist()
        arrive(wave, lanes, [warp for warp in warps if (warp, False) not in barriers.tickets])
        if kind == "arrive":
            return None
        passed = barriers.leave(warps, cluster=False)
        if tally:
            results = np.zeros(geometry.warps, bool if type == "pred" else np.uint32)
            for meeting, members in passed.items():
                results[members] = tally(meeting.votes)
            if done := lanes.where(
                np.isin(geometry.threads // WARP, [warp for group in passed.values() for warp in group])
            ):
                write(wave.registers, results.repeat(WARP), done)
        return _held(wave, lanes, cluster=False)

    return barrier


def _barrier(site: Site) -> Action:
    site.modifiers.ignore(("cta", "aligned"))
    site.step.together = WARP
    if site.modifiers.flag("warp"):
        return _warp_barrier(site)
    return _cluster_barrier(site) if site.modifiers.flag("cluster") else _block_barrier(site)


def _fence(site: Site) -> Action | None:
    """Accesses take effect at once and in order here, so only the proxy fence has anything to record."""
    modifiers = site.step.instruction.modifiers
    if "proxy" in modifiers and "global" not in modifiers and any(word.startswith("async") for word in modifiers):
        return lambda wave, lanes: wave.clocks.fence(lanes.warps)
    return None


DECODERS: dict[str, Decoder] = {"bar": _barrier, "barrier": _barrier, "fence": _fence, "membar": _fence}
