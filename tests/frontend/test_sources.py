"""Kernels work wherever Python keeps their source, and however the file was saved."""

import linecache
import subprocess
import sys

import numpy as np
import pytest

import tegula
import tegula.language as tl
from tests.frontend.sources import kernel_from

PROGRAM = '''\
import tegula
import tegula.language as tl

if True:
    @tegula.jit(
        do_not_specialize=["größe"],
    )
    def kernel(out, größe):
        """A docstring
that leaves the margin."""
# So does this comment.
        i = tl.arange(0, 4)
        tl.store(out + i, i * \\
  größe)
'''
LAUNCH = "\nimport numpy as np\nkernel[(1,)](out := np.zeros(4, np.int32), 3)\nprint(out.tolist())\n"

SAVED = {
    "plain": PROGRAM.encode(),
    "crlf": PROGRAM.replace("\n", "\r\n").encode(),
    "tabs": PROGRAM.replace("    ", "\t").encode(),
    "bom": PROGRAM.encode("utf-8-sig"),
    "latin-1": f"# coding: latin-1\n{PROGRAM}".encode("latin-1"),
    "no last newline": PROGRAM.rstrip().encode(),
}


def tripled(kernel, target):
    target.launch(kernel[(1,)], out := np.zeros(4, np.int32), 3)
    return out.tolist()


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, target, form):
    assert tripled(kernel_from(tmp_path / "übung 一.py", SAVED[form]), target) == [0, 3, 6, 9]


def test_a_kernel_with_a_non_ascii_name(tmp_path, target):
    text = PROGRAM.replace("def kernel", "def 核_ä") + "    kernel = 核_ä\n"
    assert tripled(kernel_from(tmp_path / "named.py", text), target) == [0, 3, 6, 9]


@pytest.mark.targets("interpreter")
def test_a_notebook_cell(target, monkeypatch):
    """IPython compiles a cell under a made-up name, and leaves its text in `linecache`."""
    name, scope = "<ipython-input-1-0>", {"__name__": "cell"}
    monkeypatch.setitem(linecache.cache, name, (len(PROGRAM), None, PROGRAM.splitlines(keepends=True), name))
    exec(compile(PROGRAM, name, "exec"), scope)
    assert tripled(scope["kernel"], target) == [0, 3, 6, 9]


def test_python_dash_c():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM + LAUNCH], text=True) == "[0, 3, 6, 9]\n"


def test_source_that_python_did_not_keep():
    exec(PROGRAM, scope := {})
    with pytest.raises(tegula.CompilationError, match=r"source of kernel cannot be found[\s\S]*exec\(\)"):
        scope["kernel"][(1,)](np.zeros(4, np.int32), 3)


def test_closures_keep_their_own_values(target):
    def scaling(factor):
        @tegula.jit
        def kernel(out, extra):
            tl.store(out + tl.arange(0, 4), tl.arange(0, 4) * factor + extra)

        return kernel

    assert [tripled(scaling(factor), target)[1] for factor in (2, tl.constexpr(5), 2)] == [5, 8, 5]
