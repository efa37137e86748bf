"""The native launcher does exactly what the Python path does."""

import functools
import gc
import random
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.backends import native
from tegula.backends.base import Backend
from tegula.backends.native.text import Operand
from tegula.errors import LaunchError
from tegula.runtime import fast_launch
from tests.native.programs import argument, build

RECORD = np.zeros(64, np.int64)
SCALE = tl.constexpr(2)


@functools.cache
def recording_artifact(types):
    def record(f):
        start = Operand("ptr", f"inttoptr (i64 {RECORD.ctypes.data} to ptr)")
        f.store(f.load("<3 x i32>", f["launch"]), start)
        for index, element in enumerate(types):
            f.store(argument(f, index, f"i{8 * element.size}"), f.offset(start, 2 + index, "i64"))

    return build(record, types)


class Recorder(Backend):
    """Its kernels write their grid and arguments to `RECORD`."""

    name, target = "recorder", tegula.Target("cpu", "recorder", 1)

    def fingerprint(self):
        return f"recorder at {RECORD.ctypes.data}"

    def compile(self, kernel, options):
        return recording_artifact(tuple(value.element for value in kernel.body.arguments))

    def load(self, artifact):
        return native.NativeExecutable(artifact)


def count_slow_launches(kernel):
    """A list that grows with each launch that takes the Python path."""
    slow = []

    def counted(*args, **kwargs):
        slow.append(None)
        return kernel._launch(*args, **kwargs)

    kernel._fast = fast_launch.FastLauncher(counted)
    return slow


def outcome(launcher, *args, **kwargs):
    RECORD[:] = 0
    try:
        return launcher(*args, **kwargs), RECORD.tolist()
    except Exception as error:
        return type(error), str(error)


def make_scale():
    @tegula.jit
    def scale(x, out, n, BLOCK: tl.constexpr = 8):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.device_assert(n > 0, "nothing to do")
        tl.store(out + at, tl.load(x + at, mask=at < n) * SCALE, mask=at < n)

    return scale


@pytest.fixture
def warm():
    """A kernel that the launcher has learnt, with its arguments and its list of slow launches."""
    kernel, x, out = make_scale(), np.arange(20, dtype=np.float32), np.zeros(20, np.float32)
    slow = count_slow_launches(kernel)
    with tegula.target("cpu"):
        for _ in range(fast_launch.FIRST_LESSON + 2):
            kernel[(3,)](x, out, 20)
        assert len(slow) == fast_launch.FIRST_LESSON
        slow.clear()
        yield kernel, x, out, slow


def interesting_values():
    import torch

    floats, tensor, frozen = np.zeros(64, np.float32), torch.zeros(64), np.zeros(64, np.float32)
    frozen.flags.writeable = False
    matrix = tensor.view(4, 16)
    broken = tegula.TensorDescriptor.from_tensor(matrix, [2, 8])
    broken.strides = [3, 1]
    return [
        [0, 1, 2, -1, 16, 17, -32, 2**31 - 1, 2**31, -(2**31), -(2**31) - 16, 2**40 + 1, 2**63, 2**64, True, False],
        [1, 16, 1.0, np.int64(1), np.int64(48), np.int32(5), np.True_, None, "text"],
        [0.0, -0.0, 1.5, -1.0, 1e300, float("nan"), np.float32(2.5), 3],
        [floats, floats[4:], floats[1:], floats[::2], floats[::-1], floats.view(np.int32), floats.view(">f4"), frozen],
        [
            floats.view(ml_dtypes.bfloat16),
            floats.view(np.uint8)[1:-3].view(np.float32),
            floats[:0],
            floats.reshape(8, 8).T,
        ],
        [
            tensor,
            tensor[4:],
            tensor[1:],
            tensor.view(torch.int32),
            torch.nn.Parameter(tensor),
            tensor.to("meta"),
            floats,
        ],
        [
            (1, 2),
            (16, 2),
            (3, 5),
            [3, 5],
            (3, 5, 7),
            (floats, 3),
            (floats[1:], 3),
            (3, None),
            (),
            tl.float32,
            tl.float16,
        ],
        [broken, *(tegula.TensorDescriptor.from_tensor(matrix[top:], [2, side]) for top in (0, 1) for side in (8, 16))],
    ]


def test_it_agrees_with_the_python_path_on_any_call():
    @tegula.jit(do_not_specialize=["loose"], do_not_specialize_on_alignment=["unaligned"])
    def anything(plain, loose=3, unaligned=5, short: tl.int16 = 7, wide: tl.float64 = 0.5, FIXED: tl.constexpr = 4):
        pass

    choose, slow, calls = random.Random(0).choice, count_slow_launches(anything), 0
    grids = [(2,), (2,), [1, 3], (2, 3, np.int64(4)), (0,), (-1,), (1, 1, 1, 1), (2**31,), (1.0,), 3, None]
    grids.append(lambda named: (len(named), 1 + list(named).index("FIXED"), 1 + (named["loose"] is None)))
    with tegula.target(Recorder()):
        for values in interesting_values():
            for name in anything.arg_names:
                anything._fast.forget()
                for _ in range(80):
                    grid, keywords = choose(grids), {name: choose(values), **choose([{}, {}, {"num_warps": 2}])}
                    args = [] if name == "plain" and choose([True, False]) else [keywords.pop("plain", 9)]
                    fast = outcome(anything[grid], *args, **keywords)
                    expected = outcome(anything.run, *args, grid=grid, **keywords)
                    assert fast == expected, (grid, args, keywords)
                    calls += not isinstance(fast[0], type)
    assert calls > 1000 and len(slow) < 8 * 6 * 80 - 400


def test_new_values_of_a_learnt_form_stay_native(warm):
    kernel, x, out, slow = warm
    other = x + 1
    kernel[lambda named: (tegula.cdiv(named["n"], named["BLOCK"]),)](other, out, 19)
    assert out.tolist() == [*(2 * other[:19]), 38] and not slow


def test_a_grid_function_is_called_once_and_may_fail(warm):
    kernel, x, out, _ = warm
    calls = []
    kernel[lambda named: calls.append(named) or (0,)](x, out, 20)
    assert len(calls) == 1
    with pytest.raises(KeyError, match="missing"):
        kernel[lambda named: named["missing"]](x, out, 20)


def test_a_read_only_array_is_still_refused(warm):
    kernel, x, out, _ = warm
    out.flags.writeable = False
    with pytest.raises(LaunchError, match=r"'out' .* is read-only"):
        kernel[(3,)](x, out, 20)


def test_it_notices_a_changed_global(warm, monkeypatch):
    kernel, x, out, _ = warm
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(5))
    kernel[(3,)](x, out, 20)
    assert out.tolist() == (5 * x).tolist()


def test_it_notices_targets_hooks_and_settings(warm, monkeypatch):
    kernel, x, out, slow = warm
    with tegula.target("interpreter"):
        assert kernel[(3,)](x, out, 20).backend_name == "interpreter"
    monkeypatch.setenv("TEGULA_NUM_THREADS", "7")
    kernel[(3,)](x, out, 20)
    assert len(slow) == 2 and native.threads.TEAM.limit == 7
    heard = []
    with tegula.knobs.runtime.scope():
        tegula.knobs.runtime.launch_enter_hook = heard.append
        for _ in range(5):
            kernel[(3,)](x, out, 20)
    assert len(heard) == 5


def test_a_failed_assertion_is_raised(warm):
    kernel, x, out, slow = warm
    for _ in range(3):
        kernel[(3,)](x, out, 20, debug=True)
    slow.clear()
    with pytest.raises(LaunchError, match="nothing to do"):
        kernel[(3,)](x, out, -3, debug=True)
    assert not slow


def test_threads_launch_while_recipes_change(warm):
    kernel, x, _, _ = warm

    def work(number):
        out = np.zeros(20, np.float32)
        with tegula.target("cpu"):
            kernel[(3,)](x, out, 1 + number % 20)
        if number % 50 == 0:
            kernel._fast.forget()
        return out.sum() == 2 * x[: 1 + number % 20].sum()

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(work, range(2000)))


def test_a_million_launches_leak_nothing(warm):
    kernel, x, out, slow = warm
    grid, compiled = (3,), kernel[(3,)](x, out, 20)
    watched = x, out, grid, compiled, x.dtype, kernel._fast._recipes[0]
    counts, blocks = [sys.getrefcount(item) for item in watched], sys.getallocatedblocks()
    for _ in range(1_000_000):
        kernel[grid](x, out, 20)
    assert [sys.getrefcount(item) for item in watched] == counts and not slow
    assert sys.getallocatedblocks() - blocks < 1000

    tracemalloc.start()
    for n in range(5000):  # Grid functions, near misses and the way back to the slow path.
        kernel[lambda named: (named["n"] % 2,)](x, out, 10 + n % 4)
        if n == 100:
            before = tracemalloc.get_traced_memory()[0]
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert growth < 100_000


def test_a_dropped_kernel_is_freed():
    kernel, x = make_scale(), np.ones(8, np.float32)
    with tegula.target("cpu"):
        executable = weakref.ref([kernel[(1,)](x, x, 8) for _ in range(5)][-1].module)
    del kernel
    gc.collect()
    assert executable() is None
