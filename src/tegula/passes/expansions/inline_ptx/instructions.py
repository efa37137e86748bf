"""PTX's instructions on integers, predicates and memory, and the table of all that can be translated."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from tegula import ir, ptx
from tegula.ir import DType, f32, i1, i8, i32, u8, u32, u64
from tegula.ir.types import integer_type
from tegula.passes.expansions.inline_ptx import floating
from tegula.passes.expansions.inline_ptx.machine import (
    TYPES,
    Call,
    Handler,
    UntranslatableError,
    pack_bits,
    unpack_bits,
)
from tegula.passes.expansions.integers import permute_bytes
from tegula.passes.expansions.lanes import Lane, clamp, where

_INTEGERS = [name for name, dtype in TYPES.items() if dtype.is_integer and dtype is not i1]
_LOGIC: dict[str, Callable[[Lane, Lane], Lane]] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_UNSIGNED_ORDER = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_ORDER = ("eq", "ne", "lt", "le", "gt", "ge")


def _integer_type(call: Call) -> DType:
    return TYPES[call.need(*_INTEGERS)]


def _simple(arity: int, function: Callable[..., Lane], types: tuple[str, ...] = tuple(_INTEGERS)) -> Handler:
    return lambda call: call.finish(function(*call.sources(*[TYPES[call.need(*types)]] * arity)))


def _binary(kind: ir.BinaryKind) -> Handler:
    return _simple(2, lambda x, y: x.binary(kind, y))


def _add_or_subtract(call: Call) -> None:
    dtype = _integer_type(call)
    x, y = call.sources(dtype, dtype)
    combine = getattr(operator, call.name)
    saturates = dtype is i32 and call.take("sat")
    call.finish(
        clamp(combine(x.to(ir.i64), y.to(ir.i64)), i32.lowest, i32.highest).to(i32) if saturates else combine(x, y)
    )


def _multiply(call: Call) -> None:
    part, dtype = call.need("lo", "hi", "wide"), _integer_type(call)
    result = integer_type(min(2 * dtype.bits, 64), dtype.is_signed) if part == "wide" else dtype
    x, y, *addend = call.sources(dtype, dtype, *[result] * (call.name == "mad"))
    call.finish(reduce(operator.add, addend, x.binary("mulhi", y) if part == "hi" else x.to(result) * y.to(result)))


def _dot_of_bytes(call: Call) -> None:
    left, right = (i8 if call.need("s32", "u32") == "s32" else u8 for _ in range(2))
    x, y, total = call.sources(i32, i32, i32)
    pairs = zip(unpack_bits(x, left), unpack_bits(y, right))
    call.finish(reduce(operator.add, (one.to(i32) * other.to(i32) for one, other in pairs), total))


def _shifted(x: Lane, amount: Lane, left: bool) -> Lane:
    """PTX shifts everything out, where the IR would give any value."""
    limited = amount.binary("min", x.dtype.bits - 1).to(x.dtype)
    if x.dtype.is_signed and not left:
        return x >> limited
    return where(amount < x.dtype.bits, x << limited if left else x >> limited, 0)


def _shift(call: Call) -> None:
    x, amount = call.sources(_integer_type(call), u32)
    call.finish(_shifted(x, amount, left=call.name == "shl"))


def _funnel_shift(call: Call) -> None:
    direction, mode, _ = call.need("l", "r"), call.need("clamp", "wrap"), call.need("b32")
    low, high, amount = call.sources(u32, u32, u32)
    both, by = pack_bits([low, high]), (amount.binary("min", 32) if mode == "clamp" else amount & 31).to(u64)
    call.finish((both << by >> 32 if direction == "l" else both >> by).to(u32))


def _low_ones(like: Lane, count: Lane) -> Lane:
    return ~_shifted(like.like(-1), count, left=True)


def _extract_field(call: Call) -> None:
    x, start, length = call.sources(_integer_type(call), u32, u32)
    start, length = start & 0xFF, length & 0xFF
    mask = _low_ones(x, length)
    field = _shifted(x, start, left=False) & mask
    if x.dtype.is_signed:
        negative = (length != 0) & ((_shifted(x, start + length - 1, left=False) & 1) != 0)
        field = where(negative, field | ~mask, field)
    call.finish(field)


def _insert_field(call: Call) -> None:
    dtype = _integer_type(call)
    field, into, start, length = call.sources(dtype, dtype, u32, u32)
    mask, field = (_shifted(x, start & 0xFF, left=True) for x in (_low_ones(into, length & 0xFF), field))
    call.finish(into & ~mask | field & mask)


def _find_top_bit(call: Call) -> None:
    (x,) = call.sources(TYPES[call.need("u32", "u64", "s32", "s64")])
    x = where(x < 0, ~x, x) if x.dtype.is_signed else x
    zeros = x.signed.call("clz", dtype=i32)
    call.finish(where(x == 0, -1, zeros if call.take("shiftamt") else x.dtype.bits - 1 - zeros))


def _look_up(call: Call) -> None:
    """Bit `4a + 2b + c` of the table is the result for the bits `a`, `b` and `c`."""
    call.need("b32")
    *inputs, table = call.sources(u32, u32, u32, u32)
    if table.known is None:
        raise UntranslatableError("the table of `lop3` must be a constant")

    def evaluate(rows: int, lanes: list[Lane]) -> Lane:
        count = 1 << len(lanes)
        if rows in (0, (1 << count) - 1):
            return table.like(-1 if rows else 0)
        when_set, when_clear = divmod(rows, 1 << count // 2)
        if when_set == when_clear:
            return evaluate(when_set, lanes[1:])
        return lanes[0] & evaluate(when_set, lanes[1:]) | ~lanes[0] & evaluate(when_clear, lanes[1:])

    call.finish(evaluate(int(table.known) & 0xFF, inputs))


def _holds(relation: Any, x: Lane, y: Lane) -> Lane:
    if x.dtype.is_integer:
        return x.compare(_UNSIGNED_ORDER.get(relation, relation), y)  # type: ignore[arg-type]
    unordered = (x != x) | (y != y)
    if relation in ("nan", "num"):
        return unordered if relation == "nan" else ~unordered
    return x.compare(relation[:2], y) | unordered if relation.endswith("u") else x.compare(relation, y) & ~unordered


def _compare(call: Call) -> None:
    """`setp` writes predicates; `set` writes 1.0 to a float, or all ones to an integer."""
    result = call.take_type() if call.name == "set" else i1
    dtype, logic = call.take_type(), call.take(*_LOGIC)
    others = ("nan", "num", *(f"{name}u" for name in _ORDER)) if dtype.is_float else _UNSIGNED_ORDER
    relation = call.need(*_ORDER, *others)
    x, y, *third = call.sources(dtype, dtype, *[i1] * bool(logic))
    if dtype.is_float and call.take("ftz"):
        x, y = floating.flushed(x), floating.flushed(y)
    holds, target = _holds(relation, x, y), call.instruction.operands[0]
    answers = [(target.first, holds), (target.second, ~holds)] if isinstance(target, ptx.Pair) else [(target, holds)]
    for register, answer in answers:
        answer = _LOGIC[logic](answer, *third) if logic else answer
        truth = call.machine.tracer.constant(1 if result.is_float else -1, result)
        call.machine.write(register, answer if result is i1 else where(answer, truth, 0))


def _select(call: Call) -> None:
    dtype = call.take_type()
    chooser = i1 if call.name == "selp" else f32 if call.need("s32", "f32") == "f32" else i32
    x, y, choice = call.sources(dtype, dtype, chooser)
    call.finish(where(choice if chooser is i1 else choice >= 0, x, y))


def _access_memory(call: Call) -> None:
    machine, is_load = call.machine, call.name == "ld"
    data, address = call.operands(2)[:: 1 if is_load else -1]
    if not isinstance(address, ptx.Address) or address.base is None:
        raise UntranslatableError(f"{ptx.format_operand(address)} is not an address in a register")
    ordering: Any = call.take("relaxed", "acquire" if is_load else "release")
    volatile, dtype = bool(call.take("volatile")), call.take_type()
    hints = ("global", "weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "cta", "gpu", "sys", "v2", "v4")
    call.modifiers = [name for name in call.modifiers if name not in hints and not name.startswith(("L1::", "L2::"))]
    builder, mask = machine.tracer.builder, None if machine.guard is None else machine.guard.value
    start = machine.read(address.base, u64) + address.offset
    for index, item in enumerate(data.items if isinstance(data, ptx.Vector) else [data]):
        pointer = builder.cast((start + index * dtype.size).value, ir.PointerType(dtype))
        if is_load:
            machine.write(item, Lane(machine.tracer, builder.emit(ir.Load(pointer, mask, None, volatile, ordering))))
        else:
            builder.append(ir.Store(pointer, machine.read(item, dtype).value, mask, ordering))


def _ignore(call: Call) -> None:
    """A hint, or a wait for something that is over by the time a launch starts on the host."""
    call.modifiers.clear()


def _by_type(on_integers: Handler | None) -> Handler:
    def handle(call: Call) -> None:
        is_float = any(name in floating.FLOAT_TYPES for name in call.modifiers)
        (floating.float_instruction if is_float or on_integers is None else on_integers)(call)

    return handle


_BITS = ("b32", "b64")
INSTRUCTIONS: dict[str, Handler] = {
    "mov": _simple(1, lambda x: x, tuple(TYPES)),
    "add": _add_or_subtract,
    "sub": _add_or_subtract,
    "mul": _multiply,
    "mad": _multiply,
    "div": _binary("div"),
    "rem": _binary("rem"),
    "min": _binary("min"),
    "max": _binary("max"),
    "abs": _simple(1, abs),
    "neg": _simple(1, operator.neg),
    "sad": _simple(3, lambda x, y, total: where(x < y, y - x, x - y) + total),
    "dp4a": _dot_of_bytes,
    **{name: _simple(2, function, ("pred", *_INTEGERS)) for name, function in _LOGIC.items()},
    "not": _simple(1, operator.invert, ("pred", *_INTEGERS)),
    "cnot": _simple(1, lambda x: (x == 0).to(x.dtype)),
    "lop3": _look_up,
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "bfind": _find_top_bit,
    "prmt": _simple(3, lambda low, high, selector: permute_bytes(low, high, selector, extends_signs=True), ("b32",)),
    "popc": _simple(1, lambda x: x.signed.call("popc", dtype=i32), _BITS),
    "clz": _simple(1, lambda x: x.signed.call("clz", dtype=i32), _BITS),
    "brev": _simple(1, lambda x: x.signed.call("brev"), _BITS),
    "setp": _compare,
    "set": _compare,
    "selp": _select,
    "slct": _select,
    "testp": floating.classify,
    "cvt": floating.convert_instruction,
    "ld": _access_memory,
    "st": _access_memory,
    **dict.fromkeys(("griddepcontrol", "prefetch", "prefetchu", "nanosleep"), _ignore),
}
INSTRUCTIONS.update({name: _by_type(INSTRUCTIONS.get(name)) for name in floating.FLOAT_INSTRUCTIONS})
