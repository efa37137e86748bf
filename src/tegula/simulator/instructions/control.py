"""Branches, exits, and instructions that only tune the hardware."""

from __future__ import annotations

from tegula.ptx import Name
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.decoding.symbols import Target
from tegula.simulator.errors import InvalidProgramError, TrapError
from tegula.simulator.machine.step import EXIT, HOLD, Action, Jumps
from tegula.simulator.machine.threads import WARP, Lanes
from tegula.simulator.machine.wave import Wave


def jump_to(target: Target) -> Action:
    return lambda wave, lanes: [(target.index, lanes)]


def _branch(site: Site) -> Action:
    site.modifiers.flag("uni")
    return jump_to(site.label(site.operands(1)[0]))


def _branch_by_index(site: Site) -> Action:
    site.modifiers.ignore(("idx", "uni"))
    index, table = site.operands(2)
    labels = site.names.find(table.text) if isinstance(table, Name) else None
    if not isinstance(labels, tuple) or not all(isinstance(label, str) for label in labels):
        raise InvalidProgramError("the second operand must name a .branchtargets list")
    read, targets = site.source(index, "u32"), [site.label(Name(str(label))) for label in labels]

    def branch(wave: Wave, lanes: Lanes) -> Jumps:
        choice = read(wave.registers)
        if strays := lanes.where(choice >= len(targets)):
            thread = strays.threads[0]
            raise InvalidProgramError(
                f"{wave.geometry.name_thread(thread)} takes target {choice[thread]} of {len(targets)}"
            )
        return [
            (target.index, movers) for number, target in enumerate(targets) if (movers := lanes.where(choice == number))
        ]

    return branch


def _trap(site: Site) -> Action:
    def trap(wave: Wave, lanes: Lanes) -> None:
        raise TrapError(f"{wave.geometry.name_thread(lanes.threads[0])} ran into a trap")

    return trap


def _set_register_limit(site: Site) -> Action:
    """Warps take registers from their block's pool, and wait until others have given back enough."""
    site.modifiers.ignore(("sync", "aligned", "u32"))
    grows, count = site.modifiers.choice(("inc", "dec")) == "inc", site.integer(site.operands(1)[0])
    if count % 8 or not 24 <= count <= 256:
        raise InvalidProgramError(f"setmaxnreg takes a multiple of 8 from 24 to 256, but this is {count}")
    site.step.together = WARP

    def set_limit(wave: Wave, lanes: Lanes) -> Jumps | None:
        geometry, held = wave.geometry, wave.register_limits
        if not geometry.shape.registers:  # The assembler ignores the instruction in a kernel without a limit.
            return None
        pools = geometry.shape.registers * geometry.block_warps - held.reshape(geometry.blocks, -1).sum(axis=1)
        for warp in lanes.warps.tolist():
            more = count - held[warp]
            if more and grows != (more > 0):
                raise InvalidProgramError(
                    f"the warp has {held[warp]} registers, so it cannot change that way to {count}"
                )
            if more <= pools[warp // geometry.block_warps]:
                pools[warp // geometry.block_warps] -= more
                held[warp] = count
        wave.barriers.completed |= not grows
        waiting = lanes.where((held != count).repeat(WARP))
        return [(HOLD, waiting)] if waiting else None

    return set_limit


_HINTS = ("nanosleep", "prefetch", "prefetchu", "applypriority", "discard", "griddepcontrol", "pmevent")
DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(_HINTS, lambda site: None),
    **dict.fromkeys(("ret", "exit"), lambda site: jump_to(Target(EXIT))),
    "bra": _branch,
    "brx": _branch_by_index,
    "trap": _trap,
    "setmaxnreg": _set_register_limit,
}
