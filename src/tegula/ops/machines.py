"""Names the vendor and the architecture of a device, which choose overrides and tuning tables."""

from __future__ import annotations

import functools
import platform
from typing import Any, NamedTuple

import torch

from tegula import settings

_NVIDIA_ARCHITECTURES = {7: "volta", 8: "ampere", 9: "hopper", 10: "blackwell", 12: "blackwell"}
_CPU_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


class Machine(NamedTuple):
    vendor: str
    architecture: str
    processors: int  # Multiprocessors, or threads.


chosen_vendor: str | None = None


@functools.cache
def _detect(device: Any) -> Machine:
    if device.type == "cuda":
        facts = torch.cuda.get_device_properties(device)
        return Machine(
            "nvidia", _NVIDIA_ARCHITECTURES.get(facts.major, f"sm_{facts.major}0"), facts.multi_processor_count
        )
    name = platform.machine().lower()
    return Machine("cpu", _CPU_ARCHITECTURES.get(name, name), torch.get_num_threads())


def machine_of(device: Any) -> Machine:
    found = _detect(device)
    profile = settings.vendor() if device.type == "cpu" and settings.vendor() != "nvidia" else ""
    vendor = chosen_vendor or profile or found.vendor
    return found if vendor == found.vendor else Machine(vendor, "", found.processors)
