"""`atom` and `red`. Threads that hit one address take turns in ascending order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tegula.ptx import TYPE_BITS
from tegula.simulator.arithmetic import find_operation
from tegula.simulator.arithmetic.operation import DTYPES, Array
from tegula.simulator.checks.races import Access
from tegula.simulator.decoding.site import Decoder, Site
from tegula.simulator.instructions.memory import Transfer
from tegula.simulator.instructions.registers import pack, unpack
from tegula.simulator.machine import spaces
from tegula.simulator.machine.step import Action
from tegula.simulator.machine.threads import Lanes
from tegula.simulator.machine.wave import Wave

_UPDATES: dict[str, Callable[..., Array]] = {
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.array(np.where(old == expected, new, old)),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
UPDATES = (*_UPDATES, "add", "min", "max", "and", "or", "xor")


def find_update(name: str, type: str, in_global_memory: bool) -> Callable[..., Array]:
    """Return the function of old values and operands, whose units may hold several elements of `type`."""
    if name in ("and", "or", "xor"):
        type = f"b{TYPE_BITS[type]}"
    flush = ".ftz" if type == "f32" and in_global_memory else ""
    function = _UPDATES.get(name) or find_operation(f"{name}{flush}.{type}").function
    return lambda *units: function(*[unit.view(DTYPES[type]) for unit in units]).view(units[0].dtype)


def _take_turns(
    addresses: Array, found: Array, operands: list[Array], update: Callable[..., Array]
) -> tuple[Array, Array]:
    """From what memory held at each address, return what each thread sees, and what memory holds in the end."""
    order = addresses.argsort(kind="stable")
    ordered = addresses[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    if len(starts) == len(addresses):
        return found, update(found, *operands)
    lengths = np.diff(starts, append=len(addresses))
    seen, final, current = np.empty_like(found), np.empty_like(found), found[order[starts]]
    for turn in range(lengths.max()):
        queues = np.flatnonzero(lengths > turn)
        elements = order[starts[queues] + turn]
        seen[elements] = old = current[queues]
        current[queues] = update(old, *[operand[elements] for operand in operands])
    final[order] = current.repeat(lengths)
    return seen, final


def _atomic(site: Site) -> Action:
    step, returns, name = site.step, site.modifiers.name == "atom", site.modifiers.choice(UPDATES)
    site.modifiers.flag("noftz")
    arity = 2 if name == "cas" else 1
    operands = site.operands(returns + 1 + arity, returns + 2 + arity)
    transfer = Transfer(site, operands[returns])
    space, size, ordering = transfer.space, transfer.size, transfer.ordering
    read_address = site.address(operands[returns], space == "generic")
    sources = [site.sources(operand, transfer.count, transfer.type) for operand in operands[returns + 1 :][:arity]]
    writers = site.targets(operands[0], transfer.count, transfer.type) if returns else []
    in_shared, in_global = (find_update(name, transfer.type, in_global_memory) for in_global_memory in (False, True))

    def modify(wave: Wave, space: str, addresses: Array, values: list[Array], access: Access) -> Array:
        if space in ("shared", "cluster"):
            indices = spaces.locate_shared(wave, addresses, size, access, space == "cluster")
            seen, final = _take_turns(indices, spaces.read_defined(wave, indices, size, access), values, in_shared)
            wave.shared.store(indices, final, access)
        else:
            seen, final = _take_turns(
                addresses, spaces.load(wave, "global", addresses, size, access)[0], values, in_global
            )
            wave.launch.memory.store(addresses, final, spaces.who(wave, access))
        return seen

    def atomic(wave: Wave, lanes: Lanes) -> None:
        registers = wave.registers
        addresses, access = lanes.pick(read_address(registers)), Access(step, lanes.threads, atomic=True)
        values = [lanes.pick(pack([read(registers) for read in readers])) for readers in sources]
        seen = np.empty_like(values[0])
        for its_space, which, part, its_access in spaces.resolve(space, addresses, access):
            seen[which] = modify(wave, its_space, part, [value[which] for value in values], its_access)
        if returns:
            ordering.observe(wave, space, addresses, seen, access, lanes)
            for write, value in zip(writers, unpack(lanes.spread(seen), transfer.count)):
                write(registers, value, lanes)
        ordering.publish(wave, space, addresses, access)

    return atomic


DECODERS: dict[str, Decoder] = {"atom": _atomic, "red": _atomic}
