"""Scalar accesses: plain, volatile and atomic."""

from __future__ import annotations

from tegula import ir
from tegula.backends.cpu.emitter.types import element_type
from tegula.backends.native.text import Function, Operand, constant

_ORDERINGS = {"relaxed": "monotonic", "acquire": "acquire", "release": "release", "acq_rel": "acq_rel"}


def is_private(pointer: ir.Value) -> bool:
    """Whether it points into a buffer, which only the thread that runs the whole cluster can reach."""
    return isinstance(pointer.element, ir.PointerType) and pointer.element.space != "global"


def load(f: Function, op: ir.Load, pointer: Operand) -> Operand:
    type = element_type(op.result.element)
    if op.ordering is None:
        return f.emit(type, f"load {'volatile ' * op.volatile}{type}, {pointer}, align 1")
    ordering = "monotonic" if op.ordering == "relaxed" else "acquire"
    return f.emit(type, f"load atomic {type}, {pointer} {ordering}, align {op.result.element.size}")


def store(f: Function, op: ir.Store, pointer: Operand, value: Operand) -> None:
    if op.ordering is None:
        f.store(value, pointer)
    else:
        ordering = "monotonic" if op.ordering == "relaxed" else "release"
        f.do(f"store atomic {value}, {pointer} {ordering}, align {op.value.element.size}")


def _exchange(
    f: Function, ordering: str, pointer: Operand, expected: Operand, value: Operand
) -> tuple[Operand, Operand]:
    """Compare and swap: what was there, and whether it was replaced."""
    on_failure = "acquire" if ordering in ("acquire", "acq_rel") else "monotonic"
    pair = f.emit(
        f"{{{value.type}, i1}}", f"cmpxchg {pointer}, {expected}, {value} {_ORDERINGS[ordering]} {on_failure}"
    )
    return f.emit(value.type, f"extractvalue {pair}, 0"), f.emit("i1", f"extractvalue {pair}, 1")


def compare_and_swap(f: Function, op: ir.AtomicCas, pointer: Operand, expected: Operand, value: Operand) -> Operand:
    if is_private(op.pointer):
        old = f.load(value.type, pointer)
        f.store(f.select(f.compare("eq", old, expected), value, old), pointer)
        return old
    return _exchange(f, op.ordering, pointer, expected, value)[0]


def update(f: Function, op: ir.Atomic, pointer: Operand, value: Operand) -> Operand:
    dtype, kind = op.value.dtype, op.kind
    if dtype.is_float and dtype.bits == 16 and kind == "add":
        return _add_narrow(f, op, pointer, value)
    prefix = "f" if dtype.is_float and kind == "add" else "u" if kind in ("min", "max") and not dtype.is_signed else ""
    if is_private(op.pointer):
        old = f.load(value.type, pointer)
        if kind in ("min", "max"):
            value = f.intrinsic(f"{prefix or 's'}{kind}", old, value)
        elif kind != "xchg":
            value = f.binary(prefix + kind, old, value)
        f.store(value, pointer)
        return old
    return f.emit(value.type, f"atomicrmw {prefix}{kind} {pointer}, {value} {_ORDERINGS[op.ordering]}")


def _add_narrow(f: Function, op: ir.Atomic, pointer: Operand, value: Operand) -> Operand:
    is_half = op.value.element is ir.f16

    def widen(bits: Operand) -> Operand:
        if is_half:
            return f.cast("fpext", f.cast("bitcast", bits, "half"), "float")
        return f.cast("bitcast", f.binary("shl", f.cast("zext", bits, "i32"), 16), "float")

    def narrow(number: Operand) -> Operand:
        if is_half:
            return f.cast("bitcast", f.cast("fptrunc", number, "half"), "i16")
        bits = f.cast("bitcast", number, "i32")  # Adding just under a half, and the last kept bit, rounds to even.
        rounded = f.add(f.add(bits, 0x7FFF), f.binary("and", f.binary("lshr", bits, 16), 1))
        kept = f.cast("trunc", f.binary("lshr", rounded, 16), "i16")
        return f.select(f.compare("uno", number, number), constant("i16", 0x7FFF), kept)

    first = f.emit("i16", f"load atomic i16, {pointer} monotonic, align 2")
    before, again, done = f.label, f.jump(f.new_label()), f.new_label()
    f.begin(again)
    seen = f.phi("i16", [(first, before)])
    total = narrow(f.binary("fadd", widen(seen.value), widen(value)))
    found, is_done = _exchange(f, op.ordering, pointer, seen.value, total)
    seen.incoming.append((found, f.label))
    f.branch(is_done, done, again)
    f.begin(done)
    return found
