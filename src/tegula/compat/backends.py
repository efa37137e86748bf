"""`triton.backends`, and the back-end objects that Inductor hashes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tegula.compat.driver import CpuDriver, CudaDriver, DriverBase
from tegula.compat.internals import mangle_type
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

    # PyTorch calls the rest on its way to `ASTSource.make_ir`, which needs nothing from them.

    def load_dialects(self, context: object) -> None:
        pass

    def get_codegen_implementation(self, options: Options) -> dict[str, Any]:
        return {}

    def get_module_map(self) -> dict[str, Any]:
        return {}


def native_specialize_impl(backend: object, arg: Any, *flags: bool) -> tuple[Any, None]:
    """An argument's type, and no fact about its value: what a kernel writes to does not depend on alignment."""
    return mangle_type(arg), None


class Backend(NamedTuple):
    compiler: type[BaseBackend]
    driver: type[DriverBase]


backends = {"nvidia": Backend(BaseBackend, CudaDriver), "cpu": Backend(BaseBackend, CpuDriver)}


def make_backend(target: Target) -> BaseBackend:
    return BaseBackend(target)
