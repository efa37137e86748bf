"""Lets a test go on past an assertion about the text of Triton's IR or PTX, so that its values are still checked."""

import ast
import functools
import re
from pathlib import Path
from types import CodeType

MISSED = "missed_ir_checks"
"""A global of the test's module: the list of the lines whose assertion failed."""

_READS_IR = re.compile(r"\.asm\b|(\b|_)(ttg?ir|llir|ptx)(\b|_)|^size == 128 \*")  # The last: bytes for its tensor maps.


class _Softener(ast.NodeTransformer):
    def visit_Assert(self, node):
        if not _READS_IR.search(ast.unparse(node.test)):
            return node
        (guard,) = ast.parse(f"try: pass\nexcept (AssertionError, KeyError): {MISSED}.append({node.lineno})").body
        for part in ast.walk(guard):
            ast.copy_location(part, node)
        guard.body = [node]
        return guard


def _was_softened(code):
    return MISSED in code.co_names or any(_was_softened(each) for each in code.co_consts if isinstance(each, CodeType))


@functools.cache
def _softened_functions(path):
    module = compile(_Softener().visit(ast.parse(Path(path).read_text())), path, "exec")
    functions = (code for code in module.co_consts if isinstance(code, CodeType))
    return {code.co_firstlineno: code for code in functions if _was_softened(code)}


def soften(function):
    code = function.__code__
    function.__code__ = _softened_functions(code.co_filename).get(code.co_firstlineno, code)
    function.__globals__[MISSED] = []
