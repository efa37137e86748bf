"""Checks a workload against PyTorch, then times the two side by side."""

import contextlib
import ctypes
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch


class Launch:
    """`kernel[grid](*arguments, **options)`, kept apart so that compiling can be timed alone."""

    def __init__(self, kernel, grid, *arguments, **options):
        self.kernel, self.grid, self.arguments, self.options = kernel, grid, arguments, options

    def compile(self):
        self.kernel.warmup(*self.arguments, grid=self.grid, **self.options)

    def run(self):
        self.kernel[self.grid](*self.arguments, **self.options)


@dataclass
class Workload:
    launches: list[Launch]  # They fill `out`.
    out: torch.Tensor
    reference: Callable  # The same job in eager PyTorch. It gives a tensor, or the slices of one.
    flops: float = 0.0
    in_numpy: Callable | None = None  # On some processors NumPy's library is the faster one.

    def run(self):
        for launch in self.launches:
            launch.run()


def keep_freed_memory():
    """Otherwise PyTorch pays for page faults in each new output, which our kernels are spared."""
    with contextlib.suppress(AttributeError, OSError, TypeError):  # Only glibc has `mallopt`.
        libc = ctypes.CDLL(None)
        libc.mallopt(-4, 0)  # M_MMAP_MAX
        libc.mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD


def wall_seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def gpu_seconds(call):
    """With a cold L2. Clearing it also keeps the GPU busy while the host queues the call."""
    torch.empty(1 << 28, dtype=torch.int8, device="cuda").zero_()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def measure(work, device):
    work.out.fill_(float("nan"))
    compiling = sum(wall_seconds(launch.compile) for launch in work.launches)
    first_call = compiling + wall_seconds(work.run)
    start = time.perf_counter()
    expected = work.reference()
    torch_first_call = time.perf_counter() - start
    expected = (expected if torch.is_tensor(expected) else torch.stack(expected)).double()
    error = ((work.out.double() - expected).norm() / expected.norm()).item()
    sample = wall_seconds if device == "cpu" else gpu_seconds
    calls = {"kernel_s": work.run, "torch_s": work.reference, **({"numpy_s": work.in_numpy} if work.in_numpy else {})}
    samples = {key: [] for key in calls}
    for _ in range(3):  # In runs, so that one side's idle threads do not slow the other.
        for key, call in calls.items():
            time.sleep(0.01 if device != "cpu" else 0.3 if work.in_numpy else 0.05)  # NumPy's threads spin longer.
            samples[key] += [sample(call) for _ in range(9)][2:]
    is_narrow = work.out.dtype != torch.float32 or device != "cpu"
    return {
        "right": error < (1e-2 if is_narrow else 1e-5),
        "error": error,
        "compile_s": compiling,
        "first_call_s": first_call,
        "torch_first_call_s": torch_first_call,
        **{key: statistics.median(times) for key, times in samples.items()},
        "flops": work.flops,
    }


def host_seconds(calls, device):
    """The host's time for one warm call of each. They take turns, so that noise falls on all."""

    def repeat(call):
        for _ in range(500):
            call()

    samples = {key: [] for key in calls}
    for _ in range(15):
        for key, call in calls.items():
            if device == "cuda":
                torch.cuda.synchronize()
            samples[key].append(wall_seconds(partial(repeat, call)) / 500)
    return {key: statistics.median(times) for key, times in samples.items()}
