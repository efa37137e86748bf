"""Descriptors for Hopper's copy engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tegula.gluon.nvidia.im2col import TensorDescriptorIm2Col
from tegula.layouts import NVMMASharedLayout
from tegula.runtime import wrappers

__all__ = ["TensorDescriptor", "TensorDescriptorIm2Col"]


class TensorDescriptor(wrappers.TensorDescriptor):
    """A descriptor that also says how its blocks lie in shared memory."""

    def __init__(
        self,
        base: Any,
        shape: Sequence[int],
        strides: Sequence[int],
        block_shape: Sequence[int],
        layout: NVMMASharedLayout,
        padding: str = "zero",
    ) -> None:
        if not isinstance(layout, NVMMASharedLayout):
            raise wrappers.DescriptorError(f"a tensor descriptor's layout must be an NVMMASharedLayout, not {layout!r}")
        self.layout = layout
        super().__init__(base, shape, strides, block_shape, padding)

    @classmethod
    def from_tensor(  # type: ignore[override]
        cls, tensor: Any, block_shape: Sequence[int], layout: NVMMASharedLayout, padding: str = "zero"
    ) -> TensorDescriptor:
        return cls(tensor, *wrappers.geometry(tensor), block_shape, layout, padding)
