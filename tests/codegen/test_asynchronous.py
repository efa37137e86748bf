"""Asynchronous copies, mbarriers, warp roles and clusters."""

import numpy as np
import pytest
from tegula.gluon.language.nvidia import hopper
from tegula.gluon.language.nvidia.hopper import async_copy, cluster, mbarrier, tma

from tegula import CompilationError, OutOfResources, gluon
from tegula.gluon import language as gl
from tegula.gluon.nvidia.hopper import TensorDescriptor

pytestmark = pytest.mark.targets("simulator", "cuda")

PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [0]))


@gluon.jit
def line(N: gl.constexpr, WIDTH: gl.constexpr = 1):
    return gl.arange(0, N, layout=gl.BlockedLayout([WIDTH], [32], [gl.num_warps()], [0]))


@gluon.jit
def new_barrier(count: gl.constexpr = 1):
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(barrier, count)
    return barrier


@gluon.jit
def copy_ahead(x, out, n, WIDTH: gl.constexpr):
    ring = gl.allocate_shared_memory(x.dtype.element_ty, [2, 512], PLAIN)
    at, back = line(512, WIDTH), line(512)
    async_copy.async_copy_global_to_shared(ring.index(0), x + at, at < n)
    async_copy.commit_group()
    for step in range(gl.cdiv(n, 512)):
        ahead = (step + 1) * 512 + at
        async_copy.async_copy_global_to_shared(ring.index((step + 1) % 2), x + ahead, ahead < n)
        async_copy.commit_group()
        async_copy.wait_group(1)
        gl.store(out + step * 512 + back, ring.index(step % 2).load(back.type.layout))
    async_copy.wait_group(0)


@pytest.mark.parametrize("dtype, width", [(np.int8, 16), (np.int16, 1), (np.int32, 2), (np.int64, 1)])
def test_cp_async_fills_masked_elements_with_zero(target, dtype, width):
    x, out = np.arange(1, 1201).astype(dtype), np.ones(1536, dtype)
    target.launch(copy_ahead[(1,)], x, out, len(x), width)
    np.testing.assert_array_equal(out, np.pad(x, (0, 336)))


@gluon.jit
def copy_block(source, sink):
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    barrier = new_barrier()
    mbarrier.expect(barrier, source.block_type.nbytes)
    tma.async_copy_global_to_shared(source, [0] * len(source.block_shape), barrier, buffer)
    mbarrier.wait(barrier, 0)
    mbarrier.invalidate(barrier)
    buffer.store(buffer.load(gl.AutoLayout()) + 1)
    tma.async_copy_shared_to_global(sink, [0] * len(source.block_shape), buffer)


@pytest.mark.parametrize(
    "shape, dtype, swizzle",
    [
        ((512,), np.int32, 0),
        ((8, 16), np.int8, 0),
        ((16, 128), np.int16, 128),
        ((512, 8), np.int32, 32),
        ((2, 8, 32), np.int32, 64),
    ],
    ids=str,
)
def test_tma_moves_a_block_in_boxes(target, shape, dtype, swizzle):
    x = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    out, layout = np.zeros_like(x), gl.NVMMASharedLayout(swizzle, 8 * x.itemsize, len(shape))
    target.launch(copy_block[(1,)], *(TensorDescriptor.from_tensor(each, list(shape), layout) for each in (x, out)))
    np.testing.assert_array_equal(out, x + 1)


@gluon.jit
def copy_chosen_rows(x, out, starts):
    layout: gl.constexpr = gl.NVMMASharedLayout(128, 32)
    source = tma.make_tensor_descriptor(x + gl.load(starts + gl.program_id(0)), [5, 32], [32, 1], [8, 32], layout)
    sink = tma.make_tensor_descriptor(out + gl.program_id(0) * 256, [8, 32], [32, 1], [8, 32], layout)
    copy_block(source, sink)


def test_tensor_maps_made_on_the_device(target):
    x, out = np.arange(1024, dtype=np.int32), np.zeros((2, 256), np.int32)
    target.launch(copy_chosen_rows[(2,)], x, out, np.array([512, 64], np.int32))
    np.testing.assert_array_equal(out, [np.pad(x[start : start + 160], (0, 96)) + 1 for start in (512, 64)])


@gluon.jit
def fill(buffer, ready, x, scale):
    buffer.store(gl.load(x + line(128)) * scale)
    mbarrier.arrive(ready)


@gluon.jit
def add_up(first, second, ready, phase):
    mbarrier.wait(ready, phase)
    layout: gl.constexpr = line(128).type.layout
    return (gl.sum(first.load(layout) + second.load(layout), 0),)


@gluon.jit
def fork_in_a_loop(x, scales, out, rounds, REGISTERS: gl.constexpr):
    first, second = gl.allocate_shared_memory(gl.int32, [128], PLAIN), gl.allocate_shared_memory(gl.int32, [128], PLAIN)
    ready = new_barrier(2)
    for step in range(rounds):
        workers = [(fill, (first, ready, x, gl.load(scales + step))), (fill, (second, ready, x + 128, step))]
        (total,) = gl.warp_specialize([(add_up, (first, second, ready, step & 1)), *workers], [1, 4], REGISTERS)
        gl.store(out + step, total)


@pytest.mark.parametrize("num_warps, registers", [(4, (24, 48)), (2, (24, 24)), (8, (32, 120))])
def test_workers_are_called_again_and_sent_what_they_cannot_work_out(target, num_warps, registers):
    x, scales, out = np.arange(256, dtype=np.int32), np.array([3, -1, 7], np.int32), np.zeros(3, np.int32)
    ptx = target.launch(fork_in_a_loop[(1,)], x, scales, out, 3, registers, num_warps=num_warps).asm["ptx"]
    assert ptx.count("\tmbarrier.arrive") == 2  # In every lane of the workers that write.
    np.testing.assert_array_equal(out, scales * x[:128].sum() + np.arange(3) * x[128:].sum())


@gluon.jit
def refill(source, buffer, full, empty, steps):
    for step in range(steps):
        mbarrier.wait(empty, step & 1 ^ 1)
        mbarrier.expect(full, source.block_type.nbytes)
        tma.async_copy_global_to_shared(source, [step * 128], full, buffer)


@gluon.jit
def drain(out, buffer, full, empty, steps):
    at = line(128)
    for step in range(steps):
        mbarrier.wait(full, step & 1)
        tile = buffer.load(at.type.layout)
        mbarrier.arrive(empty)
        gl.store(out + step * 128 + at, tile)


def test_loads_are_fenced_before_tma_may_refill_their_buffer(target):
    @gluon.jit
    def kernel(source, out, steps):
        shared = (gl.allocate_shared_memory(gl.int32, [128], source.layout), new_barrier(), new_barrier(), steps)
        gl.warp_specialize([(drain, (out, *shared)), (refill, (source, *shared))], [1], [24])

    x, out = np.arange(512, dtype=np.int32), np.zeros(512, np.int32)
    source = TensorDescriptor.from_tensor(x, [128], gl.NVMMASharedLayout(0, 32, 1))
    ptx = target.launch(kernel[(1,)], source, out, 4).asm["ptx"]
    np.testing.assert_array_equal(out, x)
    assert "fence.proxy.async" in ptx.partition("ld.shared")[2].partition("mbarrier.arrive")[0]


def test_too_many_registers_for_workers(target):
    x = np.zeros(256, np.int32)
    with pytest.raises(OutOfResources, match="registers"):
        target.launch(fork_in_a_loop[(1,)], x, x, x, 1, (256, 256))


@gluon.jit
def double_in_a_cluster(source, sink, layout: gl.constexpr, BYTES: gl.constexpr):
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    barrier = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout([[0]]))
    mbarrier.init(barrier, 1)
    mbarrier.expect(barrier, BYTES)
    tma.async_copy_global_to_shared(source, [gl.program_id(0) * 32, 0], barrier, buffer)
    mbarrier.wait(barrier, 0)
    cluster.barrier()
    tile = buffer.load(layout)
    cluster.barrier()
    buffer.store(tile * 2)
    hopper.fence_async_shared(cluster=True)
    cluster.barrier()
    tma.async_copy_shared_to_global(sink, [gl.program_id(0) * 32, 0], buffer)


@pytest.mark.parametrize("split", [[[1, 0]], [[0, 1]]], ids=["own half", "both halves"])
def test_each_block_of_a_cluster_copies_its_part(target, split):
    x = np.arange(64 * 32, dtype=np.int32).reshape(64, 32)
    out, shared = np.zeros_like(x), gl.NVMMASharedLayout(128, 32, cga_layout=[[1, 0]])
    layout = gl.BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0], split)
    descriptors = (TensorDescriptor.from_tensor(each, [32, 32], shared) for each in (x, out))
    target.launch(double_in_a_cluster[(2,)], *descriptors, layout, 16 * 32 * 4, num_ctas=2)
    np.testing.assert_array_equal(out, 2 * x)


@gluon.jit
def two_buffers(x, N: gl.constexpr, OVERLAP: gl.constexpr):
    at = line(N, 4)
    first = gl.allocate_shared_memory(gl.int32, [N], PLAIN, gl.load(x + at))
    second = gl.allocate_shared_memory(gl.int32, [N], PLAIN, first.load(at.type.layout) + 1)
    gl.store(x + at, second.load(at.type.layout))
    if OVERLAP:
        first._keep_alive()


@pytest.mark.parametrize("overlap", [False, True])
def test_buffers_share_memory_unless_their_lives_overlap(target, overlap):
    x = np.arange(1024, dtype=np.int32)
    compiled = target.launch(two_buffers[(1,)], x, 1024, overlap)
    np.testing.assert_array_equal(x, np.arange(1024) + 1)
    assert compiled.metadata.shared == (8192 if overlap else 4096)


def test_too_much_shared_memory(target):
    with pytest.raises(OutOfResources, match="shared memory"):
        target.launch(two_buffers[(1,)], np.zeros(32768, np.int32), 32768, True, num_warps=32)


def test_tma_refuses_a_padded_buffer(target):
    @gluon.jit
    def kernel(sink):
        layout: gl.constexpr = gl.PaddedSharedLayout([[32, 4]], [1, 0])
        tma.async_copy_shared_to_global(sink, [0, 0], gl.allocate_shared_memory(gl.int32, [8, 32], layout))

    sink = TensorDescriptor.from_tensor(np.zeros((8, 32), np.int32), [8, 32], gl.NVMMASharedLayout(128, 32))
    with pytest.raises(CompilationError, match="layout"):
        target.launch(kernel[(1,)], sink)
