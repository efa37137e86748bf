"""Partitions that wait for each other, within every kind of control flow."""

import numpy as np
import pytest
from tegula.gluon.language.nvidia import hopper
from tegula.gluon.language.nvidia.hopper import mbarrier, tma

from tegula import gluon
from tegula.errors import LaunchError
from tegula.gluon import language as gl
from tegula.gluon.nvidia.hopper import TensorDescriptor

pytestmark = pytest.mark.targets("cpu", "simulator")
ROW = gl.BlockedLayout([1], [32], [4], [0])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])


def launch(target, launcher, *arguments):
    """Gluon falls back to the simulator by itself, which would hide a failure here."""
    compiled = target.launch(launcher, *arguments)
    assert ("object" in compiled.asm) == (target.name == "cpu")


@gluon.jit
def barriers(count: gl.constexpr, arrivals: gl.constexpr):
    made = mbarrier.allocate_mbarrier(count)
    for slot in gl.static_range(count):
        mbarrier.init(made.index(slot), arrivals)
    return made


@gluon.jit
def send_rows(x, ring, full, empty, rows):
    at = x + gl.program_id(0) * 2048 + gl.arange(0, 128, ROW)
    for row in range(rows):
        mbarrier.wait(empty.index(row % 2), row // 2 - 1, pred=row >= 2)
        ring.index(row % 2).store(gl.load(at))
        mbarrier.arrive(full.index(row % 2))
        at += 128


@gluon.jit
def receive(ring, full, empty, row):
    mbarrier.wait(full.index(row % 2), row // 2 & 1)
    values = ring.index(row % 2).load(ROW)
    mbarrier.arrive(empty.index(row % 2))
    return values


@gluon.jit
def fold_rows(start, ring, full, empty, rows):
    """Tiles, truth values and scalars cross the waits; two tiles change places on every trip."""
    one, other, is_large, row = start, start * 0, start > 0, 0
    while row < rows:
        if gl.max(one, 0) % 2 == 0:
            values, row = receive(ring, full, empty, row), row + 1
        elif row + 1 < rows:
            values, row = receive(ring, full, empty, row) - receive(ring, full, empty, row + 1), row + 2
        else:
            values, row = -receive(ring, full, empty, row), row + 1
        one, other, is_large = other + gl.where(is_large, values, 1), one, values > 3
    return one - other, row


def expected_fold(start, rows):
    one, other, is_large, rows = start, start * 0, start > 0, list(rows)
    while rows:
        values = rows.pop(0)
        if one.max() % 2:
            values = values - rows.pop(0) if rows else -values
        one, other, is_large = other + np.where(is_large, values, 1), one, values > 3
    return one - other


@pytest.mark.parametrize("rows", [0, 2, 13])
def test_values_live_across_waits(target, rows):
    @gluon.jit(do_not_specialize=["rows"])
    def kernel(x, out, rows):
        at = out + gl.program_id(0) * 128 + gl.arange(0, 128, ROW)
        ring, start = gl.allocate_shared_memory(gl.int32, [2, 128], PLAIN), gl.load(at)
        pipe = ring, barriers(2, 1), barriers(2, 1), rows
        folded, count = gl.warp_specialize([(fold_rows, (start, *pipe)), (send_rows, (x, *pipe))], [4])
        gl.store(at, folded + start + count)

    generator = np.random.default_rng(rows)
    x, out = generator.integers(0, 1000, (5, 16, 128), np.int32) - 499, generator.integers(-9, 9, (5, 128), np.int32)
    expected = [expected_fold(start, sent[:rows]) + start + rows for start, sent in zip(out, x)]
    launch(target, kernel[(5,)], x, out, rows)
    np.testing.assert_array_equal(out, expected)


def test_workers_start_again_on_each_trip(target):
    @gluon.jit
    def relay(box, turns, me: gl.constexpr, trip, amount):
        mbarrier.wait(turns.index(me), trip & 1)
        box.store(box.load(ROW) * 2 + amount)
        mbarrier.arrive(turns.index((me + 2) % 3))

    @gluon.jit
    def kernel(out, first, last):
        box, turns = gl.allocate_shared_memory(gl.int32, [128], PLAIN, gl.arange(0, 128, ROW)), barriers(3, 1)
        mbarrier.arrive(turns.index(2))
        for counter in range(first, last, 5):
            trip = (counter - first) // 5
            roles = [
                (relay, (box, turns, 0, trip, trip)),
                (relay, (box, turns, 1, trip, 10)),
                (relay, (box, turns, 2, trip, 100)),
            ]
            gl.warp_specialize(roles, [4, 4])
        gl.store(out + gl.arange(0, 128, ROW), box.load(ROW))

    expected = np.arange(128)
    for trip in range(3):
        expected = ((expected * 2 + 100) * 2 + 10) * 2 + trip
    launch(target, kernel[(1,)], out := np.zeros(128, np.int32), 2**31 - 13, 2**31 - 1)
    np.testing.assert_array_equal(out, expected)


def test_a_partition_spins_on_global_memory(target):
    @gluon.jit
    def listen(flag):
        heard = 0
        while heard == 0:
            heard = gl.atomic_add(flag, 0)
        return heard

    @gluon.jit
    def speak(flag):
        gl.atomic_xchg(flag, 7)

    @gluon.jit
    def kernel(flags):
        flag = flags + gl.program_id(0)
        gl.store(flag, gl.warp_specialize([(listen, (flag,)), (speak, (flag,))], [1]) + 1)

    launch(target, kernel[(3,)], flags := np.zeros(3, np.int32))
    assert flags.tolist() == [8] * 3


def test_specialised_product(target):
    @gluon.jit
    def produce(a, b, a_ring, b_ring, full, empty, steps):
        for step in range(steps):
            slot = step % 3
            mbarrier.wait(empty.index(slot), (step // 3 & 1) ^ 1)
            mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
            tma.async_copy_global_to_shared(a, [gl.program_id(0) * 64, step * 32], full.index(slot), a_ring.index(slot))
            tma.async_copy_global_to_shared(b, [0, step * 32], full.index(slot), b_ring.index(slot))

    @gluon.jit
    def consume(c, a_ring, b_ring, full, empty, steps):
        total = gl.full([64, 64], 99, gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
        for step in range(steps):
            slot = step % 3
            mbarrier.wait(full.index(slot), step // 3 & 1)
            total = hopper.warpgroup_mma(
                a_ring.index(slot), b_ring.index(slot).permute([1, 0]), total, use_acc=step > 0
            )
            mbarrier.arrive(empty.index(slot))
        staged = gl.allocate_shared_memory(c.dtype, [64, 64], c.layout, total.to(c.dtype))
        hopper.fence_async_shared()
        tma.async_copy_shared_to_global(c, [gl.program_id(0) * 64, 0], staged)
        tma.store_wait(0)

    @gluon.jit
    def kernel(a, b, c, steps):
        a_ring = gl.allocate_shared_memory(a.dtype, [3, 64, 32], a.layout)
        b_ring = gl.allocate_shared_memory(b.dtype, [3, 64, 32], b.layout)
        pipe = a_ring, b_ring, barriers(3, 1), barriers(3, 1), steps
        gl.warp_specialize([(consume, (c, *pipe)), (produce, (a, b, *pipe))], [1], [24])

    def tiles(array, block):
        return TensorDescriptor.from_tensor(array, block, gl.NVMMASharedLayout.get_default_for(block, gl.float16))

    generator = np.random.default_rng(0)
    a, b, c = (generator.integers(-3, 4, shape).astype(np.float16) for shape in ((100, 200), (56, 200), (100, 56)))
    launch(target, kernel[(2,)], tiles(a, [64, 32]), tiles(b, [64, 32]), tiles(c, [64, 64]), 7)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.T)


@gluon.jit
def wait_in_vain(gate):
    mbarrier.wait(gate, 0)


@gluon.jit
def arrive(gate, count: gl.constexpr):
    mbarrier.arrive(gate, count=count)


@pytest.mark.targets("cpu")
@pytest.mark.parametrize("specialised", [False, True])
@pytest.mark.parametrize(
    ("arrivals", "message"), [(1, r"deadlock[^$]*mbarrier.wait\(gate, 0\)"), (3, r"more have arrived[^$]*count=count")]
)
def test_faults_name_their_line(target, specialised, arrivals, message):
    @gluon.jit
    def kernel(SPECIALISED: gl.constexpr, ARRIVALS: gl.constexpr):
        gate = barriers(1, 2).index(0)
        if SPECIALISED:
            gl.warp_specialize([(arrive, (gate, ARRIVALS)), (wait_in_vain, (gate,))], [1])
        else:
            arrive(gate, ARRIVALS)
            wait_in_vain(gate)

    launch(target, kernel[(2,)], specialised, 2)
    with pytest.raises(LaunchError, match=message):
        kernel[(2,)](specialised, arrivals)
