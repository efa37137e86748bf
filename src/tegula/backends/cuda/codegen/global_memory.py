"""Lowers loads, stores and atomics through pointers."""

from __future__ import annotations

from math import prod

from tegula import ir
from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Operand, vector
from tegula.backends.cuda.codegen.conversions import share
from tegula.backends.cuda.codegen.emitter import Emitter, lowers
from tegula.backends.cuda.codegen.machine import Tile
from tegula.backends.cuda.codegen.numbers import type_name
from tegula.backends.cuda.codegen.packing import Transfer
from tegula.backends.cuda.codegen.trace import GlobalUse, SharedUse
from tegula.ir import PointerType, Value
from tegula.layouts import Columns, gf2


def _vectors(emitter: Emitter, pointer: Value, mask: Value | None, columns: Columns, widest: int) -> list[list[int]]:
    """The registers in groups that one instruction each can move."""
    registers, threads = gf2.Span(columns.register), gf2.union(columns.thread)
    best: list[int] = []
    for axis in range(len(pointer.shape)):
        limit = min(emitter.alignments.vector_length(pointer, mask, axis), widest, pointer.shape[axis])
        run = [prod(pointer.shape[axis + 1 :]) * step for step in gf2.units(gf2.log2(limit))]
        held = next((count for count, each in enumerate(run) if each not in registers or each & threads), len(run))
        best = max(best, run[:held], key=len)
    within, steps = gf2.union(best), gf2.table(map(registers.solve, best))
    return [[at ^ step for step in steps] for at, flat in enumerate(gf2.table(columns.register)) if not flat & within]


def _space(pointer: Value) -> str:
    assert isinstance(pointer.element, PointerType)
    return "shared::cluster" if pointer.element.space == "cluster" else pointer.element.space


def _scope(emitter: Emitter, op: ir.Load | ir.Store | ir.Atomic | ir.AtomicCas) -> str:
    """Nobody outside the cluster can see shared memory, and a wider scope costs a slower fence."""
    if _space(op.pointer) == "global":
        return op.scope
    return "cluster" if emitter.cluster_size > 1 else "cta"


def record_use(
    emitter: Emitter, pointer: Value, columns: Columns, *, writes: bool, orders: bool = False, kin: str | None = None
) -> None:
    """Tell barrier insertion of an access. One that `orders` others, as a lock does, conflicts with them all."""
    if _space(pointer) != "global":
        emitter.trace.append(SharedUse(emitter.allocations_of(pointer), emitter.slot(), writes, kin=kin))
    elif orders or not emitter.kernel.explicit_layouts:
        roots = None if orders else emitter.origins[pointer]
        is_shared = not writes and gf2.redundant_bits(columns.thread, columns.register)
        owners = None if is_shared else (pointer.shape, columns.thread)
        origins, nbytes = None if roots is None else frozenset(roots), pointer.type.count * pointer.type.pointee.size
        emitter.trace.append(GlobalUse(origins, emitter.slot(), writes or orders, pointer, nbytes, owners))
    elif emitter.fact(_has_ordered_accesses):
        emitter.trace.append(GlobalUse(frozenset(), emitter.slot(), False, pointer, 0, None))


def _has_ordered_accesses(emitter: Emitter) -> bool:
    return any(getattr(op, "ordering", None) not in (None, "relaxed") for op in emitter.kernel.walk())


def cache_policy(emitter: Emitter, eviction: str) -> tuple[str, str]:
    """The modifier and the extra operand that pass an eviction policy on to the L2 cache."""
    if eviction not in ("evict_first", "evict_last"):
        return "", ""
    return ".L2::cache_hint", ", " + emitter.code.compute(f"createpolicy.fractional.L2::{eviction}.b64", 64, "1.0")


def _opcode(emitter: Emitter, op: ir.Load | ir.Store) -> tuple[str, str]:
    """The opcode without its type, and what follows the usual operands."""
    name, space = "ld" if isinstance(op, ir.Load) else "st", _space(op.pointer)
    if op.ordering:
        one_way = "acquire" if isinstance(op, ir.Load) else "release"
        return f"{name}.{'relaxed' if op.ordering == 'relaxed' else one_way}.{_scope(emitter, op)}.{space}", ""
    if isinstance(op, ir.Load) and op.volatile:
        return f"ld.volatile.{space}", ""
    if space != "global":
        return f"{name}.{space}", ""
    hint, policy = cache_policy(emitter, op.eviction)
    return f"{name}.global{op.cache or (hint and f'.L1::{op.eviction}')}{hint}", policy


def _owner(emitter: Emitter, pointer: Value, columns: Columns) -> Operand:
    """Each block has shared memory of its own, so there each has an owner."""
    return emitter.owns(columns._replace(block=()) if _space(pointer) == "shared" else columns)


@lowers(ir.Load)
def _load(emitter: Emitter, op: ir.Load) -> None:
    code, columns, bits = emitter.code, emitter.columns(op.result), op.result.element.bits
    pointers = emitter.registers(op.pointer, columns)
    masks, others = emitter.optional(op.mask, columns, 1), emitter.optional(op.other, columns, 0)
    groups = _vectors(emitter, op.pointer, op.mask, columns, 1 if op.ordering else 16)
    transfer, (opcode, policy) = Transfer(bits, len(groups[0])), _opcode(emitter, op)
    # Memory that changes meanwhile must look the same to every thread, or they would part ways at a branch.
    reader = 1 if op.reads else emitter.owns(columns)
    record_use(emitter, op.pointer, columns, writes=False, orders=op.ordering not in (None, "relaxed"))
    elements = list(others)
    loaded: dict[tuple[Operand, ...], list[Operand]] = {}  # Neighbours often have one address.
    for group in groups:
        guard, fill = integers.logic(code, "and", masks[group[0]], reader), [others[register] for register in group]
        if (key := (pointers[group[0]], guard, *fill)) not in loaded:
            words = transfer.targets(code)
            for word, other in zip(words, transfer.words(code, fill) if guard != 1 else ()):
                code.move(word, other)
            text = f"{opcode}{transfer.suffix} {vector(words)}, {code.address(pointers[group[0]], 64)}{policy}"
            code.define(text, words, guard).is_needed = not op.reads
            loaded[key] = transfer.elements(code, words)
        for register, element in zip(group, loaded[key]):
            elements[register] = element
    emitter.define(op.result, elements if op.reads else share(emitter, Tile(columns, elements, bits)).registers)


@lowers(ir.Store)
def _store(emitter: Emitter, op: ir.Store) -> None:
    code, columns = emitter.code, emitter.tiles[op.pointer].columns
    pointers, values = emitter.registers(op.pointer, columns), emitter.registers(op.value, columns)
    masks, owner = emitter.optional(op.mask, columns, 1), _owner(emitter, op.pointer, columns)
    groups = _vectors(emitter, op.pointer, op.mask, columns, 1 if op.ordering else 16)
    transfer, (opcode, policy) = Transfer(op.value.element.bits, len(groups[0])), _opcode(emitter, op)
    record_use(emitter, op.pointer, columns, writes=True, orders=op.ordering not in (None, "relaxed"))
    for group in groups:
        words = vector(transfer.sources(code, [values[register] for register in group]))
        place, guard = code.address(pointers[group[0]], 64), integers.logic(code, "and", masks[group[0]], owner)
        code.effect(f"{opcode}{transfer.suffix} {place}, {words}{policy}", guard)


def _atomic_operation(emitter: Emitter, op: ir.Atomic | ir.AtomicCas, transfer: Transfer) -> str:
    element = op.value.element
    if isinstance(op, ir.AtomicCas):
        return f"cas.b{element.bits}"
    if op.kind in ("and", "or", "xor", "xchg"):
        return f"{'exch' if op.kind == 'xchg' else op.kind}.b{element.bits}"
    if not element.is_float:
        return f"add.u{element.bits}" if op.kind == "add" else f"{op.kind}.{type_name(element)}"
    if element is ir.bf16:
        emitter.require_hopper("an atomic addition of bfloat16")
    lanes = f".v{transfer.length}" if transfer.length > 1 else ""
    if element.bits == 16:
        return f"add.noftz{lanes}.{element}{'x2' if transfer.count > 1 else ''}"
    return f"add{lanes}.{element}"


def _widest_atomic(emitter: Emitter, op: ir.Atomic | ir.AtomicCas) -> int:
    element = op.value.element
    if isinstance(op, ir.AtomicCas) or op.kind != "add" or not element.is_float or element.bits == 64:
        return 1
    return 16 if emitter.capability >= 90 and _space(op.pointer) == "global" else 32 // element.bits


@lowers(ir.Atomic, ir.AtomicCas)
def _atomic(emitter: Emitter, op: ir.Atomic | ir.AtomicCas) -> None:
    code, columns, bits = emitter.code, emitter.tiles[op.pointer].columns, op.value.element.bits
    mask, inputs = (op.mask, [op.value]) if isinstance(op, ir.Atomic) else (None, [op.expected, op.value])
    pointers, masks = emitter.registers(op.pointer, columns), emitter.optional(mask, columns, 1)
    operands, owner = [emitter.registers(value, columns) for value in inputs], _owner(emitter, op.pointer, columns)
    groups = _vectors(emitter, op.pointer, mask, columns, _widest_atomic(emitter, op))
    transfer = Transfer(bits, len(groups[0]))
    operation, is_used = _atomic_operation(emitter, op, transfer), bool(emitter.users[op.result])
    commutes = not is_used and not operation.startswith(("cas", "exch"))
    only_reduces, scope = commutes and op.ordering in ("relaxed", "release"), _scope(emitter, op)
    # Each ordered instruction has fences of its own, so several share one before them all and one after.
    shares_fences = len(groups) > 1 and _space(op.pointer) == "global"
    ordering, fence = ("relaxed", f"fence.acq_rel.{scope}") if shares_fences else (op.ordering, "")
    opcode = f"{'red' if only_reduces else 'atom'}.{ordering}.{scope}.{_space(op.pointer)}.{operation}"
    record_use(
        emitter, op.pointer, columns, writes=True, orders=op.ordering != "relaxed", kin=operation if commutes else None
    )
    code.effect(fence, op.ordering in ("release", "acq_rel"))
    elements: list[Operand] = [0] * len(pointers)
    for group in groups:
        sources = ", ".join(vector(transfer.sources(code, [each[at] for at in group])) for each in operands)
        place, guard = code.address(pointers[group[0]], 64), integers.logic(code, "and", masks[group[0]], owner)
        if only_reduces:
            code.effect(f"{opcode} {place}, {sources}", guard)
            continue
        words = [code.copy(0, transfer.register_bits) for _ in range(transfer.length)]
        code.effect(f"{opcode} {vector(words)}, {place}, {sources}", guard)
        for register, element in zip(group, transfer.elements(code, words)):
            elements[register] = element
    code.effect(fence, op.ordering in ("acquire", "acq_rel"))
    if is_used:
        emitter.define(op.result, share(emitter, Tile(columns, elements, bits)).registers, columns)


@lowers(ir.Barrier)
def _barrier(emitter: Emitter, op: ir.Barrier) -> None:
    emitter.synchronize()


@lowers(ir.Assume)
def _assume(emitter: Emitter, op: ir.Assume) -> None:
    """Only analyses use it."""
