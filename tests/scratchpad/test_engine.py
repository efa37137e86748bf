"""The host's DMA engine catches misuse, including what a faulty pass would leave."""

import numpy as np
import pytest

import tegula
from tegula import ir
from tegula.backends.cpu.loops.ops import Call
from tegula.backends.hardware import DmaEngine
from tegula.backends.scratchpad import backend, interface
from tegula.backends.scratchpad.engine import POISON, Core, DmaError, Span
from tests.scratchpad.kernels import shift

SPACE = 7


@pytest.fixture
def machine():
    """A core, and the addresses and contents of its scratchpad and of global memory."""
    near, far = np.zeros(64, np.uint8), np.arange(128, dtype=np.uint8)
    dma = DmaEngine(tag_space=SPACE, tags=2, latency=100, bytes_per_cycle=2, cycles_per_row=1)
    return Core(dma, Span(near.ctypes.data, 64)), near.ctypes.data, far.ctypes.data, near, far


def test_data_arrives_at_the_wait_and_time_is_counted(machine):
    core, near, far, scratchpad, _ = machine
    core.start(SPACE, 1, near, far + 50, 4, 2, 8, -10)
    assert scratchpad[:12].tolist() == [POISON] * 4 + [0] * 4 + [POISON] * 4
    core.work(30, 0)
    core.wait(SPACE, 1)
    assert scratchpad[:12].tolist() == [50, 51, 52, 53, 0, 0, 0, 0, 40, 41, 42, 43]
    assert (core.totals.cycles, core.totals.stalled_cycles, core.totals.dma_bytes) == (106, 76, 8)


def test_misuse_is_refused(machine):
    core, near, far, *_ = machine
    core.start(SPACE, 0, near, far, 4, 2, 8, 8)
    core.start(SPACE, 1, near + 4, far, 4, 2, 8, 8)  # The rows interleave, and reads may share.
    for complaint, misuse in {
        "a buffer is read before the wait": lambda: core.touch(near + 11, 1, 0),
        "writes memory before the wait": lambda: core.start(SPACE, 1, far + 9, near + 32, 1, 1, 0, 0),
        "reads memory before the wait": lambda: core.start(SPACE, 1, far + 99, near + 3, 1, 1, 0, 0),
        "does not fit": lambda: core.start(SPACE, 1, near + 60, far, 8, 1, 0, 0),
        "no DMA tag 2": lambda: core.wait(SPACE, 2),
        "in space 1": lambda: core.wait(1, 0),
        "ends before the wait": core.end,
    }.items():
        with pytest.raises(DmaError, match=complaint):
            misuse()


def test_a_launch_raises_if_a_pass_forgets_the_waits(monkeypatch):
    def forget_waits(kernel):
        ir.rewrite(kernel.body, lambda op, _: [] if isinstance(op, Call) and op.name == interface.DMA_WAIT else None)

    class Forgetful(backend.ScratchpadBackend):
        name = "forgetful"

    monkeypatch.setattr(backend, "drop_prefetches", forget_waits)
    x = np.zeros(16, np.int32)
    with tegula.target(Forgetful(dma="all")), pytest.raises(DmaError, match="read before the wait"):
        shift[(1,)](x, x.copy(), 16, 16)
