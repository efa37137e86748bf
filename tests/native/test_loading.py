"""Code is made for the right processor, gets its arguments and helpers, and is freed."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest

from tegula import ir
from tegula.backends import native
from tegula.backends.native import scheduler, system
from tegula.backends.native.processor import FEATURE_SETS
from tegula.errors import LaunchError, TritonError
from tests.native.programs import POINTER, argument, build, can_run, count_visit, launch, load


def test_the_setting_names_a_processor(monkeypatch):
    monkeypatch.setenv("TEGULA_CPU", "Haswell")
    assert (native.current_processor().name, native.current_processor().vector_bytes) == ("avx2", 32)
    monkeypatch.setenv("TEGULA_CPU", "pentium9")
    with pytest.raises(TritonError, match=r"'pentium9'.*\nhint: .*avx512"):
        native.current_processor()
    monkeypatch.delenv("TEGULA_CPU")
    assert native.current_processor() is native.host_processor()


def test_each_feature_set_has_its_own_fingerprint():
    assert len({processor.fingerprint for processor in FEATURE_SETS}) == len(FEATURE_SETS)


def test_code_for_another_processor_is_refused():
    other = next(processor for processor in FEATURE_SETS if not can_run(processor.name))
    with pytest.raises(LaunchError, match=f"compiled for {other.name}, but this processor .* lacks"):
        native.NativeExecutable(build(count_visit, processor=other))


@pytest.mark.parametrize("name", ["x86-64", "neon"])
def test_the_scheduler_compiles_for_each_architecture(name, monkeypatch):
    processor = native.named_processor(name)
    monkeypatch.setattr(system, "host_processor", lambda: processor)
    assert "sched_yield" in native.compile_assembly(str(scheduler.scheduler_module()), processor, level=0)


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [
        (ir.i8, -3, -3),
        (ir.i32, -(2**31), -(2**31)),
        (ir.u64, 2**64 - 1, 2**64 - 1),
        (ir.u32, -1, 2**32 - 1),
        (ir.f32, 0.1, np.float32(0.1)),
        (ir.f32, -1e300, -np.inf),
        (ir.f64, 0.1, 0.1),
    ],
)
def test_arguments_arrive(dtype, given, expected):
    def copy(f):
        f.store(argument(f, 1, f"i{dtype.bits}"), argument(f, 0))

    result = np.zeros(1, dtype.numpy)
    launch(load(copy, [POINTER, dtype]), (1,), result, given)
    assert result[0] == expected


def convert_on_baseline(values, source, target, dtype):
    def convert(f):
        with f.loop(0, len(values)) as loop:
            value = f.load(source, f.offset(argument(f, 0), loop.index, source))
            converted = f.cast("fptrunc" if target == "half" else "fpext", value, target)
            f.store(converted, f.offset(argument(f, 1), loop.index, target))

    result = np.zeros(len(values), dtype)
    launch(load(convert, [POINTER] * 2, native.named_processor("x86-64")), (1,), values, result)
    with np.errstate(all="ignore"):
        expected = values.astype(dtype)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))


@pytest.mark.skipif(not can_run("x86-64"), reason="needs an x86 host")
def test_float16_converts_without_instructions_for_it():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    convert_on_baseline(halves, "half", "float", np.float32)
    finite = np.append(halves[:0x7C00].astype(np.float64), [65536.0, 1e30])
    for name, dtype in (("float", np.float32), ("double", np.float64)):
        ties = ((finite[:-1] + finite[1:]) / 2).astype(dtype)
        hard = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan]])
        convert_on_baseline(np.concatenate([hard, -hard]).astype(dtype), name, "half", np.float16)


def test_the_math_library_is_linked():
    def tangent(f):
        f.store(f.call("double", "tan", f.load("double", argument(f, 0))), argument(f, 0))

    value = np.array([0.5])
    launch(load(tangent), (1,), value)
    assert value[0] == pytest.approx(np.tan(0.5), rel=1e-15)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_dropped_kernels_free_their_code():
    def executable_bytes():
        spans = [
            line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines() if " r-x" in line
        ]
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    artifact = build(count_visit, sites=[native.PrintSite("")])
    native.NativeExecutable(artifact)
    gc.collect()
    before = executable_bytes()
    kernels = [native.NativeExecutable(artifact) for _ in range(50)]
    assert executable_bytes() >= before + 50 * 4096
    kernels.clear()
    assert executable_bytes() == before
