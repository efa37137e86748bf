"""PyTorch's operators on tegula's kernels. The names in `__all__` are public; the modules that define them are not.

Any other attribute is the ATen operator of that name, run on our kernels: `tegula.ops.add(x, y)`.
"""

from typing import Any

from tegula.ops.activation import call_directly, disable, enable, use
from tegula.ops.broadcasting import pointwise
from tegula.ops.calls import planned
from tegula.ops.dispatch import Log
from tegula.ops.nn.fused import add_rms_norm, fused_cross_entropy, rotary_embedding, silu_and_mul
from tegula.ops.planning import UnsupportedError, launch, require
from tegula.ops.planning import empty as allocate
from tegula.ops.reducing import reduction
from tegula.ops.registry import override

__all__ = [
    "Log",
    "UnsupportedError",
    "add_rms_norm",
    "allocate",
    "disable",
    "enable",
    "fused_cross_entropy",
    "launch",
    "override",
    "planned",
    "pointwise",
    "reduction",
    "require",
    "rotary_embedding",
    "silu_and_mul",
    "use",
]


def __getattr__(name: str) -> Any:
    import torch

    if name.startswith("__") or not hasattr(torch.ops.aten, name):
        raise AttributeError(f"module 'tegula.ops' has no attribute {name!r}")
    globals()[name] = call_directly(name)
    return globals()[name]
