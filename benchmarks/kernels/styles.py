"""Familiar jobs in other idioms, to show that speed comes from general passes."""

from benchmarks.compiler import tl, triton


@triton.jit
def matmul_block_pointers(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    top, left = tl.program_id(0) * BM, tl.program_id(1) * BN
    a_block = tl.make_block_ptr(a, (M, K), (K, 1), (top, 0), (BM, BK), (1, 0))
    b_block = tl.make_block_ptr(b, (K, N), (N, 1), (0, left), (BK, BN), (1, 0))
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(tl.cdiv(K, BK)):
        a_tile = tl.load(a_block, boundary_check=(0, 1), padding_option="zero")
        acc += tl.dot(a_tile, tl.load(b_block, boundary_check=(0, 1), padding_option="zero"))
        a_block, b_block = tl.advance(a_block, (0, BK)), tl.advance(b_block, (BK, 0))
    c_block = tl.make_block_ptr(c, (M, N), (N, 1), (top, left), (BM, BN), (1, 0))
    tl.store(c_block, acc.to(c.dtype.element_ty), boundary_check=(0, 1))


@triton.jit
def linear_relu(x, weight, bias, out, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    """A transposed operand, masks on every side, a `while` loop and an epilogue."""
    m = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    n = tl.program_id(1) * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    done = 0
    while done < K:
        k = done + tl.arange(0, BK)[None, :]
        rows = tl.load(x + m * K + k, mask=(m < M) & (k < K), other=0.0)
        columns = tl.load(weight + n[:, None] * K + k, mask=(n[:, None] < N) & (k < K), other=0.0)
        acc += tl.dot(rows, columns.T)
        done += BK
    acc += tl.load(bias + n, mask=n < N)[None, :]
    tl.store(out + m * N + n[None, :], tl.maximum(acc, 0.0), mask=(m < M) & (n[None, :] < N))


@triton.jit
def scale_channels(x, gain, bias, out, n, channels, pixels, BLOCK: tl.constexpr):
    """One flat index, taken apart with `//` and `%`, as generated kernels do."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    channel = at // pixels % channels
    live = at < n
    scaled = tl.load(x + at, live).to(tl.float32) * tl.load(gain + channel, live)
    tl.store(out + at, scaled + tl.load(bias + channel, live), live)


@triton.jit
def swap_middle_axes(x, out, n, first, second, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column, i, j, batch = (
        at % width,
        at // width % first,
        at // (width * first) % second,
        at // (width * first * second),
    )
    tl.store(out + at, tl.load(x + ((batch * first + i) * second + j) * width + column, at < n), at < n)


@triton.jit
def rms_norm(x, gain, out, cols, eps, BLOCK: tl.constexpr):
    """Two passes over a row, the first in a `while` loop."""
    x += tl.program_id(0) * cols
    out += tl.program_id(0) * cols
    squares = tl.zeros((BLOCK,), tl.float32)
    first = 0
    while first < cols:
        col = first + tl.arange(0, BLOCK)
        v = tl.load(x + col, mask=col < cols, other=0.0).to(tl.float32)
        squares += v * v
        first += BLOCK
    scale = 1 / tl.sqrt(tl.sum(squares) / cols + eps)
    for start in range(0, cols, BLOCK):
        col = start + tl.arange(0, BLOCK)
        tl.store(out + col, tl.load(x + col, col < cols) * scale * tl.load(gain + col, col < cols), col < cols)


@triton.jit
def column_sums(x, out, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr):
    """A two-dimensional accumulator, reduced once at the end."""
    col = tl.program_id(0) * COLS + tl.arange(0, COLS)
    acc = tl.zeros((ROWS, COLS), tl.float32)
    for top in range(0, rows, ROWS):
        row = top + tl.arange(0, ROWS)[:, None]
        acc += tl.load(x + row * cols + col[None, :], mask=(row < rows) & (col[None, :] < cols), other=0.0)
    tl.store(out + col, tl.sum(acc, 0), mask=col < cols)
