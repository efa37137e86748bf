"""`triton.backends`, and the back-end objects that Inductor hashes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tegula.compat.driver import CpuDriver, CudaDriver, DriverBase
from tegula.options import Options, Target
from tegula.runtime import targets
from tegula.runtime.launch_options import parse_options

GPUTarget = Target


class BaseBackend:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.binary_ext = "cubin" if target.backend == "cuda" else "object"

    def hash(self) -> str:
        return f"{self.target}-{targets.backend_for_target(self.target).fingerprint()}"

    def parse_options(self, options: Mapping[str, Any]) -> Options:
        return parse_options(options)


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: type[DriverBase]


backends = {"nvidia": Backend(BaseBackend, CudaDriver), "cpu": Backend(BaseBackend, CpuDriver)}


def make_backend(target: Target) -> BaseBackend:
    return BaseBackend(target)
