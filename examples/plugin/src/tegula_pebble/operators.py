"""Pebble's own `relu`. Calls that it does not take go to tegula's generic one."""

import torch

import tegula
import tegula.language as tl
from tegula import ops

CHUNK = 2048
CHUNKS_PER_PROGRAM = 16


@tegula.jit
def relu_in_chunks(x, out, n, CHUNK: tl.constexpr, CHUNKS: tl.constexpr):
    """A loop, so that the next chunk arrives while this one is computed."""
    first = tl.program_id(0) * CHUNKS * CHUNK
    for start in range(first, tl.minimum(first + CHUNKS * CHUNK, n), CHUNK):
        at = start + tl.arange(0, CHUNK)
        values = tl.load(x + at, mask=at < n)
        tl.store(out + at, tl.where(values < 0, 0, values), mask=at < n)


@ops.override("relu", vendor="pebble", devices=["cpu"], dtypes=[torch.float32], sizes=range(2**30))
def relu(x):
    ops.require(x.is_contiguous(), "a contiguous tensor")
    out = ops.allocate(x.shape, x.dtype)
    programs = tegula.cdiv(x.numel(), CHUNKS_PER_PROGRAM * CHUNK)
    ops.launch(relu_in_chunks, (programs,), x, out, x.numel(), CHUNK=CHUNK, CHUNKS=CHUNKS_PER_PROGRAM)
    return out
