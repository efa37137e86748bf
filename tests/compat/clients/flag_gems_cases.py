import functools
import importlib.util
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import tegula.compat
from tests.compat.clients.comparing import DEVICE, compare, normal, whole

if importlib.util.find_spec("flag_gems") is None:
    pytest.skip("FlagGems is not installed", allow_module_level=True)

flag_gems = tegula.compat.import_flag_gems_for_cpu() if DEVICE == "cpu" else importlib.import_module("flag_gems")

MATRIX = (37, 130)
CASES = {
    "add": (lambda x, y: x + y, MATRIX, (130,)),
    "mul": (lambda x, y: x.T * y, MATRIX, (37,)),  # Its kernel for Hopper does not broadcast between equal ranks.
    "gelu": (F.gelu, MATRIX),
    "tanh": (torch.tanh, MATRIX),
    "pow_tensor_tensor": (lambda x, y: x.abs() ** y, MATRIX, MATRIX),
    "maximum": (torch.maximum, MATRIX, MATRIX),
    "sum_dim": (lambda x: x.sum(1), MATRIX),
    "mean": (lambda x: x.add(1).mean(), MATRIX),
    "var_mean": (lambda x: torch.var_mean(x, 1), MATRIX),
    "argmax": (lambda x: x.argmax(1), MATRIX),
    "max_dim": (lambda x: tuple(x.max(0)), MATRIX),
    "cummax": (lambda x: tuple(x.cummax(1)), MATRIX),
    "softmax": (lambda x: x.softmax(1), MATRIX),
    "log_softmax": (lambda x: x.log_softmax(0), MATRIX),
    "layer_norm": (lambda x, gain, bias: F.layer_norm(x, (130,), gain, bias), MATRIX, (130,), (130,)),
    "group_norm": (lambda x, gain, bias: F.group_norm(x, 2, gain, bias), (3, 8, 20), (8,), (8,)),
    "mm": (torch.mm, MATRIX, (130, 50)),
    "bmm": (torch.bmm, (2, 20, 33), (2, 33, 17)),
    "addmm": (torch.addmm, (50,), MATRIX, (130, 50)),
    "mv": (torch.mv, MATRIX, (130,)),
    "cat": (lambda x, y: torch.cat([x, y], 1), MATRIX, (37, 5)),
    "triu": (torch.triu, MATRIX),
    "flip": (lambda x: x.flip(1), MATRIX),
    "topk": (lambda x: tuple(x.topk(5)), MATRIX),
    "sort": (lambda x: tuple(x.sort()), (3, 5000)),
    "nonzero": (lambda x: (x > 1).nonzero(), MATRIX),
    "masked_select": (lambda x: x.masked_select(x > 0), MATRIX),
    "index_select": (lambda x: x.index_select(1, torch.arange(5, 99, 7, device=DEVICE)), MATRIX),
    "embedding": (lambda x: F.embedding(torch.arange(3, 30, 2, device=DEVICE), x), MATRIX),
    "avg_pool2d": (lambda x: F.avg_pool2d(x, 2), (2, 3, 10, 12)),
}
QUICK = ("add", "softmax", "sort")


@pytest.fixture
def launches():
    names = []
    with tegula.knobs.runtime.scope():
        tegula.knobs.runtime.launch_enter_hook = lambda description: names.append(description.data["name"])
        yield names


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in CASES])
def test_operator(name, launches):
    function, *shapes = CASES[name]

    def replaced(*inputs):
        with flag_gems.use_gems(include=[name]):
            return function(*inputs)

    compare(replaced, function, *(normal(*shape) for shape in shapes), backward=False)
    assert launches


def test_attention():
    inputs = (normal(1, 2, 100, 32, dtype=torch.float16) for _ in range(3))
    ours, theirs = flag_gems.scaled_dot_product_attention, F.scaled_dot_product_attention
    causal = lambda attend: lambda q, k, v: attend(q, k, v, is_causal=True)
    compare(causal(ours), causal(theirs), *inputs, backward=False, tolerance=2e-3)


def test_cross_entropy():
    labels = whole(130, 37)
    compare(lambda x: flag_gems.cross_entropy_loss(x, labels), lambda x: F.cross_entropy(x, labels), normal(*MATRIX))


def test_stream_k_matmul_whose_programs_wait_on_later_ones():
    from flag_gems.ops.mm_streamk import streamk_mm

    def product(a, b):
        return streamk_mm(a, b, a.new_empty(384, 128), 384, 128, 2048, sm_count=8)

    inputs = normal(384, 2048, dtype=torch.bfloat16), normal(2048, 128, dtype=torch.bfloat16)
    compare(product, torch.mm, *inputs, backward=False, tolerance=1e-2)


def test_random_numbers_follow_the_seed():
    def draw():
        return flag_gems.rand((10_000,), device=torch.device(DEVICE))

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert draw().equal(first) and not first.equal(second)
    assert abs(first.mean() - 0.5) < 0.02


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """FlagGems keeps its TLE kernels for tensors that say that they are on a GPU."""
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_tle_top_k(as_on_a_gpu, launches, dtype):
    x = normal(3, 1500, dtype=dtype)
    values, places = flag_gems.topk(x, 20)
    assert launches == ["topk_kernel_radix_tle"]
    assert values.equal(x.topk(20).values) and x.gather(1, places).equal(values)


def test_tle_bucket_top_k(launches):
    from flag_gems.fused.DSA.bin_topk import tle_bucket_sort_topk

    x, starts = normal(2, 3000), torch.zeros(2, dtype=torch.int32, device=DEVICE)
    places = tle_bucket_sort_topk(x, starts, starts + 3000, 64)
    assert places.sort().values.long().equal(x.topk(64).indices.sort().values)


@pytest.mark.parametrize(("kernel", "has_clusters"), [("cluster_fused", True), ("atomic_fused_coop", False)])
def test_tle_alignment_of_tokens_to_experts(as_on_a_gpu, launches, monkeypatch, kernel, has_clusters):
    if has_clusters:  # Its first block rewrites, unchanged, the sums that the others are reading.
        monkeypatch.setenv("TEGULA_SIMULATOR_SKIP", "races")
    module = importlib.import_module("flag_gems.fused.moe_align_block_size")
    monkeypatch.setattr(module, "_supports_tle_cluster_remote", lambda: has_clusters)
    monkeypatch.setattr(module, "_pick_tle_atomic_fused_num_blocks", lambda *args: 4)
    choices = whole(20, 300, 2).int()
    tokens, experts, total = module.moe_align_block_size(choices, 16, 20)
    assert set(launches) == {f"moe_align_block_size_tle_{kernel}"}
    assert total == ((choices.flatten().bincount() + 15) // 16).sum() * 16
    tokens, experts = tokens[:total], experts.repeat_interleave(16)[:total]
    is_real = tokens < 600
    assert tokens[is_real].sort().values.tolist() == list(range(600))
    assert choices.flatten()[tokens[is_real]].equal(experts[is_real])


@functools.cache
def hopper_s(operator):
    """Taken from its file, because the package imports only where FlagGems has found that GPU."""
    path = Path(flag_gems.__file__).parent / f"runtime/backend/_nvidia/hopper/ops/{operator}.py"
    spec = importlib.util.spec_from_file_location(f"hopper_{operator}", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return getattr(module, operator)


@pytest.mark.parametrize("inner", [136, 131], ids=["host descriptors", "ragged"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_hopper_s_matmul(inner, is_transposed):
    b = normal(72, inner, dtype=torch.float16).T if is_transposed else normal(inner, 72, dtype=torch.float16)
    compare(hopper_s("mm"), torch.mm, normal(152, inner, dtype=torch.float16), b, backward=False, tolerance=1e-3)


def test_hopper_s_block_scaled_float8_matmul(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "NVIDIA H100")

    def product(a, b, a_scales, b_scales):
        return hopper_s("w8a8_block_fp8_matmul")(a, b, a_scales, b_scales, [128, 128], torch.float16)

    def definition(a, b, a_scales, b_scales):
        spread = lambda scales, axis: scales.repeat_interleave(128, axis)
        return (a.float() * spread(a_scales, 1)) @ (b.float() * spread(spread(b_scales, 0), 1)).T

    a, b = (normal(rows, 256).to(torch.float8_e4m3fn) for rows in (80, 256))
    compare(product, definition, a, b, normal(80, 2), normal(2, 2), backward=False, tolerance=1e-3)
