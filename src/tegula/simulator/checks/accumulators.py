"""Registers that a `wgmma` still owns."""

from __future__ import annotations

from dataclasses import dataclass

from tegula.simulator.arithmetic.operation import Array
from tegula.simulator.errors import AsyncHazardError
from tegula.simulator.machine.step import Step
from tegula.simulator.machine.threads import Geometry, Lanes


@dataclass(slots=True, eq=False)
class Loan:
    """The registers of one `wgmma`, in the threads that have not waited for it."""

    step: Step
    mask: Array
    accumulators: set[int]
    operands: frozenset[int]


class Loans:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self._loans: list[Loan] = []
        self.slots: set[int] = set()
        """Every register on loan in any thread."""

    def lend(self, loan: Loan) -> None:
        self._loans.append(loan)
        self.slots |= loan.accumulators | loan.operands

    def give_back(self, loan: Loan, threads: Array) -> None:
        loan.mask[threads] = False
        if loan in self._loans and not loan.mask.any():
            self._loans.remove(loan)
            self.slots = set().union(*[other.accumulators | other.operands for other in self._loans])

    def check(self, step: Step, lanes: Lanes) -> None:
        """Raise if a step that names some of `slots` must not run yet."""
        name = step.instruction.name
        # The next wgmma may accumulate into the same registers, and the assembler removes plain copies.
        reads = set(step.reads) - set(step.writes) if name == "wgmma" else set(step.reads)
        for loan in reversed(self._loans):
            used = not loan.accumulators.isdisjoint(reads)
            replaced = name != "wgmma" and not loan.accumulators.isdisjoint(step.writes)
            clobbered = not loan.operands.isdisjoint(step.writes)
            if not (used or replaced or clobbered) or (culprits := lanes.where(loan.mask)) is None:
                continue
            if name == "mov" and not clobbered:
                (loan.accumulators.update if used else loan.accumulators.difference_update)(step.writes)
                self.slots.update(step.writes)
                continue
            what = "overwrites an operand" if clobbered else f"{'reads' if used else 'overwrites'} the accumulator"
            raise AsyncHazardError(
                f"{self.geometry.name_thread(culprits.threads[0])} {what} of a wgmma that may still be running",
                [("the wgmma is at", loan.step.place)],
                hint="it is only sure to have finished after wgmma.wait_group (warpgroup_mma_wait in Gluon)",
            )
