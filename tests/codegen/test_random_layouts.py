"""Conversions, reductions, scans and shared memory in seeded random linear layouts."""

import os
import random
from math import prod

import numpy as np
import pytest

from tegula import gluon
from tegula.gluon import language as gl
from tegula.layouts import DistributedLinearLayout, PaddedSharedLayout, SharedLayout, SharedLinearLayout, gf2
from tests.layouts.random_layouts import random_layout, shuffled_within_warps

pytestmark = pytest.mark.targets("simulator", "cuda")

SEEDS = range(int(os.environ.get("TEGULA_TEST_SEEDS", "16")))
DTYPES = [np.int8, np.int16, np.int32, np.int64]


class Case:
    """A shape, a launch and data, all from one seed."""

    def __init__(self, seed, num_ctas=None):
        self.rng = rng = random.Random(seed)
        self.shape = rng.choice([(4, 8), (2, 128), (16, 16), (64, 8), (32, 64)])
        self.num_warps, self.num_ctas = rng.choice([1, 2, 4, 8]), num_ctas or rng.choice([1, 1, 1, 2, 4])
        self.num_warps = max(self.num_warps, prod(self.shape) // 512)
        self.mixed, self.dtype = rng.random() < 0.25, DTYPES[seed % 4]
        self.x = np.random.default_rng(seed).integers(-100, 100, self.shape).astype(self.dtype)

    def layout(self, shape=None):
        return random_layout(self.rng, shape or self.shape, self.num_warps, self.num_ctas, self.mixed)

    def launch(self, target, kernel, *arguments):
        named = [DistributedLinearLayout.of(each) if hasattr(each, "lane") else each for each in arguments]
        target.launch(kernel[(1,)], *named, *self.shape, num_warps=self.num_warps, num_ctas=self.num_ctas)


@gluon.jit
def offsets(layout: gl.constexpr, M: gl.constexpr, N: gl.constexpr):
    rows = gl.arange(0, M, layout=gl.SliceLayout(1, layout))
    return rows[:, None] * N + gl.arange(0, N, layout=gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def convert(x, out, signs, source: gl.constexpr, target: gl.constexpr, M: gl.constexpr, N: gl.constexpr):
    tile = gl.load(x + offsets(source, M, N))
    gl.store(out + offsets(target, M, N), gl.convert_layout(tile, target))
    gl.store(signs + offsets(target, M, N), gl.convert_layout(tile < 0, target))


@pytest.mark.parametrize("seed", SEEDS)
def test_convert(target, seed):
    case = Case(seed)
    source, out, signs = case.layout(), np.zeros_like(case.x), np.zeros(case.shape, np.int8)
    other = shuffled_within_warps(case.rng, source) if seed // 4 % 2 else case.layout()
    case.launch(target, convert, case.x, out, signs, source, other)
    np.testing.assert_array_equal(out, case.x)
    np.testing.assert_array_equal(signs, case.x < 0)


@gluon.jit
def peak_and_sum(peak, total, other_peak, other_total):
    return gl.maximum(peak, other_peak), total + other_total


@gluon.jit
def reduce(x, peaks, sums, axis: gl.constexpr, layout: gl.constexpr, M: gl.constexpr, N: gl.constexpr):
    tile = gl.load(x + offsets(layout, M, N))
    peak, total = gl.reduce((tile, tile.to(gl.int64)), axis, peak_and_sum)
    at = gl.arange(0, M if axis else N, layout=gl.SliceLayout(axis, layout))
    gl.store(peaks + at, peak)
    gl.store(sums + at, total)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("seed", SEEDS)
def test_reduce(target, seed, axis):
    case = Case(seed)
    peaks, sums = np.zeros(case.shape[1 - axis], case.dtype), np.zeros(case.shape[1 - axis], np.int64)
    case.launch(target, reduce, case.x, peaks, sums, axis, case.layout())
    np.testing.assert_array_equal(peaks, case.x.max(axis))
    np.testing.assert_array_equal(sums, case.x.sum(axis))


@gluon.jit
def compose(scale, shift, next_scale, next_shift):
    return scale * next_scale, shift * next_scale + next_shift


@gluon.jit
def scan(x, out, axis: gl.constexpr, reverse: gl.constexpr, layout: gl.constexpr, M: gl.constexpr, N: gl.constexpr):
    tile = gl.load(x + offsets(layout, M, N))
    gl.store(out + offsets(layout, M, N), gl.associative_scan((tile | 1, tile), axis, compose, reverse)[1])


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("seed", SEEDS)
def test_scan_keeps_the_order(target, seed, axis):
    case = Case(seed)
    out, reverse = np.zeros_like(case.x), case.rng.random() < 0.5
    case.launch(target, scan, case.x, out, axis, reverse, case.layout())
    expected = case.x.copy()
    lines = np.moveaxis(expected, axis, 0)[:: -1 if reverse else 1]
    for at in range(1, len(lines)):
        lines[at] += lines[at - 1] * (lines[at] | 1)
    np.testing.assert_array_equal(out, expected)


@gluon.jit
def round_trip(
    x, out, half, source: gl.constexpr, target: gl.constexpr, part: gl.constexpr, shared: gl.constexpr,
    M: gl.constexpr, N: gl.constexpr,
):  # fmt: skip
    buffer = gl.allocate_shared_memory(x.dtype.element_ty, [M, N], shared, gl.load(x + offsets(source, M, N)))
    gl.store(out + offsets(target, N, M), buffer.permute([1, 0]).load(target))
    gl.store(half + offsets(part, M, N // 2), buffer.slice(N // 2, N // 2, dim=1).load(part))


@pytest.mark.parametrize("seed", SEEDS)
def test_views_of_shared_memory(target, seed):
    case = Case(seed, num_ctas=1)
    (rows, columns), offset = case.shape, gf2.units(gf2.log2(prod(case.shape)))
    if seed % 3:
        case.rng.shuffle(offset)
    offset[-1] ^= offset[1]
    linear = SharedLayout.from_columns(offset, case.shape)
    padded = PaddedSharedLayout([[16, case.rng.choice([1, 4])], [64, 8]], linear.offset, [], case.shape)
    shared = case.rng.choice([padded, SharedLinearLayout.of(linear)])
    out, half = np.zeros((columns, rows), case.dtype), np.zeros((rows, columns // 2), case.dtype)
    case.launch(
        target, round_trip, case.x, out, half, case.layout(), case.layout(out.shape), case.layout(half.shape), shared
    )
    np.testing.assert_array_equal(out, case.x.T)
    np.testing.assert_array_equal(half, case.x[:, columns // 2 :])


@gluon.jit
def gather(
    x, picks, out, axis: gl.constexpr, source: gl.constexpr, target: gl.constexpr, M: gl.constexpr, N: gl.constexpr
):
    at = offsets(target, M, N)
    gl.store(out + at, gl.gather(gl.load(x + offsets(source, M, N)), gl.load(picks + at), axis))


@pytest.mark.parametrize("seed", SEEDS)
def test_gather(target, seed):
    case = Case(seed)
    axis, source, out = case.rng.randrange(2), case.layout(), np.zeros_like(case.x)
    picks = np.random.default_rng(seed).integers(0, case.shape[axis], case.shape, np.int32)
    case.launch(target, gather, case.x, picks, out, axis, source, case.rng.choice([source, case.layout()]))
    np.testing.assert_array_equal(out, np.take_along_axis(case.x, picks, axis))


@gluon.jit
def swap(x, seen, layout: gl.constexpr, M: gl.constexpr, N: gl.constexpr):
    at = offsets(layout, M, N)
    gl.store(seen + gl.arange(0, M, layout=gl.SliceLayout(1, layout)), gl.sum(gl.atomic_add(x + at, at), 1))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_replicated_atomic_happens_once_and_all_see_its_result(target, seed):
    case = Case(seed)
    before = case.x.astype(np.int32)
    x, seen = before.copy(), np.zeros(case.shape[0], np.int32)
    case.launch(target, swap, x, seen, case.layout())
    np.testing.assert_array_equal(x, before + np.arange(x.size).reshape(x.shape))
    np.testing.assert_array_equal(seen, before.sum(1))
