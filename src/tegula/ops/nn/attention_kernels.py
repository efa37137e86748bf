"""Flash attention. Tensors are `[batch, head, position, feature]` with any strides, and scores are kept in base 2."""

from __future__ import annotations

import math
from typing import NamedTuple

import tegula
import tegula.language as tl
from tegula.ops.planning import Tile, constexpr, float64

LOG2_E = tl.constexpr(math.log2(math.e))


class Form(NamedTuple):
    """What the kernels are compiled for."""

    rows: int  # Queries in a block.
    columns: int  # Keys in a block.
    features: int
    value_features: int
    is_causal: bool
    precision: str
    wide: tl.dtype  # For sums.
    offsets: tl.dtype


@tegula.jit
def _head(operand: Tile, sample: Tile, head: Tile) -> Tile:
    """An operand is a pointer and its strides. This gives one matrix: its start, and its two strides."""
    if operand is None:
        return None
    pointer, strides = operand
    return pointer + sample.to(tl.int64) * strides[0] + head.to(tl.int64) * strides[1], strides[2], strides[3]


@tegula.jit
def _block(matrix: Tile, rows: Tile, count: Tile, features: constexpr) -> Tile:
    """The pointers of some rows, and their mask."""
    start, down, along = matrix
    columns = tl.arange(0, max(tegula.next_power_of_2(features), 16))
    mask = rows[:, None] < count
    if columns.numel != features:
        mask = mask & (columns[None, :] < features)
    return start + rows[:, None] * down + columns[None, :] * along, mask


@tegula.jit
def _load(matrix: Tile, rows: Tile, count: Tile, features: constexpr) -> Tile:
    pointers, mask = _block(matrix, rows, count, features)
    return tl.load(pointers, mask, 0.0)


@tegula.jit
def _store(matrix: Tile, rows: Tile, count: Tile, features: constexpr, block: Tile) -> None:
    pointers, mask = _block(matrix, rows, count, features)
    tl.store(pointers, block.to(pointers.dtype.element_ty), mask)


@tegula.jit
def _pairs(matrix: Tile, rows: Tile, columns: Tile, sizes: Tile) -> Tile:
    """The pointers of a matrix with an element for each query and key, and their mask."""
    start, down, along = matrix
    live = (rows[:, None] < sizes[0]) & (columns[None, :] < sizes[1])
    return start + rows[:, None] * down + columns[None, :] * along, live


@tegula.jit
def _times(left: Tile, right: Tile, total: Tile, form: constexpr) -> Tile:
    return tl.dot(left.to(right.dtype), right, total, input_precision=form.precision, out_dtype=form.wide)


@tegula.jit
def _scores(
    q: Tile,
    k: Tile,
    bias: Tile,
    rows: Tile,
    columns: Tile,
    sizes: Tile,
    scale: Tile,
    form: constexpr,
    at_edge: constexpr,
) -> Tile:
    """`sizes` are the numbers of queries and keys, and how far the causal edge lies right of the diagonal."""
    scores = _times(q, tl.trans(k), None, form) * (scale * LOG2_E)
    if bias is not None:
        pointers, live = _pairs(bias, rows, columns, sizes)
        extra = tl.load(pointers, live, 0.0).to(form.wide)
        lowest = -1e300 if form.wide.is_fp64() else -1e38  # A mask of the lowest finite number must stay finite.
        scores += tl.where(extra == -math.inf, extra, tl.maximum(extra, lowest, tl.PropagateNan.ALL) * LOG2_E)
    if at_edge:
        visible = columns[None, :] < sizes[1]
        if form.is_causal:
            visible = visible & (columns[None, :] <= rows[:, None] + sizes[2])
        scores = tl.where(visible, scores, -math.inf)
    return scores


@tegula.jit
def _place(length: Tile, block: constexpr, heads: Tile, form: constexpr) -> Tile:
    """This program's sample, head and first position. The longest causal rows start first."""
    blocks, program = tl.cdiv(length, block), tl.program_id(0).to(form.offsets)
    return program // blocks // heads, program // blocks % heads, (blocks - 1 - program % blocks) * block


@tegula.jit
def _key_range(top: Tile, sizes: Tile, form: constexpr) -> Tile:
    """Where the blocks of keys end that all of a block's queries see whole, and where those end that any sees."""
    clear, last = sizes[1] + 0 * top, sizes[1] + 0 * top
    if form.is_causal:
        clear, last = tl.minimum(clear, top + sizes[2] + 1), tl.minimum(last, top + sizes[2] + form.rows)
    return tl.maximum(clear, 0) // form.columns * form.columns, last


@tegula.jit(do_not_specialize=["heads", "group", "sizes"])
def forward_kernel(
    out: Tile,
    lse: Tile,
    query: Tile,
    key: Tile,
    value: Tile,
    bias: Tile,
    heads: Tile,
    group: Tile,
    sizes: Tile,
    scale: float64,
    form: constexpr,
) -> None:
    sample, head, top = _place(sizes[0], form.rows, heads, form)
    rows, bias = top + tl.arange(0, form.rows), _head(bias, sample, head)
    key, value = _head(key, sample, head // group), _head(value, sample, head // group)
    q = _load(_head(query, sample, head), rows, sizes[0], form.features)
    total = tl.zeros((form.rows, max(tegula.next_power_of_2(form.value_features), 16)), form.wide)
    peak, weight = tl.full((form.rows,), -math.inf, form.wide), tl.zeros((form.rows,), form.wide)
    clear, last = _key_range(top, sizes, form)
    for at_edge in tl.static_range(2):
        for first in range(clear if at_edge else 0, last if at_edge else clear, form.columns):
            columns = first + tl.arange(0, form.columns)
            k = _load(key, columns, sizes[1], form.features)
            scores = _scores(q, k, bias, rows, columns, sizes, scale.to(form.wide), form, at_edge)
            highest = tl.maximum(peak, tl.max(scores, 1))
            anchor = tl.where(highest == -math.inf, 0, highest)
            shares, decay = tl.exp2(scores - anchor[:, None]), tl.exp2(peak - anchor)
            total = _times(shares, _load(value, columns, sizes[1], form.value_features), total * decay[:, None], form)
            peak, weight = highest, weight * decay + tl.sum(shares, 1)
    sees_nothing = weight == 0
    total *= tl.where(sees_nothing, 0, 1 / weight)[:, None]
    _store(_head(out, sample, head), rows, sizes[0], form.value_features, total)
    lse = _head(lse, sample, head)
    tl.store(lse[0] + rows * lse[1], tl.where(sees_nothing, 0, (peak + tl.log2(weight)) / LOG2_E), rows < sizes[0])


@tegula.jit
def _line(matrix: Tile, rows: Tile, count: Tile) -> Tile:
    return tl.load(matrix[0] + rows * matrix[1], rows < count, 0.0)[:, None]


@tegula.jit(do_not_specialize=["heads", "group", "sizes"])
def query_gradient_kernel(
    outs: Tile, saved: Tile, bias: Tile, heads: Tile, group: Tile, sizes: Tile, scale: float64, form: constexpr
) -> None:
    """The gradients of a block of queries and, unless `outs[1]` is `None`, of the part of the bias that they see.

    `saved` is the query, key, value, output's gradient, log-sum-exp, and each row's output times gradient.
    """
    sample, head, top = _place(sizes[0], form.rows, heads, form)
    rows, bias, of_bias = top + tl.arange(0, form.rows), _head(bias, sample, head), _head(outs[1], sample, head)
    key, value = _head(saved[1], sample, head // group), _head(saved[2], sample, head // group)
    q = _load(_head(saved[0], sample, head), rows, sizes[0], form.features)
    gradient = _load(_head(saved[3], sample, head), rows, sizes[0], form.value_features)
    lse = _line(_head(saved[4], sample, head), rows, sizes[0])
    delta = _line(_head(saved[5], sample, head), rows, sizes[0])
    total = tl.zeros(q.shape, form.wide)
    for first in range(0, _key_range(top, sizes, form)[1], form.columns):
        columns = first + tl.arange(0, form.columns)
        k, v = _load(key, columns, sizes[1], form.features), _load(value, columns, sizes[1], form.value_features)
        shares = tl.exp2(_scores(q, k, bias, rows, columns, sizes, scale.to(form.wide), form, True) - lse * LOG2_E)
        of_scores = shares * (_times(gradient, tl.trans(v), None, form) - delta)
        total = _times(of_scores, k, total, form)
        if of_bias is not None:
            pointers, live = _pairs(of_bias, rows, columns, sizes)
            tl.store(pointers, of_scores.to(pointers.dtype.element_ty), live)
    _store(_head(outs[0], sample, head), rows, sizes[0], form.features, total * scale.to(form.wide))


@tegula.jit(do_not_specialize=["heads", "group", "sizes"])
def key_gradient_kernel(
    outs: Tile, saved: Tile, bias: Tile, heads: Tile, group: Tile, sizes: Tile, scale: float64, form: constexpr
) -> None:
    """The gradients of a block of keys and of their values, from every query head of their group."""
    sample, own_head, first = _place(sizes[1], form.columns, heads // group, form)
    columns = first + tl.arange(0, form.columns)
    k = _load(_head(saved[1], sample, own_head), columns, sizes[1], form.features)
    v = _load(_head(saved[2], sample, own_head), columns, sizes[1], form.value_features)
    of_keys, of_values = tl.zeros(k.shape, form.wide), tl.zeros(v.shape, form.wide)
    for head in range(own_head * group, (own_head + 1) * group):
        for top in range(tl.maximum(first - sizes[2], 0) if form.is_causal else 0, sizes[0], form.rows):
            rows = tl.cast(top, form.offsets) + tl.arange(0, form.rows)
            q = _load(_head(saved[0], sample, head), rows, sizes[0], form.features)
            gradient = _load(_head(saved[3], sample, head), rows, sizes[0], form.value_features)
            scores = _scores(q, k, _head(bias, sample, head), rows, columns, sizes, scale.to(form.wide), form, True)
            shares = tl.exp2(scores - _line(_head(saved[4], sample, head), rows, sizes[0]) * LOG2_E)
            slopes = _times(gradient, tl.trans(v), None, form) - _line(_head(saved[5], sample, head), rows, sizes[0])
            of_values = _times(tl.trans(shares.to(q.dtype)), gradient, of_values, form)
            of_keys = _times(tl.trans((shares * slopes).to(q.dtype)), q, of_keys, form)
    _store(_head(outs[0], sample, own_head), columns, sizes[1], form.features, of_keys * scale.to(form.wide))
    _store(_head(outs[1], sample, own_head), columns, sizes[1], form.value_features, of_values)
