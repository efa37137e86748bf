"""Causal attention, forwards and backwards."""

from benchmarks.compiler import tl, triton


@triton.jit
def attend(
    acc,
    peak,
    total,
    q,
    keys,
    values,
    rows,
    first,
    last,
    scale,
    DIAGONAL: tl.constexpr,
    BN: tl.constexpr,
    D: tl.constexpr,
):
    d = tl.arange(0, D)
    for start in range(first, last, BN):
        n = tl.multiple_of(start, BN) + tl.arange(0, BN)
        at = n[:, None] * D + d[None, :]
        score = tl.dot(q, tl.trans(tl.load(keys + at))) * scale
        if DIAGONAL:
            score = tl.where(rows[:, None] >= n[None, :], score, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(score, 1))
        weight = tl.exp2(score - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weight, 1)
        acc = tl.dot(weight.to(q.dtype), tl.load(values + at), acc * decay[:, None])
        peak = new_peak
    return acc, peak, total


@triton.jit
def causal_attention(q, k, v, out, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    top = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM
    head = tl.program_id(1).to(tl.int64) * length * D
    rows = top + tl.arange(0, BM)
    at = head + rows[:, None] * D + tl.arange(0, D)[None, :]
    query = tl.load(q + at)
    acc = tl.zeros((BM, D), tl.float32)
    peak = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    scale *= 1.4426950408889634
    acc, peak, total = attend(acc, peak, total, query, k + head, v + head, rows, 0, top, scale, False, BN, D)
    acc, peak, total = attend(acc, peak, total, query, k + head, v + head, rows, top, top + BM, scale, True, BN, D)
    tl.store(out + at, acc / total[:, None])


@triton.jit
def row_products(left, right, out, BM: tl.constexpr, D: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    at = rows[:, None] * D + tl.arange(0, D)[None, :]
    tl.store(out + rows, tl.sum(tl.load(left + at).to(tl.float32) * tl.load(right + at).to(tl.float32), 1))


@triton.jit
def key_value_gradients(
    q, k, v, d_out, log_totals, deltas, dk, dv, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    """One block of keys meets the queries at and after it. `deltas` holds the row products of `out` and `d_out`."""
    left = tl.program_id(0) * BN
    head = tl.program_id(1).to(tl.int64) * length
    n, d = left + tl.arange(0, BN), tl.arange(0, D)
    at = (head + n[:, None]) * D + d[None, :]
    key, value = tl.load(k + at), tl.load(v + at)
    key_sum, value_sum = tl.zeros((BN, D), tl.float32), tl.zeros((BN, D), tl.float32)
    for top in range(left // BM * BM, length, BM):
        m = tl.multiple_of(top, BM) + tl.arange(0, BM)
        rows = (head + m[:, None]) * D + d[None, :]
        query, upstream = tl.load(q + rows), tl.load(d_out + rows)
        weight = tl.exp(tl.dot(key, tl.trans(query)) * scale - tl.load(log_totals + head + m)[None, :])
        weight = tl.where(m[None, :] >= n[:, None], weight, 0.0)
        value_sum = tl.dot(weight.to(query.dtype), upstream, value_sum)
        d_score = weight * (tl.dot(value, tl.trans(upstream)) - tl.load(deltas + head + m)[None, :])
        key_sum = tl.dot(d_score.to(query.dtype), query, key_sum)
    tl.store(dk + at, key_sum * scale)
    tl.store(dv + at, value_sum)


@triton.jit
def query_gradients(
    q, k, v, d_out, log_totals, deltas, dq, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    top = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM
    head = tl.program_id(1).to(tl.int64) * length
    m, d = top + tl.arange(0, BM), tl.arange(0, D)
    at = (head + m[:, None]) * D + d[None, :]
    query, upstream = tl.load(q + at), tl.load(d_out + at)
    log_total, delta = tl.load(log_totals + head + m), tl.load(deltas + head + m)
    query_sum = tl.zeros((BM, D), tl.float32)
    for left in range(0, top + BM, BN):
        n = left + tl.arange(0, BN)
        rows = (head + n[:, None]) * D + d[None, :]
        key = tl.load(k + rows)
        weight = tl.exp(tl.dot(query, tl.trans(key)) * scale - log_total[:, None])
        weight = tl.where(m[:, None] >= n[None, :], weight, 0.0)
        d_score = weight * (tl.dot(upstream, tl.trans(tl.load(v + rows))) - delta[:, None])
        query_sum = tl.dot(d_score.to(key.dtype), key, query_sum)
    tl.store(dq + at, query_sum * scale)
