"""Functions of elements that need statistics of their rows, such as softmax and the norms.

Rows that fit in a tile take one launch. Otherwise each statistic is a reduction, and the function a last pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tegula
import tegula.language as tl
from tegula.ops.dtypes import computing_type
from tegula.ops.elements import gather_operands, launch_map, map_elements
from tegula.ops.geometry import collapse, memory_order
from tegula.ops.operands import LIVE
from tegula.ops.planning import Tensor, Tile, empty
from tegula.ops.reducing import Fold, reduce_elements, reduced_shape
from tegula.ops.tuning import TABLES, Table, tuned

Stage = tuple[str, Callable[..., Any]]
_FOLDS: dict[str, tuple[Any, Any, float]] = {
    "sum": (lambda x, y: x + y, tl.sum, 0.0),
    "max": (lambda x, y: tl.maximum(x, y), tl.max, -math.inf),
}


class RowFunction:
    """Each stage is "sum" or "max", and gives the values to fold. Stages and `final` take the inputs, and then the
    statistics so far. `final` gives the outputs, each of which has an element for every element or for every row."""

    def __init__(self, *stages: Stage, final: Callable[..., Any]) -> None:
        self._stages, self._final = stages, final
        self._folds = [Fold(_FOLDS[kind][0], function) for kind, function in stages]

    def _fused(self, live: Tile, *values: Tile) -> Any:
        for kind, function in self._stages:
            _, fold, neutral = _FOLDS[kind]
            values += (fold(tl.where(live, function(*values), neutral), 1, keep_dims=True),)
        return self._final(*values)

    def __call__(self, outputs: Sequence[Tensor], inputs: Sequence[Any], axes: Sequence[int]) -> None:
        """The first output has the whole shape, and a row spans `axes` of it."""
        shape, settings = outputs[0].shape, tuned("rows")
        if not outputs[0].numel():
            return
        operands = gather_operands(outputs, [LIVE, *inputs], shape)
        order, single = memory_order(shape, operands.strides), [(1, [1] * len(operands.strides))]
        along, across = (
            collapse(shape, operands.strides, (axis for axis in order if (axis in axes) == wanted)) or single
            for wanted in (True, False)
        )
        is_strided = across[-1][1][0] == 1 < along[-1][1][0]
        columns = max(tegula.next_power_of_2(along[-1][0]), 16)
        rows = max(settings["elements"] // columns, 16 if is_strided else 1)
        if len(along) == 1 and rows * columns <= settings["most"]:
            launch_map(self._fused, operands, across + along, (rows, columns), min(max(rows * columns // 512, 4), 16))
            return
        dtype = computing_type(next(x.dtype for x in inputs if isinstance(x, Tensor)))
        dtype = torch.promote_types(dtype, computing_type(outputs[0].dtype))
        for fold, (kind, _) in zip(self._folds, self._stages):
            statistic = empty(reduced_shape(shape, axes, True), dtype)
            reduce_elements(fold, [(dtype, _FOLDS[kind][2])], [statistic], inputs, shape, axes)
            inputs = [*inputs, statistic]
        map_elements(self._final, outputs, *inputs)


def _workload(device: Any) -> Callable[[], object]:
    narrow, wide = torch.ones(32768, 128, device=device), torch.ones(1024, 4096, device=device)
    return lambda: (narrow.softmax(1), wide.softmax(1))


TABLES["rows"] = Table(
    {"cpu": {"elements": 1024, "most": 1 << 17}, "cuda": {"elements": 1024, "most": 1 << 14}},
    lambda device: [{"elements": elements} for elements in (512, 1024, 2048, 4096)],
    _workload,
)
