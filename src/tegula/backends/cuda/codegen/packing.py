"""How elements sit in registers, and how narrow ones pack into 32-bit words.

A truth value is a predicate. An 8-bit element is the low byte of a 32-bit register, whose other bits mean nothing.
Packing what was unpacked gives the old word back, so a tile that only passes through is never taken apart.
"""

from __future__ import annotations

from collections.abc import Sequence

from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Assembly, Operand, braced


def register_bits(bits: int) -> int:
    """The width of the register that holds an element of `bits`."""
    return 32 if bits == 8 else bits


def _pack_word(code: Assembly, elements: Sequence[Operand], bits: int) -> Operand:
    if (word := code.known.get(("packed", *elements))) is not None:
        return word
    constants = [each for each in elements if isinstance(each, int)]
    if len(constants) == len(elements):
        return integers.wrap(sum(each % (1 << bits) << bits * at for at, each in enumerate(constants)), 32)
    if bits == 16:
        halves = [code.in_register(each, 16) for each in elements]
        return code.compute("mov.b32", 32, braced([halves[0], halves[-1]]))
    if len(elements) == 1:
        return elements[0]
    low = code.compute("prmt.b32", 32, *elements[:2], 0x40)
    if len(elements) == 2:
        return low
    return code.compute("prmt.b32", 32, low, code.compute("prmt.b32", 32, *elements[2:], 0x40), 0x5410)


def pack(code: Assembly, elements: Sequence[Operand], bits: int) -> list[Operand]:
    """Words that hold the elements, first in the lowest bits. Elements of 32 bits or more stay as they are."""
    if bits not in (8, 16):
        return list(elements)
    count = 32 // bits
    return [_pack_word(code, elements[first : first + count], bits) for first in range(0, len(elements), count)]


def _unpack_word(code: Assembly, word: Operand, bits: int) -> list[Operand]:
    if isinstance(word, int):
        return [integers.wrap(word >> shift, bits) for shift in range(0, 32, bits)]
    elements: list[Operand]
    if bits == 16:
        halves = code.registers(16, 2)
        code.define(f"mov.b32 {braced(halves)}, {code.text(word)}", halves)
        elements = [*halves]
        code.known["half", halves[0]], code.known["half", halves[1]] = (word, False), (word, True)
    else:
        elements = [word, *(code.compute("shr.u32", 32, word, shift) for shift in (8, 16, 24))]
    code.known["packed", *elements] = word
    return elements


def unpack(code: Assembly, words: Sequence[Operand], bits: int, count: int) -> list[Operand]:
    """The first `count` elements of `words`."""
    if bits not in (8, 16):
        return list(words)
    return [element for word in words for element in _unpack_word(code, word, bits)][:count]


def is_packed(code: Assembly, elements: Sequence[Operand], bits: int) -> bool:
    """Whether packing them, judging by the first word, costs nothing."""
    first = elements[: 32 // bits]
    return ("packed", *first) in code.known or all(isinstance(each, int) for each in first)


def to_storage(code: Assembly, elements: Sequence[Operand], bits: int) -> Sequence[Operand]:
    """Truth values as bytes; anything else as it is."""
    return [integers.select(code, each, 1, 0, 32) for each in elements] if bits == 1 else elements


def from_storage(code: Assembly, elements: list[Operand], bits: int) -> list[Operand]:
    if bits != 1:
        return elements
    return [integers.compare(code, "ne", integers.bitwise(code, "and", each, 1), 0) for each in elements]


class Transfer:
    """The operands of one load or store that moves `count` neighbouring elements of `bits`."""

    def __init__(self, bits: int, count: int) -> None:
        self.bits, self.count = bits, count
        self.nbytes = bits * count // 8
        self._is_packed = bits < 32 and count > 1
        unit = min(max(bits, 32), bits * count)
        self.length = bits * count // unit
        self.register_bits = 32 if self._is_packed else register_bits(bits)
        self.suffix = f".v{self.length}.b{unit}" if self.length > 1 else f".b{unit}"

    def words(self, code: Assembly, elements: Sequence[Operand]) -> Sequence[Operand]:
        return pack(code, elements, self.bits) if self._is_packed else elements

    def sources(self, code: Assembly, elements: Sequence[Operand]) -> list[str]:
        return [code.in_register(word, self.register_bits) for word in self.words(code, elements)]

    def targets(self, code: Assembly) -> list[str]:
        return code.registers(self.register_bits, self.length)

    def elements(self, code: Assembly, words: Sequence[Operand]) -> list[Operand]:
        return unpack(code, words, self.bits, self.count) if self._is_packed else list(words)
