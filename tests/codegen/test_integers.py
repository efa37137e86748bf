"""Folding integer instructions: random expressions must give what the unfolded arithmetic gives."""

import operator
import random

from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Assembly

MASK = 0xFFFFFFFF
INSTRUCTIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
}


def value_of(code, operand, registers):
    text = code.text(operand)
    for line in code.lines:
        opcode, result, *sources = line.text.replace(",", "").split()
        numbers = [registers[source] if source in registers else int(source) & MASK for source in sources]
        registers[result] = INSTRUCTIONS[opcode.partition(".")[0]](*numbers) & MASK
    return registers[text] if text in registers else int(text) & MASK


def random_step(rng, code, left, right):
    (one, x), (other, y), amount = left, right, rng.randrange(8)
    kind = rng.choice([*INSTRUCTIONS, "add"])
    if kind in ("shl", "shr"):
        shifted = (
            integers.multiply(code, one, 1 << amount) if kind == "shl" else integers.shift_right(code, one, amount)
        )
        return shifted, INSTRUCTIONS[kind](x, amount) & MASK
    function = {"add": integers.add, "sub": integers.subtract, "mul": integers.multiply}.get(kind)
    operand = function(code, one, other) if function else integers.bitwise(code, kind, one, other)
    return operand, INSTRUCTIONS[kind](x, y) & MASK


def test_folded_expressions_keep_their_value():
    rng = random.Random(0)
    for _ in range(1500):
        code, registers = Assembly(), {}
        pool = [(number, number & MASK) for number in rng.sample([0, 1, 3, 8, 96, 255, 4096, -1, -16, 2**31 - 1], 4)]
        for mask in rng.sample([31, 0x3F8, 0xFFFFFC00, MASK], 2):
            register = code.register(32)
            code.possible_bits[register], registers[register] = mask, rng.choice([MASK, rng.getrandbits(32)]) & mask
            pool += [(register, registers[register])] * 2
        for _ in range(8):
            pool.append(random_step(rng, code, rng.choice(pool[-4:]), rng.choice(pool)))
        for operand, expected in pool[-3:]:
            assert value_of(code, operand, registers) == expected
        for register, mask in code.possible_bits.items():
            assert registers[register] & ~mask == 0
