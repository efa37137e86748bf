"""Floats as integers of the same width, and back. tegula has no float sanitizer, so the integer is the float's bits."""

from __future__ import annotations

from tegula.errors import CompilationError
from tegula.language.checks import element_type
from tegula.language.conversions import reinterpret, to_tensor
from tegula.language.dtypes import dtype, get_int_dtype
from tegula.language.tensors import tensor
from tegula.language.tracing import builtin

__all__ = ["embed", "unembed"]


@builtin
def embed(input: tensor) -> tensor:
    x = to_tensor(input)
    if not x.dtype.is_floating():
        raise CompilationError(f"embed needs floats, not {x}")
    return reinterpret(x, get_int_dtype(x.dtype.primitive_bitwidth, True))


@builtin
def unembed(input: tensor, dtype: dtype) -> tensor:
    x, type = to_tensor(input), element_type(dtype)
    if not (x.dtype.is_int() and type.is_floating()):
        raise CompilationError(f"unembed makes floats from integers, not {type} from {x}")
    return reinterpret(x, type)
