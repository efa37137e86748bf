"""Gluon's builtins that make a tile in a layout, or move one between layouts."""

from __future__ import annotations

from typing import Any

from tegula import ir, layouts
from tegula.errors import CompilationError
from tegula.language.checks import describe, static_int, tile_shape
from tegula.language.conversions import to_tensor
from tegula.language.creation import make_full, make_range
from tegula.language.dtypes import distributed_type, dtype
from tegula.language.matrices import dot
from tegula.language.reductions import make_histogram
from tegula.language.tensors import emit_in_layout, tensor
from tegula.language.tracing import builtin, current


def checked_layout(layout: Any, shape: ir.Shape) -> Any:
    """A layout for a tile of `shape` on the warps and blocks that run this code. `None` means `AutoLayout`."""
    if layout is None or isinstance(layout, layouts.AutoLayout | layouts.CoalescedLayout) or not shape:
        return None
    if not isinstance(layout, layouts.NamedDistributedLayout):
        raise CompilationError(f"expected a distributed layout such as gl.BlockedLayout, not {describe(layout)}")
    linear, options = layout.linear(shape), current().options
    counts = {
        "threads in a warp": (1 << len(linear.lane), 32),
        "warps": (linear.num_warps, options.num_warps),
        "blocks in a cluster": (linear.num_ctas, options.num_ctas),
    }
    for what, (found, running) in counts.items():
        if found != running:
            raise CompilationError(
                f"{layout} is for {found} {what}, but this code runs on {running}",
                hint="change the layout, or the launch's num_warps or num_ctas",
            )
    return layout


@builtin
def arange(start: int, end: int, layout: Any = None) -> tensor:
    """`start`, `start + 1`, ... up to `end - 1`, as `int32`."""
    length = static_int(end, "arange's end") - static_int(start, "arange's start")
    is_valid = length > 0 and length & length - 1 == 0  # Otherwise `make_range` has the better message.
    return make_range(start, end, checked_layout(layout, (length,)) if is_valid else None)


@builtin
def full(shape: Any, value: Any, dtype: dtype, layout: Any = None) -> tensor:
    """A tile filled with `value`."""
    return make_full(shape, value, dtype, checked_layout(layout, tile_shape(shape)))


@builtin
def zeros(shape: Any, dtype: dtype, layout: Any = None) -> tensor:
    """A tile of zeros."""
    return full(shape, 0, dtype, layout)


@builtin
def full_like(input: tensor, value: Any, shape: Any = None, dtype: dtype | None = None, layout: Any = None) -> tensor:
    """A tile filled with `value`, like `input` in whatever is not given."""
    x = to_tensor(input)
    return full(x.shape if shape is None else shape, value, dtype or x.dtype, layout or x.layout)


@builtin
def zeros_like(input: tensor, shape: Any = None, dtype: dtype | None = None, layout: Any = None) -> tensor:
    """Zeros, like `input` in whatever is not given."""
    return full_like(input, 0, shape, dtype, layout)


@builtin
def histogram(input: tensor, num_bins: int, mask: Any = None, layout: Any = None) -> tensor:
    """How often each of 0 .. `num_bins` - 1 occurs where `mask` holds."""
    return make_histogram(input, num_bins, mask, checked_layout(layout, tile_shape(num_bins)))


@builtin
def convert_layout(value: tensor, layout: Any, assert_trivial: bool = False) -> tensor:
    """The same tile in `layout`. With `assert_trivial`, it is an error if any element must change threads."""
    x = to_tensor(value)
    if not x.handle.shape:
        return x
    converted = emit_in_layout(ir.ConvertLayout(x.handle), x.dtype, checked_layout(layout, x.handle.shape))
    source, target = x.handle.tile.layout, converted.handle.tile.layout
    if assert_trivial and source and target and layouts.conversion_cost(source, target, max(8, x.handle.element.bits)):
        raise CompilationError(f"the layout conversion from {x.layout} to {layout} is not trivial")
    return converted


@builtin
def set_auto_layout(value: tensor, layout: Any) -> tensor:
    """Give a tile in `AutoLayout`, and so those that it is computed from, a layout."""
    if to_tensor(value).layout is not None:
        raise CompilationError(
            f"set_auto_layout needs a tile in AutoLayout, not one in {value.layout}", hint="use gl.convert_layout"
        )
    return convert_layout(value, layout)


@builtin
def to_linear_layout(layout: Any, shape: Any) -> Any:
    """Any layout, for a tile or a buffer of `shape`, spelt by its bases."""
    if isinstance(layout, layouts.AutoLayout | layouts.CoalescedLayout):
        return layout
    spelling = (
        layouts.SharedLinearLayout if isinstance(layout, layouts.NamedSharedLayout) else layouts.DistributedLinearLayout
    )
    return spelling.of(layout.linear(tile_shape(shape)))


@builtin
def bank_conflicts(distr_ty: distributed_type, shared_ty: Any) -> int:
    """How many extra passes each wavefront takes when such a tile is loaded from or stored to such a buffer."""
    if (distr_ty.element_ty, tuple(distr_ty.shape)) != (shared_ty.element_ty, tuple(shared_ty.shape)):
        raise CompilationError(
            f"the tile and the buffer must agree in type and shape, but are {distr_ty} and {shared_ty}"
        )
    bits = max(8, distr_ty.element_ty.primitive_bitwidth)
    return layouts.bank_conflicts(distr_ty.layout.linear(distr_ty.shape), shared_ty.layout.linear(distr_ty.shape), bits)


def product_in_layout(name: str, a: tensor, b: tensor, acc: tensor, parent: type, precision: str | None) -> tensor:
    """A product whose accumulator is in a `parent` layout, and whose operands are in the ones derived from it."""
    if not isinstance(to_tensor(acc).layout, parent):
        raise CompilationError(f"{name} needs its accumulator in a {parent.__name__}, not in {acc.layout}")
    for index, operand in enumerate((a, b)):
        layout = to_tensor(operand).layout
        if not isinstance(layout, layouts.DotOperandLayout) or (layout.operand_index, layout.parent) != (
            index,
            acc.layout,
        ):
            raise CompilationError(
                f"operand {index} of {name} must be in DotOperandLayout({index}, {acc.layout}), not in {layout}"
            )
    return dot(a, b, acc, precision, out_dtype=acc.dtype)


@builtin
def dot_fma(a: tensor, b: tensor, acc: tensor) -> tensor:
    """`a @ b + acc` without tensor cores."""
    return product_in_layout("dot_fma", a, b, acc, layouts.BlockedLayout, "ieee")
