"""The IR's number formats, text form and rules."""

from pathlib import Path

import numpy as np
import pytest

from tegula import ir
from tegula.backends.base import Region
from tegula.ir.evaluator.grid import run_grid

SAVED = Path(__file__).with_name("format_1.tegula").read_text()


@pytest.mark.parametrize("dtype", [ir.f16, ir.bf16, ir.f32], ids=str)
def test_constants_round_as_numpy_does(dtype):
    bits = np.random.default_rng(0).integers(0, 2**32, 4000, np.uint32)
    ties = (bits & 0xFFFF0000 | 0x8000, bits & 0xFFFFE000 | 0x1000)
    edges = np.array([0.0, -0.0, 65519.9, 65520, 2**-25, 1.1 * 2**-25, np.inf], np.float32)
    with np.errstate(all="ignore"):
        numbers = np.concatenate([np.concatenate([bits, *ties]).view(np.float32), edges])
        numbers = numbers.astype(np.float64) * (1 + 2**-24 if dtype is ir.f32 else 1)
        want = numbers.astype(dtype.numpy).astype(np.float64)
    assert [repr(dtype.fit(number)) for number in numbers.tolist()] == list(map(repr, want.tolist()))


def test_text_of_format_1_reads_prints_and_runs():
    kernel = ir.parse_kernel(SAVED)
    assert ir.format_kernel(ir.clone_kernel(kernel)) == SAVED
    x = np.arange(8, dtype=np.float32)
    run_grid(kernel, (1, 1, 1), [x.ctypes.data, 3], [Region("x", x.ctypes.data, x.nbytes, True)])
    assert x.tolist() == [8 * value + 28 for value in range(8)]


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("tegula.ir 1", "tegula.ir 2", "format 2"),
        ("arange 0, 8 : i32[8]", "arange 0, 8 : i32[4]", "a result should be"),
        ("add_pointer %3, %2", "add_pointer %2, %3", "not a pointer"),
        ('binary "add", %10, %10', 'binary "xor", %10, %10', "wrong element type"),
        ("store %4, %17", "store %4, %11", "not defined here"),
        ("store %4, %17", "stow %4, %17", "line 22: unknown op 'stow'"),
    ],
)
def test_broken_text_is_refused(old, new, message):
    assert old in SAVED
    with pytest.raises(ir.ParseError, match=message):
        ir.parse_kernel(SAVED.replace(old, new))
