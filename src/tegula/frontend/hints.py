"""Advice in comments: `x = tl.load(p)  #@hint: dma`. It reaches the ops of that line, and never changes a result."""

from __future__ import annotations

import ast
import functools
import io
import tokenize
import warnings
from collections.abc import Iterable

from tegula import ir
from tegula.errors import HintWarning
from tegula.frontend.spelling import suggestion
from tegula.language.source import Source

_MARKER = "#@hint:"
_ACCESS, _LOOP = "a load, a store or a copy", "a `for` loop"
_PLACES = {
    "dma": _ACCESS,
    "shared_memory": _ACCESS,
    "multibuffer": _ACCESS,
    "dot_pad_only_k": _ACCESS,
    "bind_sub_block": _LOOP,
}
_ACCESS_FUNCTIONS = ("load", "store", "copy", "load_tensor_descriptor", "store_tensor_descriptor")
_ACCESS_OPS = (ir.Load, ir.Store, ir.DescriptorLoad, ir.DescriptorStore, ir.BulkLoad, ir.BulkStore)


@functools.lru_cache(maxsize=256)  # Which also makes each warning appear once.
def find_hints(source: Source, tree: ast.FunctionDef) -> dict[ast.AST, tuple[str, ...]]:
    """The hints on each call and loop that has any."""
    hints: dict[ast.AST, tuple[str, ...]] = {}
    for line, name in _comments(source.text) if "@" in source.text else ():
        nodes = [node for node in ast.walk(tree) if getattr(node, "lineno", 0) == line and _place_of(node)]
        takers = [node for node in nodes if _place_of(node) == _PLACES.get(name)]
        for node in takers:
            hints[node] = (*hints.get(node, ()), name)
        if name not in _PLACES:
            _warn(source, line, f"unknown hint `{name}`: {suggestion(name, list(_PLACES), cutoff=0)}")
        elif not takers:
            _warn(source, line, f"the hint `{name}` does nothing here: put it on the line where {_PLACES[name]} starts")
    return hints


def apply_hints(ops: Iterable[ir.Op], names: tuple[str, ...]) -> None:
    """Mark those of the ops that a hinted call or loop built which can take advice."""
    for op in ops:
        if isinstance(op, _ACCESS_OPS if _PLACES[names[0]] == _ACCESS else (ir.For, ir.While)):
            op.hints = tuple(dict.fromkeys(op.hints + names))


def _comments(text: str) -> Iterable[tuple[int, str]]:
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT and (packed := "".join(token.string.split())).startswith(_MARKER):
            yield from ((token.start[0], name) for name in packed.removeprefix(_MARKER).split(","))


def _place_of(node: ast.AST) -> str | None:
    match node:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _ACCESS_FUNCTIONS:
            return _ACCESS
    return _LOOP if isinstance(node, ast.For) else None


def _warn(source: Source, line: int, message: str) -> None:
    warnings.warn_explicit(message, HintWarning, source.file, source.first_line + line - 1)
