"""Partitions and programs that work together."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import tle as tle_package
from tegula.tle import language as tle

PAIR = tle.device_mesh({"block_cluster": [("cluster_x", 2)]})
SQUARE = tle.device_mesh({"block_cluster": [("cluster_row", 2), ("cluster_column", 2)]})


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).integers(-4, 5, shape).astype(dtype)


@tegula.jit
def load_with_barriers(a, b, a_ring, b_ring, full, empty, steps):
    for step in range(steps):
        slot = step % 2
        tle.gpu.barrier_wait(empty[slot], phaseIdx=step // 2)
        tle.gpu.copy(a, a_ring.slot(slot), [64, 32], [0, step * 32], full[slot])
        tle.gpu.copy(b, b_ring.slot(slot), [64, 32], [0, step * 32], full[slot])


@tegula.jit
def multiply_with_barriers(a_ring, b_ring, full, empty, steps):
    total = tl.zeros([64, 64], tl.float32)
    for step in range(steps):
        slot = step % 2
        tle.gpu.barrier_wait(full[slot], phaseIdx=step // 2)
        total = tle.gpu.wgmma_wait(0, tle.gpu.wgmma(a_ring.slot(slot), b_ring.slot(slot), total, trans_b=True))
        tle.gpu.barrier_arrive(empty[slot], phaseIdx=step // 2)
    return total


@tegula.jit
def with_barriers(a, b, a_ring, b_ring, steps):
    full = tle.gpu.alloc_barriers(2, arrive_count=2, expect_bytes=64 * 32 * 2)
    shared = (a_ring, b_ring, full, tle.gpu.alloc_barriers(2, init=tle.gpu.READY), steps)
    return tle.gpu.warp_specialize([(multiply_with_barriers, shared), (load_with_barriers, (a, b, *shared))], [1], [40])


@tegula.jit
def fill_field(pipe, source, FIELD: tl.constexpr, steps):
    writer = pipe.writer()
    for step in range(steps):
        tle.gpu.copy(source, writer.acquire(step).fields[FIELD], [64, 32], [0, step * 32])
        writer.commit(step)
    writer.close(steps)


@tegula.jit
def drain(reader):
    total, step = tl.zeros([64, 64], tl.float32), 0
    while True:
        chunk = reader.wait(step)
        if chunk.is_closed:
            break
        total = tle.gpu.wgmma_wait(tle.gpu.wgmma(chunk.slot.a, chunk.slot.b, total, trans_b=True))
        reader.release(step)
        step += 1
    return total


@tegula.jit
def with_pipe(a, b, a_ring, b_ring, steps):
    pipe = tle.pipe(capacity=2, a=a_ring, b=b_ring)
    roles = [(drain, (pipe.reader(),)), (fill_field, (pipe, a, "a", steps)), (fill_field, (pipe, b, "b", steps))]
    return tle.gpu.warp_specialize(roles, [1, 1], [40, 40])


@pytest.mark.parametrize("product", [with_barriers, with_pipe], ids=lambda function: function.__name__)
def test_producers_feed_a_consumer(target, product):
    @tegula.jit
    def kernel(a, b, out, steps, product: tl.constexpr):
        total = product(a, b, tle.gpu.alloc([2, 64, 32], tl.float16), tle.gpu.alloc([2, 64, 32], tl.float16), steps)
        tl.store(out + tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), total)

    a, out = numbers(64, 152, dtype=np.float16), numbers(64, 64)
    b = a[::-1].copy()
    target.launch(kernel[(1,)], *(tegula.TensorDescriptor.from_tensor(x, [64, 32]) for x in (a, b)), out, 5, product)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b.T)


def test_named_barriers_take_turns(target):
    @tegula.jit
    def player(box, turns, ME: tl.constexpr):
        for round in range(3):
            if ME == 1 or round > 0:
                tle.gpu.barrier_wait(turns[ME])
            box.store(box.load() * 2 + ME)
            tle.gpu.barrier_arrive(turns[1 - ME])

    @tegula.jit
    def kernel(out):
        box = tle.gpu.alloc([64], tl.int32, init_value=tl.arange(0, 64))
        turns = tle.gpu.alloc_barriers(2, arrive_count=192)
        tle.gpu.warp_specialize([(player, (box, turns, 0)), (player, (box, turns, 1))], [2], [40])
        tl.store(out + tl.arange(0, 64), box.load())

    target.launch(kernel[(1,)], out := np.zeros(64, np.int32))
    np.testing.assert_array_equal(out, np.arange(64) * 64 + 0b010101)


def test_programs_of_a_cluster_swap_halves(target):
    @tegula.jit
    def kernel(x, PAIR: tl.constexpr):
        at = x + tl.program_id(0) * 64 + tl.arange(0, 64)
        mine = tle.gpu.alloc([64], tl.float32)
        tle.gpu.copy(at, mine, [64])
        tle.distributed_barrier(PAIR)
        tl.store(at, tl.load(tle.gpu.local_ptr(tle.remote(mine, 1 - tle.shard_id(PAIR, "cluster_x"), scope=PAIR))))
        tle.distributed_barrier(PAIR)

    x = numbers(3, 2, 64)
    want = x[:, ::-1].copy()
    assert tuple(target.launch(kernel[(3,)], x, PAIR).metadata.cluster_dims) == (2, 1, 1)
    np.testing.assert_array_equal(x, want)


def test_one_row_of_a_mesh_meets_alone(target):
    @tegula.jit
    def kernel(out, MESH: tl.constexpr, ROW: tl.constexpr):
        total = tle.gpu.alloc([1], tl.int32, init_value=0)
        tle.distributed_barrier(MESH)
        if tle.shard_id(MESH, 0) == 1:
            for _ in range(2):
                cell = tle.remote(tle.gpu.local_ptr(total, (0,)), (1, 0), scope=MESH)
                tl.atomic_add(cell, 10 + tle.shard_id(MESH, -1))
                tle.distributed_barrier(ROW)
        tl.store(out + tl.program_id(0), tl.load(tle.gpu.local_ptr(total, (0,))))

    compiled = target.launch(kernel[(2,)], out := np.zeros(8, np.int32), SQUARE, SQUARE[1, :])
    assert (out.tolist(), tuple(compiled.metadata.cluster_dims)) == ([0, 0, 42, 0] * 2, (2, 2, 1))


def test_the_whole_grid_meets(target):
    @tegula.jit
    def kernel(x, out, MESH: tl.constexpr):
        me = tle.shard_id(MESH, "block_x")
        tl.store(x + me, me * me)
        tle.distributed_barrier(MESH)
        tl.store(out + me, tl.sum(tl.load(x + tl.arange(0, 8), mask=tl.arange(0, 8) < 6)))

    target.launch(
        kernel[(6,)], np.zeros(6, np.int32), out := np.zeros(6, np.int32), tle.device_mesh({"block": [("block_x", 6)]})
    )
    assert out.tolist() == [55] * 6


def test_meshes_are_sliced_and_reshaped():
    mesh = tle.device_mesh(tle.MeshConfig(device=2, block_cluster=[("cluster_x", 3), ("cluster_y", 2)]))
    part = mesh[1, ::2]
    assert (repr(part), part.physical_ids) == (
        "DeviceMesh(shape=(2, 2), names=('cluster_x', 'cluster_y'))",
        (6, 7, 10, 11),
    )
    assert (part.flatten().dim_names, part.launch_shape, mesh[..., -1].shape) == (("flat",), (2, 3, 2), (2, 3))
    spec = tle.sharding(mesh, split=[tle.S("device"), tle.B], partial=[tle.P("cluster_y")])
    assert [spec.axis_state(name) for name in mesh.dim_names] == ["S", "B", "P"]


@pytest.mark.parametrize(
    "mistake, kind",
    [
        (lambda: tle.device_mesh([2]), TypeError),
        (lambda: tle.device_mesh({"block": 0}), ValueError),
        (lambda: tle.device_mesh({"a": 2, "b": [("a", 2)]}), ValueError),
        (lambda: SQUARE[2], IndexError),
        (lambda: SQUARE[0, 0, 0], IndexError),
        (lambda: SQUARE[1:1], ValueError),
        (lambda: SQUARE["x"], TypeError),
        (lambda: SQUARE.reshape(3), ValueError),
        (lambda: tle.sharding(PAIR, ["cluster_x"], ["cluster_x"]), ValueError),
        (lambda: tle.make_sharded_tensor(None, tle.sharding(PAIR, [None]), (2, 2)), ValueError),
        (lambda: tle.reshard(None, None), NotImplementedError),
        (lambda: tle.create_dist_tensor(None), NotImplementedError),
        (lambda: tle_package.raw.dialect(name="cuda"), NotImplementedError),
        (lambda: tle_package.require_tle("mthreads", tle.remote), tle_package.TLEUnsupportedPrimitiveError),
    ],
)
def test_host_mistakes(mistake, kind):
    with pytest.raises(kind):
        mistake()


def test_back_ends_say_what_they_support():
    asked = [
        ("nvidia", tle.gpu.alloc),
        ("cpu", "pipe.reader.wait"),
        ("mthreads", "shard_id"),
        ("cpu", "raw.call"),
        ("nonesuch", "load"),
    ]
    assert [tle_package.is_primitive_supported(*pair) for pair in asked] == [True, True, False, False, False]
