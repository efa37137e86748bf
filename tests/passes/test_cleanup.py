"""What the clean-up passes remove and what they must leave. That results stay the same is the fuzzer's to check."""

from collections import Counter

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import ir
from tegula.ir.parser import parse_kernel
from tegula.ir.rewriting import constant_of
from tegula.ir.verifier import verify
from tegula.passes.cleanup import CLEANUP_PASSES
from tegula.passes.pipeline import observing, run_passes


def clean(kernel):
    with observing(lambda name, kernel, seconds: verify(kernel)):
        run_passes(kernel, CLEANUP_PASSES)
    return kernel


def cleaned(function, dtype=np.float32, **constants):
    """The IR of a kernel that takes an array and a number."""
    with tegula.target("interpreter"):
        compiled = function.warmup(np.zeros(64, dtype), 7, grid=(1,), **constants)
    return clean(parse_kernel(compiled.asm["ir"]))


def census(ops):
    return Counter(getattr(op, "kind", op.mnemonic) for op in ops)


def only(kernel, kind):
    (op,) = kernel.walk(kind)
    return op


def test_constants_fold_with_the_wrapping_and_rounding_of_their_types():
    @tegula.jit
    def kernel(x, n):
        i = tl.arange(0, 8)
        tl.store(x + i, tl.full((8,), 100, tl.int8) * 3 // -7)
        tl.store(x + i, tl.full((8,), 256, tl.bfloat16) + 1)

    assert [constant_of(store.value) for store in cleaned(kernel).walk(ir.Store)] == [-6.0, 256.0]


@pytest.mark.parametrize(("dtype", "left"), [(np.int32, {}), (np.float32, {"add": 2, "mul": 1, "sub": 1})])
def test_only_exact_identities_apply(dtype, left):
    @tegula.jit
    def kernel(x, n):
        v = tl.load(x) * 1
        tl.store(x, (v + 0) * 0 + (v - v))

    found = census(cleaned(kernel, dtype).walk(ir.Binary))
    assert found == left


def test_zeros_of_both_signs_stay_apart():
    @tegula.jit
    def kernel(x, n):
        tl.store(x, tl.full((), 0.0, tl.float32))
        tl.store(x, tl.full((), 0.0, tl.float32) * -1.0)

    assert [repr(constant_of(store.value)) for store in cleaned(kernel).walk(ir.Store)] == ["0.0", "-0.0"]


def test_constant_masks_go():
    @tegula.jit
    def kernel(x, n):
        i = tl.arange(0, 8)
        tl.store(x + i, tl.load(x + i, mask=i != i, other=4.0), mask=i == i)
        tl.store(x + i, 1.0, mask=i < i)

    store = only(cleaned(kernel), (ir.Load, ir.Store))
    assert (store.mask, constant_of(store.value)) == (None, 4.0)


@pytest.mark.parametrize(("trips", "loops", "stores"), [(0, 0, 0), (1, 0, 1), (2, 1, 1)])
def test_loops_of_no_or_one_trip_go(trips, loops, stores):
    @tegula.jit
    def kernel(x, n, TRIPS: tl.constexpr):
        for i in range(3, 3 + 5 * TRIPS, 5):
            if i <= 3:
                tl.store(x + i, 1.0)

    found = census(cleaned(kernel, TRIPS=trips).walk())
    assert (found["for"], found["if"], found["store"]) == (loops, loops, stores)


@pytest.mark.parametrize(("start", "stop", "masks"), [(0, 64, 0), (8, 64, 0), (0, 60, 1), (4, 64, 1), (-8, 64, 1)])
def test_a_loop_over_whole_tiles_needs_no_mask(start, stop, masks):
    @tegula.jit
    def kernel(x, n, START: tl.constexpr, STOP: tl.constexpr):
        for first in range(START, STOP, 8):
            at = first + tl.arange(0, 8)
            tl.store(x + at, 1.0, (at >= 0) & (at < STOP))

    assert census(cleaned(kernel, START=start, STOP=stop).walk())["compare"] == masks


def test_a_range_that_may_wrap_decides_nothing():
    @tegula.jit
    def kernel(x, n):
        at = tl.arange(0, 8)
        tl.store(x + at, 1.0, at * 2**29 >= 0)
        tl.store(x + at, 2.0, (at + 125).to(tl.int8) > 0)

    assert census(cleaned(kernel).walk())["compare"] == 2


def test_a_loop_of_one_trip_from_anywhere_goes():
    @tegula.jit
    def kernel(x, n):
        for i in range(n, n + 16, 16):
            tl.store(x + i, 1.0)

    assert census(cleaned(kernel).walk()) == {"constant": 1, "add_pointer": 1, "store": 1}


def test_a_loop_carries_only_what_changes_and_is_needed():
    @tegula.jit
    def kernel(x, n):
        unused, feeder, steady, total = 0, 1, n, 0
        for i in range(n):
            unused, feeder = unused + feeder, unused
            steady = steady * 1
            total += i * steady
        tl.store(x, total + steady)

    assert len(only(cleaned(kernel), ir.For).results) == 1


def test_an_early_return_leaves_one_branch():
    @tegula.jit
    def kernel(x, n):
        if n < 0:
            return
        tl.store(x, 1.0)

    branch = only(cleaned(kernel), ir.If)
    assert not branch.results
    assert not list(branch.then.walk(ir.Store)) or isinstance(branch.condition.producer, ir.Unary)


def test_arithmetic_happens_at_the_smallest_shape():
    @tegula.jit
    def kernel(x, n):
        rows = tl.broadcast_to(tl.arange(0, 4)[:, None], (4, 8))
        tl.store(x + tl.arange(0, 8)[None, :] + rows * (tl.full((4, 8), n, tl.int32) - 1), 1.0)

    assert {op.kind: op.result.shape for op in cleaned(kernel).walk(ir.Binary)} == {"sub": (), "mul": (4,)}


def test_equal_ops_are_shared_but_loads_only_between_writes():
    @tegula.jit
    def kernel(x, n):
        at = x + tl.arange(0, 8)
        tl.store(x, tl.sum(tl.load(at)) * tl.sum(tl.load(at)) * tl.max(tl.load(at)))
        tl.store(x, tl.sum(tl.load(at)) * tl.load(x, volatile=True) * tl.load(x, volatile=True))

    found = census(cleaned(kernel).walk())
    assert (found["load"], found["reduce"]) == (4, 3)


def test_a_load_before_a_loop_does_not_stand_for_one_inside():
    @tegula.jit
    def kernel(x, n):
        before = tl.load(x)
        for _ in range(n):
            tl.store(x, tl.load(x) + before)

    assert census(only(cleaned(kernel), ir.For).body.ops)["load"] == 1


@pytest.mark.parametrize(("volatile", "writes"), [(False, False), (True, False), (False, True)])
def test_a_load_leaves_only_a_loop_that_cannot_change_it(volatile, writes):
    @tegula.jit
    def kernel(x, n, VOLATILE: tl.constexpr, WRITES: tl.constexpr):
        total = 0.0
        for i in range(n):
            total += tl.load(x + n * 3, volatile=VOLATILE)
            if WRITES:
                tl.store(x + i, 0.0)
        tl.store(x, total)

    result = cleaned(kernel, VOLATILE=volatile, WRITES=writes)
    inside, stays = census(only(result, ir.For).body.ops), volatile or writes
    assert (inside["mul"], inside["load"]) == (0, stays)
    assert (only(result, ir.Load).mask is None) == stays, "a loop that does not run must load nothing"


def test_a_sum_of_products_stays_in_the_accumulator():
    @tegula.jit
    def kernel(x, n):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        total = tl.zeros((16, 16), tl.float32)
        for i in range(n):
            total += tl.dot(tl.load(x + at + i), tl.load(x + at))
        tl.store(x + at, total)

    result = cleaned(kernel)
    loop, dot = only(result, ir.For), only(result, ir.Dot)
    assert ([dot.accumulator], [dot.result]) == (loop.carried, loop.body.yields)


def test_a_worker_does_not_share_a_tile_from_outside():
    kernel = parse_kernel("""tegula.ir 1
        kernel "roles" [] {
          %0 = arange 0, 32 : i32[32]
          print "before", [%0]
          warp_specialize [{
            %1 = arange 0, 32 : i32[32]
            print "default", [%1]
          }, {
            %2 = arange 0, 32 : i32[32]
            print "worker", [%2]
          }], (1)
        }
    """)
    default, worker = only(clean(kernel), ir.WarpSpecialize).partitions
    assert (census(default.ops)["arange"], census(worker.ops)["arange"]) == (0, 1)
