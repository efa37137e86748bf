"""NVIDIA's assembler takes the benchmarks' kernels at their real sizes, and they fit in registers."""

import pytest

import tegula
from benchmarks.kernels import attention, products, streaming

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


def ptx_of(kernel, types, constants, num_warps, capability):
    """With every pointer and integer a multiple of 16."""
    signature = dict(zip((name for name in kernel.arg_names if name not in constants), types))
    aligned = [at for at, name in enumerate(kernel.arg_names) if signature.get(name, "fp32") != "fp32"]
    source = tegula.ASTSource(kernel, signature, constants, {(at,): [["tt.divisibility", 16]] for at in aligned})
    return tegula.compile(source, tegula.Target("cuda", capability, 32), {"num_warps": num_warps}).asm["ptx"]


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
