"""Inline PTX means the same whether it is translated to IR or run as PTX."""

import ml_dtypes
import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.language.extra import cuda
from tests.math.samples import assert_within, compute, sample, ulps_apart

COUNT = 128


@tegula.jit
def assemble(out, arguments, TEXT: tl.constexpr, CONSTRAINTS: tl.constexpr, PACK: tl.constexpr, COUNT: tl.constexpr):
    at = tl.arange(0, COUNT)
    operands = [tl.load(argument + at) for argument in arguments]
    tl.store(out + at, tl.inline_asm_elementwise(TEXT, CONSTRAINTS, operands, out.dtype.element_ty, True, PACK))


def run(target, text, constraints, arguments, dtype, pack=1):
    out = np.zeros(len(arguments[0]), dtype)
    target.launch(assemble[(1,)], out, tuple(arguments), text, constraints, pack, len(out))
    return out


def words(count, dtype=np.uint32):
    random = np.random.default_rng(0)
    return [random.permutation(sample(random, dtype, COUNT)) for _ in range(count)]


def signed(word):
    return word - (word >> 31 << 32)


def permuted(a, b, c):
    source = [(b << 32 | a) >> 8 * index & 255 for index in range(8)]
    picks = [c >> 4 * index & 15 for index in range(4)]
    return sum((source[pick] if pick < 8 else 255 * (source[pick - 8] >> 7)) << 8 * i for i, pick in enumerate(picks))


# Each takes three 32-bit words, $1 to $3.
INTEGER_CASES = {
    "mad.lo.s32 $0, $1, $2, $3;": lambda a, b, c: a * b + c,
    "mul.hi.s32 $0, $1, $2;": lambda a, b, c: signed(a) * signed(b) >> 32,
    "add.sat.s32 $0, $1, $2;": lambda a, b, c: min(max(signed(a) + signed(b), -(2**31)), 2**31 - 1),
    "min.u32 $0, $1, $2; max.s32 $0, $0, $3;": lambda a, b, c: max(signed(min(a, b)), signed(c)),
    "lop3.b32 $0, $1, $2, $3, 0xEA;": lambda a, b, c: a & b | c,
    "lop3.b32 $0, $1, $2, $3, 0x96;": lambda a, b, c: a ^ b ^ c,
    "prmt.b32 $0, $1, $2, $3;": permuted,
    "shl.b32 $0, $1, $2;": lambda a, b, c: a << min(b, 32),
    "shr.s32 $0, $1, $2;": lambda a, b, c: signed(a) >> min(b, 32),
    "shf.l.wrap.b32 $0, $1, $2, $3;": lambda a, b, c: (b << 32 | a) << c % 32 >> 32,
    "bfe.s32 $0, $1, 5, 7;": lambda a, b, c: (a >> 5 & 127 ^ 64) - 64,
    "bfi.b32 $0, $1, $2, 8, 4;": lambda a, b, c: b & ~0xF00 | (a & 15) << 8,
    "popc.b32 $0, $1;": lambda a, b, c: a.bit_count(),
    "bfind.u32 $0, $1;": lambda a, b, c: a.bit_length() - 1,
    "{ .reg .b16 l, h; mov.b32 {l, h}, $1; mov.b32 $0, {h, l}; }": lambda a, b, c: a << 16 | a >> 16,
    "{ .reg .b64 w; mul.wide.u32 w, $1, $2; shr.u64 w, w, 20; cvt.u32.u64 $0, w; }": lambda a, b, c: a * b >> 20,
    "{ .reg .pred p; setp.lt.s32 p, $1, $2; selp.b32 $0, $3, 7, p; }": lambda a, b, c: (
        c if signed(a) < signed(b) else 7
    ),
    "{ .reg .pred p<2>; .reg .b32 t; setp.gt.u32 p0|p1, $1, $2; @p0 mov.b32 t, $1; @!p0 mov.b32 t, $2;"
    " { .reg .b32 t; mov.b32 t, 1; } @p1 not.b32 t, t; mov.b32 $0, t; }": lambda a, b, c: a if a > b else ~b,
    "{ .reg .pred p; .reg .b32 t; mov.b32 t, $1; setp.gt.u32 p, $2, $3; @p bra DONE; add.u32 t, t, 5;"
    " DONE: xor.b32 $0, t, 1; }": lambda a, b, c: (a if b > c else a + 5) ^ 1,
}


@pytest.mark.parametrize("text", INTEGER_CASES, ids=range(len(INTEGER_CASES)))
def test_integer_instructions(target, text):
    arguments = words(3)
    want = [INTEGER_CASES[text](*row) % 2**32 for row in zip(*(x.tolist() for x in arguments))]
    assert run(target, text, "=&r,r,r,r", arguments, np.uint32).tolist() == want


def test_softplus_with_approximate_functions(target):
    text = """{
        .reg .pred p;
        setp.gt.f32 p, ${1}, 20.;
        @p  mov.f32 $0, $1;
        @!p mul.f32 $0, $1, 1.4426950408889634;
        @!p ex2.approx.ftz.f32 $0, $0;
        @!p add.f32 $0, $0, 0f3F800000;
        @!p lg2.approx.ftz.f32 $0, $0;
        @!p mul.f32 $0, $0, 0.6931471805599453;
    }"""
    x = np.linspace(-10, 100, COUNT, dtype=np.float32)
    np.testing.assert_allclose(run(target, text, "=&f,f", [x], np.float32), np.logaddexp(x, 0), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("text", "dtype"), [("fma.rn.f16x2", np.float16), ("fma.rn.bf16x2", ml_dtypes.bfloat16)])
def test_packed_halves(target, text, dtype):
    x, y, z = np.random.default_rng(0).integers(-9, 9, (3, 2 * COUNT)).astype(dtype)
    np.testing.assert_array_equal(run(target, f"{text} $0, $1, $2, $3;", "=r,r,r,r", [x, y, z], dtype, 2), x * y + z)


def test_four_bytes_become_four_registers(target):
    text = "{ .reg .b8 b<4>; mov.b32 {b0, b1, b2, b3}, $4;"
    text += "".join(f"cvt.rn.f32.s8 ${index}, b{index};" for index in range(4)) + "}"
    x = np.arange(4 * COUNT).astype(np.int8)
    np.testing.assert_array_equal(run(target, text, "=f,=f,=f,=f,r", [x], np.float32, 4), x)


@pytest.mark.parametrize(("rounding", "whole"), [("rni", np.rint), ("rzi", np.trunc), ("rmi", np.floor)])
def test_conversion_to_integers_saturates(target, rounding, whole):
    (x,) = words(1, np.float32)
    want = np.clip(np.nan_to_num(whole(x).astype(np.float64)), -(2**31), 2**31 - 1)
    np.testing.assert_array_equal(run(target, f"cvt.{rounding}.s32.f32 $0, $1;", "=r,f", [x], np.int32), want)


def test_pairs_of_e4m3(target):
    x = np.random.default_rng(0).normal(0, 200, 2 * COUNT).astype(np.float32)
    got = run(target, "cvt.rn.satfinite.e4m3x2.f32 $0, $2, $1;", "=h,f,f", [x], np.uint8, 2)
    np.testing.assert_array_equal(got, np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn).view(np.uint8))


@pytest.mark.targets("interpreter", "cpu")  # Hopper lacks the instruction.
def test_pairs_of_e2m1(target):
    text = "{ .reg .b8 b; cvt.rn.satfinite.e2m1x2.f32 b, $2, $1; cvt.rn.f16x2.e2m1x2 $0, b; }"
    x = np.arange(-8, 8, 0.125, dtype=np.float32)
    got, want = run(target, text, "=r,f,f", [x], np.float16, 2), x.astype(ml_dtypes.float4_e2m1fn).astype(np.float16)
    assert_within(0, ulps_apart(got, want), [x], got, want)


@tegula.jit
def load_where_odd(out, source):
    at = tl.arange(0, 128)
    text: tl.constexpr = "{ .reg .pred p; setp.ne.u32 p, $2, 0; mov.b32 $0, -1; @p ld.global.nc.b32 $0, [$1+4]; }"
    tl.store(out + at, tl.inline_asm_elementwise(text, "=&r,l,r", [source + at, at & 1], tl.int32, False, 1))


def test_guarded_load(target):
    source, out = np.arange(129, dtype=np.int32), np.zeros(128, np.int32)
    target.launch(load_where_odd[(1,)], out, source)
    np.testing.assert_array_equal(out, np.where(source[:128] & 1, source[1:], -1))


@pytest.mark.targets("interpreter", "cpu")
@pytest.mark.parametrize(
    ("text", "constraints", "complaint"),
    [
        ("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "=r,r", "`shfl.sync.bfly.b32` has no meaning here"),
        ("mov.u32 $0, %laneid;", "=r,r", "%laneid is not an operand"),
        ("add.cc.u32 $0, $1, $1;", "=r,r", "`.cc` is not supported"),
        ("add.u32 $0, $1;", "=r,r", "takes 3 operands"),
        ("AGAIN: bra AGAIN;", "=r,r", "does not go forwards"),
        ("mov.b32 $0, $1;", "=r,r,r", "name 1 outputs and 2 inputs"),
        ("mov.b32 $0 $1 (", "=r,r", "cannot run without a GPU"),
    ],
)
def test_what_cannot_be_translated_is_refused(target, text, constraints, complaint):
    with pytest.raises(tegula.CompilationError, match=complaint):
        run(target, text, constraints, words(1), np.uint32)


@tegula.jit
def count_threads(x):
    cuda.gdc_wait()
    cuda.gdc_launch_dependents()
    return x + cuda.num_threads() + cuda.num_warps()


@tegula.jit
def find_multiprocessor(x):
    return x + cuda.smid()


def test_cuda_names_with_a_meaning_everywhere(target):
    assert compute(target, count_threads, [np.zeros(4, np.int32)], np.int32).tolist() == [132] * 4


@pytest.mark.targets("interpreter", "cpu")
def test_cuda_names_without_one(target):
    with pytest.raises(tegula.CompilationError, match="%smid"):
        compute(target, find_multiprocessor, [np.zeros(4, np.int32)], np.int32)
