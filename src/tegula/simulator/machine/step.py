"""A decoded instruction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tegula.ptx import Instruction, format_instruction
from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.errors import Place
from tegula.simulator.machine.threads import Lanes

if TYPE_CHECKING:
    from tegula.simulator.checks.undefined import Undefined
    from tegula.simulator.machine.wave import Wave

HOLD, EXIT = -1, -2
"""Where an action may send threads, beside the index of a step: nowhere until a barrier completes, or away."""

Registers = list[Array]
"""An array per register, with an element per thread. Arrays are replaced, never changed, so registers may share one."""
Reader = Callable[[Registers], Array]
Writer = Callable[[Registers, Array, Lanes], None]
Jumps = Sequence[tuple[int, Lanes]]
Action = Callable[["Wave", Lanes], Jumps | None]
"""Runs an instruction for some threads. Those that it sends nowhere else go on to the next step."""


def _nothing(wave: Wave, lanes: Lanes) -> None:
    """The action of an instruction that has no effect here, such as a prefetch."""


@dataclass(slots=True, eq=False)
class Step:
    instruction: Instruction
    files: dict[int, str]
    action: Action = _nothing
    guard: Reader | None = None
    together: int = 0
    """The size of the groups, warps or warpgroups, whose threads must all arrive before any runs it."""
    members: Reader | None = None
    """The mask of the lanes that take part, if that is not the whole warp."""
    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)
    guard_reads: list[int] = field(default_factory=list)
    follow: Callable[[Undefined, Registers, Lanes], None] | None = None
    """Passes undefined values on, for a step whose results do not depend on all of its operands."""

    @property
    def place(self) -> Place:
        instruction, location = self.instruction, self.instruction.location
        text = format_instruction(instruction)
        text = text if len(text) <= 140 else text[:136] + " ..."
        if location is None or not location.line or location.file not in self.files:
            return Place(text, instruction.text_line)
        return Place(text, instruction.text_line, self.files[location.file], location.line)
