"""Kernels and helpers that the runtime's tests share."""

import importlib.util
import os
import subprocess
import sys
import textwrap

import tegula
import tegula.language as tl


def make_add():
    """A kernel that has compiled nothing yet."""

    @tegula.jit
    def add(x, y, out, n, BLOCK: tl.constexpr = 64):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)

    return add


def load_module(path, text):
    path.write_text("import tegula\nimport tegula.language as tl\n" + textwrap.dedent(text))
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(path.stem, path))
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


def python(*arguments, cwd=None, **environment):
    """Run a child to its end. A variable given as `None` is removed."""
    variables = {name: value for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=variables, cwd=cwd, capture_output=True, text=True, timeout=280)


def output_of(*arguments, **keywords):
    done = python(*arguments, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
