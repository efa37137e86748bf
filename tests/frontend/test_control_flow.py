"""Each function here is both a kernel's helper and plain Python, so Python itself says what is right."""

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula import ir
from tests.frontend.sources import kernel_from


@tegula.jit
def breaks(n, m):
    total = 0
    for i in range(n):
        if i == m:
            break
        total += i
    return total


@tegula.jit
def continues(n, m):
    total = 0
    for i in range(n):
        if i % 3 == m:
            continue
        step = i * 2
        if step > 9:
            continue
        total += step
    return total


@tegula.jit
def returns_from_inner_loop(n, m):
    total = 0
    for i in range(n):
        for j in range(i):
            if i * j > m * 3:
                return total * 100 + j
            if j == 2:
                break
            total += 1
        total += 10
    return -total


@tegula.jit
def jumps_from_nested_branches(n, m):
    total = 0
    i = 0
    while i < n:
        i += 1
        if i > 1:
            if i == m:
                continue
            elif i == m + 3:
                break
            extra = i * i
            total += extra
        total += 1
    return total * 100 + i


@tegula.jit
def loops_until_return(n, m):
    i = n
    while True:
        if i % 5 == m % 5:
            return i
        i += 1


@tegula.jit
def jumps_in_unrolled_loop(n, m):
    total = 0
    for i in (1, 2, 3, 4, 5):
        if i == m:
            continue
        if i > n:
            break
        if total == 4:
            return -i
        total += i
    return total


@tegula.jit
def steps_either_way(n, m):
    total = 0
    for i in range(n, 3, m * 2 - 3):
        total = total * 2 + i
    for i in range(n, m, -2):
        if i == 4:
            break
        total += i
    return total


@tegula.jit
def chooses(n, m):
    if n < 2:
        return 7
    elif n < m < 5:
        picked = n if m > 3 else 1
    else:
        picked = -n
    return picked if n in (3, 4) or not m else 0


@tegula.jit
def swaps(n, m):
    pair = (n, m)
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
        pair = (pair[1], pair[0] + 1)
    return a * 1000 + pair[0] * 10 + pair[1]


@tegula.jit
def counts_from(n, m, total=2):
    for i in range(n):
        total += i * m
    return total


@tegula.jit
def apply(out, FUNCTION: tl.constexpr):
    n, m = tl.program_id(0), tl.program_id(1)
    tl.store(out + n * tl.num_programs(1) + m, FUNCTION(n, m))


FUNCTIONS = [
    breaks,
    continues,
    returns_from_inner_loop,
    jumps_from_nested_branches,
    loops_until_return,
    jumps_in_unrolled_loop,
    steps_either_way,
    chooses,
    swaps,
    counts_from,
]


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_agrees_with_python(target, function):
    out = np.zeros((8, 5), np.int32)
    target.launch(apply[out.shape], out, function, num_warps=1)
    assert out.tolist() == [[function.fn(n, m) for m in range(5)] for n in range(8)]


@pytest.mark.parametrize("jump", ["return total", "break"])
def test_hundreds_of_jumps_in_a_row(tmp_path, target, jump):
    steps = "".join(
        f"        step = total + {k}\n        total = step\n        if n * 40 + m == {k}: {jump}\n" for k in range(200)
    )
    header = "import tegula\n@tegula.jit\ndef kernel(n, m):\n    total = 0\n    for _ in range(2):\n"
    text = f"{header}{steps}    return -total"
    function, out = kernel_from(tmp_path / "long.py", text), np.zeros((6, 2), np.int32)
    target.launch(apply[out.shape], out, function, num_warps=1)
    assert out.tolist() == [[function.fn(n, m) for m in range(2)] for n in range(6)]


def test_tiles_and_pointers_leave_a_loop_early(target):
    @tegula.jit
    def first_large_row(x, rows):
        at = x + tl.arange(0, 8)
        for _ in range(rows):
            row = tl.load(at)
            if tl.sum(row) > 100:
                return row, at
            at += 8
        return tl.zeros((8,), tl.float32), at

    @tegula.jit
    def kernel(x, rows):
        row, at = first_large_row(x, rows)
        tl.store(at, -row - 1)

    for rows, row in (5, 2), (1, 1):
        x = np.arange(48, dtype=np.float32).reshape(6, 8)
        want = x.copy()
        want[row] = -x[row] * (rows == 5) - 1
        target.launch(kernel[(1,)], x, rows)
        np.testing.assert_array_equal(x, want)


def test_counter_does_not_wrap_near_the_largest_integer(target):
    @tegula.jit
    def kernel(out, start, stop, LEAVES: tl.constexpr):
        count = 0
        for _ in range(start, stop, 5):
            count += 1
            if LEAVES and count == 9:
                break
        tl.store(out, count)

    for leaves in (False, True):
        out = np.zeros(1, np.int32)
        target.launch(kernel[(1,)], out, 2**31 - 8, 2**31 - 1, leaves)
        assert out[0] == 2


def test_a_test_with_effects_does_not_run_after_break(target):
    @tegula.jit
    def kernel(counter):
        seen = 0
        while tl.atomic_add(counter, 1) < 100:
            seen += 1
            if seen == 3:
                break

    counter = np.zeros(1, np.int32)
    target.launch(kernel[(1,)], counter)
    assert counter[0] == 3


def test_only_what_is_reached_is_compiled():
    @tegula.jit
    def kernel(out, FLAG: tl.constexpr):
        for i in range(4):
            if FLAG:
                return misspelt  # noqa: F821
            tl.store(out + i, i)
        if not FLAG:
            return
        raise NotImplementedError

    with tegula.target("interpreter"):
        compiled = kernel[(1,)](out := np.zeros(4, np.int32), False)
    assert out.tolist() == [0, 1, 2, 3]
    assert not list(ir.parse_kernel(compiled.asm["ir"]).walk(ir.While))
