"""A mistake gets its file, its line, a caret and a way out."""

import inspect
import pickle

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tegula.errors import CompilationError, CompileTimeAssertionFailure, UnsupportedLanguageConstruct
from tests.frontend.sources import kernel_from

PRELUDE = """
import tegula
import tegula.language as tl

def plain(x):
    return x

@tegula.jit
def forever(x):
    return forever(x + 1)

@tegula.jit(noinline=True)
def apart(x):
    return x

@tegula.jit
def two_types(x):
    if x > 0:
        return 1.5
    return tl.arange(0, 4)

@tegula.jit
def kernel(p, n):
    i = tl.arange(0, 16)
    x = tl.load(p + i)
"""

# The mistake, the text above the carets, and words of the message.
MISTAKES = [
    ("y = xs + 1", "xs", "xs is not defined|did you mean `x`"),
    ("apart(n) + apart(x)", "apart(x)", "marked noinline|x is a tile"),
    ("tl.lod(p)", "tl.lod", "has no attribute 'lod'|did you mean `load`"),
    ("x.summ(0)", "x.summ", "did you mean `sum`"),
    ("tl.arange(0, 12)", "tl.arange(0, 12)", "power of 2|count to 16"),
    ("tl.arange(0, n)", "tl.arange(0, n)", "known at compile time|tl.constexpr"),
    ("tl.zeros((3, 4), tl.int8)", "tl.zeros((3, 4), tl.int8)", "power of 2|next_power_of_2"),
    ("y = x + tl.arange(0, 8)", "x + tl.arange(0, 8)", "[16] and [8]"),
    ("y = tl.dot(x[:, None], x[:, None])", "tl.dot(x[:, None], x[:, None])", "equal inner sizes|tl.trans"),
    ("tl.load(p + i / 2)", "p + i / 2", "moved by integers|`//`"),
    ("tl.load(x)", "tl.load(x)", "needs a pointer"),
    ("tl.load(p, masc=n > 0)", "tl.load(p, masc=n > 0)", "unexpected keyword argument 'masc'"),
    ("tl.store(p, x)", "tl.store(p, x)", "one pointer|offsets"),
    ("y = p * 2", "p * 2", "unsupported operands for *|tl.load"),
    ("y = x // 2", "x // 2", "needs integers"),
    ("y = i.to(tl.int8) + 300", "i.to(tl.int8) + 300", "300 is out of range for type int8"),
    ("y = x.to(tl.int16, bitcast=True)", "x.to(tl.int16, bitcast=True)", "32 and 16 bits"),
    ("y = tl.sum(x, 1)", "tl.sum(x, 1)", "invalid axis 1"),
    ("y = x[16]", "x[16]", "out of range"),
    ("y = x[2:5]", "x[2:5]", "power of 2"),
    ("x[0] = 1", "x[0] = 1", "cannot be changed in place"),
    ("a, b = x", "a, b = x", "cannot be unpacked"),
    ("y = int(n)", "int(n)", "x.to(tl.int32)"),
    ("y = 1 // 0", "1 // 0", "ZeroDivisionError"),
    ("y = plain(x)", "plain(x)", "plain Python function|@triton.jit"),
    ("y = forever(1, 2)", "forever(1, 2)", "forever(x)|too many positional"),
    ("y = two_types(n)", "if x > 0:", "Inconsistent return types|called from here"),
    ("if x > 0: pass", "if x > 0: pass", "more than one value|tl.where"),
    ("if n > 0: y = 1\n    z = y", "y", "only one side|before the `if`"),
    ("if n > 0: x = i", "if n > 0: x = i", "Mismatched type for x|int32[16]|fp32[16]"),
    ("for _ in range(n): n = x", "for _ in range(n): n = x", "Loop-carried variable n|fp32[16]"),
    ("for k in range(n): y = k\n    z = y", "y", "only assigned inside a loop"),
    ("for _ in range(0.5): pass", "for _ in range(0.5): pass", "must all be ints"),
    ("tl.advance(p, [1])", "tl.advance(p, [1])", "needs a block pointer"),
    ("b = tl.make_block_ptr(p, [n], [1], [0], [16], [0]); b.advance([1])", "b.advance([1])", "is not being used"),
    ("tl.reduce(x, 0, two_types)", "tl.reduce(x, 0, two_types)", "too many positional"),
    ("tl.atomic_and(p + i, x)", "tl.atomic_and(p + i, x)", "does not support fp32"),
    ("import math", "import math", "unsupported Python in a kernel: Import"),
    ("raise ValueError('no')", "raise ValueError('no')", "ValueError('no')"),
    ("größe = 1; y = größe + nö", "nö", "nö is not defined"),
    ("y = [1, 2] + i", "[1, 2] + i", "unsupported operands for +|pass an array"),
    ("y = tl.squeeze(None, 0)", "tl.squeeze(None, 0)", "expected a tensor"),
    ("y = tl.histogram(i, ())", "tl.histogram(i, ())", "num_bins must be an integer"),
    ("y = tl.cumsum(i, dtype=p.dtype)", "tl.cumsum(i, dtype=p.dtype)", "needs numbers"),
    ("y = tl.map_elementwise(1, x)", "tl.map_elementwise(1, x)", "expected a @jit function"),
    ("y = n in forever", "n in forever", "not iterable"),
    # Limits.
    ("y = tl.rand(n, i, 10**9)", "tl.rand(n, i, 10**9)", "n_rounds"),
    ("y = (0,) * 10**12", "(0,) * 10**12", "too large"),
    ("y = (10**9999) ** 9999", "(10**9999) ** 9999", "too large"),
    ("y = [*range(10**12)]", "[*range(10**12)]", "50000 statements"),
    ("tl.zeros((2048, 1024), tl.int8)", "tl.zeros((2048, 1024), tl.int8)", "the maximum is 1048576"),
    (
        "y = tl.arange(0, 2048)[:, None] + tl.arange(0, 1024)",
        "tl.arange(0, 2048)[:, None] + tl.arange(0, 1024)",
        "1048576",
    ),
    ("if n == 0: pass" + "\n    elif n == 1: pass" * 80, "elif n == 1: pass", "nested more than 64|separate"),
    ("forever(n)", "forever(x + 1)", "nested|called from here"),
    ("for _ in tl.static_range(10**9): x += 1", "for _ in tl.static_range(10**9): x += 1", "50000 statements|range"),
    ("y = [k for k in range(10**9)]", "[k for k in range(10**9)]", "50000 statements"),
    ("y = 2 ** 10**9", "2 ** 10**9", "too large"),
]


def failure(tmp_path, statement):
    kernel = kernel_from(tmp_path / "mistaken.py", f"{PRELUDE}    {statement}\n")
    with pytest.raises(CompilationError) as caught, tegula.target("interpreter"):
        kernel[(1,)](np.zeros(16, np.float32), 5)
    return caught.value


@pytest.mark.parametrize("statement, marked, words", MISTAKES, ids=[entry[0][:30] for entry in MISTAKES])
def test_mistake_is_located_and_explained(tmp_path, statement, marked, words):
    error = failure(tmp_path, statement)
    header, line, carets = str(error).split("\n")[:3]
    assert header.startswith(f"{tmp_path / 'mistaken.py'}:{error.location.line}:")
    assert "".join(letter for letter, mark in zip(line, carets) if mark == "^") == marked
    assert [word for word in words.split("|") if word not in str(error)] == []


def test_a_long_unrolled_loop_whose_later_rounds_are_empty_is_not_refused(tmp_path):
    body = "for k in tl.static_range(4096):\n        if k < 20:\n" + "            n += 1\n" * 20 + "    tl.store(p, n)"
    with tegula.target("interpreter"):
        kernel_from(tmp_path / "long.py", f"{PRELUDE}    {body}\n")[(1,)](x := np.zeros(16, np.float32), 5)
    assert x[0] == 405


def test_the_interpreter_prints_f_strings_and_tuples(tmp_path, capsys):
    body = "print(f'n is {n}, {1 / 4:.1%} of {i[:2]}', (n, (1, i[3])))"
    with tegula.target("interpreter"):
        kernel_from(tmp_path / "printing.py", f"{PRELUDE}    {body}\n")[(1,)](np.zeros(16, np.float32), 5)
    assert capsys.readouterr().out == "n is 5, 25.0% of [0 1] (5, (1, 3))\n"


def test_whole_message():
    @tegula.jit
    def helper(x):
        return tl.dot(x, x)

    @tegula.jit
    def kernel():
        helper(tl.zeros((16, 32), tl.float32))

    with pytest.raises(CompilationError) as caught, tegula.target("interpreter"):
        kernel[(1,)]()
    top = inspect.getsourcelines(test_whole_message)[1]
    assert str(caught.value) == (
        f"{__file__}:{top + 3}:16: error: tl.dot needs equal inner sizes, but got (16, 32) and (16, 32)\n"
        "    return tl.dot(x, x)\n"
        "           ^^^^^^^^^^^^\n"
        f"{__file__}:{top + 7}:9: called from here\n"
        "    helper(tl.zeros((16, 32), tl.float32))\n"
        "    ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n"
        "hint: transpose the second operand with tl.trans"
    )


@pytest.mark.parametrize(
    "statement, kind",
    [("tl.static_assert(1 > 2, 'odd')", CompileTimeAssertionFailure), ("del x", UnsupportedLanguageConstruct)],
)
def test_errors_keep_their_class_across_processes(tmp_path, statement, kind):
    error = failure(tmp_path, statement)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (kind, str(error))


def test_the_language_is_refused_outside_a_kernel():
    with pytest.raises(ValueError, match="arange can only be called inside a kernel"):
        tl.arange(0, 4)
