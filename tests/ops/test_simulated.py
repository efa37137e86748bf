"""The plans that a GPU would get, with their block sizes, run in the simulator."""

import sys

import pytest
import torch

import tegula
from tegula import ops
from tegula.ops import calls, registry, tuning
from tegula.ops.library import scans

CASES = {
    "broadcast": lambda x: x.half().view(-1, 40)[:, 1:] * x[:39].half(),
    "transposition": lambda x: x.view(5, 40, -1).transpose(1, 2).double().contiguous() + 0.1,
    "row sums": lambda x: x.view(8, -1).sum(1),
    "column maxima": lambda x: x.view(-1, 20).max(0),
    "sum in pieces": lambda x: (x > 0).cumsum(0),
    "running maximum": lambda x: x[:600].view(-1, 3).cummax(0),
    "merged sort": lambda x: x[:1500].sort(descending=True),
    "topk": lambda x: x.view(4, -1).topk(3),
    "gather": lambda x: x.view(-1, 50)[torch.tensor([3, -1, 7])],
    "scatter": lambda x: x[:8].index_add(0, torch.tensor([1, 1, 5]), x[8:11]),
    "cat": lambda x: torch.cat([x[:600].view(2, 3, -1), x[:6].view(2, 3, 1)], 2),
    "pooling": lambda x: torch.nn.functional.max_pool2d(x[:800].view(2, 20, 20), 3, 2, 1),
}


@pytest.fixture
def planned_for_a_gpu(monkeypatch):
    registry.load_library()
    for name, module in list(sys.modules.items()):
        if name.startswith("tegula.ops.") and "on_gpu" in vars(module):
            monkeypatch.setattr(module, "on_gpu", lambda: True)
    for table in tuning.TABLES.values():
        monkeypatch.setitem(table.shipped, "cpu", table.shipped.get("cuda", {}))
    monkeypatch.setattr(scans, "LONG_LINE", 4096)
    calls.forget_plans()
    yield
    calls.forget_plans()


@pytest.mark.parametrize("name", CASES)
def test_plans_for_a_gpu(planned_for_a_gpu, name):
    torch.manual_seed(0)
    x = torch.randn(6000)
    with tegula.target("simulator"), ops.use() as log:
        got = CASES[name](x)
    torch.testing.assert_close(got, CASES[name](x), rtol=1e-4, atol=1e-4)
    assert log.handled and not log.fallbacks
