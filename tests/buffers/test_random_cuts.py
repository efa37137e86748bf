"""Random kernels give the same results when waits that always pass cut them into segments at random places."""

import random

import pytest

from tegula import ir
from tegula.backends.cpu import backend, buffers
from tests.fuzz import runner
from tests.fuzz.generator import generate


def check_with_cuts(seed, monkeypatch):
    chance = random.Random(seed)

    def sprinkle(block):
        for op in block.ops:
            for inner in op.blocks if not op.isolated else ():
                sprinkle(inner)
        for _ in range(chance.randint(0, 1 + len(block.ops) // 20)):
            block.ops.insert(chance.randint(0, len(block.ops)), ir.ClusterBarrier())

    def place_in_arena(kernel, warps):
        sprinkle(kernel.body)
        buffers.place_in_arena(kernel, warps)

    monkeypatch.setattr(backend, "place_in_arena", place_in_arena)
    monkeypatch.setattr(backend.CpuBackend, "fingerprint", lambda self: "cut")
    return runner.check(generate(seed), "cpu")


@pytest.mark.parametrize("seed", range(500, 512))
def test_cuts_change_no_result(seed, monkeypatch):
    failure = check_with_cuts(seed, monkeypatch)
    assert failure is None, f"{failure}\n{runner.describe(generate(seed))}"
