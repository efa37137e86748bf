"""Loads and stores of whole tiles in shared memory, as `layouts.access` plans them."""

from __future__ import annotations

from collections.abc import Iterator, MutableSequence, Sequence
from dataclasses import dataclass

from tegula.backends.cuda.codegen import integers
from tegula.backends.cuda.codegen.assembly import Operand, braced, vector
from tegula.backends.cuda.codegen.machine import Machine, Tile
from tegula.backends.cuda.codegen.packing import Transfer, from_storage, to_storage
from tegula.layouts import Columns, SharedLayout, gf2
from tegula.layouts.access import SharedAccess, plan_access
from tegula.layouts.linear import LANE_BITS


@dataclass(frozen=True)
class Window:
    """A layout at an address. A slice is the whole buffer's window with `origin` XORed into every offset."""

    base: Operand
    layout: SharedLayout
    element_bytes: int
    origin: Operand = 0
    origin_bits: int = 0
    """The bits that `origin` can have."""

    def plan(self, columns: Columns, *, matrices: bool, widest: int = 16) -> SharedAccess:
        widest = min(widest, self.origin_bits & -self.origin_bits or widest)
        return plan_access(columns, self.layout, self.element_bytes, matrices=matrices, widest=widest)

    def address(self, machine: Machine, offset: Operand) -> Operand:
        """The address of an element offset that includes the origin."""
        code, padded = machine.code, offset
        for interval, amount in self.layout.padding:
            gaps = integers.shift_right(code, offset, gf2.log2(interval))
            padded = integers.add(code, padded, integers.multiply(code, gaps, amount))
        return integers.add(code, integers.multiply(code, padded, self.element_bytes), self.base)


def addresses(
    machine: Machine, window: Window, access: SharedAccess, part: range | None = None
) -> Iterator[tuple[Operand, Operand, list[int]]]:
    """For each instruction: its address, what to XOR into the block's rank, and its registers.

    With `part`, only the instructions within those offsets, counted from their start.
    """
    code, count = machine.code, len(window.layout.offset)
    of_thread = machine.of_thread(access.lanes + access.offsets.thread[LANE_BITS:])
    of_thread = integers.bitwise(code, "xor", of_thread, window.origin)
    for start, registers in access.instructions():
        if part is None or start % (1 << count) in part:
            offset = integers.bitwise(code, "xor", of_thread, start - (part.start if part else 0))
            local = integers.bitwise(code, "and", offset, (1 << count) - 1)
            is_local = not (start | window.origin_bits | gf2.union(access.offsets.thread)) >> count
            yield (
                window.address(machine, local),
                0 if is_local else integers.shift_right(code, offset, count),
                registers,
            )


def locate(machine: Machine, address: Operand, hop: Operand) -> tuple[str, str]:
    """The state space and memory operand of `address` in the block whose rank is this one's XOR `hop`."""
    code = machine.code
    if hop == 0:
        return "shared", code.address(address, 32)
    rank = integers.bitwise(code, "xor", machine.block, hop)
    return "shared::cluster", f"[{code.compute('mapa.shared::cluster.u32', 32, code.in_register(address, 32), rank)}]"


def _matrix_suffix(access: SharedAccess, transfer: Transfer) -> str:
    return f"sync.aligned.m8n8.x{transfer.length}{'.trans' if access.kind == 'transposed' else ''}.shared.b16"


def writers(machine: Machine, access: SharedAccess) -> Operand:
    """A predicate for one of the threads of a block that hold the same elements. `stmatrix` needs whole warps."""
    repeats = gf2.redundant_bits(access.offsets.lane + access.offsets.warp, access.offsets.register)
    return machine.has_none_of(repeats if access.kind == "vector" else repeats >> LANE_BITS << LANE_BITS)


def store_elements(
    machine: Machine, window: Window, access: SharedAccess, elements: Sequence[Operand], part: range | None = None
) -> None:
    code, guard = machine.code, writers(machine, access)
    transfer = Transfer(8 * window.element_bytes, 1 << len(access.moved))
    for address, hop, registers in addresses(machine, window, access, part):
        space, place = locate(machine, address, hop)
        words = transfer.sources(code, [elements[register] for register in registers])
        if access.kind == "vector":
            code.effect(f"st.{space}{transfer.suffix} {place}, {vector(words)}", guard)
        else:
            code.effect(f"stmatrix.{_matrix_suffix(access, transfer)} {place}, {braced(words)}", guard)


def load_elements(
    machine: Machine,
    window: Window,
    access: SharedAccess,
    elements: MutableSequence[Operand],
    part: range | None = None,
) -> None:
    code, transfer = machine.code, Transfer(8 * window.element_bytes, 1 << len(access.moved))
    for address, hop, registers in addresses(machine, window, access, part):
        space, place = locate(machine, address, hop)
        words = transfer.targets(code)
        if access.kind == "vector":
            code.define(f"ld.{space}{transfer.suffix} {vector(words)}, {place}", words)
        else:
            code.define(f"ldmatrix.{_matrix_suffix(access, transfer)} {braced(words)}, {place}", words)
        for register, element in zip(registers, transfer.elements(code, words)):
            elements[register] = element


def store_tile(machine: Machine, window: Window, tile: Tile) -> None:
    access = window.plan(tile.columns, matrices=machine.capability >= 90)
    store_elements(machine, window, access, to_storage(machine.code, tile.registers, tile.bits))


def load_tile(machine: Machine, window: Window, columns: Columns, bits: int) -> Tile:
    elements: list[Operand] = [0] * (1 << len(columns.register))
    load_elements(machine, window, window.plan(columns, matrices=True), elements)
    return Tile(columns, from_storage(machine.code, elements, bits), bits)
