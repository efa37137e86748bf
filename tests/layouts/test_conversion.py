"""Conversion plans, carried out on element numbers."""

import random

import pytest

from tegula.layouts import (
    BlockedLayout,
    DotOperandLayout,
    NVMMADistributedLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLayout,
    bank_conflicts,
    conversion_cost,
    gf2,
)
from tegula.layouts.access import plan_access
from tegula.layouts.conversion import Exchange, Renaming, plan_conversion
from tegula.layouts.swizzling import Staging
from tests.layouts.random_layouts import random_layout, shuffled_within_warps

MMA = NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])


def contents(columns):
    return [[origin ^ step for step in gf2.table(columns.register)] for origin in gf2.table(columns.thread)]


def exchanged(plan, source, registers):
    result = [[None] * registers for _ in source]
    for kept, sent, lane in zip(*map(gf2.table, (plan.rounds, plan.sent, plan.lane))):
        for thread, mine in enumerate(result):
            other = thread & ~31 | lane ^ gf2.apply(plan.origin, thread)
            for offered, taken in zip(gf2.table(plan.source_pack), gf2.table(plan.target_pack)):
                value = source[other][sent ^ gf2.apply(plan.sender, other) ^ offered]
                mine[kept ^ gf2.apply(plan.receiver, thread) ^ taken] = value
    return result


def staged(plan, source, registers):
    def places(access, number):
        for start, moved in access.instructions():
            if start // plan.round_elements == number:
                for thread, origin in enumerate(gf2.table(access.offsets.thread)):
                    for register, step in zip(moved, gf2.table(access.moved)):
                        yield thread, register, (origin ^ start ^ step) - number * plan.round_elements

    result = [[None] * registers for _ in source]
    for number in range(plan.rounds):
        memory = [None] * plan.round_elements
        for thread, register, offset in places(plan.store, number):
            memory[offset] = source[thread][register]
        for thread, register, offset in places(plan.load, number):
            result[thread][register] = memory[offset]
    return result


def test_random_plans_deliver_every_element():
    rng, kinds = random.Random(1), set()
    for _ in range(300):
        shape, mixed = rng.choice([(4, 8), (16, 16), (32, 32)]), rng.random() < 0.3
        source = random_layout(rng, shape, 2, mixed=mixed)
        target = rng.choice([shuffled_within_warps(rng, source), random_layout(rng, shape, 2, mixed=mixed)])
        target = target.without_repeats()
        plan = plan_conversion(source.columns, target.columns, rng.choice([1, 2, 4, 8]), rng.choice([128, 4096]))
        kinds.add(type(plan))
        if isinstance(plan, Renaming):
            result = [[held[register] for register in plan.registers] for held in contents(source.columns)]
        else:
            carry_out = exchanged if isinstance(plan, Exchange) else staged
            result = carry_out(plan, contents(source.columns), target.num_registers)
        assert result == contents(target.columns), (source, target)
    assert kinds == {Renaming, Exchange, Staging}


def test_staging_has_no_bank_conflicts():
    rng = random.Random(2)
    for _ in range(200):
        source, target = (random_layout(rng, (64, 64)).without_repeats() for _ in range(2))
        plan = plan_conversion(source.columns, target.columns, rng.choice([1, 2, 4, 8]))
        if isinstance(plan, Staging):
            assert (plan.store.conflicts, plan.load.conflicts) == (1, 1), (source, target)


def test_an_accumulator_is_an_operand_for_free():
    assert conversion_cost(MMA.linear([64, 64]), DotOperandLayout(0, MMA, 2).linear([64, 64]), 16) == 0


def test_an_accumulator_leaves_by_stmatrix():
    rows = BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0])
    plan = plan_conversion(MMA.linear([128, 128]).columns, rows.linear([128, 128]).columns, 2)
    assert (plan.store.kind, len(plan.store.moved), plan.load.kind, len(plan.load.moved)) == ("matrix", 3, "vector", 3)
    assert (plan.store.conflicts, plan.load.conflicts, plan.rounds) == (1, 1, 2)


@pytest.mark.parametrize("operand, kind", [(0, "matrix"), (1, "transposed")])
def test_operands_arrive_by_ldmatrix(operand, kind):
    layout = DotOperandLayout(operand, NVMMADistributedLayout([2, 0], [2, 2], [16, 8]), 2).linear([64, 64])
    access = plan_access(layout.columns, NVMMASharedLayout(128, 16).linear([64, 64]), 2)
    assert (access.kind, access.conflicts) == (kind, 1)


def test_padding_cures_a_column_walk():
    columns = BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1]).linear([32, 4])
    assert bank_conflicts(columns, SharedLayout.row_major([32, 4]), 32) == 3
    assert bank_conflicts(columns, PaddedSharedLayout([[32, 1]], [1, 0]).linear([32, 4]), 32) == 0
