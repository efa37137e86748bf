"""Translates `inline_asm_elementwise` into IR, for targets that run no PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tegula import ir, ptx
from tegula.errors import CompilationError
from tegula.ir import Builder, DType, InlineAsm, Value
from tegula.ir.rewriting import Rule
from tegula.ir.types import integer_type
from tegula.passes.expansions.inline_ptx.instructions import INSTRUCTIONS
from tegula.passes.expansions.inline_ptx.machine import Machine, UntranslatableError, pack_bits, unpack_bits
from tegula.passes.expansions.lanes import Lane, Tracer


def translate_inline_asm(op: InlineAsm, builder: Builder, expand: Rule) -> Sequence[Value]:
    try:
        return _translate(op, builder, expand)
    except (UntranslatableError, ptx.ParseError) as error:
        raise CompilationError(
            f"this inline PTX cannot run without a GPU: {error}",
            location=op.location,
            hint="arithmetic, conversions and plain memory accesses are translated; the simulator target runs more",
        ) from None


def _translate(op: InlineAsm, builder: Builder, expand: Rule) -> Sequence[Value]:
    whole = op.results[0].tile
    hands = min(op.pack, whole.count)  # A tile that is smaller than a pack is filled up with repeats.
    tracer = Tracer(builder, whole if hands == 1 else whole.with_shape((whole.count // hands,)), expand)
    inputs = []
    for argument in op.arguments:
        numbers = argument if isinstance(argument.element, DType) else builder.cast(argument, ir.u64)
        lanes = [Lane(tracer, hand) for hand in _deal(builder, numbers, hands)] * (op.pack // hands)
        step = _per_register(numbers.dtype, op.pack)
        inputs += [pack_bits(lanes[first : first + step]) for first in range(0, op.pack, step)]

    outputs = sum(op.pack // _per_register(dtype, op.pack) for dtype in op.dtypes)
    machine = Machine(tracer, _bind(op.constraints, outputs, inputs), INSTRUCTIONS)
    machine.run(ptx.parse_statements(re.sub(r"\$\{(\d+)(:\w+)?\}", r"$\1", op.text)))

    results, registers = [], (ptx.Name(f"${index}") for index in range(outputs))
    for dtype in op.dtypes:
        step, lanes = _per_register(dtype, op.pack), []
        for _ in range(op.pack // step):
            lanes += unpack_bits(machine.read(next(registers), integer_type(dtype.bits * step, False)), dtype)
        results.append(_collect(builder, [lane.value for lane in lanes[:hands]], whole.shape))
    return results


def _per_register(dtype: DType, pack: int) -> int:
    """Neighbours narrower than 32 bits share a register."""
    return 1 if dtype is ir.i1 else min(max(32 // dtype.bits, 1), pack)


def _bind(constraints: str, outputs: int, inputs: list[Lane]) -> dict[str, Lane | None]:
    """The registers `$0`, `$1` and so on. An input whose constraint is a number starts out in that output."""
    letters = [letter for part in constraints.split(",") if (letter := part.strip()) and not letter.startswith("~")]
    declared = sum(letter.startswith("=") for letter in letters)
    if (declared, len(letters) - declared) != (outputs, len(inputs)):
        raise UntranslatableError(
            f"the constraints {constraints!r} name {declared} outputs and {len(letters) - declared} inputs, but the "
            f"types and `pack` make {outputs} and {len(inputs)}"
        )
    registers: dict[str, Lane | None] = {f"${index}": None for index in range(outputs)}
    for index, (letter, lane) in enumerate(zip(letters[outputs:], inputs), outputs):
        registers[f"${index}"] = lane
        if letter.isdigit():
            registers[f"${letter}"] = lane
    return registers


def _deal(builder: Builder, tile: Value, hands: int) -> list[Value]:
    """Flat tiles, of which the `i`-th holds every `hands`-th element from the `i`-th on."""
    if hands == 1:
        return [tile]
    halves = builder.append(ir.Split(builder.emit(ir.Reshape(tile, (tile.type.count // 2, 2)))))
    evens, odds = (_deal(builder, half, hands // 2) for half in halves)
    return [hand for pair in zip(evens, odds) for hand in pair]


def _collect(builder: Builder, hands: list[Value], shape: ir.Shape) -> Value:
    if len(hands) == 1:
        return hands[0]
    half = (hands[0].type.count * len(hands) // 2,)
    joined = builder.emit(ir.Join(_collect(builder, hands[0::2], half), _collect(builder, hands[1::2], half)))
    return builder.emit(ir.Reshape(joined, shape))
