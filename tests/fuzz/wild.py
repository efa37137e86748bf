"""Index arithmetic that does what analyses hope it will not: it goes negative, wraps, and changes sign and width."""

from tests.fuzz.writer import INTEGERS, bits_of

EXTREMES = (
    2**31 - 1,
    2**31 - 16,
    -(2**31),
    -(2**31) + 48,
    2**30,
    1640531520,
    2**32 - 16,
    2**32,
    -(2**32) + 16,
    2**63 - 16,
)


def scalar(w, dtype):
    """Often a multiple of 16, which is what tempts a compiler."""
    number = w.pick(w.between(-20, 70), 16 * w.between(-8, 8), 16 * w.between(0, 4), w.pick(*EXTREMES))
    text = f"tl.cast({w.number(number)}, tl.{dtype})"
    if w.chance(0.3):
        moving = w.pick("tl.program_id(0)", "(tl.program_id(0) + 1)", *(loop.trip for loop in w.loops))
        return f"(tl.cast({moving}, tl.{dtype}) * {text})"
    return text


def distort(w, index):
    """Some steps on an `int32` tile. Gives the expression and its type."""
    dtype = "int32"
    for _ in range(w.between(1, 4)):
        small = w.pick(2, 3, 16, 16, 32, 48, 64)
        forms = {"({x} + {s})": 8, "({x} - {s})": 3, "({s} - {x})": 2, "({x} * {s})": 1, "({x} * 2)": 1, "cast": 4}
        forms |= {"({x} % {d})": 4, "({x} // {d})": 3, "({x} >> 4)": 1, "({x} << 2)": 1, "({x} & {m})": 2}
        forms |= {
            "({x} & {s})": 1,
            "({x} | {s})": 1,
            "({x} ^ {s})": 1,
            "tl.minimum({x}, {s})": 1,
            "tl.maximum({x}, {s})": 1,
        }
        if (form := w.weighted(forms)) == "cast":
            dtype = w.pick("uint32", "uint32", "int32", "int64", "int64", *INTEGERS)
            index = f"{index}.to(tl.{dtype})"
        else:
            operand = scalar(w, dtype) if "{s}" in form else None
            divisor = f"tl.cast({w.number(small)}, tl.{dtype})" if "{d}" in form else None
            index = form.format(x=index, s=operand, d=divisor, m=small - 1)
    return index, dtype


def wild_condition(w, index):
    if w.chance(0.15):  # Two bounds in one comparison.
        return f"(({index} - {w.number(w.pick(3, 16, 32))}).to(tl.uint32) < {w.number(w.pick(5, 16, 48))})"
    index, dtype = distort(w, index)
    return f"({index} {w.pick('<', '<', '<', '<=', '>', '>=')} {scalar(w, dtype)})"


def wild_index(w, index):
    """An index, a condition or `None`, and a limit to the index where that holds."""
    index, dtype = distort(w, index)
    index = w.let(f"{index}.to(tl.int32)" if bits_of(dtype) < 32 or dtype[0] == "u" else index, "i")
    limit = w.pick(16, 64, 48)
    if w.chance(0.5):
        return f"({index} % {w.number(limit)} + {limit})", None, 2 * limit
    return index, f"({index} >= 0) & ({index} < {w.number(limit)})", limit
