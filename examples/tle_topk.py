"""The k largest entries of each row, by radix selection with histograms in shared memory (TLE).

Four passes each settle one byte of the k-th largest value, from the top. A fifth gathers everything from that value up,
and only those k entries are sorted. With a GPU this is timed beside `torch.topk`; without one, checked on the CPU.
"""

import tegula.tle.language as tle
import torch

import tegula
import tegula.language as tl


@tegula.jit
def load_keys(row, at, n):
    """Unsigned integers in the order of the floats, with NaN the largest, as PyTorch has it."""
    x = tl.load(row + at, mask=at < n)
    bits = tl.where(x != x, 0x7FFFFFFF, x.to(tl.int32, bitcast=True))
    return (bits ^ (bits >> 31 | -0x80000000)).to(tl.uint32)


@tegula.jit
def find_threshold(row, n, K: tl.constexpr, BLOCK: tl.constexpr):
    """The key of the k-th largest entry, and how many entries with that very key are wanted."""
    table = tle.gpu.alloc([256], tl.int32, nv_mma_shared_layout=False)
    threshold, wanted = tl.zeros([], tl.uint32), K
    for shift in tl.static_range(24, -8, -8):
        tl.store(tle.gpu.local_ptr(table), 0)
        for first in range(0, n, BLOCK):
            at = first + tl.arange(0, BLOCK)
            keys = load_keys(row, at, n)
            in_the_running = (at < n) & ((keys ^ threshold) >> shift < 256)
            cells = tle.gpu.local_ptr(table, ((keys >> shift & 255).to(tl.int32),))
            tl.atomic_add(cells, 1, mask=in_the_running, sem="relaxed")
        counts = tl.load(tle.gpu.local_ptr(table))
        above, _ = tle.cumsum(counts, reverse=True)
        # The lowest digit that has fewer than `wanted` entries above it; its count rides in the low bits.
        choice = tl.min(tl.where(above < wanted, tl.arange(0, 256) << 16 | above, 1 << 30))
        threshold |= (choice >> 16).to(tl.uint32) << shift
        wanted -= choice & 0xFFFF
    return threshold, wanted


@tegula.jit
def topk_kernel(x, values, indices, n, K: tl.constexpr, BLOCK: tl.constexpr):
    row = x + tl.program_id(0).to(tl.int64) * n
    threshold, ties = find_threshold(row, n, K, BLOCK)

    # Ties fill the front of the list, as far as they are wanted, and larger entries the rest.
    chosen = tle.gpu.alloc([K], tl.uint64, nv_mma_shared_layout=False)
    cursors = tle.gpu.alloc([2], tl.int32, init_value=tl.arange(0, 2) * ties, nv_mma_shared_layout=False)
    for first in range(0, n, BLOCK):
        at = first + tl.arange(0, BLOCK)
        keys = load_keys(row, at, n)
        is_candidate, is_larger = (at < n) & (keys >= threshold), keys > threshold
        place = tl.atomic_add(tle.gpu.local_ptr(cursors, (is_larger.to(tl.int32),)), 1, is_candidate, sem="relaxed")
        entry = keys.to(tl.uint64) << 32 | (n - at).to(tl.uint64)
        tl.store(tle.gpu.local_ptr(chosen, (place,)), entry, mask=is_candidate & (is_larger | (place < ties)))

    winners = n - tl.sort(tl.load(tle.gpu.local_ptr(chosen)), descending=True).to(tl.int32)
    out = tl.program_id(0).to(tl.int64) * K + tl.arange(0, K)
    tl.store(values + out, tl.load(row + winners))
    tl.store(indices + out, winners)


def topk(x, k):
    """`torch.topk(x, k)` for a contiguous float32 matrix, and a `k` that is a power of two."""
    rows, n = x.shape
    if k > n:
        raise ValueError(f"a row of {n} entries has no {k} largest")
    values, indices = x.new_empty(rows, k), x.new_empty(rows, k, dtype=torch.int64)
    block = min(tegula.next_power_of_2(n), 8192)
    topk_kernel[(rows,)](x, values, indices, n, k, block, num_warps=max(block // 256, 1))
    return values, indices


def check(x, k):
    values, indices = topk(x, k)
    torch.testing.assert_close(values.cpu(), torch.topk(x.cpu(), k).values, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(values, x.gather(1, indices), rtol=0, atol=0, equal_nan=True)
    if not (indices.sort().values.diff() > 0).all():
        raise SystemExit("an entry was chosen twice")


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tied = torch.randint(-9, 9, (3, 1000), device=device).float()
    tied[0, :2] = torch.tensor([-torch.nan, torch.inf])
    check(tied, 128)
    check(torch.randn(2, 700, device=device), 16)
    if device == "cpu":
        print("There is no GPU to time; the top entries of five rows on the CPU are right.")
        return
    from tegula.testing import do_bench

    check(x := torch.randn(128, 32768, device=device), 256)
    ours, theirs = (1e3 * do_bench(call, return_mode="median") for call in (lambda: topk(x, 256), lambda: x.topk(256)))
    print(f"128 x 32768, k = 256: {ours:.1f} us, torch.topk {theirs:.1f} us: {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
