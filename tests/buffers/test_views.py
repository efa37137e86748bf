"""Views of buffers, as pointers with constant strides."""

import numpy as np
import pytest
from tegula.gluon.language.nvidia import ampere

from tegula import gluon
from tegula.gluon import language as gl
from tests.buffers.test_partitions import ROW, barriers, launch

pytestmark = pytest.mark.targets("cpu", "simulator")
ROWS = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
PLAIN, SWIZZLED = gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), gl.SwizzledSharedLayout(4, 1, 8, [1, 0])


@gluon.jit
def offsets(M: gl.constexpr, N: gl.constexpr):
    return gl.arange(0, M, gl.SliceLayout(1, ROWS))[:, None] * N + gl.arange(0, N, gl.SliceLayout(0, ROWS))[None, :]


def numbers(*shape):
    return np.random.default_rng(0).integers(0, 1000, shape, np.int32)


def test_views_compose(target):
    @gluon.jit
    def kernel(x, out, pick):
        ring = gl.allocate_shared_memory(gl.int32, [3, 32, 64], SWIZZLED)
        for slot in range(3):
            ring.index(slot).permute([1, 0]).store(gl.load(x + slot * 2048 + offsets(64, 32)))
        corner = ring.index(pick).slice(32, 32, dim=1).slice(16, 16, dim=0)
        corner.store(corner.load(ROWS) + 1)
        gl.store(out + offsets(64, 32), ring.index(pick).reshape([64, 32]).load(ROWS))

    x = numbers(3, 64, 32)
    expected = x[2].T.copy()
    expected[16:, 32:] += 1
    launch(target, kernel[(1,)], x, out := np.zeros(2048, np.int32), 2)
    np.testing.assert_array_equal(out, expected.ravel())


def test_a_buffer_takes_its_own_transpose(target):
    @gluon.jit
    def kernel(x):
        square = gl.allocate_shared_memory(gl.int32, [32, 32], PLAIN, gl.load(x + offsets(32, 32)))
        square.store(square.permute([1, 0]).load(ROWS))
        gl.store(x + offsets(32, 32), square.load(ROWS))

    launch(target, kernel[(1,)], x := numbers(32, 32))
    np.testing.assert_array_equal(x, numbers(32, 32).T)


def test_buffers_pass_through_control_flow(target):
    @gluon.jit
    def kernel(x, trips):
        front = gl.allocate_shared_memory(gl.int32, [16, 32], PLAIN, gl.load(x + offsets(16, 32)))
        back = gl.allocate_shared_memory(gl.int32, [16, 32], PLAIN, offsets(16, 32))
        for _ in range(trips):
            back.store(front.load(ROWS) + back.load(ROWS))
            front, back = back, front
        if trips > 2:
            front = back
        gl.store(x + offsets(16, 32), front.load(ROWS))

    front, back = numbers(512), np.arange(512)
    for _ in range(5):
        front, back = front + back, front
    launch(target, kernel[(1,)], x := numbers(512), 5)
    np.testing.assert_array_equal(x, back)


def test_each_thread_arrives_after_its_copies(target):
    @gluon.jit
    def kernel(x):
        at, landed = x + gl.arange(0, 128, ROW), barriers(1, 128).index(0)
        row = gl.allocate_shared_memory(gl.int32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        ampere.async_copy.async_copy_global_to_shared(row, at, mask=gl.arange(0, 128, ROW) < 100)
        ampere.async_copy.mbarrier_arrive(landed, increment_count=False)
        ampere.mbarrier.wait(landed, 0)
        gl.store(at, row.load(ROW) + 1)

    launch(target, kernel[(1,)], x := numbers(128))
    np.testing.assert_array_equal(x, np.where(np.arange(128) < 100, numbers(128), 0) + 1)


def test_a_reinterpretation_shows_the_true_swizzle(target):
    """Row-major buffers cannot show it, so on the CPU this kernel goes to the simulator."""

    @gluon.jit
    def kernel(out):
        swizzled = gl.allocate_shared_memory(gl.int32, [16, 32], SWIZZLED, offsets(16, 32))
        gl.store(out + offsets(16, 32), swizzled._reinterpret(gl.int32, [16, 32], PLAIN).load(ROWS))

    target.launch(kernel[(1,)], out := np.zeros((16, 32), np.int32))
    row, column = np.indices((16, 32))
    np.testing.assert_array_equal(out, row * 32 + (column ^ row % 8 * 4))
