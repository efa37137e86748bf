"""Offsets, masks, the order of accesses, atomics, block pointers and descriptors."""

import torch

import tegula
import tegula.language as tl
from tests.kernels.reported.tensors import INF, NAN, check, dev, filled, guarded, ints, normal


@tegula.jit
def k_far_rows(BUF, OUT, stride, N: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    i = tl.arange(0, N)
    p = BUF + row * stride + i
    v = tl.load(p)
    tl.store(OUT + row * N + i, v)
    tl.store(p, v + 1)


def test_int64_row_offset_beyond_two_gibibytes(target):
    stride = 2**30 + 48
    rows = torch.empty(2 * stride + 128, dtype=torch.uint8, device=target.device).as_strided((3, 128), (stride, 1))
    x = ints((3, 128), 0, 200, torch.uint8)
    rows.copy_(x)  # only these few pages are ever touched
    out = filled((3, 128), 0, torch.uint8)
    k_far_rows[(3,)](rows, out, stride, 128)
    check(out, x)
    check(rows, x + 1)


@tegula.jit
def k_torus(X, OUT, r0, c0, rows, cols, R: tl.constexpr, C: tl.constexpr):
    r = tl.arange(0, R)[:, None]
    c = tl.arange(0, C)[None, :]
    tl.store(OUT + r * C + c, tl.load(X + ((r0 + r) % rows) * cols + (c0 + c) % cols))


def test_window_wraps_several_times_on_both_axes():
    x = ints((5, 11), 0, 999, torch.float32)
    out = filled((16, 32))
    k_torus[(1,)](dev(x), out, 3, 9, 5, 11, 16, 32)
    check(out, x[(3 + torch.arange(16)) % 5][:, (9 + torch.arange(32)) % 11])


@tegula.jit
def k_strided_copy(X, OUT, start, sr, sc, R: tl.constexpr, C: tl.constexpr):
    r = tl.arange(0, R)[:, None]
    c = tl.arange(0, C)[None, :]
    tl.store(OUT + r * C + c, tl.load(X + start + r * sr + c * sc))


def test_negative_and_zero_strides():
    x = ints(8 * 32, 0, 9999, torch.float32)
    for start, sr, sc in ((255, -32, -1), (224, -32, 1), (31, 32, -1), (5, 0, 3), (200, -7, 0)):
        out = filled((8, 32))
        k_strided_copy[(1,)](dev(x), out, start, sr, sc, 8, 32)
        check(out, x[start + torch.arange(8)[:, None] * sr + torch.arange(32) * sc])


@tegula.jit
def k_lagged(X, OUT, lag, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(OUT + i, tl.load(X + i - lag, mask=i >= lag, other=-1.0))


def test_masked_lanes_before_the_first_page_are_not_read():
    x = ints(64, 0, 99, torch.float32)
    for lag in (3, 17, 64):
        out = filled(64)
        k_lagged[(1,)](guarded(x, "start"), out, lag, 64)
        check(out, torch.cat([torch.full((lag,), -1.0), x[: 64 - lag]]))


@tegula.jit
def k_holes(X, KEEP, OUT, lo, hi, N: tl.constexpr):
    i = tl.arange(0, N)
    keep = tl.load(KEEP + i)
    v = tl.load(X + i, mask=keep & ((i < lo) | (i >= hi)), other=(-i).to(tl.float32))
    tl.store(OUT + i, v, mask=(i % 3 != 1) | ~keep)


def test_masks_with_holes_and_a_tensor_as_other():
    x, keep, i = ints(128, 1, 99, torch.float32), ints(128, 0, 4, seed=1) > 0, torch.arange(128)
    keep[0] = keep[127] = True
    out = filled(128, 555)
    k_holes[(1,)](dev(x), dev(keep), out, 19, 70, 128)
    v = torch.where(keep & ((i < 19) | (i >= 70)), x, -i.float())
    check(out, torch.where((i % 3 != 1) | ~keep, v, 555.0))


@tegula.jit
def k_lower_triangle(X, OUT, n, N: tl.constexpr):
    r = tl.arange(0, N)[:, None]
    c = tl.arange(0, N)[None, :]
    packed = r * (r + 1) // 2 + c
    tl.store(OUT + r * N + c, tl.load(X + packed, mask=(c <= r) & (r < n), other=0.0))


def test_packed_triangle_that_ends_at_a_page():
    x = ints(21 * 22 // 2, 1, 99, torch.float32)
    out = filled((32, 32))
    k_lower_triangle[(1,)](guarded(x, "end"), out, 21, 32)
    want = torch.zeros(32, 32)
    want[tuple(torch.tril_indices(21, 21))] = x
    check(out, want)


# On a GPU, lanes that touch one another's addresses need a barrier. Elsewhere whole tiles act in program order.
@tegula.jit
def k_store_then_reload(X, TMP, OUT, N: tl.constexpr, FENCE: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(TMP + i, tl.load(X + i) * 2)
    if FENCE:
        tl.debug_barrier()
    tl.store(OUT + i, tl.load(TMP + (N - 1 - i)) + tl.load(TMP + N // 2))


def test_reload_sees_the_whole_earlier_store(target):
    x = ints(512, 0, 999, torch.float32)
    out = filled(512)
    k_store_then_reload[(1,)](dev(x), filled(512), out, 512, target.has_threads)
    check(out, 2 * x.flip(0) + 2 * x[256])


@tegula.jit
def k_running_rows(SRC, DST, rows, N: tl.constexpr):
    i = tl.arange(0, N)
    for r in range(1, rows):
        tl.store(DST + r * N + i, tl.load(SRC + (r - 1) * N + i) + tl.load(SRC + r * N + i))


def test_next_iteration_reads_what_an_aliased_argument_wrote():
    x = ints((9, 512), 0, 99)
    buf = dev(x)
    k_running_rows[(1,)](buf, buf, 9, 512)
    check(buf, x.cumsum(0))


@tegula.jit
def k_move(SRC, DST, N: tl.constexpr, FENCE: tl.constexpr):
    i = tl.arange(0, N)
    v = tl.load(SRC + i)
    if FENCE:
        tl.debug_barrier()
    tl.store(DST + i, v + 1)


def test_overlapping_views_behave_like_memmove(target):
    x = ints(700, 0, 9999)
    for src, dst in ((100, 0), (0, 1), (0, 19), (0, 100), (7, 7)):
        buf, want = dev(x), x.clone()
        k_move[(1,)](buf[src:], buf[dst:], 512, target.has_threads)
        want[dst : dst + 512] = x[src : src + 512] + 1
        check(buf, want)


@tegula.jit
def k_float_extremes(X, HI, LO, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(X + tl.program_id(0) * N + i)
    tl.atomic_max(HI + i, x)
    tl.atomic_min(LO + i, x)


def test_float_atomic_max_and_min_with_negatives_and_negative_zero():
    x = normal((12, 32))
    x[:, :8] = -x[:, :8].abs()
    x[5, :4] = -0.0
    x[7, 9], x[2, 10] = INF, -INF
    hi, lo = filled(32, -INF), filled(32, INF)
    k_float_extremes[(12,)](dev(x), hi, lo, 32)
    check(hi, x.amax(0))
    check(lo, x.amin(0))


@tegula.jit
def k_locked_sum(X, TOTAL, LOCK, N: tl.constexpr):
    i = tl.arange(0, N)
    x = tl.load(X + tl.program_id(0) * N + i)
    while tl.atomic_cas(LOCK, 0, 1) != 0:
        pass
    tl.store(TOTAL + i, tl.load(TOTAL + i) + x)
    tl.debug_barrier()
    tl.atomic_xchg(LOCK, 0)


def test_spin_lock_guards_a_plain_read_modify_write():
    x = ints((200, 128), 0, 99)
    total, lock = filled(128, 0, torch.int32), filled(1, 0, torch.int32)
    k_locked_sum[(200,)](dev(x), total, lock, 128)
    check(total, x.sum(0))
    check(lock, [0])


@tegula.jit
def k_scatter_add(IDS, W, SUMS, n, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    live = i < n
    tl.atomic_add(SUMS + tl.load(IDS + i, mask=live, other=0), tl.load(W + i, mask=live, other=9.0), mask=live)


def test_float_atomic_add_with_repeated_addresses_in_one_block():
    ids, w = ints(3000, 0, 5, torch.int64), ints(3000, -8, 9, torch.float32, 1)
    sums = filled(5, 0)
    k_scatter_add[(24,)](dev(ids), dev(w), sums, 3000, 128)
    check(sums, torch.zeros(5).index_add(0, ids, w))


@tegula.jit
def k_padded_tile(X, OUT, rows, cols, PAD: tl.constexpr, N: tl.constexpr):
    p = tl.make_block_ptr(X, (rows, cols), (cols, 1), (8, 0), (N, N), (1, 0))
    v = tl.load(tl.advance(p, (0, N)), boundary_check=(0, 1), padding_option=PAD)
    tl.store(OUT + tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :], v)


def test_block_pointer_pads_with_zero_or_nan():
    x = ints((19, 21), 1, 99, torch.float32)
    for pad, value in (("zero", 0.0), ("nan", NAN)):
        out, want = filled((16, 16)), torch.full((16, 16), value)
        k_padded_tile[(1,)](dev(x), out, 19, 21, pad, 16)
        want[:11, :5] = x[8:, 16:]
        check(out, want)


@tegula.jit
def k_descriptor_store(OUT, rows, cols, pitch, R: tl.constexpr, C: tl.constexpr):
    desc = tl.make_tensor_descriptor(OUT, [rows, cols], [pitch, 1], [R, C])
    r0 = tl.program_id(0) * R
    c0 = tl.program_id(1) * C
    desc.store([r0, c0], (r0 + tl.arange(0, R))[:, None] * 100 + (c0 + tl.arange(0, C))[None, :])


def test_descriptor_store_is_clipped_to_the_shape():
    tegula.set_allocator(lambda size, align, stream: filled(size, 0, torch.int8))
    out, want = filled((16, 64), dtype=torch.int32), torch.full((16, 64), -77)
    k_descriptor_store[(2, 2)](out, 11, 44, 64, 8, 32)
    want[:11, :44] = torch.arange(11)[:, None] * 100 + torch.arange(44)
    check(out, want)
