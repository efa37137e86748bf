"""Corner values and result types, against what Triton 3.6 gave on an H100 (`recorded.json`)."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tegula
import tegula.language as tl

RECORD = json.loads(Path(__file__).with_name("recorded.json").read_text())
NAN, INF = float("nan"), float("inf")
FLOATS = [0.0, -0.0, 0.3, -0.3, 1.5, -2.5, 7.25, -7.25, 1e-3, 0.0176, 449.0, -6e4, INF, -INF, NAN, 3.0]
FINITE = [v if abs(v) < 100 else 5.5 for v in FLOATS]
INTS = [0, 1, -1, 7, -7, 9, -9, 100, -100, 127, -127, 64, 2, -2, 33, 127]
DIVISORS = [3, -3, 2, 2, 2, -4, -4, 7, 7, -1, 5, 64, 3, 3, -5, 127]


@tegula.jit
def apply(xs, ys, out, kind, OP: tl.constexpr):
    i = tl.arange(0, 16)
    x, y = tl.load(xs + i), tl.load(ys + i)
    if OP == "add":
        r = x + y
    elif OP == "mul":
        r = x * y
    elif OP == "truediv":
        r = x / y
    elif OP == "floordiv":
        r = x // y
    elif OP == "mod":
        r = x % y
    elif OP == "shr":
        r = x >> (y & 3)
    elif OP == "less":
        r = x < y
    elif OP == "differs":
        r = x != y
    elif OP == "plus_int_literal":
        r = x + 100
    elif OP == "times_float_literal":
        r = x * 0.1
    elif OP == "minimum":
        r = tl.minimum(x, y)
    elif OP == "maximum_nan":
        r = tl.maximum(x, y, propagate_nan=tl.PropagateNan.ALL)
    elif OP == "where":
        r = tl.where(i % 2 == 0, x, y)
    elif OP == "sum":
        r = tl.sum(x, 0)
    elif OP == "max":
        r = tl.max(x, 0)
    elif OP == "argmax":
        r = tl.argmax(x, 0)
    elif OP == "cumsum":
        r = tl.cumsum(x, 0)
    elif OP == "sort":
        r = tl.sort(x)
    elif OP == "to_bool":
        r = x.to(tl.int1)
    elif OP == "to_int":
        r = x.to(tl.int32)
    elif OP == "to_half_rtz":
        r = x.to(tl.float16, fp_downcast_rounding="rtz")
    elif OP == "to_bf16":
        r = x.to(tl.bfloat16)
    elif OP == "to_e4m3":
        r = x.to(tl.float8e4nv).to(tl.float32)
    elif OP == "to_e5m2":
        r = x.to(tl.float8e5).to(tl.float32)
    elif OP == "umulhi":
        r = tl.umulhi(x * 1234567, y * 7654321)
    elif OP == "randint":
        r = tl.randint(1234, x)
    elif OP == "rand":
        r = tl.rand(0x1234567890, x)
    elif OP == "randn":
        r = tl.randn(5, x)
    tl.store(out + i, r.to(tl.float64))
    tl.store(kind, r.dtype.primitive_bitwidth)
    tl.store(kind + 1, 1 if r.dtype.is_floating() else 0)
    tl.store(kind + 2, 1 if r.dtype.is_int_signed() or r.dtype.is_bf16() else 0)


def array_of(numbers, dtype):
    source = np.array(numbers)
    return (source.astype(np.float32) if source.dtype.kind == "f" else source).astype(dtype)


@pytest.mark.parametrize("case", RECORD)
def test_matches_the_record(target, case):
    op, *names = case.split()
    left, right = (getattr(ml_dtypes, name, name) for name in names)
    floats = FINITE if op in ("mod", "sum", "argmax", "cumsum", "sort", "to_int") else FLOATS
    compares = "float" in names[1] and op in ("less", "differs", "minimum", "maximum_nan")
    x = array_of(floats if "float" in names[0] else INTS, left)
    y = array_of(FLOATS[::-1] if compares else DIVISORS, right)
    out, kind = np.zeros(16), np.zeros(3, np.int32)
    target.launch(apply[(1,)], x, y, out, kind, op)
    assert kind.tolist() == RECORD[case]["type"], "[bits, is a float, is signed or bfloat16]"
    bits, is_float, _ = kind
    rounds_freely = is_float and op in ("truediv", "mod", "sum", "cumsum", "randn")
    slack = (2e-2 if bits == 16 else 1e-5) if rounds_freely else 0
    np.testing.assert_allclose(out, RECORD[case]["values"], rtol=slack, atol=slack * 8)
