"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

import tegula
import tegula.language as tl
from tegula.language.tracing import builtin
from tegula.ops.dtypes import FLOATS, NUMBERS, common_type, computing_type, fits
from tegula.ops.elements import map_elements, unravel
from tegula.ops.geometry import broadcast_strides, needs_wide_indices
from tegula.ops.library import formulas
from tegula.ops.library.movement import full
from tegula.ops.machines import machine_of
from tegula.ops.operands import As
from tegula.ops.planning import Tensor, Tile, constexpr, device, empty, float64, launch, on_gpu, require
from tegula.ops.reducing import Fold, reduce_elements
from tegula.ops.registry import implements
from tegula.ops.tuning import TABLES, Table, tuned


class Tiling(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int = 4
    stages: int = 3


@builtin
def batch_start(pointer: Tile, number: Tile, sizes: Any, strides: Any) -> Tile:
    return sum((place.to(tl.int64) * stride for place, stride in zip(unravel(number, sizes), strides)), pointer)


@tegula.jit
def load_block(
    start: Tile, rows: Tile, columns: Tile, height: Tile, width: Tile, strides: Tile, by_columns: constexpr
) -> Tile:
    """A block is read in the order in which it lies in memory."""
    if by_columns:
        return tl.trans(load_block(start, columns, rows, width, height, (strides[-1], strides[-2]), False))
    pointers = start + rows[:, None] * strides[-2] + columns[None, :] * strides[-1]
    return tl.load(pointers, (rows[:, None] < height) & (columns[None, :] < width), 0.0)


@tegula.jit(do_not_specialize=["batch"])
def matmul_kernel(
    out: Tile,
    left: Tile,
    right: Tile,
    addend: Tile,
    batch: Tile,
    height: Tile,
    width: Tile,
    depth: Tile,
    strides: Tile,
    alpha: float64,
    beta: float64,
    tiling: constexpr,
    by_columns: constexpr,
    is_scaled: constexpr,
    precision: constexpr,
    wide: constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64 if wide else tl.int32)
    down, across = tl.cdiv(height, tiling.rows), tl.cdiv(width, tiling.columns)
    if len(batch):
        matrix, program = program // (down * across), program % (down * across)
        out, left = batch_start(out, matrix, batch, strides[0]), batch_start(left, matrix, batch, strides[1])
        right = batch_start(right, matrix, batch, strides[2])
        if addend is not None:
            addend = batch_start(addend, matrix, batch, strides[3])
    # Eight rows of tiles are walked together, which keeps their operands in cache.
    top, within = program // (8 * across) * 8, program % (8 * across)
    band = tl.minimum(down - top, 8)
    rows = (top + within % band) * tiling.rows + tl.arange(0, tiling.rows)
    columns = within // band * tiling.columns + tl.arange(0, tiling.columns)
    total = tl.zeros((tiling.rows, tiling.columns), tl.float64 if left.dtype.element_ty.is_fp64() else tl.float32)
    for done in range(0, depth, tiling.depth):
        inner = (done.to(tl.int64) if wide else done) + tl.arange(0, tiling.depth)
        first = load_block(left, rows, inner, height, depth, strides[1], by_columns[0])
        second = load_block(right, inner, columns, depth, width, strides[2], by_columns[1])
        total = tl.dot(first, second, total, input_precision=precision, out_dtype=total.dtype)
    if is_scaled:
        total *= alpha.to(total.dtype)
    if addend is not None:
        if strides[3][-2] is None:
            term = tl.load(addend + columns * strides[3][-1], columns < width)[None, :]
        else:
            term = load_block(addend, rows, columns, height, width, strides[3], False)
        total += beta.to(total.dtype) * term.to(total.dtype)
    pointers = out + rows[:, None] * strides[0][-2] + columns[None, :] * strides[0][-1]
    tl.store(pointers, total.to(out.dtype.element_ty), (rows[:, None] < height) & (columns[None, :] < width))


def precision_setting() -> str:
    """How a GPU reads `float32` factors."""
    return "tf32" if torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32" else "ieee"


def choose_tiling(ladder: Sequence[Sequence[int]], out: Tensor) -> Tiling:
    """The largest that wastes little and gives every processor work. A ladder runs from large to small."""
    *batch, height, width = out.shape
    for rung in ladder:
        tiling = Tiling(*rung)
        count = math.prod(batch) * tegula.cdiv(height, tiling.rows) * tegula.cdiv(width, tiling.columns)
        if 2 * height > tiling.rows and 2 * width > tiling.columns and count >= 0.7 * machine_of(device()).processors:
            return tiling
    return Tiling(*ladder[-1])


_PRODUCTS = Fold(formulas.add, lambda x, y: x * y)


def _blend(product: Tile, alpha: Tile, addend: Tile | None, beta: Tile) -> Tile:
    return product * alpha if addend is None else formulas.add(product * alpha, addend * beta)


def _by_reduction(out: Tensor, left: Tensor, right: Tensor, addend: Tensor | None, alpha: Any, beta: Any) -> None:
    """For a single row or column, and for integers."""
    wide, shape = computing_type(left.dtype), (*out.shape, left.shape[-1])
    is_plain = addend is None and alpha == 1 and out.is_contiguous()
    product = out if is_plain else empty(out.shape, wide)
    factors = sorted([left.unsqueeze(-2), right.mT.unsqueeze(-3)], key=Tensor.numel, reverse=True)
    reduce_elements(_PRODUCTS, [(wide, 0)], [product], factors, shape, [out.ndim])
    if not is_plain:
        map_elements(_blend, [out], product, As(alpha, wide), addend, As(beta, wide))


def multiply(
    out: Tensor,
    left: Tensor,
    right: Tensor,
    addend: Tensor | None = None,
    alpha: Any = 1,
    beta: Any = 1,
    table: str | None = None,
) -> Tensor:
    """`out = alpha * left @ right + beta * addend`, where any leading axes broadcast."""
    *batch, height, width = out.shape
    addend, depth = None if beta == 0 else addend, left.shape[-1]
    if left.dtype not in FLOATS or 1 in (height, width) or not depth:
        _by_reduction(out, left, right, addend, alpha, beta)
        return out
    precision = precision_setting() if on_gpu() and left.dtype is torch.float32 else "ieee"
    has_tensor_cores = left.dtype.itemsize == 2 or precision == "tf32"
    tiling = choose_tiling(
        tuned(table or "matmul")["ladder" if has_tensor_cores or not on_gpu() else "plain_ladder"], out
    )
    tiling = tiling._replace(depth=tiling.depth // 2) if precision == "tf32" else tiling
    strides: list[Any] = [broadcast_strides(x, (*batch, *x.shape[-2:])) for x in (out, left, right)]
    if addend is not None:
        *leading, down, along = broadcast_strides(addend.expand(out.shape), out.shape)
        strides.append((*leading, down or None, along))
    launch(
        matmul_kernel,
        (math.prod(batch) * tegula.cdiv(height, tiling.rows) * tegula.cdiv(width, tiling.columns),),
        *(out, left, right, addend, tuple(batch), height, width, depth, tuple(strides), float(alpha), float(beta)),
        tiling,
        tuple(x.stride(-2) == 1 != x.stride(-1) for x in (left, right)),
        alpha != 1,
        precision,
        needs_wide_indices(out, left, right, addend),
        **({"num_warps": tiling.warps, "num_stages": tiling.stages} if on_gpu() else {}),
    )
    return out


def product(
    rank: int,
    addend: Tensor | None,
    left: Tensor,
    right: Tensor,
    beta: Any = 1,
    alpha: Any = 1,
    table: str | None = None,
) -> Tensor:
    require(
        left.ndim == right.ndim == rank and left.shape[:-2] == right.shape[:-2] and left.shape[-1] == right.shape[-2]
    )
    require(left.dtype is right.dtype and left.dtype in (FLOATS if on_gpu() else NUMBERS))
    require(fits(alpha, left.dtype) and fits(beta, left.dtype))
    out = empty((*left.shape[:-1], right.shape[-1]), left.dtype)
    require(addend is None or (addend.dtype is left.dtype and addend.expand(out.shape) is not None))
    return multiply(out, left, right, addend, alpha, beta, table)


def addmv(addend: Tensor | None, matrix: Tensor, vector: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    require(vector.ndim == 1 and (addend is None or addend.ndim <= 1))
    return product(2, None if addend is None else addend[..., None], matrix, vector[:, None], beta, alpha)[:, 0]


for _name, _function in {"mm": partial(product, 2), "bmm": partial(product, 3), "mv": addmv}.items():
    implements(_name, settings=precision_setting)(partial(_function, None))
    implements("baddbmm" if _name == "bmm" else f"add{_name}", settings=precision_setting)(_function)


def _outer(x: Tile, y: Tile, alpha: Tile, addend: Tile | None, beta: Tile) -> Tile:
    return _blend(x * y, alpha, addend, beta)


@implements("addr")
def addr(addend: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any) -> Tensor:
    dtype = common_type([addend, x, y])
    require(x.ndim == y.ndim == 1)
    for factor in alpha, beta:
        require(dtype is torch.bool if isinstance(factor, bool) else dtype in FLOATS or isinstance(factor, int))
    out, wide = empty((len(x), len(y)), dtype), computing_type(dtype)
    term = As(addend.expand(out.shape), dtype)
    map_elements(
        _outer, [out], As(x[:, None], dtype), As(y, dtype), As(alpha, wide), term if beta else None, As(beta, wide)
    )
    return out


@implements("_grouped_mm", eager=True)
def grouped_mm(left: Tensor, right: Tensor, ends: Tensor | None, bias: Tensor | None, dtype: Any) -> Tensor:
    """`ends` cuts a matrix into groups along the axis that it does not share with a batch, or both along the depth."""
    ranks = left.ndim, right.ndim
    require(
        set(ranks) <= {2, 3} and (ends is None) == (ranks == (3, 3)) and bias is None and dtype in (None, left.dtype)
    )
    require(left.dtype is right.dtype and left.dtype in FLOATS and left.shape[-1] == right.shape[-2])
    if ends is None:
        return product(3, None, left, right)
    require(
        ends.ndim == 1 and ends.dtype is torch.int32 and all(x.ndim == 2 or len(x) == len(ends) for x in (left, right))
    )
    out, edges = (
        full((*[len(ends)] * (ranks == (2, 2)), left.shape[-2], right.shape[-1]), 0, left.dtype),
        [0, *ends.tolist()],
    )
    for group, part in enumerate(map(slice, edges, edges[1:])):
        if ranks == (2, 2):
            multiply(out[group], left[:, part], right[part])
        elif ranks == (2, 3):
            multiply(out[part], left[part], right[group])
        else:
            multiply(out[:, part], left[group], right[:, part])
    return out


def ladder_table(shipped: dict[str, Any], tops: dict[str, list[list[int]]], dtype: Any) -> Table:
    """A search tries other tilings as the ladder's first rung."""

    def candidates(where: Any) -> list[dict[str, Any]]:
        return [{"ladder": [top, *shipped[where.type]["ladder"]]} for top in tops.get(where.type, ())]

    def workload(where: Any) -> Callable[[], object]:
        size = 4096 if where.type == "cuda" else 1024
        x = torch.ones(size, size, device=where, dtype=dtype if where.type == "cuda" else torch.float32)
        return lambda: x @ x.T

    return Table(shipped, candidates, workload)


TABLES["matmul"] = ladder_table(
    {
        "cpu": {"ladder": [[128, 128, 128], [64, 64, 64], [16, 64, 64]]},
        "cuda": {
            "ladder": [[128, 128, 64, 8, 3], [64, 64, 64, 4, 4], [16, 32, 128, 4, 4]],
            "plain_ladder": [[128, 64, 16, 4, 3], [64, 64, 16, 4, 3], [32, 32, 32, 4, 3], [16, 16, 32, 2, 3]],
        },
    },
    {
        "cpu": [[rows, columns, depth] for rows in (128, 256) for columns in (128, 256) for depth in (64, 128, 256)],
        "cuda": [[128, 128, 32, 4, 4], [128, 128, 64, 4, 4], [128, 128, 64, 8, 3], [128, 256, 64, 8, 3]],
    },
    torch.float16,
)
