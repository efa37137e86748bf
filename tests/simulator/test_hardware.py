"""The simulator gives the very bits that an H100 gave."""

import json

import pytest

from tests.simulator.hardware.record import FAMILIES, RECORD, Gpu, digest
from tests.targets import has_gpu


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_the_record(family):
    assert {case.name: digest(case.simulate()) for case in FAMILIES[family]()} == json.loads(RECORD.read_text())[family]


@pytest.mark.parametrize("family", FAMILIES)
def test_matches_this_gpu(family):
    if not has_gpu():
        pytest.skip("needs a GPU")
    import torch

    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs sm_90")
    gpu = Gpu()
    assert [case.name for case in FAMILIES[family]() if gpu.run(case) != case.simulate()] == []
