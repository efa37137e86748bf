"""Operators for Moore Threads devices, which have no `float64`."""

from __future__ import annotations

from typing import Any

import torch

import tegula
import tegula.language as tl
from tegula.ops.dtypes import FLOATS
from tegula.ops.geometry import needs_wide_indices
from tegula.ops.library.factories import empty_range
from tegula.ops.planning import Tensor, Tile, constexpr, launch
from tegula.ops.registry import override

_TYPES = {torch.float16, torch.bfloat16, torch.float32, torch.int32, torch.int64}


@tegula.autotune(
    [tegula.Config({"block": block}, num_warps=warps) for block, warps in ((256, 4), (1024, 4), (4096, 8))],
    key=["magnitude"],
)
@tegula.jit(do_not_specialize=["start", "step", "count", "magnitude"])
def arange_kernel(
    out: Tile, start: Tile, step: Tile, count: Tile, magnitude: Tile, wide: constexpr, block: constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64 if wide else tl.int32) * block + tl.arange(0, block)
    kind: constexpr = tl.float32 if out.dtype.element_ty.is_floating() else tl.int64
    tl.store(out + index, start.to(kind) + index.to(kind) * step.to(kind), index < count)


@override("arange.start_step", vendor="mthreads", dtypes=_TYPES)
def arange(start: Any, end: Any, step: Any, dtype: Any, *options: Any) -> Tensor:
    """It is tuned once for each power of 256 elements."""
    out, _ = empty_range(start, end, step, dtype)
    count, number = len(out), float if out.dtype in FLOATS else int
    if count:
        arguments = out, number(start), number(step), count, count.bit_length() // 8, needs_wide_indices(out)
        launch(arange_kernel, lambda settings: (tegula.cdiv(count, settings["block"]),), *arguments)
    return out


@override("arange", vendor="mthreads", dtypes=_TYPES)
def arange_to(end: Any, *options: Any) -> Tensor:
    return arange(0, end, 1, *options)


@override("arange.start", vendor="mthreads", dtypes=_TYPES)
def arange_between(start: Any, end: Any, *options: Any) -> Tensor:
    return arange(start, end, 1, *options)
