"""A persistent, warp-specialised matrix product in Gluon, for Hopper.

One block stays on each multiprocessor and walks over tiles of the result. A producer warp keeps a ring of operand
tiles full by TMA, running ahead into the next result tile; two warpgroups multiply, and store through TMA.

With a GPU this times the kernel beside cuBLAS. Without one, it checks a small product on the CPU.
"""

import statistics

import torch
from tegula.gluon.language.nvidia import hopper
from tegula.gluon.language.nvidia.hopper import mbarrier, tma

import tegula
from tegula import gluon
from tegula.gluon import language as gl
from tegula.gluon.nvidia.hopper import TensorDescriptor

ROWS, COLUMNS, DEPTH = gl.constexpr(128), gl.constexpr(256), gl.constexpr(64)
STRIP = gl.constexpr(64)  # The result leaves in strips this wide, so that a fourth stage fits beside them.
STAGES = gl.constexpr(4)
BAND = gl.constexpr(16)  # Tile rows that are walked together, which keeps their operands in the L2 cache.


@gluon.jit
def count_tiles(c):
    return gl.cdiv(c.shape[0], ROWS) * gl.cdiv(c.shape[1], COLUMNS)


@gluon.jit
def corner_of(tile, c):
    per_band = BAND * gl.cdiv(c.shape[1], COLUMNS)
    top = tile // per_band * BAND
    height = gl.minimum(gl.cdiv(c.shape[0], ROWS) - top, BAND)
    return (top + tile % per_band % height) * ROWS, tile % per_band // height * COLUMNS


@gluon.jit
def produce(a, b, c, a_ring, b_ring, full, empty):
    turn = 0
    for tile in range(gl.program_id(0), count_tiles(c), gl.num_programs(0)):
        top, left = corner_of(tile, c)
        for k in range(0, a.shape[1], DEPTH):
            slot = turn % STAGES
            mbarrier.wait(empty.index(slot), (turn // STAGES & 1) ^ 1)
            mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
            tma.async_copy_global_to_shared(a, [top, k], full.index(slot), a_ring.index(slot))
            tma.async_copy_global_to_shared(b, [k, left], full.index(slot), b_ring.index(slot))
            turn += 1


@gluon.jit
def halves(tile):
    return gl.split(tile.reshape(tile.shape[0], 2, tile.shape[1] // 2).permute(0, 2, 1))


@gluon.jit
def store_tile(c, top, left, tile, outbox):
    first, second = halves(tile.to(c.dtype))
    strips = halves(first) + halves(second)
    for number in gl.static_range(len(strips)):
        tma.store_wait(1)
        outbox.index(number % 2).store(strips[number])
        hopper.fence_async_shared()
        tma.async_copy_shared_to_global(c, [top, left + number * STRIP], outbox.index(number % 2))


@gluon.jit
def consume(a, c, a_ring, b_ring, full, empty):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, COLUMNS, 16])
    outbox = gl.allocate_shared_memory(c.dtype, [2, ROWS, STRIP], c.layout)
    turn = 0
    for tile in range(gl.program_id(0), count_tiles(c), gl.num_programs(0)):
        total = hopper.warpgroup_mma_init(gl.zeros([ROWS, COLUMNS], gl.float32, layout))
        for k in range(0, a.shape[1], DEPTH):
            slot = turn % STAGES
            mbarrier.wait(full.index(slot), turn // STAGES & 1)
            total = hopper.warpgroup_mma(a_ring.index(slot), b_ring.index(slot), total, is_async=True)
            # This product stays in flight; the one before has finished, so its slot is free.
            total = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, [total]))
            mbarrier.arrive(empty.index((turn + STAGES - 1) % STAGES), pred=k > 0)
            turn += 1
        result = hopper.warpgroup_mma_wait(0, [total])
        mbarrier.arrive(empty.index((turn + STAGES - 1) % STAGES))
        top, left = corner_of(tile, c)
        store_tile(c, top, left, result, outbox)
    tma.store_wait(0)


@gluon.jit
def matmul_kernel(a, b, c):
    a_ring = gl.allocate_shared_memory(a.dtype, [STAGES, ROWS, DEPTH], a.layout)
    b_ring = gl.allocate_shared_memory(b.dtype, [STAGES, DEPTH, COLUMNS], b.layout)
    full = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [STAGES, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(STAGES):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    rings = (a_ring, b_ring, full, empty)
    gl.warp_specialize([(consume, (a, c, *rings)), (produce, (a, b, c, *rings))], [1], [40])


def prepare(a, b, c, blocks):
    """A function that computes `c = a @ b` for 16-bit floats, on at most `blocks` multiprocessors."""
    rows, columns, depth, strip = (size.value for size in (ROWS, COLUMNS, DEPTH, STRIP))
    tiles = [
        TensorDescriptor.from_tensor(tensor, block, gl.NVMMASharedLayout.get_default_for(block, gl.float16))
        for tensor, block in ((a, [rows, depth]), (b, [depth, columns]), (c, [rows, strip]))
    ]
    grid = (min(blocks, tegula.cdiv(len(c), rows) * tegula.cdiv(c.shape[1], columns)),)
    return lambda: matmul_kernel[grid](*tiles, num_warps=8)


def checked(m, n, k, device, blocks):
    """Our product and PyTorch's, as functions, once they are seen to agree."""
    a, b = torch.randn(m, k, device=device).half(), torch.randn(k, n, device=device).half()
    c = a.new_full((m, n), torch.nan)
    ours = prepare(a, b, c, blocks)
    ours()
    expected = a.float() @ b.float()
    error = (c - expected).norm() / expected.norm()
    if not error < 1e-3:
        raise SystemExit(f"the product is wrong: the relative error is {error:.1e}")
    return ours, lambda: torch.mm(a, b, out=c)


def main():
    if not torch.cuda.is_available():
        checked(200, 520, 328, "cpu", blocks=2)
        print("There is no GPU to time; a 200 x 520 x 328 product on the CPU is right.")
        return
    from tegula.testing import do_bench

    for size in 4096, 8192:
        calls = checked(size, size, size, "cuda", torch.cuda.get_device_properties().multi_processor_count)
        # The card slows as it warms, so the two take turns.
        rounds = [[do_bench(call, 10, 50, return_mode="median") for call in calls] for _ in range(5)]
        ours, theirs = (2 * size**3 / statistics.median(times) / 1e9 for times in zip(*rounds))
        print(f"{size}^3: {ours:.0f} TFLOP/s, cuBLAS {theirs:.0f}: {ours / theirs:.3f}x")


if __name__ == "__main__":
    main()
