"""Every fact that the alignment analysis claims must hold of the numbers, on random index expressions."""

import numpy as np
import pytest

from tegula import ir
from tegula.passes.alignment import Alignments, Runs

SHAPE = (8, 32)
OPERATIONS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "min": np.minimum,
    "max": np.maximum,
}
BY_CONSTANT = {
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "rem": np.fmod,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal}


def start_kernel(*types):
    kernel = ir.Kernel("k", [ir.Parameter(f"p{n}", 16) for n in range(len(types))], ir.Block.taking(types))
    return kernel, ir.Builder(kernel.body)


def grow(rng, builder, known):
    """Add one random op, and note its numbers."""

    def pick():
        return list(known)[rng.integers(len(known))]

    left, right, choice = pick(), pick(), rng.integers(10)
    if choice < 5:
        kind = rng.choice(list(OPERATIONS))
        known[builder.binary(kind, left, right)] = OPERATIONS[kind](known[left], known[right])
    elif choice < 8:
        kind = rng.choice(list(BY_CONSTANT))
        number = int(rng.integers(4) if kind.startswith("sh") else rng.choice([1, 3, 4, 8, 16, 48]))
        known[builder.binary(kind, left, number)] = BY_CONSTANT[kind](known[left], number)
    elif choice == 8:
        predicate, one, other = rng.choice(list(COMPARISONS)), pick(), pick()
        chosen = builder.select(builder.compare(predicate, left, right), one, other)
        known[chosen] = np.where(COMPARISONS[predicate](known[left], known[right]), known[one], known[other])
    else:
        turned = builder.emit(ir.Permute(builder.emit(ir.Reshape(left, SHAPE[::-1])), (1, 0)))
        known[turned] = known[left].reshape(SHAPE[::-1]).T


@pytest.mark.parametrize("seed", range(40))
def test_facts_hold(seed):
    rng = np.random.default_rng(seed)
    kernel, builder = start_kernel(ir.TileType(ir.i32), ir.TileType(ir.i32))
    known = {builder.broadcast(p, SHAPE): np.full(SHAPE, 16 * rng.integers(-3, 4)) for p in kernel.body.arguments}
    for axis, side in enumerate(SHAPE):
        known[builder.spread(builder.emit(ir.Arange(0, side)), axis, SHAPE)] = np.indices(SHAPE)[axis]
    for number in rng.choice([-8, 1, 4, 7, 15, 32], 2):
        known[builder.full(int(number), ir.TileType(ir.i32, SHAPE))] = np.full(SHAPE, number)
    for _ in range(40):
        grow(rng, builder, known)
    alignments = Alignments(kernel)
    for value, numbers in known.items():
        for axis, runs in enumerate(alignments[value].axes):
            lines = np.moveaxis(numbers, axis, -1)
            counting, level = lines.reshape(-1, runs.contiguity), lines.reshape(-1, runs.constancy)
            assert (np.diff(counting) == 1).all()
            assert (counting[:, 0] % runs.divisibility == 0).all()
            assert (np.diff(level) == 0).all()


@pytest.mark.parametrize(("step", "length"), [(64, 8), (4, 4), (3, 1)])
def test_a_loop_keeps_what_every_step_keeps(step, length):
    kernel, builder = start_kernel(ir.TileType(ir.PointerType(ir.f16)), ir.TileType(ir.i32))
    base, count = kernel.body.arguments
    first = builder.emit(ir.AddPointer(builder.broadcast(base, (64,)), builder.emit(ir.Arange(0, 64))))
    with builder.inside(ir.Block.taking([count.type, first.type])) as body:
        body.yields = [builder.emit(ir.AddPointer(body.arguments[1], builder.full(step, ir.TileType(ir.i32, (64,)))))]
    builder.append(ir.For(builder.constant(0, ir.i32), count, builder.constant(1, ir.i32), [first], body))
    assert Alignments(kernel).vector_length(body.arguments[1], None, 0) == length


def test_a_wrap_by_a_multiple_keeps_runs_and_a_bound_keeps_them_whole():
    kernel, builder = start_kernel(ir.TileType(ir.i32))
    limit = builder.broadcast(kernel.body.arguments[0], (64,))
    index = builder.emit(ir.Arange(128, 64))
    wrapped, live = builder.binary("rem", index, limit), builder.compare("lt", index, limit)
    alignments = Alignments(kernel)
    assert alignments[wrapped].axes == (Runs(16, 16, 1),)
    assert alignments[live].axes[0].constancy == 16
