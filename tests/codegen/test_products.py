"""Tensor-core and multiply-add products in each operand type and layout. Small integers keep every sum exact."""

import ml_dtypes
import numpy as np
import pytest
from tegula.gluon.language.nvidia import ampere, hopper

from tegula import CompilationError, gluon
from tegula.gluon import language as gl

pytestmark = pytest.mark.targets("simulator", "cuda")

TYPES = {
    "f16": (np.float16, np.float32),
    "bf16": (ml_dtypes.bfloat16, np.float32),
    "f16 sums": (np.float16, np.float16),
    "tf32": (np.float32, np.float32),
    "e4m3": (ml_dtypes.float8_e4m3fn, np.float32),
    "i8": (np.int8, np.int32),
    "f64": (np.float64, np.float64),
}


def operands(types, m, n, k):
    rng, (narrow, wide) = np.random.default_rng(m + n + k), TYPES[types]
    a, b, c = (rng.integers(-2, 3, shape) for shape in ((m, k), (k, n), (m, n)))
    return a.astype(narrow), b.astype(narrow), c.astype(wide), (a @ b + c).astype(wide)


@gluon.jit
def offsets(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, M, layout=gl.SliceLayout(1, layout))
    return rows[:, None] * N + gl.arange(0, N, layout=gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def load_rows(pointer, M: gl.constexpr, N: gl.constexpr):
    return gl.load(pointer + offsets(M, N, gl.BlockedLayout([1, 8], [8, 4], [gl.num_warps(), 1], [1, 0])))


@gluon.jit
def warpgroup_product(
    a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr, layout: gl.constexpr, a_layout: gl.constexpr,
    b_layout: gl.constexpr, TERMS: gl.constexpr,
):  # fmt: skip
    if isinstance(a_layout, gl.DotOperandLayout):
        left = gl.convert_layout(load_rows(a, M, K), a_layout)
    else:
        left = gl.allocate_shared_memory(a.dtype.element_ty, [M, K], a_layout, load_rows(a, M, K))
    right = gl.allocate_shared_memory(b.dtype.element_ty, [K, N], b_layout, load_rows(b, K, N))
    at = c + offsets(M, N, layout)
    total = hopper.warpgroup_mma(left, right, gl.load(at), max_num_imprecise_acc=TERMS, is_async=True)
    gl.store(at, hopper.warpgroup_mma_wait(0, [total]))


@pytest.mark.parametrize(
    "types, shape, warps, a_form, b_form, terms",
    [
        ("f16", (64, 128, 64), [4, 1], (128, False), (128, False), None),
        ("bf16", (128, 64, 128), [4, 1], (128, True), (128, True), None),
        ("f16", (128, 64, 32), [8, 1], (64, False), (64, False), None),
        ("f16", (64, 64, 32), [4, 2], (32, True), (32, False), None),
        ("bf16", (64, 8, 16), [4, 1], (32, False), (32, True), None),
        ("f16", (128, 32, 64), [4, 1], "registers", (64, False), None),
        ("f16 sums", (64, 32, 32), [4, 1], "registers", (64, True), None),
        ("tf32", (64, 32, 64), [4, 1], (128, False), (128, True), None),
        ("tf32", (64, 16, 16), [4, 1], "registers", (64, True), None),
        ("e4m3", (64, 32, 128), [4, 1], (128, False), (64, True), None),
        ("e4m3", (64, 32, 128), [4, 1], "registers", (128, True), 64),
        ("i8", (64, 64, 64), [4, 1], (64, False), (32, True), None),
    ],
    ids=str,
)
def test_wgmma(target, types, shape, warps, a_form, b_form, terms):
    a, b, c, expected = operands(types, *shape)
    bits = 8 * a.itemsize
    layout = gl.NVMMADistributedLayout([3, 0], warps, [16, shape[1] // warps[1], 256 // bits])
    a_layout, b_layout = (
        gl.DotOperandLayout(0, layout, 32 // bits)
        if form == "registers"
        else gl.NVMMASharedLayout(form[0], bits, 2, form[1])
        for form in (a_form, b_form)
    )
    arguments = (*shape, layout, a_layout, b_layout, terms)
    target.launch(warpgroup_product[(1,)], a, b, c, *arguments, num_warps=warps[0] * warps[1])
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("a_order, b_order", [([1, 0], [0, 1]), ([0, 1], [1, 0])], ids=["K-major", "MN-major"])
def test_wgmma_reads_core_matrices_without_a_swizzle(target, a_order, b_order):
    def core_matrices(shape, order):
        steps = [(axis, step) for axis in order for step in (1, 2, 4)]
        steps += [(axis, step) for axis in order for step in (8, 16, 32) if step < shape[axis]]
        return gl.SharedLinearLayout([[0, step] if axis else [step, 0] for axis, step in steps])

    a, b, c, expected = operands("f16", 64, 16, 32)
    layout = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 16, 16])
    shared = core_matrices(a.shape, a_order), core_matrices(b.shape, b_order)
    target.launch(warpgroup_product[(1,)], a, b, c, 64, 16, 32, layout, *shared, None)
    np.testing.assert_array_equal(c, expected)


@gluon.jit
def decaying_sum(a, b, c, steps, layout: gl.constexpr, shared: gl.constexpr):
    left = gl.allocate_shared_memory(gl.float16, [64, 16], shared, load_rows(a, 64, 16))
    right = gl.allocate_shared_memory(gl.float16, [16, 16], shared, load_rows(b, 16, 16))
    at = c + offsets(64, 16, layout)
    total = hopper.warpgroup_mma_init(gl.load(at))
    for _ in range(steps):
        total = hopper.warpgroup_mma(left, right, hopper.warpgroup_mma_wait(0, [total]) * 2, is_async=True)
    gl.store(at, hopper.warpgroup_mma_wait(0, [total]) * 2)


def test_a_rescaled_accumulator_stays_in_flight_round_a_loop(target):
    a, b, c, once = operands("f16", 64, 16, 16)
    expected, layout = 16 * c + 14 * (once - c), gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 16, 16])
    target.launch(decaying_sum[(1,)], a, b, c, 3, layout, gl.NVMMASharedLayout(32, 16))
    np.testing.assert_array_equal(c, expected)


def test_wgmma_refuses_a_layout_that_it_cannot_read(target):
    layout, plain = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 8]), gl.NVMMASharedLayout(128, 32)
    with pytest.raises(CompilationError, match="K contiguous"):
        target.launch(
            warpgroup_product[(1,)], *operands("tf32", 64, 32, 32)[:3], 64, 32, 32, layout, plain, plain, None
        )


@gluon.jit
def register_product(
    a, b, c, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr, layout: gl.constexpr, WIDTH: gl.constexpr
):
    left = gl.convert_layout(load_rows(a, M, K), gl.DotOperandLayout(0, layout, WIDTH))
    right = gl.convert_layout(load_rows(b, K, N), gl.DotOperandLayout(1, layout, WIDTH))
    at = c + offsets(M, N, layout)
    if isinstance(layout, gl.BlockedLayout):
        gl.store(at, gl.dot_fma(left, right, gl.load(at)))
    else:
        gl.store(at, ampere.mma_v2(left, right, gl.load(at), "tf32"))


@pytest.mark.parametrize(
    "types, shape, warps, width",
    [
        ("f16", (32, 32, 32), [2, 2], 2),
        ("bf16", (16, 64, 64), [1, 4], 4),
        ("f16 sums", (64, 8, 16), [4, 1], 2),
        ("tf32", (32, 16, 16), [2, 2], 1),
        ("e4m3", (32, 16, 32), [1, 2], 4),
        ("i8", (16, 16, 64), [2, 2], 4),
        ("f64", (32, 16, 16), [2, 2], 1),
    ],
    ids=str,
)
def test_mma(target, types, shape, warps, width):
    a, b, c, expected = operands(types, *shape)
    layout = gl.NVMMADistributedLayout([2, 0], warps, [16, 8])
    compiled = target.launch(register_product[(1,)], a, b, c, *shape, layout, width, num_warps=warps[0] * warps[1])
    np.testing.assert_array_equal(c, expected)
    assert "mma.sync" in compiled.asm["ptx"]


@pytest.mark.parametrize("types", ["f16", "tf32", "f64"])
def test_multiply_adds(target, types):
    a, b, c, expected = operands(types, 32, 16, 16)
    layout = gl.BlockedLayout([2, 2], [8, 4], [2, 2], [1, 0])
    target.launch(register_product[(1,)], a, b, c, 32, 16, 16, layout, 0)
    np.testing.assert_array_equal(c, expected)
