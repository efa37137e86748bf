"""Every form of arithmetic, on all pairs of corner values and on random ones."""

import functools
import itertools
import random
import struct

from tegula.ptx import TYPE_BITS
from tests.simulator.hardware.case import Case

THREADS = 512
FIELDS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52), "e4m3": (4, 3), "e5m2": (5, 2)}
MODES = ["rn", "rz", "rm", "rp"]
INTEGERS = ["s16", "u16", "s32", "u32", "s64", "u64"]
HALVES = ["f16", "f16x2", "bf16", "bf16x2"]


def corners(type):
    if type in FIELDS:
        exponent, fraction = FIELDS[type]
        sign, normal = 1 << exponent + fraction, 1 << fraction
        one, infinity = (2 ** (exponent - 1) - 1) * normal, sign - normal
        positive = [0, 1, normal - 1, normal, one, one + 1, one + normal * 5 // 4, infinity - 1, infinity, sign - 1]
        return positive + [sign | value for value in (0, 3, one, one - normal, infinity - 1, infinity)]
    top = 1 << TYPE_BITS[type] - 1
    return [value % (2 * top) for value in (0, 1, 2, 7, 16, 31, 32, 33, 63, 64, 257, top - 1, top, top + 1, -1, -7)]


def random_value(type, generator):
    bits = TYPE_BITS[type]
    if type not in FIELDS:
        return generator.getrandbits(bits) >> generator.choice([0, 0, generator.randrange(bits)])
    exponent, fraction = FIELDS[type]
    reach = generator.choice([2, 2, 20, 70, 2000])
    power = (2 ** (exponent - 1) + generator.randint(-reach, reach)) % 2**exponent
    dropped = generator.choice([0, generator.randrange(fraction)])  # Short fractions make ties.
    return (
        generator.getrandbits(1) << bits - 1 | power << fraction | generator.getrandbits(fraction) >> dropped << dropped
    )


@functools.cache
def column(type, position):
    """One operand's value in each thread."""
    if type.endswith("x2"):
        low, high = column(type[:-2], position), column(type[:-2], position)[::-1]
        return [a | b << TYPE_BITS[type] // 2 for a, b in zip(low, high)]
    generator, values = random.Random(position), corners(type)
    picks = [(index // 16, index % 16, generator.randrange(16))[min(position, 2)] for index in range(256)]
    return [values[pick] for pick in picks] + [random_value(type, generator) for _ in range(THREADS - 256)]


def case(opcode, result, sources, template=None):
    lines = ["mad.wide.u32 %in, %t, 8, %in;", "mad.wide.u32 %out, %t, 8, %out;"]
    names = []
    for position, type in enumerate([*sources, result]):
        bits = max(TYPE_BITS[type], 16)
        names.append(f"%{'p' if type == 'pred' else {16: 'h', 32: 'r', 64: 'd'}[bits]}{position}")
        if position < len(sources):
            lines.append(f"ld.global.b{bits} {names[-1].replace('p', 'h')}, [%in+{position * THREADS * 8}];")
            lines += [f"setp.ne.b16 %p{position}, %h{position}, 0;"] * (type == "pred")
    lines.append(
        (template or f"{opcode} {{0}}, " + ", ".join(f"{{{n + 1}}}" for n in range(len(sources))) + ";").format(
            names[-1], *names
        )
    )
    if result == "pred":
        lines.append(f"selp.b16 {names[-1].replace('p', 'h')}, 1, 0, {names[-1]};")
    lines.append(f"st.global.b{max(TYPE_BITS[result], 8)} [%out], {names[-1].replace('p', 'h')};")
    data = b"".join(struct.pack(f"<{THREADS}Q", *column(type, position)) for position, type in enumerate(sources))
    return Case(opcode, "\n".join(lines), data, 8 * THREADS, THREADS)


def spell(*choices):
    """Yield the opcodes with one word from each list or string of choices; "-" stands for no word."""
    lists = [choice.split() if isinstance(choice, str) else choice for choice in choices]
    for words in itertools.product(*lists):
        yield ".".join(word for word in words if word != "-")


def uniform(arity, *choices):
    for opcode in spell(*choices):
        type = opcode.rpartition(".")[2]
        yield case(opcode, type, [type] * arity)


def floating():
    for arity, names in (2, "add sub mul"), (3, "fma"):
        yield from uniform(arity, names, MODES, ["f32", "ftz.f32", "sat.f32", "f64"])
        yield from uniform(arity, names, "rn", [*HALVES, "ftz.f16", "sat.f16x2"])
    yield from uniform(3, "fma.rn.relu", HALVES)
    yield from uniform(2, "div", MODES, "f32 ftz.f32 f64")
    yield from uniform(1, "sqrt rcp", MODES, "f32 ftz.f32 f64")
    yield from uniform(1, "abs neg", [*HALVES, "f32", "ftz.f32", "f64"])
    yield from uniform(2, "min max", "- NaN xorsign.abs", [*HALVES, "f32"])
    yield from uniform(2, "min max", "f64 ftz.f32")
    yield from uniform(2, "copysign", "f32 f64")
    for opcode in spell("testp", "finite infinite number notanumber normal subnormal", "f32 f64"):
        yield case(opcode, "pred", [opcode[-3:]])


def integer():
    yield from uniform(2, "add sub min max mul.lo mul.hi", INTEGERS)
    yield from uniform(2, "add.sat sub.sat min.relu max.relu mul24.lo mul24.hi", "s32")
    yield from uniform(2, "add min max", "s16x2 u16x2")
    yield from uniform(3, "mad.lo mad.hi sad", INTEGERS)
    yield from uniform(
        3, "mad.hi.sat.s32 mad24.lo.s32 mad24.hi.u32 dp4a.s32.s32 dp4a.u32.s32 dp2a.lo.s32.u32 dp2a.hi.u32.s32"
    )
    yield from uniform(1, "abs neg", "s16 s32 s64")
    for type in INTEGERS[:4]:
        wide = f"{type[0]}{2 * TYPE_BITS[type]}"
        yield case(f"mul.wide.{type}", wide, [type, type])
        yield case(f"mad.wide.{type}", wide, [type, type, wide])
    for opcode in spell("div rem", INTEGERS):  # Division by zero is unspecified.
        type = opcode[-3:]
        yield case(
            opcode,
            type,
            [type, type],
            f"setp.eq.{type} %p7, {{2}}, 0; @%p7 mov.{type} {{2}}, 3; {opcode} {{0}}, {{1}}, {{2}};",
        )
    for type in "u32", "s64":
        for first, second in ("add", "addc"), ("sub", "subc"):
            chain = (
                f"{first}.cc.{type} {{0}}, {{1}}, {{2}}; {second}.cc.{type} {{0}}, {{0}}, {{3}}; "
                f"{second}.{type} {{0}}, {{0}}, 0;"
            )
            yield case(f"{second}.{type}", type, [type] * 3, chain)
        chain = f"mad.lo.cc.{type} {{0}}, {{1}}, {{2}}, {{3}}; madc.hi.{type} {{0}}, {{1}}, {{2}}, {{0}};"
        yield case(f"madc.{type}", type, [type] * 3, chain)


def bitwise():
    yield from uniform(2, "and or xor", "pred b16 b32 b64")
    yield from uniform(1, "not.pred not.b16 not.b64 cnot.b32 brev.b32 brev.b64")
    yield from uniform(3, "shf", "l r", "clamp wrap", "b32")
    yield from uniform(3, "prmt.b32")
    yield from uniform(2, "szext", "clamp wrap", "u32 s32")
    yield from uniform(2, "bmsk", "clamp wrap", "b32")
    for opcode in spell("prmt.b32", "f4e b4e rc8 ecl ecr rc16"):
        yield case(opcode, "b32", ["b32"] * 3)
    for opcode in [*spell("shl", "b16 b32 b64"), *spell("shr", INTEGERS)]:
        yield case(opcode, opcode[-3:], [opcode[-3:], "u32"])
    for type in INTEGERS[2:]:
        small = "and.b32 {2}, {2}, 255; and.b32 {3}, {3}, 255; "
        yield case(f"bfe.{type}", type, [type, "u32", "u32"], small + f"bfe.{type} {{0}}, {{1}}, {{2}}, {{3}};")
    for type in "b32", "b64":
        small = "and.b32 {3}, {3}, 255; and.b32 {4}, {4}, 255; "
        yield case(
            f"bfi.{type}", type, [type, type, "u32", "u32"], small + f"bfi.{type} {{0}}, {{1}}, {{2}}, {{3}}, {{4}};"
        )
    for opcode in [*spell("popc clz", "b32 b64"), *spell("bfind", "- shiftamt", INTEGERS[2:])]:
        yield case(opcode, "u32", [opcode[-3:]])
    yield case("lop3.b32", "b32", ["b32"] * 3, "lop3.b32 {0}, {1}, {2}, {3}, 0x6A;")


def comparison():
    ordered, unordered = "eq ne lt le gt ge", "equ neu ltu leu gtu geu num nan"
    opcodes = [*spell("setp", ordered, "s16 u32 s64 f16 bf16 f32 ftz.f32 f64"), *spell("setp", unordered, "f16 f32")]
    for opcode in [*opcodes, *spell("setp", "lo ls hi hs", "u32")]:
        yield case(opcode, "pred", [opcode.rpartition(".")[2]] * 2)
    for join, type in ("and", "f32"), ("or", "s32"), ("xor", "f16x2"):
        both = (
            f"setp.lt.{join}.{type} %p6|%p7, {{1}}, {{2}}, !{{3}}; selp.b32 {{0}}, 1, 0, %p6; "
            f"@%p7 add.u32 {{0}}, {{0}}, 2;"
        )
        yield case(f"setp.lt.{join}.{type}", "b32", [type, type, "pred"], both)
    for result, source in ("u32", "f32"), ("f32", "s32"), ("f16", "f16"), ("f16x2", "f16x2"), ("u32", "bf16x2"):
        yield case(f"set.gt.{result}.{source}", result, [source, source])
    yield case("selp.f64", "f64", ["f64", "f64", "pred"])
    yield case("slct.b32.f32", "b32", ["b32", "b32", "f32"])


def conversion():
    integers, floats = ["s8", "u8", *INTEGERS], ["f16", "bf16", "f32", "f64"]
    saturating = "s8.s32 u8.s16 u16.u64 s32.u32 u32.s32 s32.s64 u64.s64 s64.u64 u64.s32"
    opcodes = [
        *spell("cvt", integers, integers),
        *spell("cvt.sat", saturating),
        *spell("cvt.rzi", INTEGERS, floats),
        *spell("cvt.rzi", "s8 u8", "f16 f32 f64"),
        *spell("cvt", "rni rmi rpi", "s32.f32 u64.f64 s16.f16 ftz.s32.f32"),
        *spell("cvt", MODES, floats, "s32 u32 s64 u64"),
        *spell("cvt.rn", "f16 f32 f64", "s8 u8 s16 u16"),
        *spell("cvt", MODES, "f16.f32 bf16.f32 f16.f64 bf16.f64 f32.f64 ftz.f32.f64 bf16.f16 f16.bf16"),
        *spell("cvt", "f32.f16 f32.bf16 f64.f16 f64.bf16 f64.f32 ftz.f64.f32 sat.f32.f32 ftz.f32.f32 rn.sat.f16.f32"),
        *spell("cvt", "rni rzi rmi rpi", "f16.f16 bf16.bf16 f32.f32 ftz.f32.f32 f64.f64"),
        *spell("cvt", "rn rz", "relu satfinite", "f16.f32 bf16.f32"),
        *spell("cvt", "rn rz", "- relu satfinite", "f16x2.f32 bf16x2.f32"),
        *spell("cvt", "rn rz rna", "tf32.f32"),
        *spell("cvt.rn.satfinite", "- relu", "e4m3x2 e5m2x2", "f32 f16x2"),
        *spell("cvt.rn", "- relu", "f16x2", "e4m3x2 e5m2x2"),
    ]
    for opcode in opcodes:
        result, source = opcode.split(".")[-2:]
        yield case(opcode, result, [source] * (1 + (result.endswith("x2") and source == "f32")))
    yield case("cvt.pack.sat.s16.s32", "b32", ["s32", "s32"])
    yield case("cvt.pack.sat.u8.s32.b32", "b32", ["s32", "s32", "b32"])


def atomic():
    """Each thread stores its first operand, and updates that with its second."""
    opcodes = [*spell("add", "u32 u64 f32 f64 noftz.f16 noftz.bf16 noftz.f16x2 noftz.bf16x2"), "exch.b64", "xor.b32"]
    for opcode in [*opcodes, *spell("min max", "s32 u64"), "inc.u32", "dec.u32"]:
        type = opcode.rpartition(".")[2]
        bits = f"b{TYPE_BITS[type]}"
        update = (
            f"st.global.{bits} [%out], {{1}}; atom.global.{opcode} {{0}}, [%out], {{2}}; "
            f"ld.volatile.global.{bits} {{0}}, [%out];"
        )
        yield case(f"atom.global.{opcode}", type, [type, type], update)


FAMILIES = [floating, integer, bitwise, comparison, conversion, atomic]
