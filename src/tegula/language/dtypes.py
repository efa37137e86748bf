"""The types that kernels name and inspect, shaped as Triton's are. Each knows the IR type behind it."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tegula import ir
from tegula.errors import CompilationError
from tegula.ir.types import Space
from tegula.language.compile_time import base_type, unwrap

TRITON_MAX_TENSOR_NUMEL = 1 << 20

_NAMES = (
    "int1 int8 int16 int32 int64 uint8 uint16 uint32 uint64 fp16 bf16 fp32 fp64 fp8e4b15 fp8e4nv fp8e4b8 fp8e5 fp8e5b16"
)
_IR_TYPES = {
    name: ir.DTYPES[name.replace("uint", "u").replace("int", "i").replace("fp", "f")] for name in _NAMES.split()
}
_SPACES: dict[int, Space] = {1: "global", 3: "shared", 7: "cluster"}  # By LLVM's numbers for NVIDIA.
_SPACE_NUMBERS = {space: number for number, space in _SPACES.items()}


def _one_of(*names: str) -> Callable[[dtype], bool]:
    return lambda self: self.name in names


class dtype(base_type):
    """A number type, such as `tl.float32`; also the base of pointer and block types."""

    SINT_TYPES: ClassVar = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar = ["int1", "uint8", "uint16", "uint32", "uint64"]
    STANDARD_FP_TYPES: ClassVar = ["fp16", "bf16", "fp32", "fp64"]
    FP_TYPES: ClassVar = [name for name, held in _IR_TYPES.items() if held.is_float]
    OTHER_TYPES: ClassVar = ["void"]

    SIGNEDNESS = enum.Enum("SIGNEDNESS", ["SIGNED", "UNSIGNED"], start=0)
    KIND = enum.Enum("KIND", ["BOOLEAN", "INTEGRAL", "FLOATING"], start=0)

    ir: Any  # The IR's element type.

    def __init__(self, name: str) -> None:
        self.name = unwrap(name)
        if self.name == "void":
            self.primitive_bitwidth = self.itemsize = 0
            return
        if self.name not in _IR_TYPES:
            raise ValueError(f"there is no dtype {self.name!r}; the names are {', '.join(_IR_TYPES)}")
        self.ir = held = _IR_TYPES[self.name]
        self.primitive_bitwidth, self.itemsize = held.bits, held.bits // 8
        if held.is_float:
            self.fp_mantissa_width, self.exponent_bias = held.mantissa_bits, held.exponent_bias
        else:
            self.int_bitwidth = held.bits
            self.int_signedness = self.SIGNEDNESS["SIGNED" if held.is_signed else "UNSIGNED"]

    is_bool = is_int1 = _one_of("int1")
    is_int8, is_int16, is_int32, is_int64 = map(_one_of, SINT_TYPES)
    is_uint8, is_uint16, is_uint32, is_uint64 = map(_one_of, UINT_TYPES[1:])
    is_fp16, is_bf16, is_fp32, is_fp64 = map(_one_of, STANDARD_FP_TYPES)
    is_fp8e4b15, is_fp8e4nv, is_fp8e4b8, is_fp8e5, is_fp8e5b16 = map(_one_of, FP_TYPES[4:])
    is_fp8 = _one_of(*FP_TYPES[4:])
    is_floating = _one_of(*FP_TYPES)
    is_standard_floating = _one_of(*STANDARD_FP_TYPES)
    is_int_signed = _one_of(*SINT_TYPES)
    is_int_unsigned = _one_of(*UINT_TYPES)
    is_int = _one_of(*SINT_TYPES, *UINT_TYPES)
    is_void = _one_of("void")

    def is_block(self) -> bool:
        return isinstance(self, block_type)

    def is_ptr(self) -> bool:
        return isinstance(self, pointer_type)

    def is_const(self) -> bool:
        return isinstance(self, pointer_type) and self.const

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        return type_str in _IR_TYPES or type_str == "void"

    def kind(self) -> Any:
        return self.KIND["BOOLEAN" if self.is_bool() else "INTEGRAL" if self.is_int() else "FLOATING"]

    def get_int_max_value(self) -> int:
        return self._integer().highest

    def get_int_min_value(self) -> int:
        return self._integer().lowest

    def _integer(self) -> Any:
        if not self.is_int():
            raise CompilationError(f"{self} is not an integer type")
        return self.ir

    @property
    def scalar(self) -> dtype:
        return self

    def with_element_ty(self, element_ty: dtype) -> dtype:
        return element_ty

    def codegen_name(self) -> str:
        return self.name.replace("fp", "float").replace("bf", "bfloat")

    def mangle(self) -> str:
        return self.name.replace("uint", "u").replace("int1", "u1", self.is_bool()).replace("int", "i")

    def __eq__(self, other: object) -> bool:
        other = unwrap(other)
        return self is other or (isinstance(other, dtype) and self.name == other.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> Any:
        return (str_to_ty, (self.name,)) if type(self) is dtype else (object.__new__, (type(self),), vars(self))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"triton.language.{self.codegen_name()}" if type(self) is dtype else self.name


class pointer_type(dtype):
    """The address of an `element_ty`. Nothing can be stored through a `const` one."""

    primitive_bitwidth, itemsize = 64, 8

    def __init__(self, element_ty: dtype, address_space: int = 1, const: bool = False) -> None:
        self.element_ty = element_ty = unwrap(element_ty)
        if not isinstance(element_ty, dtype):
            raise TypeError(f"a pointer's element_ty must be a dtype, not {type(element_ty).__name__}")
        self.address_space, self.const = address_space, const
        self.name = f"{'const_' * const}pointer<{element_ty}{'' if address_space == 1 else f', {address_space}'}>"
        pointee = ir.i8 if element_ty.is_bool() or element_ty.is_void() else element_ty.scalar.ir
        self.ir = ir.PointerType(pointee, _SPACES.get(address_space, "global"))

    def mangle(self) -> str:
        return f"P{self.element_ty.mangle()}"


class block_type(dtype):
    """A tile of `element_ty`."""

    def __init__(self, element_ty: dtype, shape: Sequence[int]) -> None:
        self.element_ty: dtype = unwrap(element_ty)
        self.shape = tuple(unwrap(side) for side in shape)
        self.numel = math.prod(self.shape)
        self.name = f"<{list(self.shape)}, {self.element_ty}>"

    def get_block_shapes(self) -> tuple[int, ...]:
        return self.shape

    @property
    def nbytes(self) -> int:
        return self.numel * self.element_ty.itemsize

    @property
    def scalar(self) -> dtype:
        return self.element_ty

    def with_element_ty(self, element_ty: dtype) -> block_type:
        return block_type(element_ty, self.shape)

    def mangle(self) -> str:
        return f"{self.element_ty.mangle()}S{'_'.join(map(str, self.shape))}S"


class distributed_type(block_type):
    """A Gluon tile, whose layout is part of its type."""

    def __init__(self, element_ty: dtype, shape: Sequence[int], layout: Any) -> None:
        super().__init__(element_ty, shape)
        self.layout = unwrap(layout)
        self.name = f"<{list(self.shape)}, {self.element_ty}, {self.layout}>"

    def with_element_ty(self, element_ty: dtype) -> distributed_type:
        return distributed_type(element_ty, self.shape, self.layout)

    def mangle(self) -> str:
        return f"{super().mangle()}L{self.layout.mangle()}L"


_BY_NAME = {name: dtype(name) for name in (*_IR_TYPES, "void")}
_BY_IR_TYPE = {held: _BY_NAME[name] for name, held in _IR_TYPES.items()}
_BY_SIGNATURE = (
    _BY_NAME | {held.mangle(): held for held in _BY_NAME.values()} | dict.fromkeys(("i1", "B"), _BY_NAME["int1"])
)

int1, int8, int16, int32, int64 = (_BY_NAME[f"int{bits}"] for bits in (1, 8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_BY_NAME[f"uint{bits}"] for bits in (8, 16, 32, 64))
float16, bfloat16, float32, float64 = (_BY_NAME[name] for name in dtype.STANDARD_FP_TYPES)
float8e4b15, float8e4nv, float8e4b8, float8e5, float8e5b16 = (_BY_NAME[name] for name in dtype.FP_TYPES[4:])
void = _BY_NAME["void"]
pi32_t = pointer_type(int32)


def from_ir(element: ir.Element) -> dtype:
    if isinstance(element, ir.PointerType):
        return pointer_type(from_ir(element.pointee), _SPACE_NUMBERS[element.space])
    return _BY_IR_TYPE[element]


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    if unwrap(bitwidth) not in (1, 8, 16, 32, 64):
        raise ValueError(f"no integer type has {bitwidth} bits")
    return from_ir(ir.integer_type(unwrap(bitwidth), unwrap(signed)))


def str_to_ty(name: str, c: Any = None) -> dtype:
    """The type that a signature spells `i32`, `*fp32` or, for a pointer to constants, `*kfp32`. `c` is unused."""
    if name.startswith("*"):
        return pointer_type(str_to_ty(name[1:].removeprefix("k")), const=name.startswith("*k"))
    if name not in _BY_SIGNATURE:
        raise ValueError(f"{name!r} is not a type; expected one such as 'i32', 'fp16' or '*fp32'")
    return _BY_SIGNATURE[name]
