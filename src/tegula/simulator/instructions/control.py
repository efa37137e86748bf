"""Branches, exits, and instructions that only tune the hardware."""

from __future__ import annotations

from tegula.ptx import Name
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.decoding.symbols import Target
from tegula.simulator.errors import InvalidProgramError, TrapError
from tegula.simulator.machine.step import EXIT, Action, Jumps
from tegula.simulator.machine.threads import WARPGROUP, Lanes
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


def _set_register_limit(site: Site) -> None:
    count = site.integer(site.operands(1)[0])
    if count % 8 or not 24 <= count <= 256:
        raise InvalidProgramError(f"setmaxnreg takes a multiple of 8 from 24 to 256, but this is {count}")
    site.step.together = WARPGROUP


_HINTS = ("nanosleep", "prefetch", "prefetchu", "applypriority", "discard", "griddepcontrol", "pmevent")
DECODERS: dict[str, Decoder] = {
    **dict.fromkeys(_HINTS, lambda site: None),
    **dict.fromkeys(("ret", "exit"), lambda site: jump_to(Target(EXIT))),
    "bra": _branch,
    "brx": _branch_by_index,
    "trap": _trap,
    "setmaxnreg": _set_register_limit,
}
