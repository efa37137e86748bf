"""Compiles a few kernels for this machine's processor, checks them, and times them beside NumPy."""

import statistics
import time

import numpy as np

import tegula
import tegula.language as tl


@tegula.jit
def swiglu(gate, up, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(gate + at, mask=at < n)
    tl.store(out + at, g * tl.sigmoid(g) * tl.load(up + at, mask=at < n), mask=at < n)


@tegula.jit
def softmax(x, out, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0) * cols + col
    row = tl.load(x + at, mask=col < cols, other=float("-inf"))
    weights = tl.exp(row - tl.max(row))
    tl.store(out + at, weights / tl.sum(weights), mask=col < cols)


@tegula.jit
def matmul_relu(a, b, out, size, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, size, STEP):
        k = first + tl.arange(0, STEP)
        total += tl.dot(tl.load(a + rows * size + k[None, :]), tl.load(b + k[:, None] * size + cols))
    tl.store(out + rows * size + cols, tl.maximum(total, 0.0))


def softmax_in_numpy(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def milliseconds(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def compare(name, launch, out, reference):
    out.fill(np.nan)
    first_call = milliseconds(launch)
    expected = reference()
    error = np.linalg.norm(out - expected) / np.linalg.norm(expected)
    if not error < 1e-5:
        raise SystemExit(f"{name} differs from NumPy: the relative error is {error:.1e}")
    time.sleep(0.2)  # NumPy's threads spin for a while after a product.
    ours, theirs = (statistics.median(milliseconds(call) for _ in range(15)) for call in (launch, reference))
    print(f"{name:12} {error:8.0e} {first_call:8.0f} ms {ours:7.2f} ms {theirs:7.2f} ms {theirs / ours:7.1f}x")


def main():
    size = 1024
    x, y = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    out = np.empty_like(x)
    print(f"{'kernel':12} {'error':>8} {'first call':>11} {'tegula':>10} {'NumPy':>10} {'speed':>8}")
    compare(
        "swiglu",
        lambda: swiglu[(tegula.cdiv(x.size, 1024),)](x, y, out, x.size, BLOCK=1024),
        out,
        lambda: x / (1 + np.exp(-x)) * y,
    )
    compare("softmax", lambda: softmax[(size,)](x, out, size, BLOCK=size), out, lambda: softmax_in_numpy(x))
    compare(
        "matmul_relu",
        lambda: matmul_relu[size // 128, size // 128](x, y, out, size, BLOCK=128, STEP=64),
        out,
        lambda: np.maximum(x @ y, 0),
    )


if __name__ == "__main__":
    main()
