"""The markers for functions in the tile language, and for Python functions that run while compiling."""

from __future__ import annotations

import ast
import functools
import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, overload

from tegula.errors import CompilationError, Location
from tegula.language.compile_time import admit, base_value, unwrap
from tegula.language.source import find_source, source_from_text
from tegula.language.tracing import CONTEXT_KEYWORDS, F, OutsideKernelError, current, is_tracing
from tegula.locks import cached_property


class SourceFunction:
    """A Python function together with its text, which is read at once because the file may change."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not inspect.isfunction(fn):
            raise TypeError(f"expected a Python function, not {type(fn).__name__}")
        self.fn = fn
        self.signature = self.__signature__ = inspect.signature(fn)
        self.arg_names = list(self.signature.parameters)
        self.__name__, self.__qualname__, self.__module__, self.__doc__ = (
            fn.__name__,
            fn.__qualname__,
            fn.__module__,
            fn.__doc__,
        )
        self.__globals__ = fn.__globals__
        self._source = find_source(fn)
        self._tree: ast.FunctionDef | None = None

    @property
    def source(self) -> Any:
        if self._source is None:
            code = self.fn.__code__
            raise CompilationError(
                f"the source of {self.__name__} cannot be found, and a kernel is compiled from its source",
                location=Location(code.co_filename, code.co_firstlineno),
                hint="Python keeps no source for a lambda, exec(), standard input or, before 3.13, its own prompt; "
                "define the function with `def` in a file, a notebook or IPython",
            )
        return self._source

    @property
    def src(self) -> str:
        return self.source.text

    def _unsafe_update_src(self, new_src: str) -> None:
        self._source, self._tree = source_from_text(new_src, self.__name__), None

    def parse(self) -> ast.FunctionDef:
        if self._tree is None:
            source = self.source
            try:
                tree = ast.parse(source.text).body[0]
            except SyntaxError as error:
                where = Location(source.file, source.first_line + (error.lineno or 1) - 1)
                raise CompilationError(error.msg, location=where) from None
            if not isinstance(tree, ast.FunctionDef):
                raise CompilationError(
                    "a kernel must be a plain `def`", location=Location(source.file, source.first_line)
                )
            self._tree = tree
        return self._tree

    def scope(self) -> Mapping[str, Any]:
        """The variables that the function sees around it."""
        closure = {}
        for name, cell in zip(self.fn.__code__.co_freevars, self.fn.__closure__ or ()):
            try:
                closure[name] = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        return ChainMap(closure, self.__globals__) if closure else self.__globals__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError


class TileFunction(SourceFunction):
    """A function in the tile language. A call from a kernel inlines it; the runtime makes it launchable."""

    explicit_layouts = False
    noinline: bool | None = None

    @cached_property
    def annotations(self) -> dict[str, str]:
        """Each parameter's annotation as text, or an empty string."""
        return {name: _annotation_text(item.annotation) for name, item in self.signature.parameters.items()}

    @cached_property
    def constexpr_names(self) -> frozenset[str]:
        return frozenset(name for name, text in self.annotations.items() if "constexpr" in text)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """It is a method of the language's own values; on any other object, a kernel is a plain attribute."""
        return MethodType(self, instance) if isinstance(instance, base_value) else self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inline = current().inline if is_tracing() else None
        if inline is None:
            raise OutsideKernelError(
                f"Cannot call @triton.jit'd outside of the scope of a kernel: {self.__name__}",
                hint=f"launch it on a grid: {self.__name__}[grid](...)",
            )
        return inline(self, args, {name: value for name, value in kwargs.items() if name not in CONTEXT_KEYWORDS})


class ConstexprFunction(SourceFunction):
    """Ordinary Python that a kernel may call with compile-time values. The host may call it too."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return self.fn(*args, **kwargs)
        plain = {name: unwrap(value) for name, value in kwargs.items() if name not in CONTEXT_KEYWORDS}
        return admit(self.fn(*map(unwrap, args), **plain))


def constexpr_function(fn: Callable[..., Any]) -> ConstexprFunction:
    """Let kernels call `fn`, which then runs as Python while they are compiled."""
    return ConstexprFunction(fn)


@overload
def must_use_result(x: str) -> Callable[[F], F]: ...
@overload
def must_use_result(x: F, s: str | bool = True) -> F: ...
def must_use_result(x: Any, s: str | bool = True) -> Any:
    """Make it an error to call the function and drop its result. Use it bare, or with a reason."""
    if isinstance(x, str):
        return functools.partial(must_use_result, s=x)
    x._must_use_result = s
    return x


def _annotation_text(annotation: Any) -> str:
    if annotation is inspect.Parameter.empty:
        return ""
    return annotation.__name__ if isinstance(annotation, type) else str(annotation)
