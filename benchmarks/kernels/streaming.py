"""Kernels whose speed is bound by memory."""

from benchmarks.compiler import tl, triton


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = at < n
    tl.store(out + at, tl.load(x + at, mask=live) + tl.load(y + at, mask=live), mask=live)


@triton.jit
def bias_gelu(x, bias, out, cols, BLOCK: tl.constexpr):
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = col < cols
    at = tl.program_id(0) * cols + col
    v = tl.load(x + at, mask=live).to(tl.float32) + tl.load(bias + col, mask=live)
    tl.store(out + at, 0.5 * v * (1 + tl.erf(v * 0.7071067811865476)), mask=live)


@triton.jit
def softmax(x, out, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + col
    v = tl.load(x + at, mask=col < cols, other=float("-inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, 0))
    tl.store(out + at, e / tl.sum(e, 0), mask=col < cols)


@triton.jit
def layer_norm(x, gain, bias, out, cols, eps, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    live = col < cols
    at = tl.program_id(0) * cols + col
    v = tl.load(x + at, mask=live, other=0.0).to(tl.float32)
    centred = tl.where(live, v - tl.sum(v, 0) / cols, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / cols + eps)
    y = centred * scale * tl.load(gain + col, mask=live) + tl.load(bias + col, mask=live)
    tl.store(out + at, y, mask=live)


@triton.jit
def cross_entropy(logits, labels, loss, classes, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    logits += row.to(tl.int64) * classes
    peak = float("-inf")
    total = 0.0
    for first in range(0, classes, BLOCK):
        col = first + tl.arange(0, BLOCK)
        v = tl.load(logits + col, mask=col < classes, other=float("-inf")).to(tl.float32)
        new_peak = tl.maximum(peak, tl.max(v, 0))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(v - new_peak), 0)
        peak = new_peak
    picked = tl.load(logits + tl.load(labels + row)).to(tl.float32)
    tl.store(loss + row, peak + tl.log(total) - picked)


@triton.jit
def transpose(x, out, rows, cols, BLOCK: tl.constexpr):
    r = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = (r[:, None] < rows) & (c[None, :] < cols)
    tile = tl.load(x + r[:, None] * cols + c[None, :], mask=live)
    tl.store(out + c[:, None] * rows + r[None, :], tl.trans(tile), mask=tl.trans(live))


@triton.jit
def cumsum(x, out, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + col
    tl.store(out + at, tl.cumsum(tl.load(x + at, mask=col < cols, other=0.0), 0), mask=col < cols)


@triton.jit
def embedding(table, ids, out, n, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = (row < n)[:, None] & (col < width)[None, :]
    picked = tl.load(ids + row, mask=row < n, other=0)
    tile = tl.load(table + picked[:, None] * width + col[None, :], mask=live)
    tl.store(out + row[:, None] * width + col[None, :], tile, mask=live)
