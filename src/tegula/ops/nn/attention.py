"""Scaled dot-product attention, under each of the names that PyTorch picks among.

Dropout is refused. Its mask is not saved but drawn again, so a backward pass on PyTorch's kernel, as after `disable()`,
would silently use another.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tegula
import tegula.language as tl
from tegula.ops.dtypes import FLOATS, TILE_TYPES, computing_type
from tegula.ops.geometry import memory_order, needs_wide_indices
from tegula.ops.launching import varying_in
from tegula.ops.library.movement import fill_
from tegula.ops.library.reductions import inner_product
from tegula.ops.nn.attention_kernels import Form, forward_kernel, key_gradient_kernel, query_gradient_kernel
from tegula.ops.planning import Tensor, empty, empty_like, launch, on_gpu, require
from tegula.ops.registry import implements
from tegula.ops.tuning import TABLES, Table, tuned

_POSITIONS_FIRST = (0, 2, 1, 3)


def _operand(x: Tensor | None) -> Any:
    return None if x is None else (x, (*x.stride(), 1)[:4])


class _Problem:
    def __init__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        dropout: float,
        causal: bool,
        scale: float | None,
        edge: int = 0,
    ) -> None:
        require(q.ndim == k.ndim == v.ndim == 4 and q.dtype is k.dtype is v.dtype and q.dtype in FLOATS and not dropout)
        self.samples, self.heads, self.queries, self.features = q.shape
        require(k.shape[:3] == v.shape[:3] and (len(k), k.shape[3]) == (self.samples, self.features))
        require(q.numel() and v.numel() and self.heads % k.shape[1] == 0 and max(self.features, v.shape[3]) <= 256)
        require(bias is None or bias.dtype in (q.dtype, torch.float32))
        self.q, self.k, self.v, self.causal, self.wide = q, k, v, causal, computing_type(q.dtype)
        self.bias = None if bias is None else bias.expand(*q.shape[:3], k.shape[2])
        sizes, scale = (self.queries, k.shape[2], edge), self.features**-0.5 if scale is None else scale
        self._arguments = _operand(self.bias), self.heads, self.heads // k.shape[1], sizes, float(scale)

    def _launch(self, kernel: Any, stage: str, count: Callable[[Form], int], *tensors: Any) -> None:
        rows, columns, warps, stages = tuned("attention")[stage]
        if on_gpu():  # The blocks must fit shared memory and registers.
            bulk = tegula.next_power_of_2(max(self.features, self.v.shape[3], 64)) * self.q.dtype.itemsize // 128
            columns, stages = max(columns // max(bulk // 2, 1), 16), min(stages, 2) if bulk > 1 else stages
            if bulk > 2 or self.q.dtype.itemsize > 2:
                rows, warps = max(64 // max(bulk // 4, 1), 16), 4
        if self.queries <= 16:
            rows, warps = 1 if self.queries == 1 and not on_gpu() else 16, 4
        index = tl.int64 if needs_wide_indices(self.bias, *varying_in(tensors)) else tl.int32
        precision = "tf32x3" if on_gpu() and self.q.dtype is torch.float32 else "ieee"
        form = Form(rows, columns, self.features, self.v.shape[3], self.causal, precision, TILE_TYPES[self.wide], index)
        options = {"num_warps": warps, "num_stages": stages} if on_gpu() else {}
        launch(kernel, (self.samples * count(form),), *tensors, *self._arguments, form, **options)

    def _query_blocks(self, form: Form) -> int:
        return self.heads * tegula.cdiv(self.queries, form.rows)

    def _key_blocks(self, form: Form) -> int:
        return self.k.shape[1] * tegula.cdiv(self.k.shape[2], form.columns)

    def forward(self, lse: Tensor | None = None, order: Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
        """The output is laid out as the queries are, unless `order` says."""
        order = order or memory_order(self.q.shape, [self.q.stride()])
        out = empty((*self.q.shape[:3], self.v.shape[3]), self.q.dtype, order)
        lse = empty(self.q.shape[:3], self.wide) if lse is None else lse
        self._launch(forward_kernel, "forward", self._query_blocks, *map(_operand, (out, lse, self.q, self.k, self.v)))
        return out, lse

    def backward(
        self,
        gradient: Tensor,
        out: Tensor,
        lse: Tensor,
        of_bias: Tensor | None = None,
        order: Sequence[int] | None = None,
    ) -> tuple[Tensor, ...]:
        """The gradients of the query, key and value, laid out as they are unless `order` says.

        `of_bias` gets the bias's, except beyond the causal edge.
        """
        require(gradient.dtype is self.q.dtype and gradient.shape == out.shape)
        delta = inner_product(gradient, out, dim=-1, dtype=self.wide)
        saved = tuple(map(_operand, (self.q, self.k, self.v, gradient, lse, delta)))
        results = tuple(empty(x.shape, x.dtype, order) if order else empty_like(x) for x in (self.q, self.k, self.v))
        by_query = _operand(results[0]), _operand(of_bias)
        self._launch(query_gradient_kernel, "backward", self._query_blocks, by_query, saved)
        self._launch(key_gradient_kernel, "backward", self._key_blocks, tuple(map(_operand, results[1:])), saved)
        return results


def _unused(dtype: Any = torch.int64, *shape: int) -> Tensor:
    """The state of a dropout that does not happen, or a mask that nobody asked for."""
    return empty(shape, dtype)


@implements("_scaled_dot_product_flash_attention_for_cpu")
def for_cpu(q: Tensor, k: Tensor, v: Tensor, dropout: float, causal: bool, bias: Tensor | None, scale: Any) -> Any:
    problem = _Problem(q, k, v, bias, dropout, causal, scale)
    return problem.forward(empty(q.shape[:3], problem.wide, (0, 2, 1)))


@implements("_scaled_dot_product_flash_attention_for_cpu_backward")
def for_cpu_backward(
    g: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    dropout: float,
    causal: bool,
    bias: Tensor | None,
    scale: Any,
) -> Any:
    return _Problem(q, k, v, bias, dropout, causal, scale).backward(g, out, lse, order=_POSITIONS_FIRST)


def _flash(q: Tensor, k: Tensor, v: Tensor, dropout: float, causal: bool, scale: Any) -> _Problem:
    """Here the causal edge runs through the last query and the last key."""
    return _Problem(q, k, v, None, dropout, causal, scale, k.shape[2] - q.shape[2])


def _flash_extras(q: Tensor) -> tuple[Tensor, ...]:
    return _unused(torch.uint64, 2), _unused(torch.uint64), _unused(q.dtype, 0)


@implements("_scaled_dot_product_flash_attention")
def flash(q: Tensor, k: Tensor, v: Tensor, dropout: float, causal: bool, wants_mask: bool, scale: Any) -> Any:
    require(not wants_mask)
    return *_flash(q, k, v, dropout, causal, scale).forward(), None, None, q.shape[2], k.shape[2], *_flash_extras(q)


@implements("_scaled_dot_product_flash_attention_backward")
def flash_backward(g: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, *rest: Any) -> Any:
    starts, _, _, _, dropout, causal, _, _, scale = rest
    require(starts is None)
    return _flash(q, k, v, dropout, causal, scale).backward(g, out, lse)


@implements("_flash_attention_forward")
def flash_by_position(q: Tensor, k: Tensor, v: Tensor, starts: Tensor | None, *rest: Any) -> Any:
    _, _, _, dropout, causal, wants_mask, scale, *features = rest
    require(starts is None and not wants_mask and all(each is None or each == -1 for each in features))
    out, lse = _flash(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), dropout, causal, scale).forward()
    return out.transpose(1, 2), lse, *_flash_extras(q)


@implements("_scaled_dot_product_efficient_attention")
def efficient(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, wants_lse: bool, dropout: float, causal: bool, scale: Any
) -> Any:
    problem = _Problem(q, k, v, bias, dropout, causal, scale)
    lse = empty((*q.shape[:2], tegula.cdiv(q.shape[2], 32) * 32), problem.wide)
    if wants_lse:
        fill_(lse[..., q.shape[2] :], math.inf)  # PyTorch's backward kernel reads the padding.
    out, lse = problem.forward(lse, _POSITIONS_FIRST)
    return out, lse if wants_lse else _unused(problem.wide, *q.shape[:2], 0), _unused(), _unused()


@implements("_scaled_dot_product_efficient_attention_backward")
def efficient_backward(
    g: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, out: Tensor, lse: Tensor, *rest: Any
) -> Any:
    _, _, dropout, wanted, causal, scale = rest
    problem, of_bias = _Problem(q, k, v, bias, dropout, causal, scale), None
    if bias is not None and wanted[3]:
        require(bias.shape == (*q.shape[:3], k.shape[2]))
        of_bias = empty((*q.shape[:3], tegula.cdiv(k.shape[2], 16) * 16), bias.dtype)[..., : k.shape[2]]
        of_bias = fill_(of_bias, 0) if causal else of_bias
    return *problem.backward(g, out, lse, of_bias, _POSITIONS_FIRST), of_bias


@implements("_scaled_dot_product_cudnn_attention")
def cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    wants_lse: bool,
    dropout: float,
    causal: bool,
    wants_mask: bool,
    scale: Any,
) -> Any:
    require(not wants_mask)
    out, lse = _Problem(q, k, v, bias, dropout, causal, scale).forward()
    return out, lse[..., None] if wants_lse else None, None, None, q.shape[2], k.shape[2], _unused(), _unused(), None


@implements("_scaled_dot_product_cudnn_attention_backward")
def cudnn_backward(g: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, *rest: Any) -> Any:
    _, _, bias, starts, _, _, _, dropout, causal, scale = rest
    require(starts is None)
    return _Problem(q, k, v, bias, dropout, causal, scale).backward(g, out, lse)


def _candidates(device: Any) -> list[dict[str, Any]]:
    warps = (4, 8) if device.type == "cuda" else (4,)
    return [{"forward": [rows, columns, each, 3]} for rows in (64, 128) for columns in (64, 128) for each in warps]


def _workload(device: Any) -> Callable[[], object]:
    x = torch.ones(4, 8, 1024, 64, device=device, dtype=torch.float16 if device.type == "cuda" else torch.float32)
    return lambda: torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)


# Queries and keys in a block, warps, and stages.
TABLES["attention"] = Table(
    {
        "cpu": {"forward": [64, 64, 4, 1], "backward": [64, 64, 4, 1]},
        "cuda": {"forward": [64, 64, 4, 3], "backward": [64, 64, 4, 2]},
    },
    _candidates,
    _workload,
)
