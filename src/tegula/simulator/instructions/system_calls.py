"""The functions that the driver supplies: `vprintf` and `__assertfail`."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence

import numpy as np

from tegula.ptx import TYPE_BITS, Operand
from tegula.simulator.arithmetic.operation import DTYPES, Array
from tegula.simulator.checks.races import Access
from tegula.simulator.decoding.site import Site
from tegula.simulator.errors import InvalidProgramError, TrapError
from tegula.simulator.machine.spaces import load
from tegula.simulator.machine.step import Action
from tegula.simulator.machine.threads import Lanes
from tegula.simulator.machine.wave import Wave

_CONVERSION = re.compile(r"%([-+ #0]*[0-9]*(?:\.[0-9]*)?)(hh|h|ll|l|z|)([diuoxXcpsfFeEgGaA%])")
Argument = Callable[[Wave, Lanes], Array]


def _arguments(site: Site, operands: Sequence[Operand], types: Sequence[str]) -> list[Argument]:
    if len(operands) != len(types):
        raise InvalidProgramError(f"the function takes {len(types)} arguments, but gets {len(operands)}")

    def bind(operand: Operand, type: str) -> Argument:
        if (storage := site.storage(operand)) and storage.space == "local":
            place = slice(storage.offset, storage.offset + TYPE_BITS[type] // 8)
            return lambda wave, lanes: wave.local[lanes.threads, place].view(DTYPES[type]).ravel()
        read = site.source(operand, type)
        return lambda wave, lanes: lanes.pick(read(wave.registers))

    return [bind(operand, type) for operand, type in zip(operands, types)]


def _format(wave: Wave, template: str, buffers: Array, access: Access) -> list[str]:
    """Fill in a C format for each thread. The arguments lie in its buffer, each aligned to its size."""
    columns: list[list[str]] = []
    offset = end = 0
    for match in _CONVERSION.finditer(template):
        flags, length, kind = match.groups()
        columns.append([template[end : match.start()] + "%" * (kind == "%")] * len(buffers))
        end = match.end()
        if kind == "%":
            continue
        size = 8 if length in ("l", "ll", "z") or kind in "psfFeEgGaA" else 4
        offset += -offset % size
        values = load(wave, "generic", buffers + offset, size, access)[0]
        offset += size
        if kind in "fFeEgGaA":
            values = values.view(np.float64)
        elif kind not in "ps":
            values = values.astype(f"{'i' if kind in 'di' else 'u'}{ {'hh': 1, 'h': 2}.get(length, size) }")
        texts: dict[str, Callable[..., str]] = {"p": hex, "a": float.hex, "A": float.hex}
        texts["s"] = lambda address: wave.launch.memory.string(address, "printf")
        pattern, convert = f"%{flags}{'s' if kind in texts else kind}", texts.get(kind, lambda value: value)
        columns.append([pattern % convert(value) for value in values.tolist()])
    return ["".join(parts) for parts in zip(*columns, [template[end:]] * len(buffers))]


def _print(site: Site, results: Sequence[Operand], operands: Sequence[Operand]) -> Action:
    template, buffer = _arguments(site, operands, ("s64", "s64"))
    step = site.step

    def action(wave: Wave, lanes: Lanes) -> None:
        templates, buffers = template(wave, lanes), buffer(wave, lanes)
        for address in dict.fromkeys(templates.tolist()):
            which, text = templates == address, wave.launch.memory.string(address, "printf")
            sys.stdout.write("".join(_format(wave, text, buffers[which], Access(step, lanes.threads[which]))))

    return action


def _fail_assertion(site: Site, results: Sequence[Operand], operands: Sequence[Operand]) -> Action:
    arguments = _arguments(site, operands, ("u64", "u64", "u32", "u64", "u64"))

    def action(wave: Wave, lanes: Lanes) -> None:
        message, file, line = (int(argument(wave, lanes)[0]) for argument in arguments[:3])
        who, string = wave.geometry.name_thread(lanes.threads[0]), wave.launch.memory.string
        raise TrapError(f"{string(file, who)}:{line}: assertion failed in {who}: {string(message, who)}")

    return action


SYSTEM_CALLS: dict[str, Callable[[Site, Sequence[Operand], Sequence[Operand]], Action]] = {
    "vprintf": _print,
    "__assertfail": _fail_assertion,
}
