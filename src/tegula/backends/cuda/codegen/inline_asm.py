"""Lowers a user's inline PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Assembly, Operand, bits_of
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.packing import from_storage, pack, register_bits, to_storage, unpack

_CONSTRAINT_BITS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64}
_PLACEHOLDER = re.compile(r"\$\$|\$(\d+)|\$\{(\d+)(?::\w+)?\}")


def _resize(code: Assembly, operand: Operand, bits: int, wanted: int) -> Operand:
    """Fit a register of `bits` to a constraint."""
    if bits == wanted:
        return operand
    if bits == 1:
        return to_storage(code, [operand], 1)[0] if wanted == 32 else integers.select(code, operand, 1, 0, wanted)
    if wanted == 1:
        return from_storage(code, [_resize(code, operand, bits, 32)], 1)[0]
    return (
        integers.extend(code, operand, bits, wanted, False)
        if bits < wanted
        else integers.truncate(code, operand, wanted)
    )


def _words(code: Assembly, elements: Sequence[Operand], bits: int) -> list[tuple[Operand, int]]:
    """Narrow elements share 32-bit operands, unless they come one at a time."""
    if len(elements) == 1 or bits not in (8, 16):
        return [(element, register_bits(bits)) for element in elements]
    return [(word, 32) for word in pack(code, elements, bits)]


def _word_count(bits: int, count: int) -> int:
    return -(-count * bits // 32) if bits in (8, 16) else count


def _constraints(emitter: Emitter, op: ir.InlineAsm) -> tuple[list[str], list[str]]:
    given = [each.strip() for each in op.constraints.split(",") if each.strip() and not each.strip().startswith("~")]
    outputs = [each.lstrip("=&") for each in given if each.startswith("=")]
    inputs = [each for each in given if not each.startswith("=")]
    needed = (
        sum(_word_count(dtype.bits, op.pack) for dtype in op.dtypes),
        sum(_word_count(argument.element.bits, op.pack) for argument in op.arguments),
    )
    if (len(outputs), len(inputs)) != needed:
        raise emitter.error(
            f"the constraints {op.constraints!r} name {len(outputs)} outputs and {len(inputs)} inputs, but with "
            f"pack={op.pack} the types need {needed[0]} and {needed[1]}"
        )
    tied = [str(number) for number in range(len(outputs))]
    for letter in outputs + [each for each in inputs if each not in (*tied, "n")]:
        if letter not in _CONSTRAINT_BITS:
            raise emitter.error(f"unknown constraint {letter!r}", hint=f"use one of {', '.join(_CONSTRAINT_BITS)}")
    return outputs, inputs


def _instantiate(emitter: Emitter, text: str, operands: Sequence[str]) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        if (number := int(match[1] or match[2])) >= len(operands):
            raise emitter.error(f"the assembly names ${number}, but it has only {len(operands)} operands")
        return operands[number]

    return "{\n\t" + _PLACEHOLDER.sub(replace, text).strip() + "\n\t}"


@lowers(ir.InlineAsm)
def _inline_asm(emitter: Emitter, op: ir.InlineAsm) -> None:
    code, (outputs, inputs) = emitter.code, _constraints(emitter, op)
    columns = emitter.columns(op.results[0]) if op.results else emitter.uniform
    arguments, count = [emitter.registers(argument, columns) for argument in op.arguments], 1 << len(columns.register)
    results: list[list[Operand]] = [[] for _ in op.results]
    for first in range(0, count, op.pack):
        group = [min(at, count - 1) for at in range(first, first + op.pack)]
        targets = [code.register(_CONSTRAINT_BITS[letter]) for letter in outputs]
        words = [
            word
            for registers, argument in zip(arguments, op.arguments)
            for word in _words(code, [registers[at] for at in group], argument.element.bits)
        ]
        sources = []
        for letter, (word, bits) in zip(inputs, words):
            if letter.isdigit():
                sources.append(tied := targets[int(letter)])
                code.move(tied, _resize(code, word, bits, bits_of(tied)))
            elif letter == "n":
                sources.append(code.text(word))
            else:
                sources.append(
                    code.in_register(_resize(code, word, bits, _CONSTRAINT_BITS[letter]), _CONSTRAINT_BITS[letter])
                )
        code.define(_instantiate(emitter, op.text, targets + sources), targets).is_needed = not op.is_pure
        for result, dtype in zip(results, op.dtypes):
            taken = [targets.pop(0) for _ in range(_word_count(dtype.bits, op.pack))]
            bits = 32 if op.pack > 1 and dtype.bits == 16 else register_bits(dtype.bits)
            held = [_resize(code, target, bits_of(target), bits) for target in taken]
            result += unpack(code, held, dtype.bits, op.pack) if op.pack > 1 else held
    for value, result in zip(op.results, results):
        emitter.define(value, result[:count], columns)
