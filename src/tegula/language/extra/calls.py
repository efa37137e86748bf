"""Makes the functions of `libdevice`: each picks a signature from the IR's table, and converts its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.ir.functions import FUNCTIONS, Signature
from tegula.language.checks import describe
from tegula.language.conversions import as_type, convert, literal_type, reinterpret
from tegula.language.dtypes import dtype, float32, from_ir
from tegula.language.shapes import broadcast_all
from tegula.language.tensors import emit, tensor
from tegula.language.tracing import builtin

Function = Callable[..., tensor]
_MISMATCH = 100


def named(name: str, arity: int, body: Function) -> Function:
    """A builtin whose parameters are `arg0`, `arg1` and so on."""

    def function(*args: Any, **kwargs: Any) -> tensor:
        keywords = [f"arg{index}" for index in range(len(args), arity)]
        if len(args) > arity or sorted(kwargs) != keywords:
            raise CompilationError(f"libdevice.{name} takes {arity} argument{'s' * (arity > 1)}: arg0, ...")
        return body(*args, *(kwargs[keyword] for keyword in keywords))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"libdevice's `{name}`, the same on every target."
    function.__dict__["__signature__"] = _SIGNATURES[arity]
    return builtin(function)


_SIGNATURES = [
    inspect.Signature([inspect.Parameter(f"arg{i}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for i in range(arity)])
    for arity in range(5)
]


def _cost(argument: Any, wanted: ir.DType) -> int:
    """How far an argument is from a type. A tensor counts for more than a number, and a float may only widen."""
    given = argument.dtype.ir if isinstance(argument, tensor) else literal_type(argument).ir
    if not isinstance(given, ir.DType) or (given.is_float and wanted.is_integer):
        return _MISMATCH
    if not isinstance(argument, tensor):
        return given is not wanted
    if given.is_integer and wanted.is_float:
        return 12
    return (
        _MISMATCH if given.bits > wanted.bits else 2 * (given is not wanted) + 2 * (wanted.bits > max(given.bits, 32))
    )


def _choose(name: str, signatures: Sequence[Signature], arguments: Sequence[Any]) -> Signature:
    def cost(signature: Signature) -> int:
        return sum(map(_cost, arguments, signature.arguments))

    best = min(signatures, key=cost)
    no_floats = all(isinstance(x, tensor) and x.dtype.is_int() for x in arguments)
    if cost(best) >= _MISMATCH or (no_floats and any(wanted.is_float for wanted in best.arguments)):
        forms = " or ".join(f"({', '.join(str(from_ir(t)) for t in form.arguments)})" for form in signatures)
        given = ", ".join(str(x.dtype) if isinstance(x, tensor) else describe(x) for x in arguments)
        raise CompilationError(f"libdevice.{name} takes {forms}, not ({given})", hint="convert with `.to(...)`")
    return best


def _fitted(name: str, signatures: Sequence[Signature], arguments: Sequence[Any]) -> tuple[list[tensor], ir.DType]:
    signature = _choose(name, signatures, arguments)
    operands = (as_type(x, from_ir(wanted)) for x, wanted in zip(arguments, signature.arguments))
    return broadcast_all(*operands), signature.result


def math_function(name: str, function: str | None = None, approximate: bool = False) -> Function:
    """One `Math` op. Tensors of one narrow float type are computed in `float32`, and the result is rounded back."""
    signatures = FUNCTIONS[function or name]

    def body(*arguments: Any) -> tensor:
        operands, result_type = _fitted(name, signatures, arguments)
        is_rough = approximate and result_type is ir.f32
        result = emit(ir.Math(function or name, [x.handle for x in operands], result_type, is_rough), operands[0])
        if result_type.is_integer:  # Triton gives the unsigned conversions a signed type.
            return reinterpret(result, from_ir(ir.integer_type(result_type.bits, True))) if "2u" in name else result
        given = {x.dtype for x in arguments if isinstance(x, tensor) and x.dtype.is_floating()}
        return convert(result, given.pop()) if len(given) == 1 and given.isdisjoint(_WIDE) else result

    return named(name, len(signatures[0].arguments), body)


_WIDE = (float32, from_ir(ir.f64))


def float_test(name: str, test: Function) -> Function:
    signatures = [Signature((ir.f32,), ir.i1), Signature((ir.f64,), ir.i1)]
    return named(name, 1, lambda x: test(*_fitted(name, signatures, [x])[0]))


def bit_view(name: str, source: dtype, target: dtype) -> Function:
    signatures = [Signature((source.ir,), target.ir)]
    return named(name, 1, lambda x: reinterpret(_fitted(name, signatures, [x])[0][0], target))
