"""Gives FlagGems, which knows only accelerators, a device that is the CPU."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any

from tegula.compat.activation import replace_triton

_ASKING_TORCH_CUDA = ("_nvidia.heuristics_config_utils", "flag_gems.ops.group_gemm")
"""These go past FlagGems' own device to count multiprocessors. PyTorch itself must not see a GPU that is not there."""


class _TorchOnHost:
    """`torch`, with the host as its `cuda`."""

    def __init__(self, host: SimpleNamespace) -> None:
        self.cuda = host

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules["torch"], name)


class _Generator:
    """A Philox state as CUDA's generators give it: a seed and an offset.

    Each use draws a new seed from PyTorch's CPU generator, so `torch.manual_seed` works, and no offset need be kept.
    """

    def get_state(self) -> Any:
        import torch

        return torch.tensor([int(torch.randint(2**62, ())), 0]).view(torch.uint8)

    def set_state(self, state: Any) -> None:
        pass


def _host_as_device() -> SimpleNamespace:
    """The part of `torch.cuda` that FlagGems uses. It says Hopper, for which FlagGems offers float8."""
    from tegula.runtime import machines, targets
    from tegula.runtime.arrays import HOST

    def properties(device: object = None) -> SimpleNamespace:
        sizes = machines.properties(HOST)
        return SimpleNamespace(
            name=f"tegula {targets.host_backend().target.arch}",
            major=9,
            minor=0,
            multi_processor_count=sizes["multiprocessor_count"],
            shared_memory_per_block_optin=sizes["max_shared_mem"],
            L2_cache_size=1 << 20,
            warp_size=32,
        )

    return SimpleNamespace(
        device=nullcontext,
        device_count=lambda: 1,
        current_device=lambda: 0,
        is_available=lambda: True,
        synchronize=lambda device=None: None,
        default_generators=(_Generator(),),
        get_device_properties=properties,
        get_device_name=lambda device=None: properties().name,
        get_device_capability=lambda device=None: (9, 0),
    )


def import_flag_gems_for_cpu() -> ModuleType:
    """Import FlagGems so that its operators take CPU tensors, and return it. It must not be imported yet."""
    from unittest.mock import patch

    replace_triton()
    if loaded := sys.modules.get("flag_gems"):
        if loaded.device != "cpu":
            raise RuntimeError(f"FlagGems is already imported for {loaded.device}, and it keeps its first device")
        return loaded
    spec = importlib.util.find_spec("flag_gems")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("FlagGems is not installed\nhint: pip install --no-deps flag-gems", name="flag_gems")
    import torch

    host = _host_as_device()
    # FlagGems reads a vendor's description from a top-level module. NVIDIA's has no operators in place of the general.
    sys.path.append(os.path.join(os.path.dirname(spec.origin), "runtime", "backend"))
    vendor = importlib.import_module("_nvidia")
    vendor.vendor_info.device_name = "cpu"
    del vendor.ARCH_MAP
    import torch._dynamo  # It must see the real `torch.cpu`, which is replaced for the length of FlagGems' import.

    with patch.dict(os.environ, GEMS_VENDOR="nvidia"), patch.object(torch, "cpu", host):
        flag_gems = importlib.import_module("flag_gems")
    for name in _ASKING_TORCH_CUDA:
        vars(importlib.import_module(name))["torch"] = _TorchOnHost(host)
    return flag_gems
