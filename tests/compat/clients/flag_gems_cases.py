import importlib.util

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
    "mul": (lambda x, y: x.T * y, MATRIX, (130, 1)),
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
