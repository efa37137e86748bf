"""Cuts a program and its workers into segments, at every wait and at the edges of the control flow around one."""

from __future__ import annotations

from dataclasses import dataclass, field

from tegula import ir
from tegula.errors import Location
from tegula.ir import Block, Builder, Op, Value, i1, i32
from tegula.passes.buffers import mbarriers
from tegula.passes.buffers.segments import Crossings, Segment
from tegula.passes.buffers.workspace import Slot, Workspace

IDLE = -1
"""The place of a task that has ended or not begun."""


@dataclass
class Task:
    place: Slot
    """Holds the number of the segment that it runs next."""
    segments: list[Segment] = field(default_factory=list)


def _is_private(access: Op) -> bool:
    pointer = access.operands[0].element
    return isinstance(pointer, ir.PointerType) and pointer.space != "global"


def _may_spin(op: Op) -> bool:
    """Whether a loop may go on until another task changes memory."""
    if not isinstance(op, ir.While):
        return False
    accesses = (access for block in op.blocks for access in block.walk((ir.Load, ir.Atomic, ir.AtomicCas)))
    return any(not access.reads or _is_private(access) for access in accesses)


def _only_watches(loop: ir.While) -> bool:
    """Whether a loop does nothing but look at buffers. It then waits as an mbarrier does, and deadlocks show."""
    ops = [*loop.test.ops, *loop.body.ops]
    return not loop.initial and all(op.pure or (isinstance(op, ir.Load) and _is_private(op)) for op in ops)


def _find_pauses(block: Block, found: set[Op]) -> bool:
    """Collect the ops that wait or hold a wait, and tell whether the block has any."""
    for op in block.ops:
        holds_one = [_find_pauses(inner, found) for inner in op.blocks]
        if any(holds_one) or isinstance(op, ir.MBarrierWait | ir.ClusterBarrier | ir.WarpSpecialize) or _may_spin(op):
            found.add(op)
    return not found.isdisjoint(block.ops)


class Cutter:
    """Segments are numbered in program order, so one pass over them takes a task to its next wait or loop's end."""

    def __init__(self, kernel: ir.Kernel, workspace: Workspace, programs: int) -> None:
        self.workspace, self.programs, self.crossings = workspace, programs, Crossings(workspace)
        self.is_stuck = Value(ir.TileType(i1))
        """Stands for: no task got anywhere in the last round."""
        self.meetings = workspace.reserve(i32)
        """How many of the cluster's barriers the program has reached."""
        self.tasks: list[Task] = []
        self._pauses: set[Op] = set()
        _find_pauses(kernel.body, self._pauses)
        self._cut_task(kernel.body, kernel.location)

    def _cut_task(self, block: Block, location: Location | None) -> Task:
        self.tasks.append(task := Task(self.workspace.reserve(i32)))
        self._go(self._cut(block, task, self._begin(task)), IDLE, location)
        return task

    def _begin(self, task: Task) -> Segment:
        task.segments.append(Segment(len(task.segments)))
        return task.segments[-1]

    def _go(self, segment: Segment, target: int, location: Location | None) -> None:
        builder = Builder(segment.block, location)
        segment.block.yields = [builder.constant(target, i32), builder.constant(True, i1)]

    def _fork(
        self, segment: Segment, condition: Value, targets: tuple[Segment, Segment], location: Location | None
    ) -> None:
        self._go(segment, targets[0].number, location)
        builder = Builder(segment.block, location)
        segment.block.yields[0] = builder.select(condition, segment.block.yields[0], targets[1].number)

    def _follow(self, task: Task, segment: Segment, op: Op) -> Segment:
        following = self._begin(task)
        self._go(segment, following.number, op.location)
        return following

    def _wait(self, task: Task, waiting: Segment, may_pass: Value, op: Op, *, is_blamed: bool = True) -> Segment:
        """End a segment that repeats until `may_pass`."""
        after, builder = self._begin(task), Builder(waiting.block, op.location)
        if is_blamed:
            hopeful = builder.binary("or", may_pass, builder.emit(ir.Unary("not", self.is_stuck)))
            builder.append(ir.Assert(hopeful, mbarriers.DEADLOCK))
        self._fork(waiting, may_pass, (after, waiting), op.location)
        waiting.block.yields[1] = may_pass
        return after

    def _cut(self, block: Block, task: Task, segment: Segment) -> Segment:
        """Add a block's ops from `segment` on, and return the segment that they end in."""
        for op in block.ops:
            match op:
                case _ if op not in self._pauses:
                    self.crossings.place(op, segment)
                case ir.If():
                    segment = self._cut_branch(op, task, segment)
                case ir.For():
                    segment = self._cut_for(op, task, segment)
                case ir.While() if _only_watches(op):
                    waiting = self._cut(op.test, task, self._follow(task, segment, op))
                    goes_on = self.crossings.fetch(op.test.yields[0], waiting)
                    may_pass = Builder(waiting.block, op.location).emit(ir.Unary("not", goes_on))
                    segment = self._wait(task, waiting, may_pass, op)
                case ir.While():
                    segment = self._cut_while(op, task, segment)
                case ir.WarpSpecialize():
                    segment = self._cut_partitions(op, task, segment)
                case ir.MBarrierWait():
                    waiting, op.keep = self._follow(task, segment, op), []
                    self.crossings.fetch_operands(op, waiting)
                    segment = self._wait(task, waiting, mbarriers.may_pass(Builder(waiting.block, op.location), op), op)
                case _:
                    segment = self._cut_cluster_barrier(op, task, segment)
        return segment

    def _cut_branch(self, op: ir.If, task: Task, before: Segment) -> Segment:
        self.crossings.keep(op.results)
        starts, ends = [], []
        for block in op.blocks:
            starts.append(self._begin(task))
            ends.append(self._cut(block, task, starts[-1]))
            self.crossings.assign(op.results, block.yields, ends[-1])
        self._fork(before, self.crossings.fetch(op.condition, before), (starts[0], starts[1]), op.location)
        after = self._begin(task)
        for end in ends:
            self._go(end, after.number, op.location)
        return after

    def _cut_for(self, op: ir.For, task: Task, before: Segment) -> Segment:
        crossings = self.crossings
        crossings.keep([op.counter])
        crossings.keep(op.carried, op.results)
        start, stop = (crossings.fetch(bound, before) for bound in (op.start, op.stop))
        runs = Builder(before.block, op.location).compare("lt", start, stop)
        crossings.assign(op.body.arguments, [start, *op.initial], before)
        first = self._begin(task)
        last = self._cut(op.body, task, first)
        builder = Builder(last.block, op.location)
        counter, stop, step = (crossings.fetch(value, last) for value in (op.counter, op.stop, op.step))
        # The distance left is positive, and fits if unsigned; the next counter might wrap.
        unsigned = ir.integer_type(counter.dtype.bits, signed=False)
        left, stride = (builder.cast(value, unsigned) for value in (builder.binary("sub", stop, counter), step))
        repeats = builder.compare("gt", left, stride)
        crossings.assign(op.body.arguments, [builder.binary("add", counter, step), *op.body.yields], last)
        after = self._begin(task)
        self._fork(before, runs, (first, after), op.location)
        self._fork(last, repeats, (first, after), op.location)
        return after

    def _cut_while(self, op: ir.While, task: Task, before: Segment) -> Segment:
        crossings = self.crossings
        crossings.keep(op.test.arguments, op.carried, op.results)
        crossings.assign(op.carried, op.initial, before)
        test = self._follow(task, before, op)
        tested = self._cut(op.test, task, test)
        first = self._begin(task)
        last = self._cut(op.body, task, first)
        crossings.assign(op.carried, op.body.yields, last)
        self._go(last, test.number, op.location)
        after = self._begin(task)
        self._fork(tested, crossings.fetch(op.test.yields[0], tested), (first, after), op.location)
        return after

    def _cut_partitions(self, op: ir.WarpSpecialize, task: Task, before: Segment) -> Segment:
        """The first partition stays in its task, which starts the workers before it and waits for them after it."""
        workers = [self._cut_task(block, op.location) for block in op.partitions[1:]]
        builder = Builder(before.block, op.location)
        for worker in workers:
            builder.append(ir.Store(self.workspace.pointer(builder, worker.place), builder.constant(0, i32)))
        last = self._cut(op.partitions[0], task, self._follow(task, before, op))
        self.crossings.keep(op.results)
        self.crossings.assign(op.results, op.partitions[0].yields, last)
        waiting = self._follow(task, last, op)
        builder = Builder(waiting.block, op.location)
        ended = builder.constant(True, i1)
        for worker in workers:
            place = builder.emit(ir.Load(self.workspace.pointer(builder, worker.place)))
            ended = builder.binary("and", ended, builder.compare("eq", place, IDLE))
        return self._wait(task, waiting, ended, op, is_blamed=False)

    def _cut_cluster_barrier(self, op: Op, task: Task, before: Segment) -> Segment:
        """As on a GPU, programs that have ended are not waited for."""
        workspace, builder = self.workspace, Builder(before.block, op.location)
        count = workspace.pointer(builder, self.meetings)
        builder.append(ir.Store(count, builder.binary("add", builder.emit(ir.Load(count)), 1)))
        waiting = self._follow(task, before, op)
        builder = Builder(waiting.block, op.location)
        count, place = (workspace.pointer(builder, slot) for slot in (self.meetings, self.tasks[0].place))
        own, all_here = builder.emit(ir.Load(count)), builder.constant(True, i1)
        for rank in range(self.programs):
            other = builder.constant(rank, i32)
            its_count, its_place = (
                builder.emit(ir.Load(workspace.remote(builder, at, other))) for at in (count, place)
            )
            is_here = builder.compare("ge", builder.binary("sub", its_count, own), 0)
            all_here = builder.binary(
                "and", all_here, builder.binary("or", is_here, builder.compare("eq", its_place, IDLE))
            )
        return self._wait(task, waiting, all_here, op)
