"""Data whose products are exact, and a look at what planning made of a kernel."""

from collections import Counter

import numpy as np
import pytest

from tegula import ir
from tests.targets import guarded, has_gpu

on_cuda = pytest.mark.targets("simulator", *["cuda"] * has_gpu())


def whole(*shape, dtype=np.float16, seed=0):
    """Small whole numbers, whose products and sums are exact in any order."""
    return guarded(np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype), "end")


def blank(*shape, dtype=np.float32):
    return guarded(np.full(shape, 77, dtype), "end")


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def planned(compiled):
    return ir.parse_kernel(compiled.asm["ir"])


def ops_of(compiled):
    return Counter(op.mnemonic for op in planned(compiled).walk())
