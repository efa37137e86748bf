"""The programs of a cluster, which share their buffers, and barriers across a grid."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import tle
from tegula.errors import LaunchError

pytestmark = pytest.mark.targets("cpu", "simulator")
FOUR = tle.device_mesh({"block_cluster": [("cluster_x", 4)]})


def test_rows_travel_round_a_cluster(target):
    @tegula.jit
    def kernel(x, trips, mesh: tl.constexpr):
        at = x + tl.program_id(0) * 64 + tl.arange(0, 64)
        box = tle.gpu.alloc([64], tl.int32, nv_mma_shared_layout=False)
        neighbour = tle.remote(box, (tle.shard_id(mesh, 0) + 1) % 4, scope=mesh)
        row = tl.load(at)
        for _ in range(trips):
            tl.store(tle.gpu.local_ptr(box), row)
            tle.distributed_barrier(mesh)
            row = row * 3 + tl.load(tle.gpu.local_ptr(neighbour))
            tle.distributed_barrier(mesh)
        tl.store(at, row + tl.num_programs(0))

    expected = x = np.random.default_rng(0).integers(0, 100, (3, 4, 64), np.int32)
    for _ in range(5):
        expected = expected * 3 + np.roll(expected, -1, axis=1)
    target.launch(kernel[(3,)], x, 5, FOUR)
    np.testing.assert_array_equal(x, expected + 12)


def test_programs_of_a_two_dimensional_cluster_are_neighbours(target):
    @tegula.jit
    def kernel(out, mesh: tl.constexpr):
        tle.distributed_barrier(mesh)
        x, y = tl.program_id(0), tl.program_id(1)
        tl.atomic_add(out + y * tl.num_programs(0) + x, 100 * x + y + 10 * tl.num_programs(1))

    mesh = tle.device_mesh({"block_cluster": [("cluster_x", 2), ("cluster_y", 3)]})
    target.launch(kernel[(2, 2)], out := np.zeros((2, 12), np.int32), mesh)
    y, x = np.indices((2, 12))
    np.testing.assert_array_equal(out, 100 * x + y + 20)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_atomics_in_another_program(target, dtype):
    @tegula.jit
    def kernel(x, out, mesh: tl.constexpr):
        lanes = tl.arange(0, 32)
        table = tle.gpu.alloc([32], x.dtype.element_ty, nv_mma_shared_layout=False)
        tl.store(tle.gpu.local_ptr(table), tl.full([32], 5, x.dtype.element_ty))
        tle.distributed_barrier(mesh)
        values = tl.load(x + tl.program_id(0) * 32 + lanes)
        at = tle.gpu.local_ptr(tle.remote(table, 2, scope=mesh), (lanes % 4,))
        tl.atomic_add(at, values)
        tl.atomic_min(at + 4, values)
        tl.atomic_max(at + 8, values)
        tl.atomic_xor(at + 12, values)
        tl.atomic_cas(at + 16, (lanes % 4 + 3).to(values.dtype), tl.full([32], 9, values.dtype))
        tle.distributed_barrier(mesh)
        if tle.shard_id(mesh, 0) == 2:
            tl.store(out + lanes, tl.load(tle.gpu.local_ptr(table)))

    x = np.random.default_rng(1).integers(-50, 50, (32, 4)).astype(dtype)
    target.launch(kernel[(1,)], x, out := np.zeros((8, 4), dtype), FOUR)
    columns = np.vstack([x, np.full(4, 5, dtype)])
    expected = [function.reduce(columns, dtype=dtype) for function in (np.add, np.minimum, np.maximum, np.bitwise_xor)]
    np.testing.assert_array_equal(out[:5], [*expected, [5, 5, 9, 5]])


@tegula.jit
def meet_in_pairs(out, absent, mesh: tl.constexpr, pair: tl.constexpr):
    rank = tle.shard_id(mesh, 0)
    box = tle.gpu.alloc([1], tl.int32, nv_mma_shared_layout=False)
    tl.store(tle.gpu.local_ptr(box, (0,)), rank + 10)
    if rank < 2 and rank != absent:
        tle.distributed_barrier(pair)
        tl.store(out + rank, tl.load(tle.gpu.local_ptr(tle.remote(box, 1 - rank, scope=mesh), (0,))))
    tle.distributed_barrier(mesh)


def test_some_programs_meet_without_the_others(target):
    target.launch(meet_in_pairs[(1,)], out := np.zeros(2, np.int32), 7, FOUR, FOUR[:2])
    assert out.tolist() == [11, 10]


@pytest.mark.targets("cpu")
def test_a_program_that_stays_away_is_a_deadlock(target):
    with pytest.raises(LaunchError, match=r"deadlock[^$]*distributed_barrier\(pair\)"):
        meet_in_pairs[(1,)](np.zeros(2, np.int32), 1, FOUR, FOUR[:2])


def test_the_whole_grid_meets(target):
    @tegula.jit
    def kernel(x, mesh: tl.constexpr):
        me = tl.program_id(0)
        for _ in range(3):
            total = tl.sum(tl.load(x + tl.arange(0, 4)))
            tle.distributed_barrier(mesh)
            tl.store(x + me, total + me)
            tle.distributed_barrier(mesh)

    expected = x = np.arange(4, dtype=np.int32)
    for _ in range(3):
        expected = expected.sum() + np.arange(4)
    target.launch(kernel[(4,)], x, tle.device_mesh({"block": [("block_x", 4)]}))
    np.testing.assert_array_equal(x, expected)
