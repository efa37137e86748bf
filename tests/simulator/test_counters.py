"""Bank conflicts and global transactions."""

import pytest

from tegula import simulator
from tests.simulator.harness import run

WORDS = {4: ".b32 {}%r0{}", 8: ".v2.b32 {}{{%r0, %r4}}{}", 16: ".v4.b32 {}{{%r0, %r4, %r5, %r6}}{}"}


def counts_of(line):
    with simulator.count() as counters:
        run(line, bytes(16384), threads=64, shared=16384)
    return counters.lines["kernel.py", 1]


@pytest.mark.parametrize(
    ("size", "stride", "conflicts"),
    [
        (4, 4, 0),
        (4, 0, 0),
        (4, 8, 1),
        (4, 128, 31),
        (4, 132, 0),
        (8, 8, 0),
        (8, 16, 2),
        (16, 16, 0),
        (16, 128, 28),
        (16, 144, 0),
    ],
)
def test_bank_conflicts(size, stride, conflicts):
    counts = counts_of(f"mad.lo.u32 %r1, %t, {stride}, %s; ld.shared" + WORDS[size].format("", ", [%r1];"))
    assert (counts.shared_requests, counts.bank_conflicts) == (2, 2 * conflicts)


@pytest.mark.parametrize(("stride", "conflicts"), [(16, 0), (64, 6), (128, 14)])
def test_ldmatrix_reads_eight_rows_at_a_time(stride, conflicts):
    counts = counts_of(
        f"mad.lo.u32 %r1, %t, {stride}, %s; ldmatrix.sync.aligned.m8n8.x2.shared.b16 {{%r0, %r4}}, [%r1];"
    )
    assert counts.bank_conflicts == 2 * conflicts


@pytest.mark.parametrize(
    ("size", "stride", "offset", "transactions", "used"),
    [(4, 4, 0, 4, 128), (4, 4, 4, 5, 128), (4, 0, 0, 1, 4), (4, 64, 0, 32, 128), (16, 16, 0, 16, 512)],
)
def test_global_transactions(size, stride, offset, transactions, used):
    counts = counts_of(f"mad.wide.u32 %d0, %t, {stride}, %in; ld.global" + WORDS[size].format("", f", [%d0+{offset}];"))
    assert (counts.global_requests, counts.global_transactions, counts.global_bytes) == (2, 2 * transactions, 2 * used)


def test_table_adds_up_launches_by_line():
    body = """
        mad.wide.u32 %d0, %t, 8, %in; ld.global.b32 %r0, [%d0];
        mad.lo.u32 %r1, %t, 16, %s; st.shared.v4.b32 [%r1], {0, 0, 0, 0}; fence.proxy.async; bar.sync 0;
        setp.eq.u32 %p0, %t, 0; @%p0 cp.async.bulk.global.shared::cta.bulk_group [%out+16], [%s], 512;
    """
    with simulator.count() as counters:
        run(body)
        run(body)
    run(body)
    assert (counters.global_transactions, counters.bank_conflicts) == (2 * (8 + 17), 0)
    assert [line.split() for line in str(counters).splitlines()[1:]] == [
        ["kernel.py:1", "0", "0", "2", "16", "50%"],
        ["kernel.py:2", "2", "0", "0", "0", "-"],
        ["kernel.py:3", "0", "0", "2", "34", "94%"],
    ]
