"""Tensor maps, which tell the copy engine the shape of a tensor and of the boxes that it moves."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from tegula.ptx import TYPE_BITS
from tegula.simulator.errors import InvalidProgramError

TENSOR_MAP_BYTES = 128
ELEMENT_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32", "f64", "bf16", "tf32", "tf32")
"""Indexed as `tensormap.replace.elemtype` does; the repeats flush subnormals on the hardware."""
SWIZZLES = (0, 32, 64, 128)

FIELDS: dict[str, tuple[int, int]] = {
    "global_address": (0, 8),
    "global_stride": (8, 8),
    "global_dim": (48, 4),
    "box_dim": (68, 4),
    "element_stride": (88, 4),
    "rank": (108, 4),
    "elemtype": (112, 4),
    "swizzle_mode": (116, 4),
    "fill_mode": (120, 4),
    "interleave_layout": (124, 4),
}
"""The offset and the entry size of each field that `tensormap.replace` names. The real encoding is opaque."""
_ENCODING = struct.Struct("<Q5Q5I5I5I5I")


@dataclass(frozen=True, slots=True)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled`. Axes are listed innermost first, as they are there."""

    address: int
    element_type: str
    """One of `ELEMENT_TYPES`."""
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, for every axis but the innermost."""
    box: tuple[int, ...]
    swizzle: int = 0
    """The swizzle's width in bytes: 0, 32, 64 or 128."""
    fill_nan: bool = False
    element_strides: tuple[int, ...] | None = None

    @property
    def element_bytes(self) -> int:
        return TYPE_BITS[self.element_type] // 8

    def validate(self) -> None:
        """Raise `InvalidProgramError` for a map that the driver would refuse."""
        if self.element_type not in ELEMENT_TYPES:
            raise InvalidProgramError(f"a tensor map cannot hold {self.element_type}; use one of {ELEMENT_TYPES}")
        rank, row = len(self.sizes), self.box[0] * self.element_bytes if self.box else 0
        steps = self.element_strides or (1,) * rank
        rules = [
            (1 <= rank <= 5, "1 to 5 axes"),
            (len(self.box) == len(steps) == len(self.strides) + 1 == rank, "a size, stride and box size per axis"),
            (self.address % 16 == 0, "an address that is a multiple of 16"),
            (all(0 < size < 2**32 for size in self.sizes), "sizes from 1 to 2**32 - 1"),
            (all(stride % 16 == 0 and 0 <= stride < 2**40 for stride in self.strides), "strides of 16n bytes"),
            (all(1 <= size <= 256 for size in self.box), "box sizes from 1 to 256"),
            (all(1 <= step <= 8 for step in steps), "element strides from 1 to 8"),
            (row % 16 == 0, "box rows of 16n bytes"),
            (self.swizzle in SWIZZLES, f"a swizzle in {SWIZZLES}"),
            (not self.swizzle or row <= self.swizzle, "box rows no wider than the swizzle"),
            (not self.fill_nan or "f" in self.element_type, "floating-point elements to fill with NaN"),
        ]
        for holds, need in rules:
            if not holds:
                raise InvalidProgramError(f"a tensor map needs {need}, but this is {self}")

    def encode(self) -> bytes:
        """Return the 128 bytes that a kernel takes as a parameter or finds in global memory."""
        self.validate()
        rank = len(self.sizes)
        axes = (self.strides, self.sizes, self.box, self.element_strides or (1,) * rank)
        modes = (rank - 1, ELEMENT_TYPES.index(self.element_type), SWIZZLES.index(self.swizzle), self.fill_nan, 0)
        return _ENCODING.pack(self.address, *(entry for axis in axes for entry in (*axis, 0, 0, 0, 0, 0)[:5]), *modes)

    @classmethod
    def decode(cls, data: bytes) -> TensorMap:
        """Read what `encode` or `tensormap.replace` wrote."""
        address, *entries, last_axis, element_type, swizzle, fill, interleave = _ENCODING.unpack(data)
        if last_axis > 4 or element_type >= len(ELEMENT_TYPES) or swizzle >= len(SWIZZLES) or fill > 1 or interleave:
            raise InvalidProgramError("the operand does not point at a tiled tensor map without interleaving")
        strides, sizes, box, steps = (tuple(entries[first : first + last_axis + 1]) for first in (0, 5, 10, 15))
        result = cls(address, ELEMENT_TYPES[element_type], sizes, strides[:-1], box, SWIZZLES[swizzle], fill > 0, steps)
        result.validate()
        return result
