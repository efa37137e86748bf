"""The shortcuts for integer division, at the edges of each type."""

import numpy as np
import pytest

import tegula
import tegula.language as tl

pytestmark = pytest.mark.targets("simulator", "cuda")


@tegula.jit
def divide(x, out, DIVISORS: tl.constexpr, NATURAL: tl.constexpr):
    at = tl.arange(0, 256)
    numbers = tl.load(x + at)
    if NATURAL:  # The compiler can see that these are not negative.
        numbers &= (1 << numbers.dtype.primitive_bitwidth - 1) - 1
    for row in tl.static_range(len(DIVISORS)):
        divisor = tl.full([], DIVISORS[row], numbers.dtype)
        tl.store(out + row * 512 + at, numbers // divisor)
        tl.store(out + row * 512 + 256 + at, numbers % divisor)


@pytest.mark.parametrize("natural", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_quotients_and_remainders(target, dtype, natural):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    divisors = (2, 3, 7, 10, 14, 16, 127, high // 3, high // 2 + 1, high - 1, high, *((-3, -8, low) if low else ()))
    x = np.random.default_rng(0).integers(low, high, 256, dtype, endpoint=True)
    edges = [low, low + 1, 0, 1, *(high // abs(d) * abs(d) - less for d in divisors for less in (0, 1)), high]
    x[: len(edges)] = edges
    out = np.zeros((len(divisors), 2, 256), dtype)
    ptx = target.launch(divide[(1,)], x, out, divisors, natural).asm["ptx"]
    numbers = (x & (1 << 8 * x.itemsize - 1) - 1 if natural else x).tolist()
    for divisor, (quotients, remainders) in zip(divisors, out.tolist()):
        assert quotients == [abs(n) // abs(divisor) * (-1 if n * divisor < 0 else 1) for n in numbers], divisor
        assert remainders == [n - q * divisor for n, q in zip(numbers, quotients)], divisor
    assert "\tdiv." not in ptx and "\trem." not in ptx


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_wide_numbers_on_either_side_of_32_bits(target, dtype):
    @tegula.jit
    def kernel(x, out):
        at = tl.arange(0, 16)
        dividends, divisors = tl.load(x + at)[:, None], tl.load(x + at)[None, :]
        tl.store(out + at[:, None] * 16 + at[None, :], dividends // divisors)
        tl.store(out + 256 + at[:, None] * 16 + at[None, :], dividends % divisors)

    sizes = [1, 7, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**32 + 7, 2**63 - 1]
    x, out = np.array([*sizes, *(-size for size in sizes)]).astype(dtype), np.zeros((2, 16, 16), dtype)
    target.launch(kernel[(1,)], x, out)
    quotients = [[abs(n) // abs(d) * (-1 if n * d < 0 else 1) for d in x.tolist()] for n in x.tolist()]
    assert out[0].tolist() == quotients
    np.testing.assert_array_equal(out[1], x[:, None] - out[0] * x)
