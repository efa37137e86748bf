"""`tl.math`: the common functions of floats."""

from __future__ import annotations

from functools import reduce
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language import reductions
from tegula.language.arithmetic import binary
from tegula.language.checks import describe
from tegula.language.conversions import as_type, common_type, convert, reinterpret, to_tensor
from tegula.language.dtypes import dtype, float16, float32, get_int_dtype, uint8
from tegula.language.shapes import broadcast_all
from tegula.language.tensors import emit, method, tensor
from tegula.language.tracing import builtin

__all__ = [
    "abs",
    "ceil",
    "cos",
    "div_rn",
    "erf",
    "exp",
    "exp2",
    "fdiv",
    "floor",
    "fma",
    "log",
    "log2",
    "rsqrt",
    "sigmoid",
    "sin",
    "softmax",
    "sqrt",
    "sqrt_rn",
    "umulhi",
]


def shared_type(operands: tuple[Any, ...]) -> dtype:
    """The type in which operands meet. Numbers adapt to the tensors beside them."""
    tensors = [x for x in operands if isinstance(x, tensor)] or [to_tensor(x) for x in operands]
    for x in tensors:
        if x.dtype.is_ptr():
            raise CompilationError(
                f"expected numbers, not {describe(x)}", hint="tl.load gives what a pointer points at"
            )
    model = reduce(lambda one, other: tensor(one.handle, common_type(one, other)), tensors)
    return reduce(lambda type, x: common_type(tensor(model.handle, type), x), operands, model.dtype)


def _floats(name: str, *operands: Any) -> list[tensor]:
    type = shared_type(operands)
    if not type.is_floating():
        raise CompilationError(
            f"Expected dtype ['fp32', 'fp64'] but got {type}: {name} takes floats", hint="convert it: x.to(tl.float32)"
        )
    return broadcast_all(*(as_type(x, type) for x in operands))


def _widened(x: tensor) -> tensor:
    """Narrow floats are computed in `float32`."""
    return convert(x, float32) if x.dtype.primitive_bitwidth < 32 else x


def _apply(function: str, x: Any, approximate: bool = False) -> tensor:
    (x,) = _floats(function, x)
    wide = _widened(x)
    op = ir.Math(function, [wide.handle], wide.dtype.ir, approximate and wide.dtype is float32)
    return convert(emit(op, wide), x.dtype)


@method
def exp(x: Any) -> tensor:
    """`e**x`, in the target's fast form."""
    return _apply("exp", x, approximate=True)


@method
def exp2(x: Any) -> tensor:
    """`2**x`, in the target's fast form."""
    return _apply("exp2", x, approximate=True)


@method
def log(x: Any) -> tensor:
    """The natural logarithm."""
    return _apply("log", x)


@method
def log2(x: Any) -> tensor:
    """The logarithm to base 2."""
    return _apply("log2", x)


@method
def sin(x: Any) -> tensor:
    """The sine of an angle in radians."""
    return _apply("sin", x)


@method
def cos(x: Any) -> tensor:
    """The cosine of an angle in radians."""
    return _apply("cos", x)


@method
def erf(x: Any) -> tensor:
    """The error function."""
    return _apply("erf", x)


@method
def sqrt(x: Any) -> tensor:
    """The square root, in the target's fast form."""
    return _apply("sqrt", x, approximate=True)


@method
def sqrt_rn(x: Any) -> tensor:
    """The correctly rounded square root."""
    return _apply("sqrt", x)


@method
def rsqrt(x: Any) -> tensor:
    """`1 / sqrt(x)`, in the target's fast form."""
    return _apply("rsqrt", x, approximate=True)


@method
def floor(x: Any) -> tensor:
    """The greatest whole number that is not above `x`, as a float."""
    return _apply("floor", x)


@method
def ceil(x: Any) -> tensor:
    """The least whole number that is not below `x`, as a float."""
    return _apply("ceil", x)


@method
def abs(x: Any) -> tensor:
    """The magnitude of any number."""
    x = as_type(x, shared_type((x,)))
    if x.dtype.is_fp8():
        bits = reinterpret(x, uint8)
        has_one_zero = x.dtype.is_fp8e4b8() or x.dtype.is_fp8e5b16()  # Their 0x80 is the NaN.
        return convert(abs(convert(x, float32)), x.dtype) if has_one_zero else reinterpret(bits & 0x7F, x.dtype)
    return x if x.dtype.is_int_unsigned() or x.dtype.is_bool() else emit(ir.Unary("abs", x.handle), x)


@method
def sigmoid(x: Any) -> tensor:
    """`1 / (1 + exp(-x))`."""
    (x,) = _floats("sigmoid", x)
    return convert(1 / (1 + exp(-_widened(x))), x.dtype)


@method
def softmax(x: Any, dim: int | None = None, keep_dims: bool = False, ieee_rounding: bool = False) -> tensor:
    """`exp(x)` scaled to sum to one along `dim`, the first axis by default. The shape stays, whatever `keep_dims`."""
    (x,) = _floats("softmax", x)
    wide, axis = _widened(x), 0 if dim is None else dim
    weights = exp(wide - reductions.max(wide, axis, keep_dims=True))
    return fdiv(weights, reductions.sum(weights, axis, keep_dims=True), ieee_rounding)


@builtin
def fdiv(x: Any, y: Any, ieee_rounding: bool = False) -> tensor:
    """`x / y` for floats: fast, or with `ieee_rounding` correctly rounded."""
    return binary("div_rn" if ieee_rounding else "div", *_floats("fdiv", x, y))


@builtin
def div_rn(x: Any, y: Any) -> tensor:
    """The correctly rounded quotient of floats."""
    return binary("div_rn", *_floats("div_rn", x, y))


@builtin
def fma(x: Any, y: Any, z: Any) -> tensor:
    """`x * y + z`, rounded once."""
    type = shared_type((x, y, z))
    x, y, z = broadcast_all(*(convert(as_type(v, type), float16 if type.is_fp8() else type) for v in (x, y, z)))
    return convert(emit(ir.Fma(x.handle, y.handle, z.handle), x), type) if type.is_floating() else x * y + z


@builtin
def umulhi(x: Any, y: Any) -> tensor:
    """The upper half of the double-width product of two integers, both read as unsigned."""
    type = shared_type((x, y))
    if not type.is_int() or type.primitive_bitwidth < 32:
        raise CompilationError(f"Expected dtype ['int32', 'int64', 'uint32', 'uint64'] but got {type}")
    unsigned = get_int_dtype(type.primitive_bitwidth, False)
    return convert(binary("mulhi", *broadcast_all(*(convert(as_type(v, type), unsigned) for v in (x, y)))), type)
