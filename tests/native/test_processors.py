"""Whole kernels give right results on other feature sets than the host's, and on Arm."""

import pytest

import tegula
from tegula.backends import native
from tegula.backends.cpu.backend import CpuBackend
from tests.native.emulation import QEMU, QemuExecutable
from tests.native.programs import can_run
from tests.native.workloads import WORKLOADS, check_workload


class EmulatedArm(CpuBackend):
    name = "emulated"

    def load(self, artifact):
        return QemuExecutable(artifact)


@pytest.mark.parametrize("processor", ["x86-64", "avx2"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_named_feature_set(name, processor, monkeypatch):
    if not can_run(processor):
        pytest.skip(f"the host lacks {processor}")
    monkeypatch.setenv("TEGULA_CPU", processor)
    check_workload(name, "cpu")


@pytest.mark.skipif(not QEMU, reason="needs qemu-aarch64")
@pytest.mark.parametrize("name", WORKLOADS)
def test_arm_under_qemu(name):
    with tegula.target(EmulatedArm(native.named_processor("neon"))):
        check_workload(name, "cpu")
