"""Lowers warp specialisation.

The program's own warps come first in the block, and worker warps after them. Workers leave the main code at its start
and wait for *calls*: a `WarpSpecialize`, or a cluster barrier, which every warp must reach. Where calls are in loops or
branches, a word of shared memory says which comes next. A worker works out again the scalars that follow from the
parameters, and gets the others through shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Line, Operand
from tegula.backends.cuda.codegen.bulk_copies import wait_for_stores
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.machine import Partition, Tile
from tegula.backends.cuda.codegen.packing import from_storage, register_bits, to_storage
from tegula.backends.cuda.codegen.parameters import load_parameters
from tegula.backends.cuda.codegen.tensor_maps import acquire, recipe
from tegula.backends.cuda.codegen.trace import Allocation, Fork, Trace
from tegula.errors import OutOfResources
from tegula.ir import BufferType, DescriptorType, TileType, Value
from tegula.layouts import gf2
from tegula.layouts.linear import WARP_SIZE, WARPGROUP

_REGISTER_FILE = 65536
_FEWEST_REGISTERS, _MOST_REGISTERS = 24, 256
_MOST_WORKERS = 14  # Of 16 barriers, the program's own warps have one, and all warps together another.


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _workers(emitter: Emitter, op: ir.WarpSpecialize) -> list[Partition]:
    """Larger workers go first, so that each starts at a multiple of its size, or of a warpgroup."""
    first, workers = _round_up(emitter.options.num_warps, WARPGROUP), {}
    for number, count in sorted(enumerate(op.worker_warps), key=lambda item: -item[1]):
        workers[number] = Partition(count, first, 2 + number)
        first += count
    return [workers[number] for number in sorted(workers)]


@dataclass
class _Staff:
    """The worker warps of a kernel."""

    total_warps: int
    is_scripted: bool
    """Whether the calls come once each, in order."""
    trades_registers: bool
    mailbox: Allocation = field(default_factory=lambda: Allocation(4, 4))
    calls: list[list[Line]] = field(default_factory=list)
    label: str = "$workers"

    @property
    def barrier(self) -> str:
        """Not `bar.sync`, which promises that all warps reach one and the same instruction."""
        text = f"barrier.sync 1, {self.total_warps * WARP_SIZE}"
        # Beside `setmaxnreg`, compute-sanitizer overlooks a single barrier, and then reports a race on the mailbox.
        return f"{text};\n\t{text}" if self.trades_registers and not self.is_scripted else text


def _find_staff(emitter: Emitter) -> _Staff | None:
    forks = list(emitter.kernel.walk(ir.WarpSpecialize))
    ends = [worker.first_warp + worker.num_warps for op in forks for worker in _workers(emitter, op)]
    if not ends:
        return None
    trades_registers = any(op.worker_registers for op in forks)
    total = _round_up(max(ends), WARPGROUP) if trades_registers else max(ends)
    calls = emitter.kernel.walk((ir.WarpSpecialize, ir.ClusterBarrier))
    return _Staff(total, set(calls) <= set(emitter.kernel.body.ops), trades_registers)


def _warp_is_in(emitter: Emitter, first: int, count: int) -> Operand:
    return integers.compare(
        emitter.code, "lt", integers.subtract(emitter.code, emitter.warp_in_block, first), count, signed=False
    )


@contextmanager
def _only(emitter: Emitter, first: int, count: int) -> Iterator[None]:
    """Code that only `count` warps from `first` run."""
    skip = emitter.code.label("other_warps")
    emitter.code.branch(skip, integers.negate(emitter.code, _warp_is_in(emitter, first, count)))
    with emitter.code.scope():
        yield
    emitter.code.place(skip)


def send_workers_away(emitter: Emitter) -> None:
    """The start of a kernel."""
    if staff := emitter.fact(_find_staff):
        emitter.total_warps = staff.total_warps
        if staff.trades_registers:
            share = min(
                _REGISTER_FILE // (staff.total_warps * WARP_SIZE), _MOST_REGISTERS - 1, emitter.needs.registers or 255
            )
            emitter.needs.registers = share // 8 * 8
        emitter.code.branch(
            staff.label, integers.compare(emitter.code, "ge", emitter.warp_in_block, emitter.options.num_warps)
        )
        if not staff.is_scripted:
            emitter.writes(staff.mailbox)


def _announce(emitter: Emitter, staff: _Staff, number: int) -> None:
    """Say which call the workers get next, and wake them."""
    if not staff.is_scripted:
        code = emitter.code
        emitter.keeps(staff.mailbox)
        code.effect(
            f"st.shared.b32 [{emitter.address_of(staff.mailbox)}], {code.in_register(number, 32)}", emitter.leader
        )
        code.effect(staff.barrier)


def finish_workers(emitter: Emitter) -> None:
    """The end of a kernel: the workers' code follows the main code's."""
    code = emitter.code
    if staff := emitter.fact(_find_staff):
        _announce(emitter, staff, -1)
        code.effect("ret")
        code.place(staff.label)
        with code.elsewhere(code.lines):
            for_each_call = _follow_script if staff.is_scripted else _await_calls
            for_each_call(emitter, staff)
    code.effect("ret")


def _follow_script(emitter: Emitter, staff: _Staff) -> None:
    emitter.code.lines += [line for call in staff.calls for line in call]


def _await_calls(emitter: Emitter, staff: _Staff) -> None:
    code, wanted = emitter.code, emitter.code.register(32)
    code.effect(staff.barrier)
    code.define(f"ld.shared.b32 {wanted}, [{emitter.address_of(staff.mailbox)}]", [wanted])
    for number, call in enumerate(staff.calls):
        code.branch(skip := code.label("other_call"), integers.compare(code, "ne", wanted, number))
        code.lines += call
        code.branch(staff.label)
        code.place(skip)


def _needed_ops(emitter: Emitter, values: Sequence[Value]) -> tuple[list[ir.Op], list[Value]]:
    """The ops that a worker repeats to get `values`, in order, and the values that it must be sent."""
    repeated: dict[ir.Op, None] = {}
    sent: dict[Value, None] = {}
    pending = [(value, False) for value in reversed(values)]
    while pending:
        value, is_ready = pending.pop()
        op = value.producer
        if value in emitter.kernel.body.arguments or op in repeated or isinstance(op, ir.Allocate):
            continue
        if isinstance(value.type, TileType) and value.shape:
            raise emitter.error("a worker partition cannot be given a tile", hint="pass it through shared memory")
        on_device = isinstance(op, ir.MakeDescriptor) and recipe(emitter.kernel, op) is None
        has_tiles = op and any(isinstance(each.type, TileType) and each.shape for each in op.operands)
        if op is None or not op.pure or op.blocks or on_device or has_tiles:
            sent[value] = None
        elif is_ready:
            repeated[op] = None
        else:
            pending += [(value, True), *((operand, False) for operand in op.operands)]
    return list(repeated), list(sent)


def _word_bits(value: Value) -> int:
    """The width of each register of a scalar, buffer or descriptor in the parcel."""
    if isinstance(value.type, TileType):
        return register_bits(max(value.element.bits, 8))
    return 32 if isinstance(value.type, BufferType) else 64


def _send(emitter: Emitter, values: Sequence[Value], parcel: Allocation) -> None:
    code = emitter.code
    emitter.writes(parcel)
    for number, value in enumerate(values):
        tile, bits = emitter.tiles[value], _word_bits(value)
        for part, word in enumerate(to_storage(code, tile.registers, tile.bits)):
            place = f"[{emitter.address_of(parcel)}+{8 * number + 4 * part}]"
            code.effect(f"st.shared.b{bits} {place}, {code.in_register(word, bits)}", emitter.leader)


def _receive(emitter: Emitter, value: Value, parcel: Allocation, number: int) -> None:
    code, bits = emitter.code, _word_bits(value)
    words = code.registers(bits, 2 if isinstance(value.type, BufferType) else 1)
    emitter.reads(parcel)
    for part, word in enumerate(words):
        code.define(f"ld.shared.b{bits} {word}, [{emitter.address_of(parcel)}+{8 * number + 4 * part}]", [word])
    emitter.define(value, from_storage(code, [*words], value.element.bits))
    if isinstance(value.type, DescriptorType):
        acquire(emitter, words[0])


def _register_budgets(emitter: Emitter, op: ir.WarpSpecialize, workers: list[Partition]) -> dict[int, int]:
    """Registers per thread for the program's own warps (key 0) and each warpgroup of workers (its first warp)."""
    own, at_entry = emitter.options.num_warps, emitter.needs.registers
    if not op.worker_registers or own % WARPGROUP or at_entry is None or emitter.capability < 90:
        return {}
    budgets = dict.fromkeys(range(own, emitter.total_warps, WARPGROUP), _FEWEST_REGISTERS)
    for worker, wanted in zip(workers, op.worker_registers):
        for first in range(worker.first_warp // WARPGROUP * WARPGROUP, worker.first_warp + worker.num_warps, WARPGROUP):
            budgets[first] = min(max(budgets[first], _round_up(wanted, 8)), _MOST_REGISTERS)
    spare = at_entry * emitter.total_warps - WARPGROUP * sum(budgets.values())
    if spare < own * _FEWEST_REGISTERS:
        needed = (WARPGROUP * sum(budgets.values()) + own * _FEWEST_REGISTERS) * WARP_SIZE
        raise OutOfResources(needed, at_entry * emitter.total_warps * WARP_SIZE, "registers")
    return {0: min(spare // own // 8 * 8, _MOST_REGISTERS), **budgets}


def _set_registers(emitter: Emitter, old: int | None, new: int | None) -> None:
    if old and new and old != new:
        emitter.code.effect(f"setmaxnreg.{'inc' if new > old else 'dec'}.sync.aligned.u32 {new}")


def _run_partition(emitter: Emitter, block: ir.Block) -> None:
    emitter.run(block.ops)
    if any(block.walk(ir.BulkStore)):  # Only the thread that started a store can wait for it.
        wait_for_stores(emitter)


def _run_worker(
    emitter: Emitter, block: ir.Block, worker: Partition, trace: Trace, parcel: Allocation, sent: list[Value]
) -> None:
    outer = emitter.partition, emitter.tiles
    emitter.partition, emitter.tiles = worker, {}
    with _only(emitter, worker.first_warp, worker.num_warps), emitter.nested(trace):
        load_parameters(emitter)
        for buffer, allocation in emitter.allocations.items():
            emitter.tiles[buffer] = Tile(emitter.uniform, [emitter.address_of(allocation), 0], buffer.element.bits)
        repeated, received = _needed_ops(emitter, _captured(block))
        for value in received:
            _receive(emitter, value, parcel, sent.index(value))
        emitter.run(repeated)
        _run_partition(emitter, block)
    emitter.partition, emitter.tiles = outer


def _captured(block: ir.Block) -> list[Value]:
    return ir.captured_values(ir.WarpSpecialize([block], ()))


def _check(emitter: Emitter, op: ir.WarpSpecialize) -> None:
    if emitter.partition.first_warp or any(any(block.walk(ir.WarpSpecialize)) for block in op.partitions):
        raise emitter.error("warp_specialize cannot be nested")
    if any(any(block.walk(ir.ClusterBarrier)) for block in op.partitions) and emitter.cluster_size > 1:
        raise emitter.error(
            "a cluster barrier cannot stand in a partition", hint="arrive on the other block's mbarrier"
        )
    if not all(map(gf2.is_power_of_two, op.worker_warps)):
        raise emitter.error(f"each worker's number of warps must be a power of two, not {list(op.worker_warps)}")
    if len(op.worker_warps) > _MOST_WORKERS:
        raise OutOfResources(len(op.worker_warps), _MOST_WORKERS, "worker partitions")


@lowers(ir.WarpSpecialize)
def _warp_specialize(emitter: Emitter, op: ir.WarpSpecialize) -> None:
    _check(emitter, op)
    if op.worker_warps:
        _fork(emitter, op, emitter.fact(_find_staff))
    else:
        emitter.run(op.partitions[0].ops)
        emitter.tiles.update(zip(op.results, (emitter.tiles[value] for value in op.partitions[0].yields)))


def _fork(emitter: Emitter, op: ir.WarpSpecialize, staff: _Staff) -> None:
    code, workers, at_entry = emitter.code, _workers(emitter, op), emitter.needs.registers
    sent = _needed_ops(emitter, [value for block in op.partitions[1:] for value in _captured(block)])[1]
    parcel, budgets = emitter.declare(Allocation(8 * len(sent), 8)), _register_budgets(emitter, op, workers)
    if sent:
        _send(emitter, sent, parcel)
    _announce(emitter, staff, len(staff.calls))
    fork = Fork(emitter.slot(), [[] for _ in op.partitions], [each.barrier for each in (emitter.partition, *workers)])
    is_last = op is emitter.kernel.body.ops[-1] and staff.is_scripted
    emitter.trace.append(fork)

    code.effect(staff.barrier)
    _set_registers(emitter, at_entry, budgets.get(0))
    with emitter.nested(fork.partitions[0]):
        _run_partition(emitter, op.partitions[0])
    emitter.tiles.update(zip(op.results, (emitter.tiles[value] for value in op.partitions[0].yields)))
    if not is_last:
        code.effect(staff.barrier)
        _set_registers(emitter, budgets.get(0), at_entry)

    staff.calls.append([])
    with code.elsewhere(staff.calls[-1]):
        code.effect(staff.barrier)
        for first, last, budget in _groups(emitter, workers, budgets):
            with _only(emitter, first, last - first):
                _set_registers(emitter, at_entry, budget)
                for block, worker, trace in zip(op.partitions[1:], workers, fork.partitions[1:]):
                    if first <= worker.first_warp < last:
                        _run_worker(emitter, block, worker, trace, parcel, sent)
                if is_last:
                    code.effect("ret")
                else:
                    code.effect(staff.barrier)
                    _set_registers(emitter, budget, at_entry)


def _groups(emitter: Emitter, workers: list[Partition], budgets: dict[int, int]) -> list[tuple[int, int, int | None]]:
    """The worker warps in runs that change their registers together: the first warp, the end, and the budget."""
    own = emitter.options.num_warps
    if not budgets:
        return [(own, emitter.total_warps, None)]
    inside = {first for each in workers for first in range(each.first_warp + 1, each.first_warp + each.num_warps)}
    starts = [first for first in budgets if first and first not in inside]
    return [(first, last, budgets[first]) for first, last in zip(starts, [*starts[1:], emitter.total_warps])]


@lowers(ir.ClusterBarrier)
def _cluster_barrier(emitter: Emitter, op: ir.ClusterBarrier) -> None:
    if emitter.cluster_size == 1:
        emitter.synchronize()
        return
    if staff := emitter.fact(_find_staff):
        _announce(emitter, staff, len(staff.calls))
        staff.calls.append([])
        with emitter.code.elsewhere(staff.calls[-1]), emitter.nested([]):
            emitter.meet_cluster(op.relaxed)
    if any(emitter.kernel.walk(ir.MBarrierInit)):
        emitter.code.effect("fence.mbarrier_init.release.cluster")
    emitter.meet_cluster(op.relaxed)
