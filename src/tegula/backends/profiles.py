"""Vendors' profiles: targets that run on the host, and accept only what the vendor's hardware would."""

from __future__ import annotations

from functools import partial

from tegula.backends.cpu.backend import CpuBackend
from tegula.backends.hardware import ALL_DTYPES, Hardware, check_hardware
from tegula.options import Options, Target
from tegula.passes.pipeline import Pass

__all__ = ["HostProfile"]


class HostProfile(CpuBackend):
    """A subclass gives a `name`, the `profile` to enforce, and the `device` that kernels see as their back end."""

    profile: Hardware
    device: str

    def __init__(self) -> None:
        super().__init__()
        self.hardware = self.profile
        self.target = Target(self.device, self.name, self.profile.warp_size)

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {self.profile.fingerprint}"

    def tile_passes(self, options: Options) -> list[Pass]:
        return [partial(check_hardware, hardware=self.hardware), *super().tile_passes(options)]


class MooreThreadsProfile(HostProfile):
    """The MTT S5000, as FlagTree's Triton 3.6 back end describes it. Its shared memory's size is not published."""

    name, device = "mthreads", "musa"
    profile = Hardware(
        name="Moore Threads' hardware",
        warp_size=32,
        dtypes=ALL_DTYPES - {"f64", "f8e4b8", "f8e4b15", "f8e4nv", "f8e5b16"},
        reduction_strategy="shuffles",
        has_clusters=False,
    )
