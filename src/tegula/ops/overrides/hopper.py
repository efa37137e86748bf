"""Large 16-bit products on Hopper, whose tensor cores need wider tiles than the generic ones."""

from __future__ import annotations

from typing import Any

import torch

from tegula.ops.nn.matmul import ladder_table, product
from tegula.ops.planning import Tensor
from tegula.ops.registry import override
from tegula.ops.tuning import TABLES

_WHERE: dict[str, Any] = {"architecture": "hopper", "devices": ("cuda",), "dtypes": (torch.float16, torch.bfloat16)}
_TABLE = "hopper_matmul"

TABLES[_TABLE] = ladder_table(
    {"cuda": {"ladder": [[128, 256, 64, 8, 3], [128, 128, 64, 8, 4], [64, 64, 64, 4, 4], [16, 32, 128, 4, 4]]}},
    {"cuda": [[128, 256, 64, 8, 4], [256, 128, 64, 8, 3], [128, 128, 64, 4, 4], [128, 128, 128, 8, 3]]},
    torch.float16,
)


@override("mm", **_WHERE)
def mm(left: Tensor, right: Tensor) -> Tensor:
    return product(2, None, left, right, table=_TABLE)


@override("addmm", **_WHERE)
def addmm(addend: Tensor, left: Tensor, right: Tensor, beta: Any, alpha: Any) -> Tensor:
    return product(2, addend, left, right, beta, alpha, _TABLE)
