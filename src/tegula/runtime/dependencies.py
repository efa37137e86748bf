"""Finds what a kernel reads from outside itself: the functions it calls and the globals they use."""

from __future__ import annotations

import ast
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tegula import disk_cache, settings
from tegula.errors import CompilationError
from tegula.language.compile_time import constexpr
from tegula.language.function import SourceFunction
from tegula.runtime import knobs


class Binding(NamedTuple):
    """A name that had `value` when the kernel was compiled. It holds while `namespace.get(name) is value`."""

    namespace: Mapping[Any, Any] | type[Closure]
    name: Any
    value: Any


class Dependencies(NamedTuple):
    bindings: list[Binding]  # While each still holds, compiled code is still right.
    digest: str  # Of the sources and the constants. It is the same in every process and release.


class Closure:
    """A function's closure as a namespace, whose names are the cells."""

    @staticmethod
    def get(cell: types.CellType) -> Any:
        try:
            return cell.cell_contents
        except ValueError:  # It was deleted.
            return None


def find_dependencies(root: SourceFunction) -> Dependencies:
    bindings: dict[tuple[int, int], Binding] = {}
    parts: list[str] = []
    pending, seen = [root], {id(root)}
    while pending:
        function = pending.pop()
        text = vars(function)["_source"]  # `_unsafe_update_src` replaces it.
        bindings[id(function), 0] = Binding(vars(function), "_source", text)
        if text is None and function is not root:  # A constexpr function runs without its source.
            continue
        parts.append(function.src)
        for name, binding in _outer_names(function):
            value = binding.value
            if _is_ours(value):
                continue
            bindings[id(binding.namespace), id(binding.name)] = binding
            if not isinstance(value, SourceFunction):
                parts.append(f"{name}={stable_text(value)}")
            elif id(value) not in seen:
                seen.add(id(value))
                pending.append(value)
    return Dependencies(list(bindings.values()), disk_cache.digest(*parts))


def setting_guards() -> list[Binding]:
    """The present values of the settings and knobs that a launch depends on."""
    watched = [(settings.RAW_ENVIRONMENT, name) for name in settings.LAUNCH_VARIABLES]
    watched += [(knobs.changes, "latest"), (vars(knobs), "runtime")]
    return [Binding(namespace, name, namespace.get(name)) for namespace, name in watched]


def stable_text(value: Any) -> str:
    """Like `repr`, but never with an address."""
    if isinstance(value, constexpr):
        return stable_text(value.value)
    if isinstance(value, tuple | list):
        return f"({', '.join(map(stable_text, value))})"
    if isinstance(value, SourceFunction | types.FunctionType | types.ModuleType | type):
        return getattr(value, "__name__", "")
    text = repr(value)
    return type(value).__qualname__ if " at 0x" in text else text


def _is_ours(value: object) -> bool:
    """The language's own modules and functions change only with the compiler."""
    if not isinstance(value, types.ModuleType | SourceFunction | types.FunctionType):
        return False
    module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__ or ""
    return module in ("tegula", "triton") or module.startswith(("tegula.language", "tegula.runtime", "triton."))


def _outer_names(function: SourceFunction) -> Iterator[tuple[str, Binding]]:
    """The globals and closure variables that the body reads, and the attributes it reads of modules among them."""
    local = set(function.arg_names)
    chains: dict[tuple[str, ...], None] = {}
    try:
        tree = function.parse()
    except CompilationError:  # The front end reports this, if the function is reached.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            local.add(node.id)
        elif isinstance(node, ast.Name | ast.Attribute):
            chains[_dotted(node)] = None
    scope, cells = function.scope(), dict(zip(function.fn.__code__.co_freevars, function.fn.__closure__ or ()))
    for first, *attributes in filter(None, chains):
        if first in local or first not in scope:
            continue
        value = scope[first]
        yield (
            first,
            Binding(Closure, cells[first], value) if first in cells else Binding(function.fn.__globals__, first, value),
        )
        for name in attributes:
            if not isinstance(value, types.ModuleType) or _is_ours(value) or name not in vars(value):
                break
            yield name, Binding(vars(value), name, value := vars(value)[name])


def _dotted(node: ast.expr) -> tuple[str, ...]:
    names: list[str] = []
    while isinstance(node, ast.Attribute):
        names.insert(0, node.attr)
        node = node.value
    return (node.id, *names) if isinstance(node, ast.Name) else ()
