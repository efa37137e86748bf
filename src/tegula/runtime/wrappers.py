"""Objects that stand for an array in a launch: descriptors, retyped views and mocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tegula.errors import LaunchError
from tegula.runtime import arrays

__all__ = ["MockTensor", "TensorDescriptor", "TensorWrapper", "reinterpret"]


class DescriptorError(LaunchError, ValueError, AssertionError):
    """A descriptor that the copy engine could not use. Code written for Triton expects an `AssertionError`."""


@dataclass
class TensorDescriptor:
    """An array that a kernel reads and writes in blocks. Strides count elements."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    def __post_init__(self) -> None:
        self.validate()

    @classmethod
    def from_tensor(cls, tensor: Any, block_shape: Sequence[int], padding: str = "zero") -> TensorDescriptor:
        return cls(tensor, *geometry(tensor), block_shape, padding)

    def validate(self) -> None:
        address, element = _address_and_element(self.base)
        size, rank = arrays.ELEMENT_SIZES[element], len(self.shape)
        if not (1 <= rank <= 5 and len(self.strides) == len(self.block_shape) == rank):
            need = "1 to 5 axes, each with a size, a stride and a block size"
        elif address % 16:
            need = "a base that is 16-byte aligned"
        elif self.strides[-1] != 1:
            need = "a contiguous last axis"
        elif any(stride < 0 or stride * size % 16 for stride in self.strides[:-1]):
            need = "strides that are multiples of 16 bytes"
        elif any(not 0 <= extent < 2**31 for extent in self.shape):
            need = "sizes from 0 to 2**31 - 1"
        elif any(side < 1 or side & side - 1 for side in self.block_shape):
            need = "block sizes that are powers of 2"
        elif self.padding != "zero" and not (self.padding == "nan" and arrays.ELEMENTS[element].is_float):
            need = f"the padding 'zero', or 'nan' for floats, not {self.padding!r}"
        else:
            return
        raise DescriptorError(
            f"a tensor descriptor needs {need}; this one has {element} elements at {address:#x}, the shape "
            f"{list(self.shape)}, the strides {list(self.strides)} and blocks of {list(self.block_shape)}"
        )


def _address_and_element(base: Any) -> tuple[int, str]:
    if type(base).__name__ in ("FakeTensor", "FunctionalTensor"):  # While PyTorch traces, there is no memory yet.
        return 0, arrays.element_name(base.dtype)
    try:
        if not arrays.is_array(base):
            raise arrays.RefusedError(f"is a {type(base).__name__}, not an array")
        return arrays.read(base)[:2]
    except arrays.RefusedError as error:
        raise DescriptorError(f"a tensor descriptor's base {error}") from None


def geometry(tensor: Any) -> tuple[list[int], list[int]]:
    """An array's shape, and its strides in elements."""
    if hasattr(tensor, "stride"):
        return list(tensor.shape), list(tensor.stride())
    size = arrays.ELEMENT_SIZES[_address_and_element(tensor)[1]]
    array = arrays.strided(tensor)
    return list(array.shape), [stride // size for stride in array.strides]


class TensorWrapper:
    """An array whose bytes a kernel reads as another type."""

    def __init__(self, base: Any, dtype: Any) -> None:
        self.base, self.dtype = base, dtype
        self.data, self.device, self.shape = base.data, base.device, base.shape

    def __str__(self) -> str:
        return f"TensorWrapper[{self.dtype}]({self.base})"

    def data_ptr(self) -> int:
        return arrays.read(self.base)[0]

    def stride(self, *axis: int) -> Any:
        strides = tuple(geometry(self.base)[1])
        return strides[axis[0]] if axis else strides

    def element_size(self) -> int:
        return self.base.itemsize

    def cpu(self) -> TensorWrapper:
        return TensorWrapper(self.base.cpu(), self.dtype)

    def to(self, device: Any) -> TensorWrapper:
        return TensorWrapper(self.base.to(device), self.dtype)

    def clone(self) -> TensorWrapper:
        return TensorWrapper(self.base.clone(), self.dtype)

    def copy_(self, other: TensorWrapper) -> None:
        self.base.copy_(other.base)

    def new_empty(self, sizes: Sequence[int]) -> TensorWrapper:
        return TensorWrapper(self.base.new_empty(sizes), self.dtype)


def reinterpret(tensor: Any, dtype: Any) -> Any:
    """Pass `tensor` to kernels as an array of `dtype`, without converting it."""
    if isinstance(tensor, TensorWrapper):
        return tensor.base if str(dtype) == str(tensor.base.dtype) else TensorWrapper(tensor.base, dtype)
    if not arrays.is_array(tensor):
        raise TypeError(f"reinterpret needs an array, but got a {type(tensor).__name__}")
    return TensorWrapper(tensor, dtype)


class MockTensor:
    """Stands for an aligned array in `warmup`, which needs no memory."""

    def __init__(self, dtype: Any, shape: Sequence[int] | None = None) -> None:
        self.dtype = dtype
        self.shape = [1] if shape is None else shape

    @staticmethod
    def wrap_dtype(arg: Any) -> Any:
        """Turn a PyTorch or NumPy dtype into a mock of that type, and leave all else."""
        is_dtype = type(arg).__module__ in ("torch", "numpy.dtypes") and hasattr(arg, "itemsize")
        return MockTensor(arg) if is_dtype and not arrays.is_array(arg) else arg

    def stride(self) -> tuple[int, ...]:
        return tuple(arrays.packed_strides(self.shape, 1))

    @staticmethod
    def data_ptr() -> int:
        return 0
