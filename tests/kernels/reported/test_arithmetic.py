"""Integers, floats, casts and random numbers."""

from functools import partial

import torch

import tegula
import tegula.language as tl
from tests.kernels.reported.tensors import INF, NAN, check, dev, filled, ints, normal


def philox_words(seed, counters):
    """Philox-4x32 with ten rounds, from its published definition."""
    low = 0xFFFFFFFF
    rows = []
    for n in counters:
        c, k = [n & low, n >> 32, 0, 0], [seed & low, seed >> 32]
        for _ in range(10):
            p, q = 0xD2511F53 * c[0], 0xCD9E8D57 * c[2]
            c = [(q >> 32) ^ c[1] ^ k[0], q & low, (p >> 32) ^ c[3] ^ k[1], p & low]
            k = [(k[0] + 0x9E3779B9) & low, (k[1] + 0xBB67AE85) & low]
        rows.append(c)
    return torch.tensor(rows, dtype=torch.int64).T


@tegula.jit
def k_trunc_div(A, B, OUT, N: tl.constexpr):
    i = tl.arange(0, N)
    a = tl.load(A + i)
    b = tl.load(B + i)
    tl.store(OUT + i, a // b)
    tl.store(OUT + N + i, a % b)
    tl.store(OUT + 2 * N + i, a // 8)
    tl.store(OUT + 3 * N + i, a % 8)
    tl.store(OUT + 4 * N + i, a // -3)


def test_division_and_remainder_round_toward_zero():
    for dtype in (torch.int32, torch.int64):
        a, b = ints(128, -99, 99, dtype), ints(128, 1, 9, dtype, 1) * (ints(128, 0, 2, dtype, 2) * 2 - 1)
        out = filled((5, 128), dtype=dtype)
        k_trunc_div[(1,)](dev(a), dev(b), out, 128)
        div = partial(torch.div, a, rounding_mode="trunc")
        check(out, torch.stack([div(b), torch.fmod(a, b), div(8), torch.fmod(a, 8), div(-3)]))


@tegula.jit
def k_divide_tail(A, B, Q, R, n, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    live = i < n
    a = tl.load(A + i, mask=live, other=5)
    b = tl.load(B + i, mask=live, other=0)
    tl.store(Q + i, a // b, mask=live)
    tl.store(R + i, a % b, mask=live)


def test_zero_divisor_in_masked_lanes_does_not_trap():
    a, b = ints(75, 0, 1000), ints(75, 1, 30, seed=1)
    q, r = filled(75, dtype=torch.int32), filled(75, dtype=torch.int32)
    k_divide_tail[(2,)](dev(a), dev(b), q, r, 75, 64)
    check(q, a // b)
    check(r, a % b)


@tegula.jit
def k_narrow_wrap(A, B, OUT, N: tl.constexpr):
    i = tl.arange(0, N)
    a = tl.load(A + i)
    b = tl.load(B + i)
    tl.store(OUT + i, (a + b).to(tl.int32))
    tl.store(OUT + N + i, ((a * b) >> 2).to(tl.int32))
    tl.store(OUT + 2 * N + i, (a - b > 0).to(tl.int32))


def test_int8_arithmetic_wraps_before_widening():
    a, b = ints(128, -128, 128, torch.int8), ints(128, -128, 128, torch.int8, 1)
    out = filled((3, 128), dtype=torch.int32)
    k_narrow_wrap[(1,)](dev(a), dev(b), out, 128)
    check(out, torch.stack([(a + b).int(), ((a * b) >> 2).int(), (a - b > 0).int()]))


@tegula.jit
def k_to_e5m2(X, OUT, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(OUT + i, tl.load(X + i).to(tl.float8e5).to(tl.uint8, bitcast=True))


def test_float16_to_e5m2_rounds_to_nearest_even():
    bits = (torch.arange(0x7B)[:, None] * 256 + torch.tensor([0, 0x7F, 0x80, 0x81])).flatten()
    x = torch.cat([bits, bits - 0x8000, bits[:40]]).to(torch.int16).view(torch.float16)
    out = filled(1024, 0, torch.uint8)
    k_to_e5m2[(4,)](dev(x), out, 256)
    check(out, x.to(torch.float8_e5m2).view(torch.uint8))


@tegula.jit
def k_double_literals(X, OUT, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(X + i)
    tl.store(OUT + i, x * 0.1)
    tl.store(OUT + N + i, x * 3e200)
    tl.store(OUT + 2 * N + i, x + tl.full((N,), 1.0000000001, tl.float64))


def test_literals_keep_double_precision_next_to_float64():
    x = normal(32).double()
    out = filled((3, 32), dtype=torch.float64)
    k_double_literals[(1,)](dev(x), out, 32)
    check(out, torch.stack([x * 0.1, x * 3e200, x + 1.0000000001]))


@tegula.jit
def k_store_bfloat16(X, OUT, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(OUT + i, tl.load(X + i))


def test_store_to_bfloat16_rounds_to_even_and_keeps_nan():
    tops = torch.tensor([0x3F80, 0x3F81, 0x3FFF, 0x4049, 0x7F7F, 0x0080, 0x7F80, 0x7FFF])
    bits = (tops[:, None] * 65536 + torch.tensor([1, 0x7FFF, 0x8000, 0x8001])).flatten()
    x = torch.cat([bits, bits - 2**31]).to(torch.int32).view(torch.float32)
    out = filled(64, dtype=torch.bfloat16)
    k_store_bfloat16[(1,)](dev(x), out, 64)
    check(out, x.to(torch.bfloat16))


@tegula.jit
def k_nan_rules(A, B, OUT, N: tl.constexpr):
    i = tl.arange(0, N)
    a = tl.load(A + i)
    b = tl.load(B + i)
    tl.store(OUT + i, (a != b).to(tl.float32))
    tl.store(OUT + N + i, tl.where(a >= b, 1.0, 0.0))
    tl.store(OUT + 2 * N + i, tl.maximum(a, b))
    tl.store(OUT + 3 * N + i, tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL))
    tl.store(OUT + 4 * N + i, a * 0.0 + (b - b))


def test_nan_and_infinity_in_compare_min_max_and_identities():
    v = torch.tensor([NAN, INF, -INF, 0.0, 1.5, -2.0, 3e38, 1.5])
    a, b = v.repeat_interleave(8), v.repeat(8)
    out = filled((5, 64))
    k_nan_rules[(1,)](dev(a), dev(b), out, 64)
    check(
        out, torch.stack([(a != b).float(), (a >= b).float(), torch.fmax(a, b), torch.minimum(a, b), a * 0 + (b - b)])
    )


@tegula.jit
def k_random_words(OUT, seed, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    a, b, c, d = tl.randint4x(seed, i)
    tl.store(OUT + 4 * i, a)
    tl.store(OUT + 4 * i + 1, b)
    tl.store(OUT + 4 * i + 2, c)
    tl.store(OUT + 4 * i + 3, d)


def test_randint4x_matches_philox():
    for seed in (0, 2**40 + 12345):
        out = filled((64, 4), dtype=torch.int32)
        k_random_words[(2,)](out, seed, 32)
        check(out.long() & 0xFFFFFFFF, philox_words(seed, range(64)).T)
