"""Arithmetic and conversions with a stated rounding.

Each rounds to nearest, finds out on which side the exact result lies, and steps that way if the rounding says so.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tegula.ir import DType, f32, f64, i32
from tegula.ir.functions import FLOAT_NAMES, INTEGER_NAMES, ROUNDINGS
from tegula.passes.expansions.floats import is_regular, smallest_normal, split_exponent, with_sign
from tegula.passes.expansions.lanes import Lane, clamp, first_of, fma, is_finite, rounded_product, where
from tegula.passes.expansions.pairs import exact_product, exact_sum, ordered_sum
from tegula.passes.expansions.registry import EXPANSIONS

WHOLE_FUNCTIONS = {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}


def redirect(nearest: Lane, above: Lane, below: Lane, rounding: str) -> Lane:
    """Round again, knowing whether the exact result is `above` or `below` the `nearest` float.

    "odd" picks the neighbour with an odd mantissa. A later rounding to a narrower type is then as good as a single one.
    """
    bits = nearest.signed
    negative = bits < 0
    outwards, inwards = where(negative, below, above), where(negative, above, below)
    if rounding in ("rz", "odd"):
        bits = where(inwards, bits - 1, bits)
        return (where(above | below, bits | 1, bits) if rounding == "odd" else bits).view(nearest.dtype)
    wanted = above if rounding == "ru" else below
    return where(wanted, where(outwards, bits + 1, bits - 1), bits).view(nearest.dtype)


def _finish(nearest: Lane, find_error: Callable[[], Lane], rounding: str) -> Lane:
    """`find_error` gives a number with the sign of `exact - nearest`; a NaN counts as zero."""
    if rounding == "rn":
        return nearest
    error = find_error()
    return redirect(nearest, error > 0, error < 0, rounding)


def _split(x: Lane) -> tuple[Lane, Lane]:
    """Errors are sought among the mantissas, where they cannot underflow."""
    mantissa, exponent = split_exponent(abs(x))
    return with_sign(mantissa, x), exponent.to(i32)


def add(x: Lane, y: Lane, rounding: str) -> Lane:
    def find_error() -> Lane:
        ordered = abs(x) > abs(y)
        return ordered_sum(where(ordered, x, y), where(ordered, y, x)).low

    if rounding == "rd":  # The mirror image also gets the sign of a zero right.
        return -add(-x, -y, "ru")
    return _finish(fma(x, 1.0, y), find_error, rounding)


def sub(x: Lane, y: Lane, rounding: str) -> Lane:
    return add(x, -y, rounding)


def mul(x: Lane, y: Lane, rounding: str) -> Lane:
    def find_error() -> Lane:
        (left, left_exponent), (right, right_exponent) = _split(x), _split(y)
        error = left * right - nearest.call("ldexp", -(left_exponent + right_exponent))
        return where(is_regular(x) & is_regular(y), error, 0.0)

    nearest = rounded_product(x, y)
    return _finish(nearest, find_error, rounding)


def div(x: Lane, y: Lane, rounding: str) -> Lane:
    def find_error() -> Lane:
        (left, left_exponent), (right, right_exponent) = _split(x), _split(y)
        rest = left - right * nearest.call("ldexp", right_exponent - left_exponent)
        return where(is_regular(x) & is_regular(y), rest * right, 0.0)

    nearest = x / y
    return _finish(nearest, find_error, rounding)


def rcp(x: Lane, rounding: str) -> Lane:
    return div(x.like(1.0), x, rounding)


def sqrt(x: Lane, rounding: str) -> Lane:
    def find_error() -> Lane:
        step = 2.0 ** (2 * x.dtype.mantissa_bits)
        factor = where(x < smallest_normal(x.dtype) * step * 16, step, x.like(1.0))
        root = nearest * factor
        return fma(-root, root, x * factor * factor)

    nearest = x.call("sqrt")
    return _finish(nearest, find_error, rounding)


def _sign_of_sum(parts: list[Lane], terms: list[Lane]) -> Lane:
    """Shewchuk's exact sum keeps its `parts` apart and in rising order, so the last that is not zero has its sign."""
    for term in terms:
        grown = []
        for part in parts:
            total = exact_sum(term, part)
            term = total.high
            grown.append(total.low)
        parts = [*grown, term]
    return first_of([(part != 0, part) for part in reversed(parts[1:])], parts[0])


def fused(x: Lane, y: Lane, addend: Lane, rounding: str) -> Lane:
    def find_error() -> Lane:
        (left, left_exponent), (right, right_exponent) = _split(x), _split(y)
        mantissa, addend_exponent = _split(addend)
        exponent = left_exponent + right_exponent
        gap, far = addend_exponent - exponent, 3 * x.dtype.mantissa_bits
        term = where(addend == 0, 0.0, mantissa.call("ldexp", clamp(gap, -far, far)))
        product = exact_product(left, right)
        error = _sign_of_sum([product.low, product.high], [term, -nearest.call("ldexp", -exponent)])
        error = first_of([(~is_finite(nearest), -nearest), ((gap > far) & (addend != 0), product.high)], error)
        return where(is_regular(x) & is_regular(y) & is_finite(addend), error, 0.0)

    if rounding == "rd":
        return -fused(-x, y, -addend, "ru")
    nearest = fma(x, y, addend)
    return _finish(nearest, find_error, rounding)


def double_to_float(x: Lane, rounding: str) -> Lane:
    nearest = x.to(f32)
    return _finish(nearest, lambda: x - nearest.to(f64), rounding)


def integer_to_float(x: Lane, dtype: DType, rounding: str) -> Lane:
    nearest = x.to(dtype)
    if rounding == "rn" or x.dtype.bits <= dtype.mantissa_bits:
        return nearest
    too_large = nearest >= float(x.dtype.highest + 1)
    back = nearest.to(x.dtype)
    return redirect(nearest, ~too_large & (x > back), too_large | (x < back), rounding)


def float_to_integer(x: Lane, dtype: DType, rounding: str) -> Lane:
    """It saturates. As in PTX, a NaN gives zero, or only the top bit if either type has 64 bits."""
    whole = x.call(WHOLE_FUNCTIONS[rounding])
    for_nan = 1 << dtype.bits - 1 if 64 in (x.dtype.bits, dtype.bits) else 0
    edges = [
        (x != x, for_nan),
        (whole >= float(dtype.highest + 1), dtype.highest),
        (whole < dtype.lowest, dtype.lowest),
    ]
    return first_of(edges, whole.to(dtype))


_ARITHMETIC: dict[str, Callable[..., Lane]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "div": div,
    "rcp": rcp,
    "sqrt": sqrt,
    "fma": fused,
    "double2float": double_to_float,
}
for _float_name, _float in FLOAT_NAMES.items():
    for _integer_name, _integer in INTEGER_NAMES.items():
        _ARITHMETIC[f"{_float_name}2{_integer_name}"] = partial(float_to_integer, dtype=_integer)
        _ARITHMETIC[f"{_integer_name}2{_float_name}"] = partial(integer_to_float, dtype=_float)
EXPANSIONS.update(
    (f"{name}_{rounding}", partial(function, rounding=rounding))
    for name, function in _ARITHMETIC.items()
    for rounding in ROUNDINGS
)
