"""Lets one block run many programs in turn, so that the loads of each start during the stores of the one before."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cuda.planning.decisions import Plan
from tegula.backends.cuda.planning.hazards import Hazards
from tegula.backends.cuda.planning.loops import PRODUCTS, holds
from tegula.backends.cuda.planning.rectangles import follows_from_parameters
from tegula.ir import Block, Builder, Kernel, Op, Parameter, TileType, Value


def programs_are_alike(kernel: Kernel, plan: Plan) -> bool:
    """Whether all take equally long and none can wait for another: only then is it safe to deal them out in advance."""
    if plan.options.launch_cooperative_grid or Hazards(kernel, plan).acquires:
        return False
    for op in kernel.walk():
        if isinstance(op, ir.While | ir.Print | ir.Assert) or (isinstance(op, ir.If) and holds(op, PRODUCTS)):
            return False
        if isinstance(op, ir.For) and not all(follows_from_parameters(bound, kernel) for bound in op.operands[:3]):
            return False
    return True


def loop_over_programs(kernel: Kernel, plan: Plan) -> None:
    sides = [Value(TileType(ir.i32)) for _ in range(3)]
    kernel.parameters += [Parameter(f"grid.{name}") for name in "xyz"]
    body = Block.taking([TileType(ir.i32)])
    inside = Builder(body, kernel.location)
    rest, place = body.arguments[0], []
    for side in sides[:2]:
        place.append(inside.binary("rem", rest, side))
        rest = inside.binary("div", rest, side)
    place.append(rest)

    def locate(op: Op, builder: Builder) -> list[Value] | None:
        if isinstance(op, ir.ProgramId | ir.NumPrograms):
            return [(place if isinstance(op, ir.ProgramId) else sides)[op.axis]]
        return None

    ir.rewrite(kernel.body, locate)
    body.ops += kernel.body.ops
    kernel.body = Block([*kernel.body.arguments, *sides])
    outside = Builder(kernel.body, kernel.location)
    total = outside.binary("mul", outside.binary("mul", sides[0], sides[1]), sides[2])
    plan.program_loop = ir.For(outside.emit(ir.ProgramId(0)), total, outside.emit(ir.NumPrograms(0)), [], body)
    plan.resident = plan.blocks_per_multiprocessor
    outside.append(plan.program_loop)
