"""Timing and comparing kernels: `triton.testing`, on GPUs and on the CPU. Times are in milliseconds."""

from __future__ import annotations

import functools
import gc
import os
import statistics
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tegula.backends.cuda.host import driver
from tegula.errors import LaunchError
from tegula.runtime import arrays, machines, timing
from tegula.runtime.reports import Benchmark, Mark, perf_report

__all__ = [
    "Benchmark",
    "Mark",
    "assert_close",
    "cublas",
    "cuda_graph_without_gc",
    "cuda_memcheck",
    "do_bench",
    "do_bench_cudagraph",
    "do_bench_cudagraph_proton",
    "do_bench_proton",
    "get_dram_gbps",
    "get_max_simd_tflops",
    "get_max_tensorcore_tflops",
    "nvsmi",
    "perf_report",
    "set_gpu_clock",
]

_SUMMARIES: dict[str, Callable[[list[float]], Any]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
    "all": list,
}


def _summary(quantiles: Sequence[float] | None, return_mode: str) -> Callable[[list[float]], Any]:
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, but is {return_mode!r}")
    if quantiles is None:
        return _SUMMARIES[return_mode]
    if len(quantiles) == 1:
        return lambda times: timing.quantiles_of(times, quantiles)[0]
    return lambda times: timing.quantiles_of(times, quantiles)


def _drop_gradients(tensors: Iterable[Any] | None) -> None:
    for tensor in tensors or ():
        tensor.grad = None


def do_bench(
    fn: Callable[[], object],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Call `fn` for about `warmup` milliseconds, then time its calls for about `rep`.

    With a GPU this is the GPU's time, from a cold L2 cache. Without one, or when a target for host memory is chosen,
    it is the wall clock's. The result is `quantiles` if given, else the min, max, mean, median or all of the times.
    """
    summarize = _summary(quantiles, return_mode)
    return summarize(timing.time_calls(fn, warmup, rep, functools.partial(_drop_gradients, grad_to_none)))


def do_bench_cudagraph(
    fn: Callable[[], object],
    rep: float = 20,
    grad_to_none: Iterable[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """Time `fn` inside a CUDA graph, which leaves out the cost of launching. On the host this is `do_bench`."""
    if timing.timed_device() == arrays.HOST:
        return do_bench(fn, rep / 4, rep, grad_to_none, quantiles, return_mode)
    import torch

    summarize = _summary(quantiles, return_mode)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        count = min(1000, max(1, int(rep / max(do_bench(fn, 1, 5, grad_to_none), 1e-3))))
        with cuda_graph_without_gc(graph):
            for _ in range(count):
                _drop_gradients(grad_to_none)
                fn()
        return summarize([time / count for time in timing.sample(graph.replay, 11)[1:]])


# Triton times these two with its profiler; the arguments and the results are the same.
do_bench_proton = do_bench
do_bench_cudagraph_proton = do_bench_cudagraph


@contextmanager
def cuda_graph_without_gc(*args: Any, **kwargs: Any) -> Iterator[Any]:
    """`torch.cuda.graph`, with the collector paused: freeing a CUDA object would spoil the capture."""
    import torch

    was_enabled = gc.isenabled()
    gc.disable()
    try:
        with torch.cuda.graph(*args, **kwargs) as captured:
            yield captured
    finally:
        if was_enabled:
            gc.enable()


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Fail unless `|x - y| <= atol + rtol * |y|` throughout. A tolerance may be a function of `x`'s dtype."""
    import numpy as np

    def as_numbers(value: Any) -> Any:
        if arrays.is_torch_tensor(value):
            value = value.detach().cpu()
            return (value.double() if value.is_floating_point() else value).numpy()
        value = np.asarray(value)
        return value.astype(np.float64) if value.dtype.kind == "V" else value

    atol, rtol = (each(getattr(x, "dtype", None)) if callable(each) else each for each in (atol, rtol))
    atol, rtol = 1e-2 if atol is None else atol, rtol or 0.0
    np.testing.assert_allclose(as_numbers(x), as_numbers(y), rtol=rtol, atol=atol, equal_nan=True, err_msg=err_msg)


def cuda_memcheck(**target_kwargs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Run a test with bounds checks (`TEGULA_CHECK=1`) whenever it is called with these keyword arguments."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def checked(*args: Any, **kwargs: Any) -> Any:
            from unittest.mock import patch

            with patch.dict(os.environ, {"TEGULA_CHECK": "1"} if target_kwargs.items() <= kwargs.items() else {}):
                return test(*args, **kwargs)

        return checked

    return decorate


def cublas() -> Any:
    """Triton binds cuBLAS for its tests to compare with. tegula has no such binding."""
    raise LaunchError("tegula has no binding of cuBLAS\nhint: torch.matmul calls cuBLAS on CUDA tensors")


def _nvidia_smi(*arguments: str) -> str:
    try:
        return subprocess.run(["nvidia-smi", "-i", "0", *arguments], capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise LaunchError("nvidia-smi is not on PATH; it comes with NVIDIA's driver") from None
    except subprocess.CalledProcessError as error:
        raise LaunchError(f"nvidia-smi failed: {(error.stderr or error.stdout).strip()}") from None


def nvsmi(attrs: Sequence[str]) -> list[int]:
    """Whole-number properties of the first GPU, by `nvidia-smi`'s names, such as "clocks.max.sm"."""
    answer = _nvidia_smi(f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits")
    return [int(field) for field in answer.split(",")]


@contextmanager
def set_gpu_clock(ref_sm_clock: int = 1350, ref_mem_clock: int = 1215) -> Iterator[tuple[float, float]]:
    """Lock the first GPU's clocks, in MHz, and give its peak float16 TFLOP/s and GB/s. This needs root."""
    try:
        _nvidia_smi(f"--lock-gpu-clocks={ref_sm_clock},{ref_sm_clock}")
        _nvidia_smi(f"--lock-memory-clocks={ref_mem_clock},{ref_mem_clock}")
        bandwidth = get_dram_gbps(0) * ref_mem_clock * 1e3 / machines.properties(0)["mem_clock_rate"]
        yield get_max_tensorcore_tflops("float16", ref_sm_clock * 1e3, 0), bandwidth
    finally:
        _nvidia_smi("--reset-gpu-clocks")
        _nvidia_smi("--reset-memory-clocks")


def _gpu(device: Any) -> int:
    index = getattr(device, "index", device)
    return driver.current_device() if index is None else index


def get_dram_gbps(device: Any = None) -> float:
    """A GPU's peak memory bandwidth in GB/s. Its memory moves data on both edges of the clock."""
    sizes = machines.properties(_gpu(device))
    return 2 * sizes["mem_clock_rate"] * 1e3 * sizes["mem_bus_width"] / 8 / 1e9


def get_max_tensorcore_tflops(dtype: Any, clock_rate: float, device: Any = None) -> float:
    """A GPU's peak dense TFLOP/s on its tensor cores, at `clock_rate` kHz."""
    gpu = _gpu(device)
    float16_per_clock = {80: 2048, 90: 4096, 100: 8192}.get(driver.capability(gpu), 1024)  # Of one multiprocessor.
    return _tflops(gpu, clock_rate, float16_per_clock * 2 / arrays.ELEMENT_SIZES[arrays.element_name(dtype)])


def get_max_simd_tflops(dtype: Any, clock_rate: float, device: Any = None) -> float:
    """A GPU's peak TFLOP/s outside its tensor cores, at `clock_rate` kHz."""
    gpu = _gpu(device)
    float32_per_clock = 128 if driver.capability(gpu) <= 80 else 256
    return _tflops(gpu, clock_rate, float32_per_clock * 4 / max(2, arrays.ELEMENT_SIZES[arrays.element_name(dtype)]))


def _tflops(gpu: int, kilohertz: float, per_clock: float) -> float:
    return machines.properties(gpu)["multiprocessor_count"] * kilohertz * 1e3 * per_clock / 1e12
