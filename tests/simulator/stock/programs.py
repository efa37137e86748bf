"""Programs for stock Triton that reach instructions which the benchmarks' kernels do not."""

import pytest
import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import ampere, hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

from tegula.simulator import AsyncHazardError, DeadlockError, ProxyFenceError, TrapError, UninitializedError


def whole(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(shape[0])).to(dtype)


@triton.jit
def product(
    a, b, c, K, M: tl.constexpr, N: tl.constexpr, BK: tl.constexpr, B_ROW: tl.constexpr, B_COLUMN: tl.constexpr
):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, BK)
    total = tl.zeros((M, N), c.dtype.element_ty)
    for done in range(0, K, BK):
        left = tl.load(a + m[:, None] * K + (done + k)[None, :])
        right = tl.load(b + (done + k)[:, None] * B_ROW + n[None, :] * B_COLUMN)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(c + m[:, None] * N + n[None, :], total)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("m", [16, 128], ids=["mma", "wgmma"])
@pytest.mark.parametrize(
    "types", ["float16 float16", "float32 float32", "int8 int32", "float8_e5m2 float32", "float64 float64"]
)
def test_products(types, m, transposed):
    narrow, wide = (getattr(torch, name) for name in types.split())
    a, c = whole(m, 96, dtype=narrow), torch.zeros(m, 32, dtype=wide)
    b = whole(32, 96, dtype=narrow).T if transposed else whole(96, 32, dtype=narrow)
    product[(1,)](a, b, c, 96, m, 32, 32, *b.stride())
    assert torch.equal(c.double(), a.double() @ b.double())


@pytest.mark.parametrize(("m", "blocks"), [(16, 1), (128, 1), (256, 2)])
def test_pipelined_descriptors(m, blocks):
    @triton.jit
    def kernel(a, b, c, K, M: tl.constexpr):
        total = tl.zeros((M, 64), tl.float32)
        for done in range(0, K, 32):
            total = tl.dot(a.load([0, done]), b.load([done, 0]), total)
        c.store([0, 0], total)

    a, b, c = whole(m, 64, dtype=torch.float16), whole(64, 64, dtype=torch.float16), torch.zeros(m, 64)
    tiles = map(TensorDescriptor.from_tensor, (a, b, c), ([m, 32], [32, 64], [m, 64]))
    kernel[(1,)](*tiles, 64, m, num_ctas=blocks, num_stages=4)
    assert torch.equal(c, a.float() @ b.float())


def test_descriptor_made_in_the_kernel():
    @triton.jit
    def kernel(x, out, rows):
        source = tl.make_tensor_descriptor(x, [3, rows, 40], [rows * 40, 40, 1], [1, 16, 64])
        total = tl.make_tensor_descriptor(out, [rows, 40], [40, 1], [16, 64])
        total.atomic_add([0, 0], source.load([tl.program_id(0), 0, 0]).reshape(16, 64))

    x, out = whole(3, 11, 40), torch.zeros(11, 40)
    kernel[(3,)](x, out, 11)
    assert torch.equal(out, x.sum(0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["sin", "tan", "exp", "log1p", "erfc", "lgamma", "asinh"])
def test_library_functions(name, dtype):
    @triton.jit
    def kernel(x, out, function: tl.constexpr):
        at = tl.arange(0, 256)
        tl.store(out + at, getattr(libdevice, function)(tl.load(x + at)))

    x, out = torch.logspace(-8, 30, 256, dtype=dtype), torch.zeros(256, dtype=dtype)
    kernel[(1,)](x, out, name)
    limits = torch.finfo(dtype)
    torch.testing.assert_close(out, getattr(torch, name)(x.double()).to(dtype), rtol=8 * limits.eps, atol=limits.tiny)


def test_collectives():
    @triton.jit
    def kernel(x, out):
        at = tl.arange(0, 512)
        values = tl.load(x + at)
        tl.store(out + at, tl.sort(values))
        tl.store(out + 512 + at, tl.gather(values, 511 - at, 0))
        tl.store(out + 1024 + at, tl.cumsum(values.reshape(32, 16), 0, reverse=True).reshape(512))
        tl.store(out + 1536 + tl.arange(0, 8), tl.histogram(values + 3, 8))

    x, out = whole(512, dtype=torch.int32), torch.zeros(1544, dtype=torch.int32)
    kernel[(1,)](x, out)
    scanned = x.view(32, 16).flip(0).cumsum(0).flip(0).ravel()
    assert out.tolist() == torch.cat([x.sort()[0], x.flip(0), scanned, (x + 3).bincount(minlength=8)]).tolist()


@triton.jit(noinline=True)
def add_under_lock(lock, total, amount):
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total, tl.load(total) + amount)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_lock_in_a_function():
    @triton.jit
    def kernel(lock, total):
        add_under_lock(lock, total, tl.program_id(0))

    lock, total = torch.zeros(2, 4, dtype=torch.int32)
    kernel[(40,)](lock, total)
    assert total[0] == sum(range(40))
    lock[0] = 1
    with pytest.raises(DeadlockError, match="atomic_cas"):
        kernel[(40,)](lock, total)


def test_print_and_assert(capsys):
    @triton.jit(debug=True)
    def kernel(x):
        values = tl.load(x + tl.arange(0, 128))
        tl.device_print("value", values)
        tl.device_assert(values < 100, "too large")

    with pytest.raises(TrapError, match="too large"):
        kernel[(1,)](torch.arange(128.0))
    assert "pid (0, 0, 0) idx ( 17) value: 17.000000\n" in capsys.readouterr().out


ROWS = gl.constexpr(gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))


@gluon.jit
def offsets(layout: gl.constexpr):
    return (
        gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None] * 64 + gl.arange(0, 64, gl.SliceLayout(0, layout))[None, :]
    )


@gluon.jit
def produce(a, ring, full, empty, omit: gl.constexpr):
    for step in range(5):
        mbarrier.wait(empty.index(step % 2), (step // 2 & 1) ^ 1)
        mbarrier.expect(full.index(step % 2), a.block_type.nbytes)
        tma.async_copy_global_to_shared(a, [0, step * 64], full.index(step % 2), ring.index(step % 2))


@gluon.jit
def consume(b, c, ring, full, empty, omit: gl.constexpr):
    right = gl.allocate_shared_memory(gl.float16, [64, 64], c.layout)
    if omit != "copy":
        ampere.async_copy.async_copy_global_to_shared(right, gl.max_contiguous(b + offsets(ROWS), [1, 8]))
        ampere.async_copy.commit_group()
    if omit != "copy wait":
        ampere.async_copy.wait_group(0)
    total = gl.zeros([64, 64], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
    for step in range(5):
        if omit != "load wait":
            mbarrier.wait(full.index(step % 2), step // 2 & 1)
        total = hopper.warpgroup_mma(ring.index(step % 2), right, total)
        if omit != "release":
            mbarrier.arrive(empty.index(step % 2))
    staged = gl.allocate_shared_memory(gl.float16, [64, 64], c.layout, total.to(gl.float16))
    if omit != "fence":
        hopper.fence_async_shared()
    tma.async_copy_shared_to_global(c, [0, 0], staged)
    tma.store_wait(0)


@gluon.jit
def specialised(a, b, c, omit: gl.constexpr):
    ring = gl.allocate_shared_memory(gl.float16, [2, 64, 64], a.layout)
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(2):
        mbarrier.init(full.index(slot), count=1)
        mbarrier.init(empty.index(slot), count=1)
    gl.warp_specialize([(consume, (b, c, ring, full, empty, omit)), (produce, (a, ring, full, empty, omit))], [1], [24])


def run_specialised(omit):
    a, b, c = (whole(64, columns, dtype=torch.float16) for columns in (320, 64, 64))
    layout = gl.NVMMASharedLayout.get_default_for([64, 64], gl.float16)
    a_tiles, c_tiles = (GluonDescriptor.from_tensor(tensor, [64, 64], layout) for tensor in (a, c))
    specialised[(1,)](a_tiles, b, c_tiles, omit)
    return c.float(), a.float() @ b.float().repeat(5, 1)


def test_warp_specialisation():
    assert torch.equal(*run_specialised(None))


@pytest.mark.parametrize(
    ("omit", "error"),
    [
        ("copy", UninitializedError),
        ("copy wait", AsyncHazardError),
        ("load wait", (AsyncHazardError, UninitializedError)),
        ("release", DeadlockError),
        ("fence", ProxyFenceError),
    ],
)
def test_planted_bugs_name_their_lines(omit, error):
    with pytest.raises(error) as caught:
        run_specialised(omit)
    assert {place.file for place in caught.value.places} == {__file__}
