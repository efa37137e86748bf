"""The driver's side of a launch. These need a GPU."""

import threading

import pytest

import tegula
import tegula.language as tl
from tests.runtime.kernels import make_add, python
from tests.targets import has_gpu

pytestmark = pytest.mark.skipif(not has_gpu(), reason="needs a GPU")

add = make_add()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def x(torch):
    return torch.arange(100.0, device="cuda")


def doubled(x, launcher=None, wrap=lambda tensor: tensor, **keywords):
    out = x.new_zeros(100)
    compiled = (launcher or add[(2,)])(wrap(x), x, wrap(out), 100, **keywords)
    assert out.equal(2 * x)
    return compiled


@pytest.mark.parametrize("keywords", [{}, {"launch_pdl": True}, {"launch_cooperative_grid": True}, {"debug": True}])
def test_launch_attributes(x, keywords):
    for _ in range(5):
        assert doubled(x, **keywords).n_regs > 0


def test_the_driver_assembles_when_there_is_no_ptxas(x, monkeypatch):
    monkeypatch.setenv("TEGULA_PTXAS", "driver")
    assert "cubin" not in doubled(x, make_add()[(2,)]).asm


@pytest.mark.parametrize("protocol", ["__dlpack__", "__cuda_array_interface__"])
def test_exchange_protocols(x, protocol):
    doubled(x, wrap=lambda tensor: type("Foreign", (), {protocol: getattr(tensor, protocol)})())


def test_launches_go_to_the_current_stream(x, torch):
    out, graph = torch.zeros_like(x), torch.cuda.CUDAGraph()
    for _ in range(5):
        doubled(x)
    with torch.cuda.graph(graph):
        add[(2,)](x, x, out, 100)
    assert not out.any()
    graph.replay()
    assert out.equal(2 * x)


def test_a_new_thread_has_no_context_yet(x, torch):
    for kernel in add, make_add():
        out = torch.zeros_like(x)
        thread = threading.Thread(target=kernel[(2,)], args=(x, x, out, 100))
        thread.start()
        thread.join()
        assert out.equal(2 * x)


def test_host_memory_must_be_pinned(x):
    out = x.new_zeros(100)
    add[(2,)](x.cpu().pin_memory(), x, out, 100)
    assert out.equal(2 * x)
    with pytest.raises(tegula.LaunchError, match="'x' is on cpu and 'y' is on cuda:0"):
        add[(2,)](x.cpu(), x, out, 100)


def test_empty_tensors_may_be_anywhere(x):
    assert add[(1,)](x.new_empty(0), x.new_empty(0).cpu(), x, 0).backend_name == "cuda"


def test_scratch_needs_no_allocator(torch):
    @tegula.jit
    def kernel(out, sizes):
        rows = tl.load(sizes)
        tl.make_tensor_descriptor(out, [rows, 32], [32, 1], [8, 32]).store([0, 0], tl.full((8, 32), 1, tl.float32))

    out = torch.zeros(8, 32, device="cuda")
    kernel[(1,)](out, torch.tensor([5], dtype=torch.int32, device="cuda"))
    assert out.sum(1).tolist() == [32] * 5 + [0] * 3


def test_tuning_and_timing(x):
    configs = [tegula.Config({"BLOCK": block}, warps) for block in (128, 256, 512) for warps in (1, 4)]
    tuned = tegula.autotune(configs, ["n"])(make_add())
    doubled(x, tuned[(1,)])
    assert all(0 < times[0] < 1e3 for times in tuned.configs_timings.values())
    for timer in tegula.testing.do_bench, tegula.testing.do_bench_cudagraph:
        assert 0 < timer(lambda: add[(2,)](x, x, x, 0), rep=2) < 1e3
    assert 100 < tegula.testing.get_dram_gbps() < 20_000


def test_a_cuda_error_names_the_kernel(tmp_path):
    (tmp_path / "fault.py").write_text("""if True:
    import contextlib, torch, tegula, tegula.language as tl

    @tegula.jit
    def stray(out):
        tl.store(out + 2**40, 1)

    out = torch.zeros(1, device="cuda")
    stray[(1,)](out)
    with contextlib.suppress(RuntimeError):
        torch.cuda.synchronize()
    stray[(1,)](out)
    """)
    last_line = python(tmp_path / "fault.py").stderr.strip().splitlines()[-1]
    assert "kernel stray" in last_line and "CUDA_ERROR_ILLEGAL_ADDRESS" in last_line
