"""Python's operators on tensors, and the elementwise builtins that share their typing rules."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import describe
from tegula.language.compile_time import PropagateNan, Tuple
from tegula.language.conversions import as_type, common_type, constant, convert, is_number, reinterpret, to_tensor
from tegula.language.dtypes import bfloat16, dtype, float16, float32, get_int_dtype, int1, int32, int64, uint8, uint64
from tegula.language.shapes import broadcast_all
from tegula.language.tensors import OPERATORS, emit, method, tensor
from tegula.language.tracing import builtin, current

_SYMBOLS = {"add": "+", "sub": "-", "mul": "*"}
_FOLDED = {name: getattr(operator, f"__{name}__") for name in ("add", "sub", "mul", "and", "or", "xor")}
_ON_TRUTH_VALUES: dict[str, ir.BinaryKind] = {"add": "xor", "sub": "xor", "mul": "and", "min": "and", "max": "or"}
_HINTS = {
    Tuple: "a list or a tuple is not memory; pass an array or a tensor",
    type(None): "the argument is None in this launch, or a function returned nothing",
}


def _is_pointer(x: Any) -> bool:
    return isinstance(x, tensor) and x.dtype.is_ptr()


def _operands(symbol: str, left: Any, right: Any, *, divides: bool = False, weak_literals: bool = True) -> list[tensor]:
    """Two numbers in their common type and shape."""
    for x in (left, right):
        if _is_pointer(x) or not (isinstance(x, tensor) or is_number(x)):
            raise CompilationError(
                f"unsupported operands for {symbol}: {describe(left)} and {describe(right)}",
                hint="tl.load gives the value behind a pointer" if _is_pointer(x) else _HINTS.get(type(x)),
            )
    common = common_type(left, right, divides=divides, weak_literals=weak_literals)
    if weak_literals and common.is_int():
        for x in (left, right):
            if not isinstance(x, tensor) and not common.ir.lowest <= x <= common.ir.highest:
                raise CompilationError(
                    f"Scalar {x} is out of range for type {common}",
                    hint="a literal takes the type of the tensor beside it; cast the tensor to a type that holds both",
                )
    return broadcast_all(as_type(left, common), as_type(right, common))


def _computing_type(type: dtype) -> dtype:
    """The IR does no arithmetic on 8-bit floats or truth values."""
    return float16 if type.is_fp8() else uint8 if type.is_bool() else type


def _constant_integers(*operands: tensor) -> list[Any]:
    """The operands' values, if all are integer constants.

    Triton makes an argument that equals 1 a constexpr, and kernels count on testing it while they are compiled.
    """
    values = [x.handle.producer.value for x in operands if isinstance(x.handle.producer, ir.Constant)]
    return values if len(values) == len(operands) and operands[0].dtype.is_int() else []


def binary(kind: ir.BinaryKind, left: tensor, right: tensor) -> tensor:
    """Apply the IR's op to operands of one type and shape."""
    type = left.dtype
    if type.is_bool():
        kind = _ON_TRUTH_VALUES.get(kind, kind)
    if kind not in ("and", "or", "xor") and (wide := _computing_type(type)) is not type:
        return convert(binary(kind, convert(left, wide), convert(right, wide)), type)
    if kind in _FOLDED and (numbers := _constant_integers(left, right)):
        return constant(type.ir.fit(_FOLDED[kind](*numbers)), type)
    return emit(ir.Binary(kind, left.handle, right.handle), left)


def _arithmetic(kind: ir.BinaryKind, left: Any, right: Any, sanitize_overflow: bool = True) -> tensor:
    left, right = _operands(_SYMBOLS[kind], left, right)
    result, options = binary(kind, left, right), current().options
    may_wrap = result.dtype.is_int_signed() and result.dtype.primitive_bitwidth < 64
    if options.debug and options.sanitize_overflow and sanitize_overflow and may_wrap:
        exact = binary(kind, convert(left, int64), convert(right, int64)) == result
        current().builder.append(ir.Assert(exact.handle, f"{result.dtype} overflow detected for operation {kind}"))
    return result


def _offset_pointer(pointer: tensor, offset: Any, backwards: bool = False) -> tensor:
    offset = to_tensor(offset)
    if not offset.dtype.is_int():
        raise CompilationError(
            f"a pointer can only be moved by integers, not by {offset}",
            hint="`/` gives floats; `//` divides integers" if offset.dtype.is_floating() else None,
        )
    offset = convert(offset, int32 if offset.dtype.ir.highest <= ir.i32.highest else int64)
    pointer, offset = broadcast_all(pointer, -offset if backwards else offset)
    return emit(ir.AddPointer(pointer.handle, offset.handle), pointer)


@builtin
def add(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x + y`. Without `sanitize_overflow`, a debug build lets the sum wrap."""
    if _is_pointer(x) or _is_pointer(y):
        return _offset_pointer(x, y) if _is_pointer(x) else _offset_pointer(y, x)
    return _arithmetic("add", x, y, sanitize_overflow)


@builtin
def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x - y`, as `add`."""
    return _offset_pointer(x, y, backwards=True) if _is_pointer(x) else _arithmetic("sub", x, y, sanitize_overflow)


@builtin
def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """`x * y`, as `add`."""
    return _arithmetic("mul", x, y, sanitize_overflow)


def _divide(left: Any, right: Any) -> tensor:
    left, right = _operands("/", left, right, divides=True)
    if left.dtype.is_int():
        left, right = convert(left, float32), convert(right, float32)
    return binary("div", left, right)


def _remainder(left: Any, right: Any) -> tensor:
    return binary("rem", *_operands("%", left, right, divides=True))


def _on_integers(symbol: str, kind: ir.BinaryKind, left: Any, right: Any) -> tensor:
    first, second = _operands(symbol, left, right, divides=kind == "div")
    type = first.dtype
    if not type.is_int():
        raise CompilationError(f"invalid operands of type {type}: {symbol} needs integers")
    if kind == "shr" and isinstance(left, tensor) and left.dtype.is_int_signed() and not type.is_int_signed():
        # The shifted value's own sign decides what is shifted in.
        signed = get_int_dtype(type.primitive_bitwidth, True)
        return reinterpret(binary(kind, reinterpret(first, signed), reinterpret(second, signed)), type)
    return binary(kind, first, second)


def _power(base: Any, exponent: Any) -> tensor:
    if not isinstance(exponent, int) or exponent < 0:
        raise CompilationError("** on a tensor needs a constant exponent of 0 or more", hint="use libdevice.pow")
    if exponent < 2:
        return base if exponent else broadcast_all(as_type(1, base.dtype), base)[0]
    root = _power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _compare(symbol: str, predicate: ir.Predicate, left: Any, right: Any) -> Any:
    if predicate in ("eq", "ne") and (left is None or right is None):
        return predicate == "ne"
    left, right = (convert(x, uint64) if _is_pointer(x) else x for x in (left, right))
    left, right = _operands(symbol, left, right, weak_literals=False)
    if numbers := _constant_integers(left, right):
        return constant(getattr(operator, predicate)(*numbers), int1)
    if left.dtype.is_bool() and predicate not in ("eq", "ne"):
        low, high = (left, right) if predicate in ("lt", "le") else (right, left)
        return ~low & high if predicate in ("lt", "gt") else ~low | high
    if not left.dtype.is_bool():
        wide = _computing_type(left.dtype)
        left, right = convert(left, wide), convert(right, wide)
    return emit(ir.Compare(predicate, left.handle, right.handle), left)


def _negate(x: tensor) -> tensor:
    if x.dtype.is_ptr():
        raise CompilationError(f"cannot negate {x}")
    wide = convert(x, _computing_type(x.dtype))
    return convert(emit(ir.Unary("neg", wide.handle), wide), x.dtype)


def _invert(x: tensor) -> tensor:
    if not x.dtype.is_int():
        raise CompilationError(f"~ needs an integer or a truth value, not {x}")
    return emit(ir.Unary("not", x.handle), x)


OPERATORS.update({"+": add, "-": sub, "*": mul, "/": _divide, "%": _remainder, "**": _power})
OPERATORS.update(neg=_negate, invert=_invert)
for _symbol, _kind in {"//": "div", "&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"}.items():
    OPERATORS[_symbol] = partial(_on_integers, _symbol, _kind)  # type: ignore[arg-type]
for _symbol, _kind in {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}.items():
    OPERATORS[_symbol] = partial(_compare, _symbol, _kind)  # type: ignore[arg-type]


def truth(x: Any) -> tensor:
    return as_type(x, int1)


@method
def logical_and(input: Any, other: Any) -> tensor:
    return truth(input) & truth(other)


@method
def logical_or(input: Any, other: Any) -> tensor:
    return truth(input) | truth(other)


@builtin
def where(condition: Any, x: Any, y: Any) -> tensor:
    """`x` where `condition` holds, else `y`. Both are evaluated: to guard a load, give it a mask."""
    if _is_pointer(x) or _is_pointer(y):
        type = (x if _is_pointer(x) else y).dtype
        if _is_pointer(x) and _is_pointer(y) and x.dtype.ir != y.dtype.ir:
            raise CompilationError(f"tl.where cannot choose between {x.dtype} and {y.dtype}")
        x, y = as_type(x, type), as_type(y, type)
    else:
        x, y = _operands("tl.where", x, y)
    x, y, condition = broadcast_all(x, y, truth(condition))
    return emit(ir.Select(condition.handle, x.handle, y.handle), x)


def widen_bfloat16(x: Any) -> Any:
    return convert(x, float32) if isinstance(x, tensor) and x.dtype == bfloat16 else x


def _extreme(kind: Any, x: Any, y: Any, propagate_nan: PropagateNan) -> tensor:
    if not isinstance(propagate_nan, PropagateNan):
        raise CompilationError(f"propagate_nan must be tl.PropagateNan.ALL or .NONE, not {describe(propagate_nan)}")
    x, y = _operands(f"tl.{kind}imum", widen_bfloat16(x), widen_bfloat16(y), weak_literals=False)
    return binary(kind + "_nan" * (x.dtype.is_floating() and propagate_nan is PropagateNan.ALL), x, y)


@builtin
def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The smaller of two numbers. A NaN is ignored, unless `propagate_nan` is `ALL`."""
    return _extreme("min", x, y, propagate_nan)


@builtin
def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """The larger of two numbers, as `minimum`."""
    return _extreme("max", x, y, propagate_nan)


@builtin
def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """`x` brought within `min` and `max`."""
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


@method
def cdiv(x: Any, div: Any) -> Any:
    """`x / div` rounded up, for positive integers."""
    return (x + (div - 1)) // div


@builtin
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[tensor, tensor]:
    """Renumber row-major coordinates so that each band of `size_g` rows is walked column by column."""
    band, place = _divmod(to_tensor(i) * size_j + j, size_g * size_j)
    top = band * size_g
    column, row = _divmod(place, minimum(size_i - top, size_g))
    return top + row, column


def _divmod(index: tensor, divisor: Any) -> tuple[tensor, tensor]:
    return index // divisor, index % divisor
