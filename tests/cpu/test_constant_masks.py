"""Masks that LLVM could find to be constant, and would then get wrong."""

import re

import ml_dtypes
import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.backends.native import current_processor
from tegula.backends.native.toolchain import compile_assembly


@tegula.jit
def store_first(x, out):
    i = tl.arange(0, 16)
    tl.store(out + i, tl.load(x + i) * 3, mask=i * i < 1)


@pytest.mark.targets("cpu")
@pytest.mark.parametrize("wide, narrow", [(np.float32, ml_dtypes.bfloat16), (np.int32, np.int8), (np.int64, np.int32)])
def test_the_neighbours_are_left_alone(target, wide, narrow):
    target.launch(store_first[(1,)], np.full(16, 2, wide), out := np.full(16, 7, narrow))
    assert out.tolist() == [6] + [7] * 15


@pytest.mark.parametrize("wide, narrow", [("fp32", "bf16"), ("i32", "i8"), ("i32", "i16")])
def test_the_store_keeps_its_mask_with_avx512(monkeypatch, wide, narrow):
    """This host may lack AVX-512, where LLVM would drop the mask and store the wide element."""
    monkeypatch.setenv("TEGULA_CPU", "avx512")
    with tegula.target("cpu"):
        compiled = tegula.compile(tegula.ASTSource(store_first, {"x": f"*{wide}", "out": f"*{narrow}"}, {}))
    assembly = compile_assembly(compiled.asm["llir"], current_processor())
    assert re.search(r"%zmm\d+, .*\(.*\) \{%k\d\}", assembly)


@pytest.mark.targets("cpu")
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("size", [2, 4, 2048])
def test_a_mask_that_is_never_true_loads_nothing(target, dtype, size):
    @tegula.jit
    def kernel(x, out, n, N: tl.constexpr):
        i = tl.arange(0, N)
        tl.store(out + i, tl.load(x + i, mask=(i < n) & ((n - (i >> 4)) & 31 < 0)))

    target.launch(kernel[(1,)], np.ones(size, dtype), out := np.full(size, 7, dtype), size, size)
    assert not out.any()
