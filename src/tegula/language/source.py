"""Finds the text of a Python function, wherever Python has kept it."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tegula.errors import Location

_COMMAND_FILE = "<python -c>"
_DEF = re.compile(r"([ \t]*)(async\s+)?def\s")


@dataclass(frozen=True)
class Source:
    """A function's text from `def` on, unindented, and where that lies in its file."""

    text: str
    file: str
    first_line: int = 1
    indent: int = 0

    def locate(self, node: ast.stmt | ast.expr, lines: list[str], caller: Location | None) -> Location:
        line = lines[node.lineno - 1]
        start = node.col_offset
        end = node.end_col_offset or start if node.end_lineno == node.lineno else len(line.encode())
        if not line.isascii():  # The parser counts bytes.
            start, end = (len(line.encode()[:offset].decode()) for offset in (start, end))
        return Location(self.file, self.first_line + node.lineno - 1, self.indent + start, self.indent + end, caller)


def find_source(function: Callable[..., Any]) -> Source | None:
    code = inspect.unwrap(function).__code__
    try:
        lines, first_line = inspect.getsourcelines(function)
        file = code.co_filename
    except (OSError, SyntaxError):
        lines, first_line, file = _lines_from_command(code), code.co_firstlineno, _COMMAND_FILE
    for skipped, line in enumerate(lines):  # Past the decorators.
        if found := _DEF.match(line):
            text = "".join(line.removeprefix(found[1]) for line in lines[skipped:])
            return Source(text, file, first_line + skipped, len(found[1])) if code.co_name != "<lambda>" else None
    return None


def source_from_text(text: str, name: str) -> Source:
    """Text that is in no file. It is remembered under a made-up name, so that errors can quote it."""
    file = f"<{name}, as edited>"
    _remember(file, text)
    return Source(text, file)


def _lines_from_command(code: CodeType) -> list[str]:
    """The function's lines in the program given to `python -c`."""
    if code.co_filename != "<string>":
        return []
    for flag, command in zip(sys.orig_argv, sys.orig_argv[1:]):
        if re.fullmatch(r"-[A-Za-z]*c", flag):
            lines = inspect.getblock(command.splitlines(keepends=True)[code.co_firstlineno - 1 :] or [""])
            if re.search(rf"def\s+{re.escape(code.co_name)}\b", "".join(lines)):
                _remember(_COMMAND_FILE, command)
                return list(lines)
    return []


def _remember(file: str, text: str) -> None:
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
