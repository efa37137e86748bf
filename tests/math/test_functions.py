import functools

import mpmath
import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.language.extra import libdevice
from tests.math.accuracy import CASES, arguments_for, bound_of, errors_of, label, results
from tests.math.samples import ExpandingBackend, assert_within, compute, sample_arguments, ulps_apart

COUNT = 128


@functools.cache
def reference(name, signature):
    arguments = arguments_for(name, signature, COUNT)
    return arguments, results("interpreter", name, signature, arguments)


def check(target, name, signature):
    arguments, want = reference(name, signature)
    got = results(target, name, signature, arguments)
    assert_within(bound_of(name, signature), errors_of(name, arguments, got, want), arguments, got, want)
    return got


@functools.cache
def expanded(name, signature):
    return check(ExpandingBackend(), name, signature)


@pytest.mark.parametrize("case", CASES, ids=label)
def test_expansions_keep_the_stated_bounds(case):
    expanded(*case)


@pytest.mark.targets("cpu", "simulator")
@pytest.mark.parametrize("case", CASES, ids=label)
def test_targets_give_the_same_bits(target, case):
    got, want = check(target, *case), expanded(*case)
    is_fast_form = target.has_threads and label(case) == "exp-f32"  # `check` holds it to its bound.
    assert_within(2 * is_fast_form, ulps_apart(got, want), reference(*case)[0], got, want)


def length(*sides):
    return mpmath.norm(sides)


DEFINITIONS = {
    **{name: getattr(mpmath, name) for name in ("exp", "expm1", "log", "log10", "log1p", "erf", "sinpi", "cospi")},
    **{name: getattr(mpmath, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "hypot")},
    **{name: getattr(mpmath, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh")},
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "log2": lambda x: mpmath.log(x, 2),
    "pow": mpmath.power,
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "norm3d": length,
    "rnorm4d": lambda *sides: 1 / length(*sides),
}


@pytest.mark.parametrize("case", [case for case in CASES if case[0] in DEFINITIONS], ids=label)
def test_the_reference_agrees_with_mpmath(case):
    arguments, got = reference(*case)
    usable = np.isfinite(got) & (got != 0) & np.logical_and.reduce([np.isfinite(x) & (x != 0) for x in arguments])
    arguments, got = [x[usable] for x in arguments], got[usable]
    with mpmath.workprec(100):
        exact = [DEFINITIONS[case[0]](*map(mpmath.mpf, row)) for row in zip(*(x.tolist() for x in arguments))]
    want = np.array([float(mpmath.re(value)) for value in exact], got.dtype)
    assert len(want) > 16
    assert_within(1, ulps_apart(got, want), arguments, got, want)


@pytest.mark.targets("cpu")
@pytest.mark.parametrize(
    ("function", "near", "far"), [(tl.exp, 3, 6), (tl.exp2, 2, 2), (tl.rsqrt, 1, 1), (tl.sqrt, 0, 0)]
)
def test_fast_forms_on_the_cpu(target, function, near, far):
    (x,) = sample_arguments("", [np.float32], 1 << 16)
    got, want = (compute(where, function, [x], np.float32) for where in (target, "interpreter"))
    assert_within(0, ulps_apart(got, want) - np.where(abs(x) <= 20, near, far), [x], got, want)


def test_erf_reaches_one_exactly(target):
    """GELU multiplies `1 + erf(x)` by `x`, however large."""
    x = np.linspace(3.95, 100, 128, dtype=np.float32)
    np.testing.assert_array_equal(compute(target, tl.erf, [-x], np.float32), -1)


def test_factorials_are_exact(target):
    x = np.arange(1.0, 17.0)
    np.testing.assert_array_equal(compute(target, libdevice.tgamma, [x], np.float64)[1:12], np.cumprod(x)[:11])


def test_angles_next_to_multiples_of_a_quarter_turn(target):
    """The second and third are the hardest that `float32` and `float64` have."""
    for x in np.float32([252.89820861816406, 16367173 * 2.0**72]), np.float64([6381956970095103 * 2.0**797, 1e22]):
        got, want = (compute(where, tl.cos, [x], x.dtype) for where in (target, "interpreter"))
        assert_within(2, ulps_apart(got, want), [x], got, want)


@tegula.jit
def mixed(x, n):
    tl.static_assert(libdevice.pow(x, 2).dtype == x.dtype and libdevice.pow(2, x).dtype == x.dtype)
    tl.static_assert(libdevice.isnan(x).dtype == tl.int1 and libdevice.ilogb(x).dtype == tl.int32)
    tl.static_assert(libdevice.float2uint_rn(x).dtype == tl.int32 and tl.exp(x).dtype == x.dtype)
    return libdevice.pow(x, n) + libdevice.fmod(arg1=3, arg0=x) + libdevice.fast_powf(x, 2.0) + tl.sigmoid(x - x)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_arguments_are_converted(target, dtype):
    x, n = np.array([1, 2, 4, 8], dtype), np.array([5, -1, 0, 2], np.int8)
    np.testing.assert_allclose(compute(target, mixed, [x, n], dtype), [3.5, 7, 18.5, 130.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "dtypes", "complaint"),
    [
        (tl.exp, [np.int32], "exp takes floats"),
        (libdevice.tanh, [np.int32], r"takes \(fp32\) or \(fp64\), not \(int32\)"),
        (libdevice.popc, [np.float32], r"takes \(int32\) or \(int64\), not \(fp32\)"),
        (libdevice.saturatef, [np.float64], r"takes \(fp32\), not \(fp64\)"),
        (libdevice.atan2, [np.float32], "takes 2 arguments"),
        (tl.umulhi, [np.int8, np.int8], "but got int8"),
    ],
)
def test_wrong_types_are_refused(function, dtypes, complaint):
    with pytest.raises(tegula.CompilationError, match=complaint):
        compute("interpreter", function, [np.zeros(4, dtype) for dtype in dtypes], np.float32)


@tegula.jit
def softmax_of_rows(x):
    return tl.softmax(x.reshape(8, 8), 1).ravel()


def test_softmax_along_the_last_axis(target):
    x = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
    got = compute(target, softmax_of_rows, [x.ravel()], np.float32)
    np.testing.assert_allclose(got.reshape(8, 8), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
