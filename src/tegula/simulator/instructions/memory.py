"""`ld` and `st`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tegula.ptx import TYPE_BITS, Address, Name, Operand
from tegula.simulator.arithmetic.operation import UNSIGNED, Array
from tegula.simulator.checks.races import Access
from tegula.simulator.checks.undefined import Undefined
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.decoding.symbols import Storage
from tegula.simulator.errors import InvalidProgramError, OutOfBoundsError
from tegula.simulator.instructions.mbarriers import store_and_signal
from tegula.simulator.instructions.ordering import Ordering, take_cache_hints
from tegula.simulator.instructions.registers import pack, unpack
from tegula.simulator.machine import spaces
from tegula.simulator.machine.step import Action, Registers, Writer
from tegula.simulator.machine.threads import Lanes
from tegula.simulator.machine.wave import Wave

_VECTORS = {"": 1, "v2": 2, "v4": 4, "v8": 8}


class Transfer:
    """What the modifiers and the address of a load, store or atomic say."""

    def __init__(self, site: Site, address: Operand) -> None:
        modifiers = site.modifiers
        take_cache_hints(modifiers)
        self.space = spaces.SPACES[modifiers.choice(spaces.SPACES, "")]
        self.ordering = Ordering.take(modifiers)
        self.count = _VECTORS[modifiers.choice(_VECTORS, "")]
        self.type = modifiers.type()
        self.size = self.count * TYPE_BITS[self.type] // 8
        if not 0 < self.size <= 16:
            raise InvalidProgramError(f"sm_90 moves 1 to 16 bytes per thread, but this is {self.size}")
        self.storage = site.storage(address.base) if isinstance(address, Address) else None
        if self.storage and self.storage.space == "local" and self.space == "global":  # A call's `.param`.
            self.space = "local"
        if self.space not in ("global", "local"):
            site.note_shared_access(self.size)


def _load_parameter(storage: Storage, offset: int, transfer: Transfer, writers: list[Writer]) -> Action:
    if not 0 <= offset <= storage.size - transfer.size:
        raise OutOfBoundsError(
            f"{transfer.size} bytes at offset {offset} lie outside a parameter of {storage.size} bytes"
        )
    dtype = UNSIGNED[TYPE_BITS[transfer.type]]

    def load(wave: Wave, lanes: Lanes) -> None:
        for element, write in enumerate(writers):
            start = storage.offset + offset + element * dtype.itemsize
            write(wave.registers, np.ndarray(lanes.mask.shape, dtype, wave.launch.parameters, start, (0,)), lanes)

    return load


def _load(site: Site) -> Action:
    result, address = site.operands(2, 3)[:2]
    step, transfer = site.step, Transfer(site, address)
    writers = site.targets(result, transfer.count, transfer.type, wider=True)
    if transfer.storage and transfer.storage.space == "param" and isinstance(address, Address):
        return _load_parameter(transfer.storage, address.offset, transfer, writers)
    read_address = site.address(address, transfer.space == "generic")
    kept = [item != Name("_") for item in site.items(result, transfer.count)]

    def load(wave: Wave, lanes: Lanes) -> None:
        addresses, access = (
            lanes.pick(read_address(wave.registers)),
            Access(step, lanes.threads, atomic=transfer.ordering.strong),
        )
        units, origins = spaces.load(wave, transfer.space, addresses, transfer.size, access)
        if access.atomic:
            transfer.ordering.observe(wave, transfer.space, addresses, units, access, lanes)
        units = lanes.spread(units)
        for write, value in zip(writers, unpack(units, transfer.count) if transfer.count > 1 else (units,)):
            write(wave.registers, value, lanes)
        if origins is not None:
            for slot, column in zip(step.writes, spaces.regroup(origins, transfer.count).T[kept]):
                wave.undefined.assign(slot, lanes.spread(column), lanes)

    return load


def follow_only_address(site: Site) -> None:
    """Call once a store's address is bound: its action deals with undefined data."""
    address_slots = list(site.step.reads)

    def follow(undefined: Undefined, registers: Registers, lanes: Lanes) -> None:
        undefined.refuse(lanes.pick(undefined.of(address_slots)), lanes.threads)

    site.step.follow = follow


def origins_of(wave: Wave, slots: Sequence[int]) -> Array | None:
    """Return a row per register, if any of them is undefined in some thread."""
    if wave.undefined.origins.keys().isdisjoint(slots):
        return None
    return np.array([wave.undefined.of([slot]) for slot in slots])


def _store(site: Site) -> Action:
    asynchronous = site.modifiers.flag("async") and site.modifiers.flag("mbarrier::complete_tx::bytes")
    address, source, *rest = site.operands(3) if asynchronous else site.operands(2, 3)
    step, transfer = site.step, Transfer(site, address)
    read_address = site.address(address, transfer.space == "generic")
    read_barrier = site.address(rest[0]) if asynchronous else None
    follow_only_address(site)
    readers = site.sources(source, transfer.count, transfer.type, wider=True)
    slots = step.reads[-transfer.count :]

    def store(wave: Wave, lanes: Lanes) -> None:
        registers = wave.registers
        addresses, access = (
            lanes.pick(read_address(registers)),
            Access(step, lanes.threads, atomic=transfer.ordering.strong),
        )
        units = lanes.pick(pack([read(registers) for read in readers]))
        if read_barrier is not None:
            store_and_signal(wave, addresses, units, lanes.pick(read_barrier(registers)), access)
            return
        origins = origins_of(wave, slots)
        spaces.store(wave, transfer.space, addresses, units, access, None if origins is None else lanes.pick(origins.T))
        if access.atomic:
            transfer.ordering.publish(wave, transfer.space, addresses, access)

    return store


DECODERS: dict[str, Decoder] = {"ld": _load, "ldu": _load, "st": _store}
