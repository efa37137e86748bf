"""Registration, fallbacks, overrides and the plans behind them."""

import logging
import threading
from pathlib import Path

import pytest
import torch

import tegula
import tegula.language as tl
from scripts import list_operators
from tegula import disk_cache, ops
from tegula.errors import CompilationError
from tegula.ops import calls, registry, search, tuning
from tegula.ops.dispatch import make_kernel
from tegula.ops.machines import Machine
from tegula.ops.planning import planning


@pytest.fixture
def scratch_overrides():
    registry.load_library()
    before = {name: list(operator.implementations) for name, operator in registry.OPERATORS.items()}
    yield
    for name, implementations in before.items():
        registry.OPERATORS[name].implementations = implementations
    calls.forget_plans()


def test_disable_restores_pytorchs_kernels():
    registry.load_library()
    before = torch._C._dispatch_dump("aten::add.Tensor")
    ops.enable()
    assert torch._C._dispatch_dump("aten::add.Tensor") != before
    ops.disable()
    assert torch._C._dispatch_dump("aten::add.Tensor") == before


def test_no_composite_key_is_registered():
    registry.load_library()
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    composite = [name for name in registry.OPERATORS if has_kernel(f"aten::{name}", "CompositeImplicitAutograd")]
    before = [has_kernel(f"aten::{name}", "CPU") for name in composite]  # Those have derivatives of their own.
    with ops.use():
        assert [has_kernel(f"aten::{name}", "CPU") for name in composite] == before


def test_selections_nest():
    x = torch.ones(3)
    with ops.use(["add", "mul.Tensor"], exclude="add_.Tensor") as outer:
        (x + x).mul(x).add_(x).neg()
        with ops.use("neg") as inner:
            (x + x).neg()
        x + x
    assert (outer.handled, inner.handled) == ({"add.Tensor": 2, "mul.Tensor": 1, "neg": 1}, {"neg": 1})
    with pytest.raises(ValueError, match="did you mean 'sigmoid'"):
        ops.enable("sigmod")


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.to(torch.complex64) * 2.5,
        lambda x: torch.tensor(1j) + 2,
        lambda x: torch.view_as_complex(x).conj().clone(),
        lambda x: torch.view_as_complex(x).conj().imag.clone(),
        lambda x: x.clone().copy_(torch._efficientzerotensor(x.shape)),
        lambda x: x.to(torch.float8_e4m3fn).float(),
    ],
)
def test_the_rest_falls_back(compute):
    x = torch.randn(3, 2)
    want = compute(x)
    with ops.use() as log:
        got = compute(x)
    torch.testing.assert_close(got, want)
    assert log.fallbacks


def test_a_plan_serves_other_tensors_of_its_form():
    """The first call's arguments are one tensor; the later ones are not, and start elsewhere in their storage."""
    x, y = torch.arange(12.0), torch.arange(12.0) * 10
    with ops.use():
        got = [
            torch.cat([a, b, a]) for a, b in [(x[:4], x[:4]), *[(x[i : i + 4], y[8 - i : 12 - i]) for i in range(8)]]
        ]
    assert got[-1].tolist() == [7, 8, 9, 10, 10, 20, 30, 40, 7, 8, 9, 10]


def test_equal_numbers_of_other_kinds_have_their_own_plans():
    x = torch.ones(2, dtype=torch.int32)
    with ops.use():
        results = [x * number for number in (0, 0.0, -0.0, False)]
    assert [each.dtype for each in results] == [torch.int32, torch.float32, torch.float32, torch.int32]
    assert [each.signbit().any().item() for each in results] == [False, False, True, False]


def test_outputs_that_overlap_inputs():
    x = torch.arange(8.0)
    with ops.use() as log:
        x[:4].add_(x[4:]).mul_(x[:4])
        assert not log.fallbacks
        with pytest.raises(RuntimeError, match="single memory location"):
            x[1:5].add_(x[:4])
        with pytest.raises(RuntimeError, match="single memory location"):
            x[:1].expand(4).add_(1)
    assert x.tolist() == [16, 36, 64, 100, 4, 5, 6, 7]


def test_bad_data_raises_pytorchs_errors():
    with ops.use():
        with pytest.raises(IndexError):
            torch.nn.functional.embedding(torch.tensor([3]), torch.ones(3, 2))
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            torch.tensor([1, 2]) // torch.tensor([1, 0])


def test_a_bare_cuda_means_the_current_gpu(monkeypatch):
    def form(device, current):
        monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
        return calls.form_of([torch.device(device)], [])

    assert form("cuda", 0) != form("cuda", 1) == form("cuda:1", 0)


@pytest.mark.skipif(not torch.__version__.startswith("2.13"), reason="the keys vary with PyTorch's version")
def test_the_manual_lists_every_operator():
    assert list_operators.page() == (Path(__file__).parents[2] / "docs" / "operator-table.md").read_text()


def test_new_sizes_compile_nothing(monkeypatch):
    compiled = []
    with ops.use():
        for size in range(1100, 1140):
            if size == 1102:
                monkeypatch.setattr(
                    tegula.knobs.runtime, "jit_post_compile_hook", lambda **facts: compiled.append(facts)
                )
            x = torch.full((size, size % 7 + 300), size * 0.5)
            assert (x * size + x[0]).sum(1)[0].item() == pytest.approx(x.shape[1] * size * 0.5 * (size + 1))
    assert not compiled


def test_autograd_autocast_and_threads():
    x, weight, results = torch.randn(4, 8, requires_grad=True), torch.randn(8, 8), []

    def step():
        with torch.autocast("cpu", torch.bfloat16):
            y = (x @ weight).square()
        results.append((y, *torch.autograd.grad(y.float().sum(), x)))

    step()
    with ops.use() as log:
        worker = threading.Thread(target=step)
        worker.start()
        worker.join()
    torch.testing.assert_close(results[1], results[0], rtol=0.03, atol=0.3)
    assert log.handled["mm"] == 2 and not log.fallbacks


def test_torch_compile_does_not_trace_our_kernels():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def function(x):
        y = x.sin()
        return y[y > 0].cos()  # The graph breaks here.

    x = torch.randn(9)
    with ops.use() as log:
        got = torch.compile(function, backend=backend)(x)
    torch.testing.assert_close(got, function(x))
    assert log.handled["sin"] == log.handled["cos"] == 1 and len(graphs) <= 2


def test_direct_calls(caplog):
    x = torch.randn(5, requires_grad=True)
    with caplog.at_level(logging.DEBUG, "tegula.ops"):
        y = ops.square(x)
    assert caplog.messages == ["pow.Tensor_Scalar: generic tegula.ops.library.arithmetic.power"]
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)


def test_overrides_go_by_architecture_then_vendor(scratch_overrides):
    def constant(number):
        return lambda x: ops.pointwise(lambda x: x * 0 + number)(x)

    architecture = tegula.ops.machines.machine_of(torch.device("cpu")).architecture
    ops.override("neg", architecture=architecture, dtypes=[torch.float32], sizes=range(3))(constant(1))
    ops.override("neg", vendor="cpu", dtypes=[torch.float32, torch.int32])(constant(2))
    ops.override("neg", vendor="cpu", devices=["cuda"])(constant(3))
    ops.override("neg", vendor="another")(constant(4))
    inputs = [torch.ones(2), torch.ones(3), torch.ones(2, dtype=torch.int32), torch.ones(2, dtype=torch.int64)]
    with ops.use():
        assert [x.neg()[0].item() for x in inputs] == [1, 2, 2, -1]


@pytest.mark.parametrize(
    ("dtype", "level"), [(torch.bfloat16, "mthreads"), (torch.int64, "mthreads"), (torch.float64, "generic")]
)
def test_moore_threads_arange(caplog, dtype, level):
    with ops.use(vendor="mthreads"), caplog.at_level(logging.DEBUG, "tegula.ops"):
        got = torch.arange(5, -40, -3, dtype=dtype)
    assert torch.equal(got, torch.arange(5, -40, -3, dtype=dtype))
    assert caplog.messages[0].startswith(f"arange.start_step: {level} ")


@tegula.jit
def blend(x, y, weight):
    return x + weight * (y - x)


def test_a_users_pointwise_operator(target):
    operator = ops.pointwise(blend, promotion="int_to_float")
    x, y = (
        torch.arange(24, device=target.device).view(2, 3, 4).permute(2, 0, 1),
        torch.ones(3, device=target.device).half(),
    )
    torch.testing.assert_close(operator(x, y, 0.25), (x + 0.25 * (y - x)).half())
    out = torch.zeros(4, 2, 6, device=target.device)
    operator(x, 1, 0.5, out=out[..., ::2])
    torch.testing.assert_close(out[..., ::2], (x + 1) / 2)
    with pytest.raises(ValueError, match="shapes that broadcast"):
        operator(x, y[:2], 0.5)


@pytest.mark.parametrize("dim", [None, 0, (0, 2), -1])
def test_a_users_reduction(target, dim):
    mean_square = ops.reduction(
        lambda a, b: a + b, 0, start=lambda x: x * x, finish=lambda total, count: tl.sqrt(total / count)
    )
    x = torch.randn(5, 3, 70, device=target.device)
    torch.testing.assert_close(mean_square(x, dim=dim), x.square().mean(dim).sqrt())


def test_a_search_stores_its_best(monkeypatch):
    registry.load_library()
    seen = []

    def fake_clock(workload, **options):
        with planning(torch.device("cpu"), None):
            seen.append(tuning.tuned("trial")["size"])
        return abs(seen[-1] - 3) + 1

    monkeypatch.setattr(search, "do_bench", fake_clock)
    table = tuning.Table(
        {"cpu": {"size": 1}}, lambda device: [{"size": size} for size in (2, 3, 4)], lambda device: None
    )
    monkeypatch.setitem(tuning.TABLES, "trial", table)
    assert list(search.tune(["trial"], "cpu")) == [("trial", {"size": 3}, 3.0)]
    fake_clock(None)
    assert seen == [1, 2, 3, 4, 3]


def test_blocks_may_end_in_any_order():
    """As those of two threads do."""
    x, first, second = torch.ones(3), ops.use("neg"), ops.use("abs")
    registry.load_library()
    before = torch._C._dispatch_dump("aten::neg")
    first.__enter__()
    log = second.__enter__()
    first.__exit__(None, None, None)
    x.neg().abs()
    second.__exit__(None, None, None)
    assert log.handled == {"abs": 1}
    assert torch._C._dispatch_dump("aten::neg") == before


@pytest.mark.parametrize("function", [lambda x: None, lambda x: (x, x + 1)])
def test_a_users_function_must_fill_its_outputs(function):
    with pytest.raises(CompilationError, match="results, but the operator has 1 outputs"):
        ops.pointwise(function)(torch.ones(3))


def test_a_users_operator_never_drops_a_gradient():
    double, x = ops.pointwise(lambda x: 2 * x), torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="has no gradient"):
        double(x)
    with torch.no_grad():
        assert double(x).tolist() == [2, 2]


def test_settings_of_format_1_still_open(monkeypatch, tmp_path):
    """Neither the key nor the record may change."""
    monkeypatch.setenv("TEGULA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "machine", lambda: Machine("cpu", "cpu", "x86_64", 999))
    registry.load_library()
    record = b'{"format": 1, "table": "pointwise", "settings": {"elements": 8192}}'
    disk_cache.store(disk_cache.TUNING, "c36cc47108388521e34171112797ebfa8f889667161e9ea65d060639561f117a", record)
    with planning(torch.device("cpu"), None):
        assert tuning.tuned("pointwise") == {"elements": 8192}


@pytest.mark.parametrize(("name", "counted"), [("copy_", {}), ("add.Tensor", {"add.Tensor": 1})])
def test_a_transfer_between_devices_is_no_fallback(name, counted):
    with ops.use() as log:
        kernel = make_kernel(registry.OPERATORS[name], lambda *tensors: "PyTorch's")
        assert kernel(torch.empty(3), torch.empty(3, device="meta")) == "PyTorch's"
    assert (log.fallbacks, log.handled) == (counted, {})
