"""Tuples, aggregates, and values that exist only while compiling."""

import math
from typing import NamedTuple

import numpy as np

import tegula
import tegula.language as tl


class View(NamedTuple):
    base: object
    count: int  # Also the name of a method of every tuple.
    activation: object


@tegula.jit
def doubled(x):
    return x * 2


@tegula.jit
def total(first, *rest):
    for value in rest:
        first += value
    return first


@tegula.constexpr_function
def sides_of(count):
    side = math.isqrt(count // 2)
    return [side, count // side]


@tegula.aggregate
class Running:
    sum: tl.tensor
    count: tl.tensor
    WEIGHT: tl.constexpr = 1

    @tegula.jit
    def added(self, x):
        return tl.aggregate_replace(self, sum=self.sum + x * self.WEIGHT, count=self.count + 1)


@tegula.aggregate
class Cursor:
    at: tl.tensor
    SIZE: tl.constexpr

    @tegula.constexpr_function
    def __init__(self, at, size):
        self.at, self.SIZE = at, tl.constexpr(size)

    @tegula.jit
    def read(self, row):
        return tl.load(self.at + row * self.SIZE + tl.arange(0, self.SIZE))


def test_tuples_as_arguments_and_values(target):
    @tegula.jit
    def kernel(view, scales, out):
        i = tl.arange(0, 8)
        x = view.activation(tl.load(view.base + i * view.count))
        first, *others = [x * scale for scale in scales + (10,)]  # noqa: RUF005
        tl.static_assert(len(others) == 2 and others[-1].shape == [8])
        tl.store(out + i, total(first, *others[::-1]))

    x, out = np.arange(16, dtype=np.float32), np.zeros(8, np.float32)
    target.launch(kernel[(1,)], View(x, 2, doubled), (1, 0.5), out)
    np.testing.assert_array_equal(out, x[::2] * 23)


def test_aggregates_pass_through_loops_and_branches(target):
    @tegula.jit
    def kernel(x, out, rows):
        cursor, running = Cursor(x, 4), Running(tl.zeros((4,), tl.float32), 0, WEIGHT=3)
        for row in range(rows):
            if row != 2:
                running = running.added(cursor.read(row))
        tl.store(out + tl.arange(0, 4), running.sum + running.count)

    x, out = np.arange(20, dtype=np.float32).reshape(5, 4), np.zeros(4, np.float32)
    target.launch(kernel[(1,)], x, out, 5)
    np.testing.assert_array_equal(out, x[[0, 1, 3, 4]].sum(0) * 3 + 4)


def test_compile_time_python(target):
    @tegula.jit
    def kernel(out, N: tl.constexpr, KIND: tl.constexpr, absent):
        shape: tl.constexpr = sides_of(N)
        tl.static_assert(f"{shape[0]:02}x{shape[1]}" == "04x8" and -7 // 2 == -4)
        tl.static_assert(isinstance(N, tl.constexpr) and not isinstance(out, tl.constexpr) and absent is None)
        tl.static_assert(KIND.value.is_int() and out.dtype.element_ty == KIND and min(N, 3, 9) == 3)
        tl.store(out + tl.arange(0, N), tl.ravel(tl.full(shape, math.log2(N) + N.to(tl.int64), KIND)))

    target.launch(kernel[(1,)], out := np.zeros(32, np.int16), 32, tl.int16, None)
    assert out.tolist() == [37] * 32


def test_an_argument_of_one_is_known_while_compiling(target):
    @tegula.jit
    def kernel(out, stride):
        tl.static_assert(stride * 2 == 2 and stride > 0)
        width = 3 + stride
        tl.store(out + tl.arange(0, width), stride.to(tl.int64) if stride == 1 else tl.zeros((2,), tl.float32))

    target.launch(kernel[(1,)], out := np.zeros(5, np.int32), 1)
    assert out.tolist() == [1, 1, 1, 1, 0]


def test_logic_on_tensors_is_elementwise(target):
    @tegula.jit
    def kernel(out, n):
        i = tl.arange(0, 8)
        tl.store(out + i, (1 < i <= n and not i % 2) or (True and i == 7) or max(i, 1, n - 9) == 0 or not out)

    target.launch(kernel[(1,)], out := np.zeros(8, bool), 4)
    assert out.tolist() == [i in (2, 4, 7) for i in range(8)]
