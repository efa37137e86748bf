"""The GPU examples check their own results, and stop with an error if those are wrong."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.targets("simulator")
@pytest.mark.parametrize("name", ["gluon_matmul", "tle_topk", "tle_moe_align"])
def test_example_is_right_without_a_gpu(target, name, capsys, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    torch.manual_seed(0)
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert "right" in capsys.readouterr().out
