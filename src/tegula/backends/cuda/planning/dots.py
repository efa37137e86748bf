"""Puts each product on `wgmma`, on `mma.sync` or on plain multiply-adds, and fixes its layouts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from tegula import ir
from tegula.backends.cuda.planning.decisions import WARPGROUP, Plan
from tegula.backends.cuda.planning.loops import PRODUCTS
from tegula.backends.cuda.planning.staging import STAGING, TileLoad, allocate, row_axis, staged_layout, swizzled_layout
from tegula.errors import CompilationError
from tegula.ir import Block, Builder, Dot, Kernel, Op, Shape, Value
from tegula.layouts import BlockedLayout, DotOperandLayout, NVMMADistributedLayout, SharedLayout
from tegula.layouts.linear import WARP_SIZE
from tegula.passes.alignment import Alignments

_INSTRUCTION_DEPTH_BITS = 256  # Every tensor-core instruction takes this much of each row along K.
_DOUBLE_DEPTH = 8
_NATIVE_FLOAT8 = (ir.f8e4nv, ir.f8e5)
_TF32_MASK = -1 << 13


def split_precise_dots(kernel: Kernel) -> None:
    """Write an `f32` product that asks for several rough ones as their sum, the smallest terms first."""

    def split(op: Op, builder: Builder) -> list[Value] | None:
        if not (isinstance(op, Dot) and op.left.element is ir.f32 and op.precision not in ("ieee", "tf32")):
            return None
        count = 3 if op.precision == "bf16x6" else 2
        left, right = (_pieces(builder, each, count, op.precision == "tf32x3") for each in (op.left, op.right))
        total = builder.full(0, op.accumulator.tile)
        for order in reversed(range(1, count)):
            for index in range(order + 1):
                total = builder.emit(Dot(left[index], right[order - index], total, "tf32"))
        # An infinite operand leaves a NaN remainder, which must not spoil the leading term.
        total = builder.select(builder.compare("eq", total, total), total, 0)
        return [builder.binary("add", builder.emit(Dot(left[0], right[0], total, "tf32")), op.accumulator)]

    if any(dot.precision not in ("ieee", "tf32") for dot in kernel.walk(Dot)):
        ir.rewrite(kernel.body, split)


def _pieces(builder: Builder, value: Value, count: int, as_tf32: bool) -> list[Value]:
    pieces = []
    for _ in range(count):
        if as_tf32:
            bits = builder.binary("and", builder.emit(ir.Bitcast(value, ir.i32)), _TF32_MASK)
            pieces.append(builder.emit(ir.Bitcast(bits, ir.f32)))
        else:
            pieces.append(builder.cast(value, ir.bf16))
        value = builder.binary("sub", value, builder.cast(pieces[-1], ir.f32))
    return pieces


def uses_tensor_cores(dot: Dot, plan: Plan) -> bool:
    element, depth = dot.left.dtype, dot.left.shape[-1]
    if element is ir.f64:
        return plan.capability >= 90 and depth >= _DOUBLE_DEPTH
    if (element is ir.f32 and dot.precision == "ieee") or (element.is_integer and element.bits > 8):
        return False
    return depth * (max(element.bits, 16) if element.is_float else 8) >= _INSTRUCTION_DEPTH_BITS


def warpgroup_layout(dot: Dot, plan: Plan, num_warps: int | None = None) -> NVMMADistributedLayout | None:
    """The result's layout, if `wgmma` can do the product."""
    element = dot.left.dtype
    if not (plan.is_hopper and uses_tensor_cores(dot, plan)) or element is ir.f64 or len(dot.result.shape) != 2:
        return None
    if element.is_float and element.bits == 8 and not {element, dot.right.dtype} <= set(_NATIVE_FLOAT8):
        return None
    is_deep = dot.left.shape[1] * element.bits >= _INSTRUCTION_DEPTH_BITS
    return _spread_over_warpgroups(dot.result.shape, element, num_warps or plan.num_warps) if is_deep else None


def _spread_over_warpgroups(shape: Shape, element: ir.DType, num_warps: int) -> NVMMADistributedLayout | None:
    """Warps lie along the rows as far as they can, which keeps each row of a softmax in one warp."""
    rows, columns = shape
    down = min(num_warps, rows // 16)
    if down < WARPGROUP or columns < 8 * (across := num_warps // down):
        return None
    instruction = [16, min(columns // across, 256), _INSTRUCTION_DEPTH_BITS // element.bits]
    return NVMMADistributedLayout([3, 0], [down, across], instruction)


def transpose_products(kernel: Kernel, plan: Plan) -> None:
    """Only the left operand of `wgmma` may be in registers, so compute `(b.T @ a.T).T` where that spares `b` a copy.

    That is so if a loop computes `b`, as from quantised weights, or loads it in an order that `wgmma` cannot read.
    """
    alignments = Alignments(kernel)
    bodies = [loop.blocks[-1] for loop in kernel.walk((ir.For, ir.While))]
    # A softmax or a further product wants the result's rows where they are.
    bodies = [body for body in bodies if sum(1 for _ in body.walk((Dot, ir.Reduce))) == 1]
    homes = {op: body for body in bodies for op in body.ops}

    def transpose(op: Op, builder: Builder) -> list[Value] | None:
        if not isinstance(op, Dot) or op not in homes or len(op.result.shape) != 2:
            return None
        source = _peel_views(op.right)[0].producer
        is_awkward = (
            source is not None and homes.get(source) is homes[op] and not _is_usable_as_loaded(op.right, 0, alignments)
        )
        if not (is_awkward and _is_usable_as_loaded(op.left, 1, alignments)):
            return None
        trial = Builder(Block(), op.location)
        left, right, total = (trial.emit(ir.Permute(each, (1, 0))) for each in (op.right, op.left, op.accumulator))
        turned = replace(op, left=left, right=right, accumulator=total)
        result = trial.emit(ir.Permute(trial.emit(turned), (1, 0)))
        if not (warpgroup_layout(op, plan) and warpgroup_layout(turned, plan)):
            return None
        builder.block.ops += trial.block.ops
        return [result]

    ir.rewrite(kernel.body, transpose)


def select_products(kernel: Kernel, plan: Plan) -> None:
    _Selection(kernel, plan).run()


class _Selection:
    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self._kernel, self._plan = kernel, plan
        self._worker_warps = {
            op: warps
            for roles in kernel.walk(ir.WarpSpecialize)
            for worker, warps in zip(roles.partitions[1:], roles.worker_warps)
            for op in worker.walk(PRODUCTS)
        }
        self._alignments = Alignments(kernel)
        self._homes: dict[Value, Block] = {}
        for block in ir.blocks_within(kernel.body):
            self._homes.update(dict.fromkeys([*block.arguments, *(v for op in block.ops for v in op.results)], block))
        self._staged: dict[tuple[Value, SharedLayout], Value] = {}
        self._is_chain = any(isinstance(op, Dot) for dot in kernel.walk(Dot) for op in _elementwise_sources(dot.left))

    def run(self) -> None:
        ir.rewrite(self._kernel.body, self._select)

    def _select(self, op: Op, builder: Builder) -> list[Value] | None:
        warps = self._worker_warps.get(op, self._plan.num_warps)
        if isinstance(op, ir.WarpgroupMma) and op.result.type.layout is None:
            _lay_out_given_product(op, warps, builder)
        if not isinstance(op, Dot):
            return None
        if layout := warpgroup_layout(op, self._plan, warps):
            result = self._on_warpgroups(op, layout, builder)
        elif uses_tensor_cores(op, self._plan):
            result = self._on_warps(op, warps, builder)
        else:
            result = self._on_threads(op, warps, builder)
        self._homes[result] = builder.block
        return [result]

    def _on_warpgroups(self, dot: Dot, layout: NVMMADistributedLayout, builder: Builder) -> Value:
        is_invariant = self._homes.get(_peel_views(dot.left)[0]) is not builder.block
        if is_invariant or _is_usable_as_loaded(dot.left, 1, self._alignments):
            left = self._shared_operand(dot.left, 1, builder)
        else:
            left = _in_registers(builder, dot.left, 0, layout)
        is_cut = layout.warps_per_cta[1] > 1 and layout.instr_shape[1] < 64  # Within a swizzled row.
        right = self._shared_operand(dot.right, 0, builder, only_depth_major=is_cut)
        use_accumulator = builder.constant(0, ir.i1) if ir.constant_of(dot.accumulator) == 0 else None
        terms = dot.max_imprecise_terms
        terms = terms if terms and terms <= dot.left.shape[1] and dot.left.dtype in _NATIVE_FLOAT8 else None
        product = ir.WarpgroupMma(left, right, dot.accumulator, use_accumulator, max_imprecise_terms=terms)
        return builder.emit(product, layout.linear(dot.result.shape))

    def _shared_operand(self, value: Value, depth_axis: int, builder: Builder, only_depth_major: bool = False) -> Value:
        source, views = _peel_views(value)
        if _is_usable_as_loaded(value, depth_axis, self._alignments, only_depth_major):
            assert isinstance(source.producer, TileLoad)
            layout = staged_layout(source.producer, self._alignments)
        elif value.element.bits == 16 and not only_depth_major and len(source.shape) == 2 and min(source.shape) >= 16:
            layout = swizzled_layout(source.shape, 16, _loaded_axis(source, self._alignments))
        else:
            source, views, layout = value, [], swizzled_layout(value.shape, value.element.bits, depth_axis)
        buffer = self._stage(source, layout, builder)
        for view in views:
            if isinstance(view, ir.Permute):
                buffer = builder.emit(ir.BufferPermute(buffer, view.order))
            else:
                buffer = builder.emit(ir.BufferReshape(buffer, view.result.shape))
        return buffer

    def _stage(self, value: Value, layout: SharedLayout, builder: Builder) -> Value:
        """A buffer that holds `value`, written in the block that computes it."""
        if (value, layout) not in self._staged:
            with builder.inside(self._homes.get(value, builder.block)):
                buffer = self._staged[value, layout] = allocate(builder, value.element, value.shape, layout)
                builder.append(store := ir.BufferStore(buffer, value))
                store.hints = (STAGING,)
        return self._staged[value, layout]

    def _on_warps(self, dot: Dot, num_warps: int, builder: Builder) -> Value:
        shape = dot.result.shape
        warps = _warp_grid(shape, num_warps, self._is_chain)
        layout = NVMMADistributedLayout([2, 0], warps, [*[1] * (len(shape) - 2), 16, 8])
        operands = []
        for index, operand in enumerate((dot.left, dot.right)):
            if operand.dtype.is_float and operand.dtype.bits == 8:
                operand = builder.cast(operand, ir.f16)
            operands.append(_in_registers(builder, operand, index, layout))
        return builder.emit(Dot(operands[0], operands[1], dot.accumulator, dot.precision), layout.linear(shape))

    def _on_threads(self, dot: Dot, num_warps: int, builder: Builder) -> Value:
        left, right = (builder.cast(operand, dot.accumulator.dtype) for operand in (dot.left, dot.right))
        sides = ((left, -2, len(left.shape) - 1), (right, -1, len(right.shape) - 2))
        apart = [axis for each, axis, depth in sides if _is_usable_as_loaded(each, depth, self._alignments, True)]
        layout = _thread_grid(dot.result.shape, num_warps, apart)
        return builder.emit(Dot(left, right, dot.accumulator), layout.linear(dot.result.shape))


def _in_registers(builder: Builder, operand: Value, index: int, result: NVMMADistributedLayout) -> Value:
    layout = DotOperandLayout(index, result, max(32 // operand.dtype.bits, 1))
    return builder.emit(ir.ConvertLayout(operand), layout.linear(operand.shape))


def _lay_out_given_product(product: ir.WarpgroupMma, num_warps: int, builder: Builder) -> None:
    """TLE names the instruction, and leaves the layouts open."""
    result = product.result
    if (layout := _spread_over_warpgroups(result.shape, product.left.dtype, num_warps)) is None:
        message = f"wgmma cannot give a tile of shape {result.shape} on {num_warps} warps"
        raise CompilationError(message, location=product.location, hint="it needs 4 warps, 64 rows and 8 columns")
    result.type = result.tile.with_layout(layout.linear(result.shape))
    if isinstance(product.left.type, ir.TileType):
        product.left = _in_registers(builder, product.left, 0, layout)


def _is_usable_as_loaded(operand: Value, depth_axis: int, alignments: Alignments, strict: bool = False) -> bool:
    """Whether `wgmma` can read the tile in the order that it has in global memory."""
    source, views = _peel_views(operand)
    if not isinstance(source.producer, TileLoad):
        return False
    axis = row_axis(source.producer, alignments)
    if source.shape[axis] * source.element.size < 32 or source.type.count < 8 * source.shape[axis]:
        return False
    for view in views:
        axis = view.order.index(axis) if isinstance(view, ir.Permute) else _axis_after_reshape(view, axis)
    return axis == depth_axis or (source.element.bits == 16 and not strict)


def _loaded_axis(value: Value, alignments: Alignments) -> int:
    """The axis along which threads are likely to hold runs: that of a loaded tile that `value` is computed from."""
    loads = (op for op in _elementwise_sources(value) if isinstance(op, TileLoad))
    return next((row_axis(load, alignments) for load in loads), -1)


def _elementwise_sources(value: Value) -> Iterator[Op]:
    """The ops from whose results `value` follows element by element."""
    seen, pending = {value}, [value]
    while pending:
        op = pending.pop().producer
        if op is not None and op.pure and op.elementwise:
            fresh = [operand for operand in op.operands if operand not in seen]
            seen.update(fresh)
            pending += fresh
        elif op is not None:
            yield op


def _peel_views(value: Value) -> tuple[Value, list[Op]]:
    """The tile behind transpositions and changes of unit axes, and those ops in order."""
    views: list[Op] = []
    while isinstance(view := value.producer, ir.Permute | ir.Reshape):
        if isinstance(view, ir.Reshape) and _long_sides(view.shape) != _long_sides(view.source.shape):
            break
        views.insert(0, view)
        value = view.source
    return value, views


def _long_sides(shape: Shape) -> list[int]:
    return [side for side in shape if side > 1]


def _axis_after_reshape(view: Op, axis: int) -> int:
    place = len(_long_sides(view.operands[0].shape[:axis]))
    return [each for each, side in enumerate(view.result.shape) if side > 1][place]


def _warp_grid(shape: Shape, num_warps: int, rows_first: bool) -> list[int]:
    """Near-square pieces load least. Whole rows let a result be the next left operand without moving."""
    warps = [1] * len(shape)
    while prod(warps) < num_warps:
        *batch, rows, columns = (side // count for side, count in zip(shape, warps))
        if batch and batch[0] > 1:
            axis = 0
        elif rows > 16 and (rows_first or rows >= columns):
            axis = -2
        else:
            axis = -1 if columns > 8 else -2
        warps[axis] *= 2
    return warps


def _thread_grid(shape: Shape, num_warps: int, apart: list[int]) -> BlockedLayout:
    """Threads have patches of up to 4 x 4, which are interleaved with other lanes' along the axes `apart`.

    That suits an operand that lies along K: a swizzle keeps only neighbouring lines in different banks.
    """
    rank = len(shape)
    each, lanes, warps = [1] * rank, [1] * rank, [1] * rank
    for axis in (-1, -2, -1, -2):
        if prod(each) * num_warps * WARP_SIZE < prod(shape) and each[axis] < shape[axis]:
            each[axis] *= 2
    for counts, total in (lanes, WARP_SIZE), (warps, num_warps):
        while prod(counts) < total:
            left = [side // (a * b * c) for side, a, b, c in zip(shape, each, lanes, warps)]
            counts[max(range(rank), key=lambda axis: (left[axis], axis))] *= 2
    for axis in apart:
        each[axis] = 1
    return BlockedLayout(each, lanes, warps, list(reversed(range(rank))))
