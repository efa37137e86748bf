"""Ops that only the evaluator has: Python's own `print` and `breakpoint`, on whole tiles."""

from __future__ import annotations

from tegula.ir.core import Op, Value, op, require


@op("show")
class Show(Op):
    """Write `texts`, with each of `values` between two of them, as NumPy would print it."""

    texts: tuple[str, ...]
    values: list[Value]

    def verify(self) -> None:
        require(len(self.texts) == len(self.values) + 1, "one more text than values")


@op("breakpoint")
class Breakpoint(Op):
    """Enter Python's debugger, with each of `values` under its name, and with the named `constants`."""

    names: tuple[str, ...]
    values: list[Value]
    constants: tuple[tuple[str, int | float | str], ...] = ()

    def verify(self) -> None:
        require(len(self.names) == len(self.values), "one name for each value")
