"""The native launcher's way to the CUDA driver: against a mock of it, and on a GPU."""

import ctypes
import hashlib

import pytest

import tegula
import tegula.language as tl
from benchmarks.kernels import products
from tegula.backends.cuda.host import driver
from tegula.backends.cuda.host.gpu import GpuExecutable, LaunchConfig, gpu_backend
from tegula.errors import LaunchError
from tegula.runtime.arrays import HOST, region
from tegula.runtime.fast_launch.builtin import make_launcher
from tegula.runtime.fast_launch.gpu import GpuLaunch, end_on_gpu, enqueue_address
from tegula.runtime.fast_launch.recipes import RecipeWriter
from tegula.runtime.specialization import Launch, specialize
from tests.native.test_fast_launch import count_slow_launches, make_scale
from tests.targets import has_gpu

needs_gpu = pytest.mark.skipif(not has_gpu(), reason="needs a GPU")
CONTEXT, STREAM = 77, 99


def enqueue(grid, arguments, maps=b"", spans=(), context=CONTEXT, cluster=1, resident=0):
    """What the driver is asked: the blocks and each parameter's first word. `None` if the launch is refused."""
    asked, count = [], len(arguments) + 3 * bool(resident) + len(maps) // 128

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int64))
    def get_context(answer):
        answer[0] = context
        return 0

    words = ctypes.POINTER(ctypes.POINTER(ctypes.c_int64))

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(LaunchConfig), ctypes.c_int64, words, ctypes.c_void_p)
    def launch(config, function, parameters, extra):
        fixed = function, list(config[0].block), config[0].shared, config[0].stream, extra
        asked.extend([fixed, tuple(config[0].grid), [parameters[number][0] for number in range(count)]])
        return 0

    functions = [ctypes.cast(function, ctypes.c_void_p) for function in (get_context, launch)]
    config = LaunchConfig((0, 0, 0), (128, 1, 1), 512)
    counts = count - len(maps) // 128, len(arguments) + 3, len(maps) // 128, len(spans) // 4
    state = GpuLaunch(config, 5, CONTEXT, *functions, *counts, cluster, resident)
    slots = [*arguments, *grid, STREAM, ctypes.cast(maps, ctypes.c_void_p).value, *spans]
    call = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int] * 3)(enqueue_address())
    status = call(ctypes.addressof(state), (ctypes.c_int64 * len(slots))(*slots), *grid)
    assert bool(status) != bool(asked)
    if asked:
        assert asked[0] == (5, [128, 1, 1], 512, STREAM, None)
        return tuple(asked[1:])


def test_the_driver_gets_arguments_then_the_grid_then_maps():
    maps = b"\x08".ljust(128, b"\0") + b"\x09".ljust(128, b"\0")
    assert enqueue((4, 3, 2), [10, 11]) == ((4, 3, 2), [10, 11])
    assert enqueue((4, 3, 2), [10], maps, cluster=2) == ((8, 3, 2), [10, 8, 9])
    assert enqueue((4, 3, 2), [10], maps, resident=7, cluster=2) == ((14, 1, 1), [10, 4, 3, 2, 8, 9])
    assert enqueue((2, 3, 1), [], resident=7) == ((6, 1, 1), [2, 3, 1])


def test_what_the_slow_path_must_handle_is_refused():
    assert enqueue((1, 1, 1), [], context=0) is None
    assert enqueue((1, 65536, 1), []) is None
    assert enqueue((2**30, 1, 1), [], cluster=2) is None
    assert enqueue((2**30, 2, 1), [], resident=1) is None
    assert enqueue((1, 1, 1), [], spans=(0, 8, 8, 8, 100, 50, 149, 10)) is None
    assert enqueue((1, 1, 1), [], spans=(0, 8, 8, 8, 100, 50, 150, 10))


@needs_gpu
def test_warm_launches_are_native_and_follow_the_stream():
    import torch

    kernel, x = make_scale(), torch.arange(20.0, device="cuda")
    slow, out, graph = count_slow_launches(kernel), torch.zeros_like(x), torch.cuda.CUDAGraph()
    for _ in range(5):
        kernel[(3,)](x, torch.empty_like(x), 20)
    slow.clear()
    with torch.cuda.graph(graph):
        kernel[(3,)](x, out, 20)
    assert not slow and not out.any()
    graph.replay()
    assert out.equal(2 * x)
    with pytest.raises(LaunchError, match="too large"):
        kernel[(1, 70000)](x, out, 20)
    with pytest.raises(LaunchError, match="different devices"):
        kernel[(3,)](x, out.cpu(), 20)


@needs_gpu
def test_each_launch_gets_its_own_tensor_maps_and_variant():
    import torch

    @tegula.jit
    def product(a, b, c, K, stride, SIDE: tl.constexpr):
        at, sums = tl.arange(0, SIDE), tl.zeros((SIDE, SIDE), tl.float32)
        for done in range(0, K, SIDE):
            left = tl.load(a + at[:, None] * stride + (done + at)[None, :], mask=(done + at)[None, :] < K, other=0.0)
            sums = tl.dot(left, b.load([done, 0]), sums)
        tl.store(c + at[:, None] * SIDE + at[None, :], sums)

    slow, kept = count_slow_launches(product), []
    for number, (depth, stride) in enumerate([(128, 128), (256, 256), (128, 0), (192, 256)] * 6):
        a = torch.randint(-3, 4, (64, 256), device="cuda").half().as_strided((64, depth), (stride, 1))
        b, c = torch.randint(-3, 4, (depth, 64), device="cuda").half(), torch.zeros(64, 64, device="cuda")
        if number == 12:
            slow.clear()
        product[(1,)](a, tegula.TensorDescriptor.from_tensor(b, [64, 64]), c, depth, stride, 64)
        assert c.equal(a.float() @ b.float())
        kept += a, b
    assert not slow


class MockDriver:
    """Answers a load's questions, and records each launch: its blocks, its stream and its parameters' bytes."""

    ANSWERS = {"cuCtxGetDevice": 0, "cuCtxGetCurrent": CONTEXT}  # noqa: RUF012

    def __init__(self):
        self.launches, self.sizes = [], {}
        pointer = ctypes.c_void_p
        self.native = {
            "cuCtxGetCurrent": ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(pointer))(self.get_context),
            "cuLaunchKernelEx": ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(LaunchConfig), *[pointer] * 3)(
                lambda config, function, parameters, _: self.record(
                    function, config[0].grid, config[0].stream, parameters
                )
            ),
            "cuLaunchKernel": lambda function, *rest: self.record(function, rest[:3], rest[7], rest[8]),
        }

    def get_context(self, answer):
        answer[0] = CONTEXT
        return 0

    def record(self, function, blocks, stream, parameters):
        addresses = ctypes.cast(parameters, ctypes.POINTER(ctypes.c_void_p))
        values = [ctypes.string_at(addresses[number], size) for number, size in enumerate(self.sizes[function])]
        self.launches.append((function, tuple(blocks), stream, values))
        return 0

    def install(self, monkeypatch):
        def function(executable):
            sizes = [4 if kind.endswith("32") else 8 for kind in executable.parameter_types]
            self.sizes[id(executable)] = sizes + [128] * len(executable.entry.tensor_maps)
            return id(executable)

        monkeypatch.setattr(driver, "function", self.native.__getitem__)
        monkeypatch.setattr(driver, "ask", lambda name, *_, **__: self.ANSWERS.get(name, 4096))
        monkeypatch.setattr(driver, "attribute", lambda *_: 3)
        monkeypatch.setattr(GpuExecutable, "function", function)
        monkeypatch.setattr(GpuExecutable, "origin", lambda _: 4096)
        monkeypatch.setattr(
            GpuExecutable, "encode", lambda _, tensor: hashlib.shake_128(repr(tensor).encode()).digest(128)
        )


def test_recipes_ask_of_the_driver_what_the_python_path_asks(monkeypatch):
    import torch

    monkeypatch.setenv("TEGULA_PTXAS", "driver")
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: STREAM, raising=False)
    mock, kernel, recipes, constants = MockDriver(), products.matmul, [], {"BM": 64, "BN": 64, "BK": 64}
    mock.install(monkeypatch)
    fast = make_launcher(recipes, lambda *_, **__: "slow")

    def problem(side, stride):
        tensors = [torch.zeros(side, side, dtype=torch.float16) for _ in range(3)]
        return ((side // 64) ** 2, 1, 1), [*tensors, side, side, side, stride, 1, side, 1]

    with tegula.target(gpu_backend(90)):
        compiled = kernel.warmup(*problem(128, 128)[1], grid=(1,), **constants)
    executable = compiled.backend.load(compiled.artifact)
    assert executable.entry.tensor_maps and executable.entry.conditions
    for side, stride, is_new in [
        (128, 128, True),
        (256, 256, False),
        (128, -16, True),
        (192, -32, False),
        (64, 64, False),
    ]:
        (grid, arguments), launch = problem(side, stride), Launch()
        specialize("", kernel.params, [*arguments, *constants.values()], launch)
        executable.launch(grid, launch.values, STREAM, [region(*array, True) for array in launch.arrays])
        if is_new:
            assert fast(grid, *arguments, **constants) == "slow"
            writer = RecipeWriter(arguments, constants, HOST)
            writer.add_arguments(kernel.params)
            recipes.append(end_on_gpu(writer, executable, grid, 0, compiled))
        assert fast(lambda _, grid=grid: grid, *arguments, **constants) is compiled
        assert mock.launches[-1] == mock.launches[-2]
    assert len(mock.launches) == 10 and len({launch[0] for launch in mock.launches}) == 2
