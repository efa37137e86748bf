"""Groups tokens by expert and pads each group to whole blocks, as a mixture-of-experts layer needs (TLE).

One cluster does it in a single launch. Each program counts its share of the tokens in shared memory, reads its peers'
counts to learn where its own tokens go, and scatters them. With a GPU this is timed beside the same steps in PyTorch.
"""

import tegula.tle.language as tle
import torch

import tegula
import tegula.language as tl

PROGRAMS = tl.constexpr(8)
CLUSTER = tl.constexpr(tle.device_mesh({"block_cluster": [("cluster_x", PROGRAMS.value)]}))


@tegula.jit
def align_kernel(ids, order, block_experts, length, n, EXPERTS: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr):
    me, expert = tle.shard_id(CLUSTER, "cluster_x"), tl.arange(0, EXPERTS)
    counts = tle.gpu.alloc([EXPERTS], tl.int32, init_value=0, nv_mma_shared_layout=False)
    for first in range(me * STEP, n, PROGRAMS * STEP):
        token = first + tl.arange(0, STEP)
        tl.atomic_add(tle.gpu.local_ptr(counts, (tl.load(ids + token, token < n),)), 1, token < n, sem="relaxed")
    tle.distributed_barrier(CLUSTER)

    total, before_me = tl.zeros([EXPERTS], tl.int32), tl.zeros([EXPERTS], tl.int32)
    for peer in tl.static_range(PROGRAMS):
        theirs = tl.load(tle.gpu.local_ptr(tle.remote(counts, peer, scope=CLUSTER)))
        total += theirs
        before_me += tl.where(peer < me, theirs, 0)
    padded = tl.cdiv(total, BLOCK) * BLOCK
    starts, end = tle.cumsum(padded)

    cursors = tle.gpu.alloc([EXPERTS], tl.int32, init_value=starts + before_me, nv_mma_shared_layout=False)
    for first in range(me * STEP, n, PROGRAMS * STEP):
        token = first + tl.arange(0, STEP)
        cursor = tle.gpu.local_ptr(cursors, (tl.load(ids + token, token < n),))
        tl.store(order + tl.atomic_add(cursor, 1, token < n, sem="relaxed"), token, token < n)

    # The programs also share out the padding, and the blocks' labels.
    spare = total[:, None] + me + PROGRAMS * tl.arange(0, tl.cdiv(BLOCK, PROGRAMS))[None, :]
    tl.store(order + starts[:, None] + spare, n, spare < padded[:, None])
    for first in range(me, tl.max(padded) // BLOCK, PROGRAMS):
        tl.store(block_experts + starts // BLOCK + first, expert, first < padded // BLOCK)
    tl.store(length, end, me == 0)
    tle.distributed_barrier(CLUSTER)  # A program's counts must outlast its peers' reads.


def new_outputs(ids, experts, block):
    room = ids.numel() + experts * (block - 1)
    return ids.new_empty(room), ids.new_empty(tegula.cdiv(room, block)), ids.new_empty(1)


def align(ids, experts, block):
    """For int32 expert numbers: the tokens in groups, padded with `len(ids)`; each block's expert; the length used."""
    outputs = new_outputs(ids, experts, block)
    align_kernel[(1,)](ids, *outputs, ids.numel(), tegula.next_power_of_2(experts), block, 2048, num_warps=8)
    return outputs


def align_in_pytorch(ids, experts, block):
    order, block_experts, _ = new_outputs(ids, experts, block)
    counts = ids.new_zeros(experts).index_add_(0, ids, torch.ones_like(ids))
    padding = -counts % block
    ends = (counts + padding).cumsum(0)
    sorted_ids, tokens = ids.sort()
    places = torch.arange(len(ids), device=ids.device) + (padding.cumsum(0) - padding)[sorted_ids]
    order.fill_(len(ids))[places] = tokens.int()
    return (
        order,
        torch.searchsorted(ends, block * torch.arange(len(block_experts), device=ids.device), right=True),
        ends[-1:],
    )


def check(ids, experts, block):
    """Within a group, the tokens may come in any order."""
    (order, labels, length), (right_order, right_labels, right_length) = (
        function(ids, experts, block) for function in (align, align_in_pytorch)
    )
    used = int(right_length)
    group = right_labels[: used // block].repeat_interleave(block) * (len(ids) + 1)
    same_groups = torch.equal((group + order[:used]).sort().values, (group + right_order[:used]).sort().values)
    if not (int(length) == used and same_groups and (labels == right_labels)[: used // block].all()):
        raise SystemExit("the groups differ from PyTorch's")


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    check(torch.randint(50, (5000,), device=device, dtype=torch.int32), 60, 16)
    if device == "cpu":
        print("There is no GPU to time; 5,000 tokens are grouped rightly on the CPU.")
        return
    from tegula.testing import do_bench

    check(ids := torch.randint(256, (8 * 4096,), device=device, dtype=torch.int32), 256, 64)
    calls = (lambda: align(ids, 256, 64), lambda: align_in_pytorch(ids, 256, 64))
    ours, theirs = (1e3 * do_bench(call, return_mode="median") for call in calls)
    print(f"4,096 tokens x 8 of 256 experts: {ours:.1f} us, PyTorch {theirs:.1f} us: {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
