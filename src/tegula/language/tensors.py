"""`tl.tensor`: a scalar or a tile that exists at run time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.compile_time import Tuple, base_value, unwrap
from tegula.language.dtypes import block_type, distributed_type, dtype, from_ir
from tegula.language.tracing import F, builtin, current, is_tracing
from tegula.layouts import AutoLayout, CoalescedLayout, DistributedLinearLayout

# Filled by the modules that define the operations, which all need `tensor` first.
METHODS: dict[str, Callable[..., Any]] = {}
OPERATORS: dict[str, Callable[..., Any]] = {}


def method(function: F) -> F:
    """A builtin that is also a method of `tensor`, as `tl.sum(x)` is `x.sum()`."""
    METHODS[function.__name__] = checked = builtin(function)
    return checked


def _operator(name: str, reflected: bool = False) -> Callable[[tensor, Any], tensor]:
    if reflected:
        return lambda self, other: OPERATORS[name](unwrap(other), self)
    return lambda self, other: OPERATORS[name](self, unwrap(other))


class tensor(base_value):
    """An IR value with what the language knows of it besides.

    `dtype` may say more than the IR's type (a pointer to `int1`, or to constants), and so may `named_layout` (the
    layout as the Gluon author spelt it).
    """

    def __init__(self, handle: ir.Value, type: dtype | None = None, named_layout: Any = None) -> None:
        self.handle = handle
        self.dtype = from_ir(handle.type.element) if type is None else type.scalar
        self.named_layout = named_layout

    @property
    def shape(self) -> Tuple:
        return Tuple(self.handle.shape)

    @property
    def numel(self) -> int:
        return self.handle.type.count

    @property
    def layout(self) -> Any:
        """The Gluon layout, or `None` while the compiler is free to choose it."""
        linear = self.handle.tile.layout
        return None if linear is None else self.named_layout or DistributedLinearLayout.of(linear)

    @property
    def type(self) -> dtype:
        if not self.handle.shape:
            return self.dtype
        if self.layout or (is_tracing() and current().explicit_layouts):
            return distributed_type(self.dtype, self.handle.shape, self.layout or AutoLayout())
        return block_type(self.dtype, self.handle.shape)

    @property
    def T(self) -> tensor:
        return METHODS["trans"](self)

    def __getattr__(self, name: str) -> Any:
        if name not in METHODS:
            raise AttributeError(f"a tensor has no attribute {name!r}", name=name, obj=self)
        return METHODS[name].__get__(self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *METHODS]

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.handle.shape) or ''}"

    def __bool__(self) -> bool:
        raise CompilationError(f"a run-time value ({self}) is used where a compile-time truth value is needed")

    def __iter__(self) -> Any:
        raise CompilationError(f"a tensor ({self}) cannot be unpacked or looped over", hint="index it, or use tl.split")

    def __neg__(self) -> tensor:
        return OPERATORS["neg"](self)

    def __pos__(self) -> tensor:
        return self

    def __invert__(self) -> tensor:
        return OPERATORS["invert"](self)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__: Any = _operator("==")
    __ne__: Any = _operator("!=")
    __getitem__ = _operator("[]")
    __hash__ = object.__hash__


def emit(op: ir.Op, like: tensor | None = None, type: dtype | None = None) -> tensor:
    """Append an op with one result, which is laid out as `like` is. `type` is needed only for pointers."""
    result = current().builder.emit(op)
    if like is None:
        return tensor(result, type)
    if type is None and result.type.element is like.handle.type.element:
        type = like.dtype
    return tensor(result, type, like.named_layout)


def emit_in_layout(op: ir.Op, type: dtype | None, layout: Any) -> tensor:
    """Append an op with one result, in a Gluon layout; `None` and the automatic layouts leave the choice open."""
    return with_layout(current().builder.emit(op), type, layout)


def with_layout(fresh: ir.Value, type: dtype | None, layout: Any) -> tensor:
    if layout is None or not fresh.shape or isinstance(layout, AutoLayout | CoalescedLayout):
        return tensor(fresh, type)
    fresh.type = fresh.type.with_layout(layout.linear(fresh.shape))
    return tensor(fresh, type, layout)
