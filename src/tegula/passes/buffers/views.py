"""The strides of every view of a buffer. They are constants, so a view is only a pointer at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tegula import ir
from tegula.errors import CompilationError
from tegula.ir import BufferType, Value
from tegula.ir.ops.buffers import buffer_type
from tegula.layouts import SharedLayout
from tegula.passes.buffers.workspace import row_major


class View(NamedTuple):
    shape: ir.Shape
    strides: tuple[int, ...]

    @property
    def is_dense(self) -> bool:
        return all(side == 1 or a == b for side, a, b in zip(self.shape, self.strides, row_major(self.shape)))


def find_views(kernel: ir.Kernel) -> dict[Value, View]:
    """Raises `CompilationError` for a view that strides cannot describe."""
    finder = _Finder(kernel.explicit_layouts)
    finder.visit(kernel.body)
    return finder.views


def _refuse(op: ir.Op, what: str) -> CompilationError:
    return CompilationError(
        f"a target without a GPU's shared memory cannot {what}",
        location=op.location,
        hint="TEGULA_TARGET=simulator runs it",
    )


def _keeps_order(source: BufferType, result: BufferType) -> bool:
    """Whether a reinterpretation pairs the same elements in row-major order as it does in the true layouts."""
    layouts = source.layout, result.layout
    if all(layout is None or layout == SharedLayout.row_major(layout.shape) for layout in layouts):
        return True
    return source.element.size == result.element.size and source.layout == result.layout


class _Finder:
    def __init__(self, explicit_layouts: bool) -> None:
        self.explicit_layouts = explicit_layouts
        self.views: dict[Value, View] = {}

    def visit(self, block: ir.Block) -> None:
        for op in block.ops:
            if isinstance(op, ir.For | ir.While):
                for inner in op.blocks:
                    self._pass(op, op.initial, inner.arguments[isinstance(op, ir.For) :])
                self._pass(op, op.initial, op.results)
            for inner in op.blocks:
                self.visit(inner)
            match op:
                case ir.For() | ir.While():
                    self._pass(op, op.body.yields, op.results)
                case ir.If():
                    self._pass(op, op.then.yields, op.results)
                    self._pass(op, op.otherwise.yields, op.results)
                case ir.WarpSpecialize():
                    self._pass(op, op.partitions[0].yields, op.results)
                case ir.WarpgroupWait():
                    self._pass(op, op.values, op.results)
                case _ if op.results and isinstance(op.results[0].type, BufferType):
                    self.views[op.result] = View(op.result.shape, self._strides(op))

    def _pass(self, op: ir.Op, sources: Sequence[Value], targets: Sequence[Value]) -> None:
        for source, target in zip(sources, targets):
            if source in self.views and self.views.setdefault(target, self.views[source]) != self.views[source]:
                raise _refuse(op, "choose at run time between views whose strides differ")

    def _strides(self, op: ir.Op) -> tuple[int, ...]:
        match op:
            case ir.BufferIndex():
                return self.views[op.buffer].strides[1:]
            case ir.BufferSlice():
                return self.views[op.buffer].strides
            case ir.BufferPermute():
                return tuple(self.views[op.buffer].strides[axis] for axis in op.order)
            case ir.BufferReshape() if not self.views[op.buffer].is_dense:
                raise _refuse(op, "reshape a permuted or sliced buffer")
            case ir.BufferReinterpret() if self.explicit_layouts:
                source, result = buffer_type(op.buffer), buffer_type(op.result)
                if not (self.views[op.buffer].is_dense and _keeps_order(source, result)):
                    raise _refuse(op, "reinterpret a buffer whose layout is not row-major")
        return row_major(op.result.shape)
