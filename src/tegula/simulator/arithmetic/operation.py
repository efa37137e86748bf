"""What an instruction computes in each thread, apart from where its operands live."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.errors import UnsupportedError

Array = np.ndarray[Any, np.dtype[Any]]

UNSIGNED: dict[int, np.dtype[Any]] = {1: np.dtype(bool), 128: np.dtype("V16")}
UNSIGNED |= {bits: np.dtype(f"u{bits // 8}") for bits in (8, 16, 32, 64)}
DTYPES: dict[str, np.dtype[Any]] = {name: UNSIGNED[bits] for name, bits in TYPE_BITS.items()}
"""How a value of each PTX type is held. Narrow floats and pairs stay as their bits."""
DTYPES |= {f"s{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)}
DTYPES |= {"f32": np.dtype("f4"), "f64": np.dtype("f8")}
INTEGER_TYPES = frozenset(f"{kind}{bits}" for kind in "bsu" for bits in (8, 16, 32, 64))


class Operation(NamedTuple):
    """A function of whole registers, an element per thread. It may not change its arguments."""

    function: Callable[..., Any]
    result: str
    sources: tuple[str, ...]
    carry_in: bool = False
    """The carry flag is one more argument."""
    carry_out: bool = False
    """The function returns the result and the carry flag."""


class Modifiers:
    """The dotted parts of an opcode. Decoding takes those that it understands, and `finish` refuses the rest."""

    def __init__(self, opcode: str) -> None:
        self.opcode = opcode
        self.name, *self.left = opcode.split(".")

    def flag(self, modifier: str) -> bool:
        found = modifier in self.left
        if found:
            self.left.remove(modifier)
        return found

    def choice(self, options: Container[str], default: str | None = None) -> str:
        """Take the first modifier that is among `options`; without a default, one must be."""
        for index, modifier in enumerate(self.left):
            if modifier in options:
                return self.left.pop(index)
        if default is None:
            raise self.unsupported()
        return default

    def type(self) -> str:
        return self.choice(TYPE_BITS)

    def ignore(self, options: Container[str]) -> None:
        self.left = [modifier for modifier in self.left if modifier not in options]

    def unsupported(self) -> UnsupportedError:
        return UnsupportedError(f"the simulator does not implement {self.opcode}")

    def finish(self) -> None:
        if self.left:
            raise UnsupportedError(f"the simulator does not implement .{self.left[0]} in {self.opcode}")


def halves(function: Callable[..., Array], type: str = "b16") -> Callable[..., Array]:
    """Apply a function of 16-bit values to both halves of 32-bit registers."""
    return lambda *pairs: function(*[np.ascontiguousarray(pair).view(DTYPES[type]) for pair in pairs]).view(np.uint32)
