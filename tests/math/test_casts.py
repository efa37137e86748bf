"""The expansions of casts and of narrow arithmetic, against the evaluator."""

import ml_dtypes
import numpy as np
import pytest

import tegula
import tegula.language as tl
from tests.math.samples import ExpandingBackend, assert_within, compute, random_bits, sample, ulps_apart

SMALL = [tl.float16, tl.bfloat16, tl.float8e4nv, tl.float8e5, tl.float8e4b8, tl.float8e5b16, tl.float8e4b15]
HALVES = [np.float16, ml_dtypes.bfloat16]


@tegula.jit
def through(out, source, TYPE: tl.constexpr, ROUNDING: tl.constexpr, COUNT: tl.constexpr):
    at = tl.arange(0, COUNT)
    tl.store(out + at, tl.load(source + at).to(TYPE, fp_downcast_rounding=ROUNDING).to(tl.float32))


@tegula.jit
def decoded(out, TYPE: tl.constexpr, COUNT: tl.constexpr):
    at = tl.arange(0, COUNT)
    tl.store(out + at, at.to(tl.uint8 if COUNT == 256 else tl.uint16).to(TYPE, bitcast=True).to(tl.float32))


def on_both(kernel, *arguments):
    results = np.zeros((2, arguments[-1]), np.float32)
    for backend, out in zip((ExpandingBackend(), "interpreter"), results):
        with tegula.target(backend):
            kernel[(1,)](out, *arguments)
    return results


def near_ties(random, dtype, small):
    """Numbers at and beside the points halfway between the small type's values, denormals included."""
    form = small.ir
    exponents = random.integers(-form.exponent_bias - form.mantissa_bits - 2, form.exponent_bias + 3, 4096)
    halves = np.ldexp(random.integers(0, 4 << form.mantissa_bits, 4096), exponents - form.mantissa_bits - 1)
    with np.errstate(over="ignore"):
        ties = (halves * random.choice([-1, 1], 4096)).astype(dtype)
    return np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), sample(random, dtype, 4096)])


@pytest.mark.parametrize("small", SMALL, ids=str)
def test_every_code_widens(small):
    got, want = on_both(decoded, small, 1 << small.primitive_bitwidth)
    assert_within(0, ulps_apart(got, want), [np.arange(len(got))], got, want)


@pytest.mark.parametrize("rounding", ["rtne", "rtz"])
@pytest.mark.parametrize(
    ("dtype", "small"),
    [*((np.float32, small) for small in SMALL), *((np.float64, small) for small in (*SMALL[:2], tl.float32))],
    ids=str,
)
def test_floats_round_once(dtype, small, rounding):
    numbers = near_ties(np.random.default_rng(0), dtype, small)
    if small is tl.float8e4b15:  # It has no NaN.
        numbers[np.isnan(numbers)] = 0
    got, want = on_both(through, numbers, small, rounding, len(numbers))
    assert_within(0, ulps_apart(got, want), [numbers], got, want)


@pytest.mark.parametrize("small", SMALL[:2], ids=str)
@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32, np.int64, np.uint64])
def test_integers_round_once(dtype, small):
    numbers = sample(np.random.default_rng(0), dtype, 1024)
    tie = 0x101 << np.iinfo(dtype).bits - 10
    numbers[4:7] = tie - 1, tie, tie + 1
    got, want = on_both(through, numbers, small, None, len(numbers))
    assert_within(0, ulps_apart(got, want), [numbers], got, want)


@tegula.jit
def narrow_arithmetic(x, y, z):
    return tl.where(x < y, tl.fma(x, y, z), tl.where(y == y, tl.abs(x) * -y + z, tl.div_rn(x, z)))


@pytest.mark.parametrize("dtype", HALVES)
def test_narrow_arithmetic(dtype):
    random = np.random.default_rng(0)
    arguments = [
        np.concatenate([random_bits(random, dtype, 2048), random.normal(size=2048).astype(dtype)]) for _ in range(3)
    ]
    got, want = (
        compute(backend, narrow_arithmetic, arguments, dtype) for backend in (ExpandingBackend(), "interpreter")
    )
    assert_within(0, ulps_apart(got, want), arguments, got, want)
