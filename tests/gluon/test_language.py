"""Gluon's builtins, beyond the everyday programs in tests/kernels."""

import itertools

import numpy as np
import pytest
from tegula.gluon.language import _core
from tegula.gluon.language.nvidia import ampere, hopper
from tegula.gluon.language.nvidia.hopper import mbarrier, tma

import tegula
from tegula import gluon
from tegula.gluon import language as gl
from tegula.gluon.nvidia.hopper import TensorDescriptor, TensorDescriptorIm2Col

ROW = gl.BlockedLayout([2], [32], [4], [0])
ROWS = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
COLUMNS = gl.BlockedLayout([2, 1], [16, 2], [1, 4], [0, 1])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])


@gluon.jit
def offsets(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    return gl.arange(0, M, gl.SliceLayout(1, layout))[:, None] * N + gl.arange(0, N, gl.SliceLayout(0, layout))[None, :]


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


def test_auto_layout_follows_its_uses(target):
    @gluon.jit
    def kernel(x, out):
        at = gl.arange(0, 256)
        tile = gl.set_auto_layout(gl.load(x + at) * 2, ROW)
        gl.static_assert(tile.type.layout == ROW and at.type.layout == gl.AutoLayout())
        gl.store(out + at, tile + gl.full_like(tile, 1))

    x, out = numbers(256), numbers(256)
    target.launch(kernel[(1,)], x, out)
    np.testing.assert_array_equal(out, x * 2 + 1)


def test_slices_of_a_linear_layout_broadcast_back_to_it(target):
    @gluon.jit
    def kernel(out):
        layout: gl.constexpr = gl.to_linear_layout(COLUMNS, [32, 16])
        at = offsets(32, 16, layout)
        gl.static_assert(at.type.layout == layout)
        gl.store(out + at, at)

    target.launch(kernel[(1,)], out := np.zeros(512, np.int32))
    np.testing.assert_array_equal(out, np.arange(512))


@pytest.mark.parametrize("tensor_cores", [False, True])
def test_products_from_registers(target, tensor_cores):
    @gluon.jit
    def kernel(a, b, out, layout: gl.constexpr, WIDTH: gl.constexpr, product: gl.constexpr):
        left = gl.convert_layout(gl.load(a + offsets(32, 16, ROWS)), gl.DotOperandLayout(0, layout, WIDTH))
        right = gl.convert_layout(gl.load(b + offsets(16, 32, ROWS)), gl.DotOperandLayout(1, layout, WIDTH))
        gl.store(out + offsets(32, 32, layout), product(left, right, gl.full([32, 32], 1, gl.float32, layout)))

    a, b, out = numbers(32, 16, dtype=np.float16), numbers(16, 32, dtype=np.float16)[::-1].copy(), numbers(32, 32)
    form = (
        (gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8]), 2, ampere.mma_v2)
        if tensor_cores
        else (ROWS, 0, gl.dot_fma)
    )
    target.launch(kernel[(1,)], a, b, out, *form)
    np.testing.assert_array_equal(out, a @ b + 1)


def test_asynchronous_copies_and_products(target):
    @gluon.jit
    def kernel(a, b, out):
        shared: gl.constexpr = gl.NVMMASharedLayout.get_default_for([64, 64], gl.float16)
        mma: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
        ring = gl.allocate_shared_memory(gl.float16, [2, 64, 64], shared)
        at = offsets(64, 64, ROWS)
        hopper.async_copy.async_load(ring.index(0), a + at, mask=at < 48 * 64)
        hopper.async_copy.async_load(ring.index(1), b + at, cache_policy=hopper.CachePolicy(l2="evict_first"))
        hopper.async_copy.commit_group()
        hopper.async_copy.wait_group(0)
        total = hopper.warpgroup_mma_init(gl.zeros([64, 64], gl.float32, mma))
        for _ in range(3):
            total = hopper.warpgroup_mma(ring.index(0), ring.index(1).permute([1, 0]), total, is_async=True)
        total, _ = hopper.warpgroup_mma_wait(0, [total, ring])
        gl.store(out + offsets(64, 64, mma), total)

    a, out = numbers(64, 64, dtype=np.float16), numbers(64, 64)
    target.launch(kernel[(1,)], a, b := a[::-1].copy(), out)
    np.testing.assert_array_equal(out, np.where(np.arange(64)[:, None] < 48, a, 0).astype(np.float32) @ b.T * 3)


def test_buffers_gather_scatter_and_reinterpret(target):
    @gluon.jit
    def kernel(x, picks, out):
        at = offsets(16, 32, ROWS)
        index = gl.load(picks + at)
        table = gl.allocate_shared_memory(gl.int32, [16, 32], PLAIN, gl.load(x + at))
        gl.store(out + at, table.gather(index, 1))
        table.atomic_scatter_add(gl.full_like(index, 1), index, 1)
        gl.store(out + 512 + at, table.load(ROWS))
        table.scatter(at, 15 - at // 32, 0)
        halves = table._reinterpret(gl.int16, [16, 64], PLAIN).reshape([32, 32])
        gl.store(out + 1024 + offsets(32, 32, ROWS), halves.load(ROWS))

    x, out = numbers(16, 32, dtype=np.int32), np.zeros((4, 16, 32), np.int32)
    picks = np.random.default_rng(0).integers(0, 32, (16, 32), np.int32)
    target.launch(kernel[(1,)], x, picks, out)
    np.testing.assert_array_equal(out[0], np.take_along_axis(x, picks, 1))
    np.testing.assert_array_equal(out[1], x + [np.bincount(row, minlength=32) for row in picks])
    np.testing.assert_array_equal(
        out[2:].ravel(), np.arange(512, dtype=np.int32).reshape(16, 32)[::-1].ravel().view(np.int16)
    )


def test_older_warp_specialize_shares_its_arguments(target):
    @gluon.jit
    def default(out, box, ready):
        mbarrier.wait(ready, 0)
        return box.load(ROWS) + gl.num_warps()

    @gluon.jit
    def worker(out, box, ready):
        layout: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [gl.num_warps(), 1], [1, 0])
        box.store(offsets(16, 32, layout) * gl.num_warps())
        mbarrier.arrive(ready)

    @gluon.jit
    def kernel(out):
        ready = mbarrier.allocate_mbarrier()
        mbarrier.init(ready, 1)
        box = gl.allocate_shared_memory(gl.int32, [16, 32], PLAIN)
        gl.store(out + offsets(16, 32, ROWS), gl.warp_specialize((out, box, ready), default, [worker], [2], [40]))

    target.launch(kernel[(1,)], out := np.zeros(512, np.int32))
    np.testing.assert_array_equal(out, np.arange(512) * 2 + 4)


def test_bulk_reduction(target):
    @gluon.jit
    def kernel(descriptor):
        staged = gl.allocate_shared_memory(gl.int32, [16, 32], descriptor.layout, offsets(16, 32, ROWS))
        hopper.fence_async_shared()
        tma.async_atomic_add(descriptor, [4, 0], staged)
        tma.store_wait(0)

    x = numbers(16, 32, dtype=np.int32)
    want = x.copy()
    want[4:] += 3 * np.arange(12 * 32).reshape(12, 32)
    target.launch(kernel[(3,)], TensorDescriptor.from_tensor(x, [16, 32], gl.NVMMASharedLayout(128, 32)))
    np.testing.assert_array_equal(x, want)


@pytest.mark.parametrize("step", [1, 2])
def test_im2col_walks_the_box(target, step):
    @gluon.jit
    def kernel(images, out, row, column):
        landed = mbarrier.allocate_mbarrier()
        mbarrier.init(landed, 1)
        block = gl.allocate_shared_memory(images.dtype, images.block_shape, images.layout)
        mbarrier.expect(landed, images.block_type.nbytes)
        tma.async_load_im2col(images, [0, row, column, 0], [2, 1], landed, block)
        mbarrier.wait(landed, 0)
        gl.store(out + offsets(32, 8, ROWS), block.load(ROWS))

    x, out = numbers(3, 5, 6, 8), numbers(32, 8)
    box = {
        "pixel_box_lower_corner": [-1, -1],
        "pixel_box_upper_corner": [-1, -1],
        "element_strides": [1, step, step, 1],
    }
    images = TensorDescriptorIm2Col.from_tensor(x, [32, 8], gl.NVMMASharedLayout(32, 32), **box)
    target.launch(kernel[(1,)], images, out, step - 1, step - 1)
    walk = list(itertools.product(range(5), range(-1, 4, step), range(-1, 5, step)))
    padded = np.pad(x, [(0, 2), (1, 1), (1, 1), (0, 0)])
    want = [padded[n, h + 3, w + 2] for n, h, w in walk[walk.index((0, step - 1, step - 1)) :][:32]]
    np.testing.assert_array_equal(out, want)


@pytest.mark.parametrize("size", [64, 256, 512])
def test_inline_asm_sees_a_threads_registers(target, size):
    @gluon.constexpr_function
    def swap_and_add(outputs, inputs):
        (out,), (x, (bias,)) = outputs, inputs
        return "\n".join(f"add.f32 {name}, {x[index ^ 1]}, {bias};" for index, name in enumerate(out))

    @gluon.jit
    def kernel(x, N: gl.constexpr):
        at = x + gl.arange(0, N, ROW)
        tile = gl.load(at)
        gl.store(at, gl.inline_asm(swap_and_add, ("=&f", "f", "f"), [tile, 0.5], tile.type, is_pure=True))

    x = numbers(size)
    want = x[np.arange(size) ^ 1] + 0.5
    target.launch(kernel[(1,)], x, size)
    np.testing.assert_array_equal(x, want)


@_core.builtin
def scaled(x, factor, _semantic=None):
    return x * factor.value


def test_a_librarys_builtin_runs_only_inside_a_kernel(target):
    @gluon.jit
    def kernel(out):
        at = gl.arange(0, 256, ROW)
        gl.store(out + at, scaled(at, 3))

    target.launch(kernel[(1,)], out := np.zeros(256, np.int32))
    np.testing.assert_array_equal(out, np.arange(256) * 3)
    with pytest.raises(ValueError, match="scaled can only be called inside a kernel"):
        scaled(1, 2)


def test_mangled_types_tell_layouts_apart():
    types = [
        gl.distributed_type(dtype, [32, 32], layout) for dtype in (gl.int8, gl.uint8) for layout in (ROWS, COLUMNS)
    ]
    assert len({type.mangle() for type in types}) == len(set(types)) == 4


@gluon.jit
def mixes_layouts():
    return offsets(32, 32, ROWS) + offsets(32, 32, COLUMNS)


@gluon.jit
def uses_too_few_warps():
    return gl.arange(0, 64, gl.BlockedLayout([1], [32], [2], [0]))


@gluon.jit
def expects_no_conversion():
    return gl.convert_layout(offsets(32, 32, ROWS), COLUMNS, assert_trivial=True)


@gluon.jit
def slices_off_the_grid():
    return gl.allocate_shared_memory(gl.int32, [32, 32], PLAIN).slice(8, 16)


@gluon.jit
def gives_a_worker_a_tile():
    gl.warp_specialize([(mixes_layouts, ()), (offsets, (gl.arange(0, 256, ROW), 1, 1))], [1], [24])


@pytest.mark.parametrize(
    "kernel, words",
    [
        (mixes_layouts, ["Layout mismatch", str(ROWS), str(COLUMNS), "convert_layout"]),
        (uses_too_few_warps, ["is for 2 warps", "runs on 4"]),
        (expects_no_conversion, ["is not trivial"]),
        (slices_off_the_grid, ["divides its start"]),
        (gives_a_worker_a_tile, ["cannot take a tile"]),
    ],
)
def test_mistakes_are_explained(kernel, words):
    with pytest.raises(tegula.CompilationError) as caught, tegula.target("interpreter"):
        kernel[(1,)]()
    assert [word for word in words if word not in str(caught.value)] == []
