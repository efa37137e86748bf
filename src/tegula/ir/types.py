"""The types of IR values."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np

    from tegula.layouts import DistributedLayout, SharedLayout

Shape = tuple[int, ...]
Space = Literal["global", "shared", "cluster"]  # "cluster" is the shared memory of any program in the cluster.


@dataclass(frozen=True, eq=False)
class DType:
    """A number format. Each exists once, so `is` compares them. `i1` is unsigned and holds truth values."""

    name: str
    kind: Literal["signed", "unsigned", "float"]
    bits: int
    numpy_name: str
    mantissa_bits: int = 0
    exponent_bias: int = 0

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind != "float"

    @property
    def is_signed(self) -> bool:
        return self.kind == "signed"

    @property
    def size(self) -> int:
        """Bytes in memory."""
        return (self.bits + 7) // 8

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def highest(self) -> int:
        return (1 << self.bits - self.is_signed) - 1

    @property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type that stores it. `f8e4b15` has none, and is stored as `uint8`."""
        import numpy as np

        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # Only here: importing it takes about a second.

        return np.dtype(getattr(ml_dtypes, self.numpy_name))

    def fit(self, number: float) -> Any:
        """The value of this type that `number` becomes: integers wrap, and floats of 16 bits or more round."""
        if self.is_integer:
            return (int(number) - self.lowest) % (1 << self.bits) + self.lowest
        if self.bits == 64 or not math.isfinite(number):
            return float(number)
        exponent = max(math.frexp(number)[1] - 1, 1 - self.exponent_bias)
        ulp = 2.0 ** (exponent - self.mantissa_bits)
        size = abs(round(number / ulp)) * ulp
        return math.copysign(size if size < 2.0 ** (self.exponent_bias + 1) else math.inf, number)


i1 = DType("i1", "unsigned", 1, "bool")
i8 = DType("i8", "signed", 8, "int8")
i16 = DType("i16", "signed", 16, "int16")
i32 = DType("i32", "signed", 32, "int32")
i64 = DType("i64", "signed", 64, "int64")
u8 = DType("u8", "unsigned", 8, "uint8")
u16 = DType("u16", "unsigned", 16, "uint16")
u32 = DType("u32", "unsigned", 32, "uint32")
u64 = DType("u64", "unsigned", 64, "uint64")
f16 = DType("f16", "float", 16, "float16", 10, 15)
bf16 = DType("bf16", "float", 16, "bfloat16", 7, 127)
f32 = DType("f32", "float", 32, "float32", 23, 127)
f64 = DType("f64", "float", 64, "float64", 52, 1023)
f8e4nv = DType("f8e4nv", "float", 8, "float8_e4m3fn", 3, 7)
f8e5 = DType("f8e5", "float", 8, "float8_e5m2", 2, 15)
f8e4b8 = DType("f8e4b8", "float", 8, "float8_e4m3fnuz", 3, 8)
f8e5b16 = DType("f8e5b16", "float", 8, "float8_e5m2fnuz", 2, 16)
f8e4b15 = DType("f8e4b15", "float", 8, "uint8", 3, 15)

DTYPES = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}


def integer_type(bits: int, signed: bool) -> DType:
    return i1 if bits == 1 else DTYPES[f"{'i' if signed else 'u'}{bits}"]


@dataclass(frozen=True)
class PointerType:
    """A 64-bit address of `pointee`s. Memory holds truth values as bytes, so the pointee is never `i1`."""

    pointee: Element
    space: Space = "global"

    bits = 64
    size = 8
    is_float = is_integer = is_signed = False

    def __repr__(self) -> str:
        return f"*{self.pointee}" if self.space == "global" else f"*{self.space} {self.pointee}"


Element = DType | PointerType


class Shaped:
    """What tiles, buffers and descriptors have in common."""

    element: Element
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The element type, where it is known not to be a pointer."""
        assert isinstance(self.element, DType), self
        return self.element

    @property
    def pointee(self) -> Element:
        assert isinstance(self.element, PointerType), self
        return self.element.pointee


@dataclass(frozen=True)
class TileType(Shaped):
    """An immutable array whose sides are powers of two; a scalar has the shape `()`.

    `layout` says which GPU thread holds each element. It is `None` until someone chooses it, and for scalars.
    """

    element: Element
    shape: Shape = ()
    layout: DistributedLayout | None = None

    def with_element(self, element: Element) -> TileType:
        return TileType(element, self.shape, self.layout)

    def with_shape(self, shape: Shape) -> TileType:
        return TileType(self.element, shape)

    def with_layout(self, layout: DistributedLayout | None) -> TileType:
        return TileType(self.element, self.shape, layout)


@dataclass(frozen=True)
class BufferType(Shaped):
    """A view of mutable memory local to one program: a GPU's shared memory, or a scratchpad.

    Where `layout` has fewer axes than `shape`, the leading axes count whole copies of it, and may have any length.
    """

    element: Element
    shape: Shape
    layout: SharedLayout | None = None

    def with_layout(self, layout: SharedLayout | None) -> BufferType:
        return replace(self, layout=layout)


@dataclass(frozen=True)
class DescriptorType(Shaped):
    """A strided array in global memory that is read and written in blocks of `shape`."""

    element: Element
    shape: Shape
    layout: SharedLayout | None = None  # How TMA lays a block out in shared memory.

    def with_layout(self, layout: SharedLayout | None) -> DescriptorType:
        return replace(self, layout=layout)


Type = TileType | BufferType | DescriptorType
