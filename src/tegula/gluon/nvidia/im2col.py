"""Descriptors that read images as the matrix that a convolution multiplies."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

from tegula.language.compile_time import constexpr
from tegula.language.dtypes import block_type, str_to_ty
from tegula.layouts import NVMMASharedLayout
from tegula.runtime import arrays, wrappers

_Fields = namedtuple(
    "_Fields",
    "base shape strides block_shape layout padding round_f32_to_tf32 element_strides pixel_box_lower_corner "
    "pixel_box_upper_corner dtype block_type nbytes_per_cta",
)


class TensorDescriptorIm2Col(_Fields):
    """Images of the shape (N, ..., C), read in blocks of (pixels, channels).

    The pixels are those of a box in each image, whose corners are given as distances from the image's own.
    """

    def __new__(
        cls,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
        element_strides: Sequence[int] | None = None,
        pixel_box_lower_corner: Sequence[int] | None = None,
        pixel_box_upper_corner: Sequence[int] | None = None,
    ) -> TensorDescriptorIm2Col:
        rank = len(shape)
        steps = tuple(element_strides or [1] * rank)
        lower, upper = (
            tuple(corner or [0] * (rank - 2)) for corner in (pixel_box_lower_corner, pixel_box_upper_corner)
        )
        if rank < 3 or (len(block_shape), len(steps), len(lower), len(upper)) != (2, rank, rank - 2, rank - 2):
            raise wrappers.DescriptorError(
                "an im2col descriptor needs 3 to 5 axes, a block of (pixels, channels), an element stride for each "
                "axis, and corners with an entry for each axis but the first and the last"
            )
        if min(steps) < 1 or any(side + high <= low for side, low, high in zip(shape[1:], lower, upper)):
            raise wrappers.DescriptorError(f"the box from {lower} to {upper} in steps of {steps} holds no pixel")
        wrappers.TensorDescriptor(base, shape, strides, [*[1] * (rank - 2), *block_shape], padding)  # The common rules.
        block = block_type(str_to_ty(arrays.element_name(base.dtype)), block_shape)
        nbytes = block.nbytes >> sum(map(any, layout.linear(block_shape).block))
        fixed = block.shape, layout, padding, round_f32_to_tf32, steps, lower, upper, block.element_ty, block, nbytes
        return super().__new__(cls, base, tuple(shape), tuple(strides), *map(constexpr, fixed))

    @classmethod
    def from_tensor(cls, tensor: Any, block_shape: Sequence[int], *args: Any, **kwargs: Any) -> TensorDescriptorIm2Col:
        return cls(tensor, *wrappers.geometry(tensor), block_shape, *args, **kwargs)
