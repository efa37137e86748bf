"""NVIDIA's assembler takes the benchmarks' kernels at their real sizes, and they fit in registers."""

import shutil
import subprocess

import pytest

import tegula
import tegula.language as tl
from benchmarks.kernels import attention, products, streaming
from tegula.backends.cuda.host import assembler

HALF = "*bf16"
KERNELS = [
    (streaming.bias_gelu, [HALF] * 3 + ["i32"], {"BLOCK": 1024}, 4),
    (streaming.softmax, [HALF, HALF, "i32"], {"BLOCK": 4096}, 8),
    (streaming.layer_norm, [HALF] * 4 + ["i32", "fp32"], {"BLOCK": 4096}, 8),
    (streaming.transpose, [HALF, HALF, "i32", "i32"], {"BLOCK": 64}, 4),
    (streaming.cumsum, ["*fp32", "*fp32", "i32"], {"BLOCK": 2048}, 4),
    (products.matmul, [HALF] * 3 + ["i32"] * 5, {"a_col": 1, "b_col": 1, "BM": 128, "BN": 256, "BK": 64}, 8),
    (attention.causal_attention, [HALF] * 4 + ["i32", "fp32"], {"BM": 128, "BN": 128, "D": 128}, 8),
]


def ptx_of(kernel, types, constants, num_warps, capability, **options):
    """With every pointer and integer a multiple of 16."""
    signature = dict(zip((name for name in kernel.arg_names if name not in constants), types))
    aligned = [at for at, name in enumerate(kernel.arg_names) if signature.get(name, "fp32") != "fp32"]
    source = tegula.ASTSource(kernel, signature, constants, {(at,): [["tt.divisibility", 16]] for at in aligned})
    return tegula.compile(source, tegula.Target("cuda", capability, 32), {"num_warps": num_warps, **options}).asm["ptx"]


@pytest.mark.parametrize("case", KERNELS, ids=lambda case: case[0].__name__)
def test_nothing_spills_on_hopper(assemble, case):
    report = assemble(ptx_of(*case, 90))
    assert " 0 bytes spill stores" in report
    assert "serialized" not in report  # The assembler's word for a `wgmma` that it could not leave in flight.


def test_ampere_gets_its_own_instructions(assemble):
    kernel, types, constants, _ = KERNELS[-2]
    ptx = ptx_of(kernel, types, {**constants, "BN": 128, "BK": 32}, 4, 80)
    assert all(name in ptx for name in ("mma.sync", "ldmatrix", "cp.async.cg"))
    assert " 0 bytes spill stores" in assemble(ptx)


@tegula.jit
def ragged_product(a, b, out, sizes, K, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.load(sizes + tl.program_id(0))
    left = tl.make_tensor_descriptor(a, [rows, K], [K, 1], [BM, 32])
    right = tl.make_tensor_descriptor(b, [K, BN], [BN, 1], [32, BN])
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, K, 32):
        total = tl.dot(left.load([0, done]), right.load([done, 0]), total)
    tl.store(out + tl.arange(0, BM)[:, None] * BN + tl.arange(0, BN)[None, :], total)


@pytest.mark.parametrize("capability", [86, 100, 103, 110, 120, 121])
def test_other_gpus_get_ptx_that_assembles(assemble, capability):
    if f"sm_{capability}" not in subprocess.check_output(["ptxas", "--help"], text=True):
        pytest.skip("needs a later ptxas")
    ptx = ptx_of(ragged_product, [HALF] * 3 + ["*i32", "i32"], {"BM": 32, "BN": 32}, 4, capability)
    assert ("tensormap.replace" in ptx) == (capability > 90)
    assert " 0 bytes spill stores" in assemble(ptx)


@tegula.jit
def product_of_any_depth(a, b, out, depths, BN: tl.constexpr):
    """Its programs differ in length, so several blocks share a multiprocessor."""
    m, n, k = tl.arange(0, 64)[:, None], tl.arange(0, BN)[None, :], tl.arange(0, 64)
    total = tl.zeros((64, BN), tl.float32)
    for step in range(tl.load(depths + tl.program_id(0))):
        total += tl.dot(tl.load(a + step * 4096 + m * 64 + k[None, :]), tl.load(b + (step * 64 + k[:, None]) * BN + n))
    tl.store(out + m * BN + n, total)


@pytest.mark.parametrize("columns", [128, 256])
def test_blocks_that_share_a_multiprocessor_start_with_registers_for_a_whole_wgmma(assemble, columns):
    ptx = ptx_of(product_of_any_depth, [HALF] * 3 + ["*i32"], {"BN": columns}, 4, 90, num_stages=2)
    assert "cp.async.bulk.tensor" in ptx
    assert " 0 bytes spill stores" in assemble(ptx)


@tegula.jit
def row_sums(x, out, n):
    total = tl.zeros((1024,), tl.float32)
    for first in range(0, n, 1024):
        at = first + tl.arange(0, 1024)
        total += tl.load(x + tl.program_id(0) * n + at, mask=at < n, eviction_policy="evict_last")
    tl.store(out + tl.program_id(0), tl.sum(total))


@pytest.mark.parametrize("stages", [1, 3])
def test_a_light_loop_is_left_for_the_assembler_to_unroll(stages):
    ptx = ptx_of(row_sums, [HALF, HALF, "i32"], {}, 4, 90, num_stages=stages)
    assert (ptx.count("ld.global"), ptx.count("bra $loop")) == (1, 1)


def test_a_kernel_that_spills_keeps_all_the_registers_that_it_may_have(tmp_path):
    @tegula.jit
    def crowded(x, rows):
        at = tl.arange(0, 256)[:, None] * 256 + tl.arange(0, 256)[None, :]
        tile = tl.load(x + at)
        for _ in range(rows):
            tile -= tl.max(tile, 1)[:, None] * tl.sum(tile, 0)[None, :]
        tl.store(x + at, tile)

    if not (assembler.find_ptxas() and shutil.which("cuobjdump")):
        pytest.skip("needs ptxas and cuobjdump")
    ptx = ptx_of(crowded, ["*fp32", "i32"], {}, 4, 90).encode()
    (tmp_path / "cubin").write_bytes(
        assembler.assemble("crowded", ptx, fuse=True, line_info=False, has_inline_ptx=False)
    )
    assert "REG:255" in subprocess.check_output(["cuobjdump", "-res-usage", tmp_path / "cubin"], text=True)


def test_blocks_that_share_a_multiprocessor_have_registers_for_a_product_of_doubles(assemble):
    @tegula.jit
    def kernel(a, b, out, K):
        left, right = (tl.make_tensor_descriptor(each, [K, K], [K, 1], [32, 32]) for each in (a, b))
        total = tl.zeros((32, 32), tl.float64)
        for done in tl.range(0, K, 32, num_stages=2):
            total = tl.dot(left.load([0, done]), right.load([done, 0]), total, out_dtype=tl.float64)
        tl.store(out + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :], total)

    ptx = ptx_of(kernel, ["*fp64"] * 3 + ["i32"], {}, 8, 90)
    assert "cp.async.bulk.tensor" in ptx and "mma.sync" in ptx
    assemble(ptx)
