"""`tegula run`: Python, with tegula as its `triton`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from tegula.compat.activation import replace_triton


def run_python(arguments: Sequence[str]) -> NoReturn:
    """Become a fresh interpreter, so that `__main__`, tracebacks, signals and the exit status are Python's own."""
    replace_triton()
    own_flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]  # As in `python -u -m tegula run ...`.
    command = [sys.executable, *(flag for flag in own_flags if flag != "-m"), *arguments]
    if os.name == "posix":
        os.execv(sys.executable, command)
    import subprocess

    sys.exit(subprocess.call(command))
