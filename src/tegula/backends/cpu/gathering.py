"""Marks the dots of a loop that may gather several iterations' operands, and multiply them at once.

That suits matrix units, for which loading and storing the accumulator takes longer than one tile's products.
"""

from __future__ import annotations

from tegula import ir
from tegula.ir import Value
from tegula.ir.core import op as declare


@declare("cpu.gathering_dot", pure=True)
class GatheringDot(ir.Dot):
    """A dot whose result may lack some products until `is_last`. Only its own next iteration reads it before then."""

    is_first: Value | None = None
    is_last: Value | None = None


def gather_dots(kernel: ir.Kernel) -> None:
    users = ir.find_users(kernel.body)
    for loop in list(kernel.walk(ir.For)):
        for carried, result in zip(loop.carried, loop.body.yields):
            dot = result.producer
            is_chain = users[carried] == [dot] and users[result] == [loop.body]
            if is_chain and type(dot) is ir.Dot and dot.accumulator is carried and len(result.shape) == 2:
                _replace(loop, dot)


def _replace(loop: ir.For, dot: ir.Dot) -> None:
    builder = ir.Builder(ir.Block(), dot.location)
    is_first = builder.compare("eq", loop.counter, loop.start)
    is_last = ir.Unary("not", has_next_iteration(loop, builder))
    twin = GatheringDot(dot.left, dot.right, dot.accumulator, is_first=is_first, is_last=builder.emit(is_last))
    twin.location, twin.results, dot.result.producer = dot.location, dot.results, twin
    loop.body.ops = [*builder.block.ops, *(twin if op is dot else op for op in loop.body.ops)]


def has_next_iteration(loop: ir.For, builder: ir.Builder) -> Value:
    """In the loop's body. Unsigned, the distance to the end cannot overflow."""
    unsigned = ir.integer_type(loop.counter.dtype.bits, signed=False)
    left = builder.cast(builder.binary("sub", loop.stop, loop.counter), unsigned)
    return builder.compare("gt", left, builder.cast(loop.step, unsigned))
