"""Control flow, launching, caching and tuning."""

import importlib.util

import numpy as np
import torch

import tegula
import tegula.language as tl
from tests.kernels.reported.tensors import check, dev, filled, ints


def load_module(path, text):
    """Write a module and run it afresh, as after an edit of the file."""
    path.write_text(text)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    exec(compile(text, str(path), "exec"), module.__dict__)
    return module


def three_runs(call, quantiles):
    """A repeatable stand-in for the autotuner's timer."""
    for _ in range(3):
        call()
    return [1.0, 1.0, 1.0]


@tegula.jit
def k_count_down(X, OUT, n, N: tl.constexpr):
    i = tl.arange(0, N)
    acc = tl.zeros((N,), tl.int32)
    for row in range(n - 1, -1, -3):
        row = n - 1 - row
        acc = acc * 3 + tl.load(X + row * N + i)
    tl.store(OUT + i, acc)


def test_descending_loop_with_reassigned_variable():
    x = ints((11, 32), 0, 50)
    for n in (11, 10, 9, 0):
        out = filled(32, dtype=torch.int32)
        k_count_down[(1,)](dev(x), out, n, 32)
        want = torch.zeros(32, dtype=torch.int32)
        for row in range(0, n, 3):
            want = want * 3 + x[row]
        check(out, want)


@tegula.jit
def k_skip_rows(X, LENS, OUT, N: tl.constexpr):
    row = tl.program_id(0)
    n = tl.load(LENS + row)
    if n < 0:
        return
    i = tl.arange(0, N)
    if n < N:
        if n == 0:
            tl.store(OUT + row, 0.5)
            return
        x = tl.load(X + row * N + i, mask=i < n, other=0.0)
    else:
        x = -tl.load(X + row * N + i)
    tl.store(OUT + row, tl.sum(x, 0))


def test_early_return_ends_only_its_own_program():
    x, lens = ints((40, 16), 1, 9, torch.float32), [-1, 5, 0, 16, -3, 0, 15, 99] * 5
    out = filled(40)
    k_skip_rows[(40,)](dev(x), dev(torch.tensor(lens, dtype=torch.int32)), out, 16)
    check(
        out,
        [-77.0 if n < 0 else 0.5 if n == 0 else float(r[:n].sum() if n < 16 else -r.sum()) for r, n in zip(x, lens)],
    )


@tegula.jit
def k_pointer_walk(A, B, MOVES, OUT, steps, N: tl.constexpr):
    i = tl.arange(0, N)
    p = A + i
    acc = tl.zeros((N,), tl.float32)
    for s in range(steps):
        move = tl.load(MOVES + s)
        if move == 0:
            p = B + 2 * i
        elif move == 1:
            p += i % 3
        else:
            p += move
        acc += tl.load(p) * (s + 1)
    tl.store(OUT + i, acc)


def test_pointer_block_changes_base_and_stride_in_a_loop():
    a, b, moves = ints(128, 0, 99, torch.float32), ints(128, 0, 99, torch.float32, 1), [4, 1, 2, 0, 5, 1, -3, 0]
    out = filled(32)
    k_pointer_walk[(1,)](dev(a), dev(b), dev(torch.tensor(moves, dtype=torch.int32)), out, len(moves), 32)
    i = torch.arange(32)
    src, at, want = a, i, 0
    for s, move in enumerate(moves):
        src, at = (b, 2 * i) if move == 0 else (src, at + (i % 3 if move == 1 else move))
        want = want + src[at] * (s + 1)
    check(out, want)


GLOBAL_SOURCE = """
import tegula
import tegula.language as tl

GAIN = tl.constexpr({gain})

@tegula.jit
def amplify(v):
    return v * GAIN

@tegula.jit
def kernel(OUT):
    i = tl.arange(0, 16)
    tl.store(OUT + i, amplify(i))
"""


def test_edited_global_constexpr_is_not_served_from_the_cache(tmp_path):
    for gain in (3, 45, 3):
        out = filled(16, dtype=torch.int32)
        load_module(tmp_path / "edited_global.py", GLOBAL_SOURCE.format(gain=gain)).kernel[(1,)](out)
        check(out, torch.arange(16) * gain)


@tegula.autotune(
    [tegula.Config({"N": 32}), tegula.Config({"N": 128}, num_warps=2)],
    key=["n"],
    restore_value=["X"],
    do_bench=three_runs,
)
@tegula.jit
def k_tuned_in_place(X, n, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(X + i, tl.load(X + i, mask=i < n) * 2 + 1, mask=i < n)


def test_autotune_restores_an_argument_updated_in_place():
    for n in (100, 100, 257):
        x = ints(n, 0, 99)
        buf = dev(x)
        k_tuned_in_place[lambda meta: (tegula.cdiv(meta["n"], meta["N"]),)](buf, n)
        check(buf, x * 2 + 1)


@tegula.jit
def k_mark_program(OUT):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    at = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
    tl.atomic_add(OUT + at, 1 + x + 10 * y + 100 * z)


def test_empty_grids_run_nothing_and_full_ones_run_each_program_once():
    out = filled((2, 5, 3), 0, torch.int32)
    for grid in ((0,), (3, 5, 2), (0,), (3, 0), (3, 5, 0), lambda meta: (0, 0, 0)):
        k_mark_program[grid](out)
    z, y, x = np.indices((2, 5, 3))
    check(out, 1 + x + 10 * y + 100 * z)


@tegula.jit
def k_scale_wide(OUT, factor, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(OUT + i, i * tl.cast(factor, tl.int64))


def test_one_kernel_with_integer_arguments_of_every_class():
    for factor in (1, 16, 17, 0, -1, 2**31 - 1, 2**31, -(2**31) - 1, 2**40, 1):
        out = filled(16, dtype=torch.int64)
        k_scale_wide[(1,)](out, factor, 16)
        check(out, torch.arange(16) * factor)
