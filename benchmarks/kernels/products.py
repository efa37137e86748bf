"""Matrix products."""

from benchmarks.compiler import tl, triton


@triton.jit
def tile_of(index, M, N, BM: tl.constexpr, BN: tl.constexpr):
    """Walk the output in bands of eight tile rows, which keeps operands in cache."""
    per_band = 8 * tl.cdiv(N, BN)
    top = index // per_band * 8
    height = tl.minimum(tl.cdiv(M, BM) - top, 8)
    return (top + index % per_band % height) * BM, (index % per_band // height) * BN


@triton.jit
def matmul(a, b, c, M, N, K, a_row, a_col, b_row, b_col, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    top, left = tile_of(tl.program_id(0), M, N, BM, BN)
    m = top + tl.arange(0, BM)
    n = left + tl.arange(0, BN)
    k = tl.arange(0, BK)
    a_at = a + (m % M)[:, None] * a_row + k[None, :] * a_col
    b_at = b + k[:, None] * b_row + (n % N)[None, :] * b_col
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        a_tile = tl.load(a_at, mask=k[None, :] < K - done, other=0.0)
        b_tile = tl.load(b_at, mask=k[:, None] < K - done, other=0.0)
        acc = tl.dot(a_tile, b_tile, acc)
        a_at += BK * a_col
        b_at += BK * b_row
    tl.store(c + m[:, None] * N + n[None, :], acc, mask=(m[:, None] < M) & (n[None, :] < N))


@triton.jit
def matmul_descriptors(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    top, left = tile_of(tl.program_id(0), M, N, BM, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, BK):
        acc = tl.dot(a.load([top, done]), b.load([done, left]), acc)
    c.store([top, left], acc.to(c.dtype))


@triton.jit
def grouped_matmul(a, weights, c, starts, groups, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """Rows `starts[g]` to `starts[g + 1]` of `a` times `weights[g]`. A few programs share out all the tiles."""
    tile = tl.program_id(0)
    across = tl.cdiv(N, BN)
    k = tl.arange(0, BK)
    tiles_before = 0
    for group in range(groups):
        first, last = tl.load(starts + group), tl.load(starts + group + 1)
        tiles = tl.cdiv(last - first, BM) * across
        while tile < tiles_before + tiles:
            m = first + (tile - tiles_before) // across * BM + tl.arange(0, BM)
            n = (tile - tiles_before) % across * BN + tl.arange(0, BN)
            a_at = a + m[:, None] * K + k[None, :]
            b_at = weights + group * K * N + k[:, None] * N + n[None, :]
            acc = tl.zeros((BM, BN), tl.float32)
            for done in range(0, K, BK):
                a_tile = tl.load(a_at + done, mask=(m[:, None] < last) & (k[None, :] < K - done), other=0.0)
                b_tile = tl.load(b_at + done * N, mask=(k[:, None] < K - done) & (n[None, :] < N), other=0.0)
                acc += tl.dot(a_tile, b_tile)
            tl.store(c + m[:, None] * N + n[None, :], acc, mask=(m[:, None] < last) & (n[None, :] < N))
            tile += tl.num_programs(0)
        tiles_before += tiles
