"""Inline PTX that sees all the registers of a thread at once."""

from __future__ import annotations

import itertools
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import as_sequence, describe
from tegula.language.compile_time import Tuple
from tegula.language.conversions import convert, to_tensor
from tegula.language.dtypes import distributed_type, int32
from tegula.language.elementwise import collect, deal
from tegula.language.gluon.shared import shared_memory_descriptor
from tegula.language.gluon.tiles import convert_layout
from tegula.language.shapes import broadcast_to, expand_dims, permute, ravel, reshape
from tegula.language.tensors import emit, tensor
from tegula.language.tracing import builtin, current
from tegula.layouts import Columns, DistributedLayout, DistributedLinearLayout


def _one_each() -> DistributedLinearLayout:
    """The layout in which element `t` belongs to thread `t`."""
    options = current().options
    bits = (1 << bit for bit in itertools.count())
    groups = [
        tuple(itertools.islice(bits, size.bit_length() - 1)) for size in (1, 32, options.num_warps, options.num_ctas)
    ]
    return DistributedLinearLayout.of(
        DistributedLayout.from_columns(Columns(*groups), [32 * options.num_warps * options.num_ctas])
    )


def _bit_axes(layout: DistributedLayout) -> list[int | None]:
    """With a tile seen as one axis for each bit of its flat index: the axis behind each bit of (thread, register).

    Both lists start at the highest bit, and `None` marks a bit that only repeats elements.
    """
    columns, rank = layout.columns, sum(side.bit_length() - 1 for side in layout.shape)
    ordered = (*columns.register, *columns.lane, *columns.warp, *columns.block)[::-1]
    if any(column & column - 1 for column in ordered):
        raise CompilationError("inline_asm needs layouts whose bases are single powers of two")
    return [rank - column.bit_length() if column else None for column in ordered]


def _registers(value: Any) -> list[tensor]:
    """One tile over the threads for each register that holds `value`."""
    threads = _one_each()
    if isinstance(value, shared_memory_descriptor):
        origin = [to_tensor(0).handle] * value.rank
        value = convert(emit(ir.BufferAddress(value.handle, origin)), int32)
    x = to_tensor(value)
    if not x.handle.shape:
        return [convert_layout(broadcast_to(x, threads.shape), threads)]
    layout = x.handle.tile.layout
    if layout is None:
        raise CompilationError(f"inline_asm needs tiles with explicit layouts, not {describe(x)}")
    axes = _bit_axes(layout)
    held = [axis for axis in axes if axis is not None]
    cube = permute(reshape(x, [2] * len(held)), held)
    cube = broadcast_to(expand_dims(cube, [place for place, axis in enumerate(axes) if axis is None]), [2] * len(axes))
    return [convert_layout(part, threads) for part in deal(ravel(cube), layout.num_registers)]


def _from_registers(parts: list[tensor], type: Any) -> tensor:
    if not isinstance(type, distributed_type):
        return parts[0][0]
    axes = _bit_axes(type.layout.linear(type.shape))
    held = [axis for axis in axes if axis is not None]
    cube = reshape(collect(parts), [2] * len(axes))[tuple(0 if axis is None else slice(None) for axis in axes)]
    return convert_layout(
        reshape(permute(cube, sorted(range(len(held)), key=held.__getitem__)), type.shape), type.layout
    )


@builtin
def inline_asm(asm: Any, constraints: Any = "", args: Any = (), result_types: Any = (), is_pure: bool = False) -> Any:
    """Run PTX once in each thread, on all its elements of each argument, in register order.

    `asm` is text, or a constexpr function from the operands' names, `(outputs, inputs)`, to text. `constraints` is
    LLVM's string, or a tuple with one constraint for each result and then each argument.
    """
    types = as_sequence(result_types)
    inputs = [_registers(value) for value in args]
    counts = [
        type.layout.linear(type.shape).num_registers if isinstance(type, distributed_type) else 1 for type in types
    ]
    sizes, numbers = counts + [len(group) for group in inputs], itertools.count()
    names = [tuple(f"${next(numbers)}" for _ in range(size)) for size in sizes]
    if not isinstance(constraints, str):
        if len(constraints) != len(sizes):
            raise CompilationError(
                f"expected {len(sizes)} constraints, one for each result and argument, not {len(constraints)}"
            )
        constraints = ",".join(one for one, size in zip(constraints, sizes) for _ in range(size))
    text = asm(tuple(names[: len(types)]), tuple(names[len(types) :])) if callable(asm) else asm
    if not inputs:  # The op runs in each thread only if it has a tile to run over.
        inputs, constraints = [_registers(0)], ",".join(filter(None, [constraints, "r"]))
    operands = [part.handle for group in inputs for part in group]
    elements = tuple(type.scalar.ir for type, count in zip(types, counts) for _ in range(count))
    outputs = iter(current().builder.append(ir.InlineAsm(text, constraints, operands, elements, 1, bool(is_pure))))
    results = [
        _from_registers([tensor(next(outputs)) for _ in range(count)], type) for type, count in zip(types, counts)
    ]
    return Tuple(results) if isinstance(result_types, tuple | list) else results[0]
