"""Matrix products by groups of four warps, from shared memory (`wgmma`)."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import describe, static_int
from tegula.language.compile_time import Tuple, base_value
from tegula.language.gluon.nvidia.ampere.mbarrier import predicate
from tegula.language.gluon.shared import buffer_handle, shared_memory_descriptor
from tegula.language.matrices import accumulator_type, product_shape
from tegula.language.structure import leaves, map_leaves
from tegula.language.tensors import emit, tensor
from tegula.language.tracing import builtin, current
from tegula.layouts import NVMMADistributedLayout


class warpgroup_mma_accumulator(base_value):
    """The result of a product that may still be running. Only another product, or a wait, can take it."""

    def __init__(self, pending: tensor) -> None:
        self.pending = pending

    @property
    def type(self) -> Any:
        return self.pending.type

    def __repr__(self) -> str:
        return f"warpgroup_mma_accumulator<{self.pending}>"


def _settled(value: Any) -> Any:
    return value.pending if isinstance(value, warpgroup_mma_accumulator) else value


@builtin
def warpgroup_mma_init(value: tensor) -> warpgroup_mma_accumulator:
    """`value` as an accumulator, to start a loop of asynchronous products with."""
    return warpgroup_mma_accumulator(value)


@builtin
def warpgroup_mma(
    a: Any,
    b: shared_memory_descriptor,
    acc: Any,
    *,
    use_acc: Any = True,
    precision: str | None = None,
    max_num_imprecise_acc: int | None = None,
    is_async: bool = False,
) -> Any:
    """`a @ b + acc`; `a` is a buffer or a tile. With `is_async`, the result must pass through `warpgroup_mma_wait`."""
    left, right = a.handle if isinstance(a, tensor) else buffer_handle(a, "operand a"), buffer_handle(b, "operand b")
    acc, shape = _settled(acc), product_shape(a, b)
    if not isinstance(acc, tensor) or (acc.dtype, acc.shape) != (accumulator_type(a.dtype, b.dtype, acc.dtype), shape):
        raise CompilationError(f"{describe(acc)} cannot accumulate a product of {a.dtype} with the shape {list(shape)}")
    if not (isinstance(acc.layout, NVMMADistributedLayout) and acc.layout.version[0] == 3):
        raise CompilationError(
            f"warpgroup_mma needs its accumulator in an NVMMADistributedLayout of version 3, not {acc.layout}"
        )
    imprecise = max_num_imprecise_acc if a.dtype.is_fp8() else None
    result = emit(ir.WarpgroupMma(left, right, acc.handle, predicate(use_acc), bool(is_async), imprecise), acc)
    return warpgroup_mma_accumulator(result) if is_async else result


@builtin
def warpgroup_mma_wait(num_outstanding: int = 0, deps: Any = None) -> Any:
    """Wait until at most the latest `num_outstanding` products are unfinished, and give `deps` back, safe to use."""
    if not deps:
        raise CompilationError("warpgroup_mma_wait needs `deps`: the results and operands that it makes safe to use")
    waited = Tuple(map(_settled, deps))
    op = ir.WarpgroupWait(leaves(waited), static_int(num_outstanding, "num_outstanding"))
    values = iter(current().builder.append(op))
    results = map_leaves(waited, lambda _: next(values))
    return results[0] if len(results) == 1 else results
