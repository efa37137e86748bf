"""Matrix products from buffers."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.language.checks import describe
from tegula.language.creation import zeros
from tegula.language.dtypes import bfloat16, dtype, float16, float32, int8
from tegula.language.matrices import accumulator_type, dot, input_precision_of
from tegula.language.tensors import emit, tensor
from tegula.language.tle.arguments import counted
from tegula.language.tle.buffers import buffered_tensor, checked_buffer
from tegula.language.tracing import builtin, current
from tegula.layouts import NVMMASharedLayout


def _has_warpgroups() -> bool:
    trace = current()
    return trace.target is not None and trace.target.arch == 90 and trace.options.num_warps % 4 == 0


def _is_read_in_place(operand: Any, inner_is_last: bool) -> bool:
    """Whether `wgmma` can take it as it is: only 16-bit matrices may have other than K contiguous."""
    if isinstance(operand, tensor):
        return True
    layout = operand.whole.layout
    is_swizzled = operand.is_whole and isinstance(layout, NVMMASharedLayout)
    return is_swizzled and (operand.dtype.itemsize == 2 or inner_is_last != layout.transposed)


def _as_tile(operand: Any, transposed: bool) -> tensor:
    matrix = operand.load() if isinstance(operand, buffered_tensor) else operand
    return matrix.T if transposed else matrix


def _in_place(operand: Any, transposed: bool) -> ir.Value:
    if isinstance(operand, tensor):
        return _as_tile(operand, transposed).handle
    return (operand.whole.permute([1, 0]) if transposed else operand.whole).handle


@builtin
def wgmma(
    a: Any,
    b: buffered_tensor,
    acc: tensor | None = None,
    input_precision: str | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtype = float32,
    trans_a: bool = False,
    trans_b: bool = False,
) -> tensor:
    """Start `acc + a @ b`. The result must pass through `wgmma_wait` before anything but another `wgmma` uses it."""
    checked_buffer(b, "wgmma's b")
    if not isinstance(a, tensor | buffered_tensor) or len(a.shape) != 2 or len(b.shape) != 2:
        raise ValueError(f"wgmma multiplies two matrices, not {describe(a)} and {b}")
    (rows, inner), (depth, columns) = a.shape[:: -1 if trans_a else 1], b.shape[:: -1 if trans_b else 1]
    if inner != depth or rows % 64 or columns % 8 or inner < 16:
        raise ValueError(
            f"wgmma needs M a multiple of 64, N of 8 and one K of 16 or more, not {rows}x{inner} @ {depth}x{columns}"
        )
    is_supported = a.dtype == b.dtype and a.dtype in (int8, float16, bfloat16, float32)
    if not (is_supported or (a.dtype.is_fp8() and b.dtype.is_fp8())) or out_dtype == bfloat16:
        raise ValueError(f"wgmma cannot multiply {a.dtype} by {b.dtype} into {out_dtype}")
    type = accumulator_type(a.dtype, b.dtype, out_dtype)
    acc = zeros([rows, columns], type) if acc is None else acc
    if not isinstance(acc, tensor) or (acc.dtype, acc.shape) != (type, (rows, columns)):
        raise ValueError(f"the accumulator must be {type}[{rows}, {columns}], not {describe(acc)}")

    is_rough_enough = a.dtype != float32 or input_precision_of(float32, input_precision) == "tf32"
    is_deep_enough = inner * a.dtype.itemsize >= 32
    if (
        _has_warpgroups()
        and is_rough_enough
        and is_deep_enough
        and _is_read_in_place(a, not trans_a)
        and _is_read_in_place(b, trans_b)
    ):
        operands = _in_place(a, trans_a), _in_place(b, trans_b), acc.handle
        return emit(ir.WarpgroupMma(*operands, None, True, max_num_imprecise_acc if a.dtype.is_fp8() else None))
    return dot(_as_tile(a, trans_a), _as_tile(b, trans_b), acc, input_precision, None, max_num_imprecise_acc, out_dtype)


@builtin
def wgmma_wait(pendings: Any, acc: tensor | None = None) -> tensor:
    """`acc`, once at most `pendings` products are unfinished. `wgmma_wait(acc)` waits for all."""
    if acc is None:
        pendings, acc = 0, pendings
    if not isinstance(acc, tensor):
        raise ValueError(f"wgmma_wait needs the accumulator, not {describe(acc)}")
    pendings = counted(pendings, "pendings", 0)
    return emit(ir.WarpgroupWait([acc.handle], pendings)) if _has_warpgroups() else acc
