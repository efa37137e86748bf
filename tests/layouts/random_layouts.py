"""Random linear layouts for property tests."""

from math import prod

from tegula.layouts import Columns, DistributedLayout, gf2


def random_layout(rng, shape, num_warps=4, num_ctas=1, mixed=False):
    """Bases in any order, with some replication; `mixed` also XORs bases into each other."""
    columns = gf2.units(gf2.log2(prod(shape)))
    warps, blocks = gf2.log2(num_warps), gf2.log2(num_ctas)
    threads = 5 + warps + blocks
    columns += [0] * (max(threads - len(columns), 0) + rng.choice([0, 0, 1, 2]))
    for _ in range(rng.choice([1, 3]) if mixed else 0):
        first, second = rng.sample(range(len(columns)), 2)
        columns[first] ^= columns[second]
    rng.shuffle(columns)
    parts = columns[threads:], columns[:5], columns[5 : 5 + warps], columns[5 + warps : threads]
    return DistributedLayout.from_columns(Columns(*map(tuple, parts)), shape)


def shuffled_within_warps(rng, layout):
    """The same elements in each warp, with a few register and lane bases swapped."""
    columns = list(layout.columns.lane + layout.columns.register)
    for _ in range(rng.choice([1, 2, 4])):
        first, second = rng.sample(range(len(columns)), 2)
        columns[first], columns[second] = columns[second], columns[first]
    moved = layout.columns._replace(lane=tuple(columns[:5]), register=tuple(columns[5:]))
    return DistributedLayout.from_columns(moved, layout.shape)
