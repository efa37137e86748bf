"""What the simulator raises, and how it names the instructions at fault."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Place:
    """An instruction, and the line of the kernel's source that it came from, if `.loc` names one."""

    instruction: str
    ptx_line: int
    file: str | None = None
    line: int = 0

    def __str__(self) -> str:
        ptx = f"PTX line {self.ptx_line}: {self.instruction}"
        if self.file is None:
            return ptx
        source = linecache.getline(self.file, self.line).strip()
        return "\n    ".join(filter(None, [f"{self.file}:{self.line}", source, ptx]))


class SimulationError(RuntimeError):
    """A fault in a simulated kernel. `places` lists the instructions involved, the one that failed first."""

    def __init__(self, message: str, related: Sequence[tuple[str, Place]] = (), hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.related = list(related)
        self.hint = hint

    @property
    def places(self) -> list[Place]:
        return [place for _, place in self.related]

    def __str__(self) -> str:
        lines = [self.message, *(f"  {role} {place}" for role, place in self.related)]
        return "\n".join([*lines, f"hint: {self.hint}"] if self.hint else lines)


class InvalidProgramError(SimulationError):
    """PTX or a launch that the hardware rejects, or whose behaviour it leaves undefined."""


class UnsupportedError(SimulationError):
    """PTX that the simulator does not implement."""


class OutOfBoundsError(SimulationError):
    """An access outside every tensor, or outside a block's shared memory."""


class MisalignedError(SimulationError):
    """An access whose address is not a multiple of its size."""


class UninitializedError(SimulationError):
    """A use of shared memory that nothing wrote."""


class RaceError(SimulationError):
    """Two accesses to the same shared memory, one of them a write, that nothing orders."""


class ProxyFenceError(SimulationError):
    """The copy engine or the tensor cores read shared memory that ordinary stores wrote, with no proxy fence."""


class AsyncHazardError(SimulationError):
    """A buffer or an accumulator was used before its asynchronous operation was waited for."""


class DeadlockError(SimulationError):
    """No thread can make progress."""


class TrapError(SimulationError):
    """The kernel ran `trap` or failed an assertion."""
