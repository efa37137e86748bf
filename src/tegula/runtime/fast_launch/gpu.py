"""How a recipe ends on a GPU: with the caller's stream, the tensor maps, and one call to the driver.

The slots hold the kernel's arguments, any origin, and the grid, which is a parameter of some kernels. Then come the
stream, the address of the encoded tensor maps, and the start and size of both storages of each pair that must be apart.
"""

from __future__ import annotations

import ctypes
import struct
import sys
from ctypes import c_int32, c_int64, c_void_p
from functools import cache
from typing import Any

from tegula.backends.base import Grid
from tegula.backends.cuda.host import driver, tensor_maps
from tegula.backends.cuda.host.gpu import GpuExecutable, LaunchConfig
from tegula.backends.cuda.host.launching import GRID_LIMITS
from tegula.backends.native.records import Fields
from tegula.backends.native.support import load_support
from tegula.backends.native.text import NULL, Function, Module, Operand, constant
from tegula.runtime.fast_launch.recipes import RecipeWriter, UnusualError
from tegula.runtime.fast_launch.steps import MOST_SLOTS, Kind

_REMEMBERED_MAPS = 2048  # A deep model calls one kernel with hundreds of weights.
_REFUSED = constant("i32", -1)


class GpuLaunch(ctypes.Structure):
    _fields_ = (
        ("config", LaunchConfig),  # Complete but for the grid and the stream.
        ("function", c_void_p),
        ("context", c_void_p),
        ("get_context", c_void_p),
        ("launch", c_void_p),
        ("parameter_count", c_int64),  # Besides the tensor maps.
        ("stream_slot", c_int64),
        ("map_count", c_int64),
        ("pair_count", c_int64),
        ("cluster", c_int32),
        ("resident", c_int32),  # If not 0, at most this many clusters share the grid.
    )


def _refuse_overlaps(f: Function, spans: Operand, pair_count: Operand) -> None:
    with f.loop(0, pair_count) as pair:
        start, size, other, other_size = (
            f.load("i64", f.offset(spans, f.add(f.multiply(pair.index, 4), word), "i64")) for word in range(4)
        )
        meets = f.compare("ult", start, f.add(other, other_size)), f.compare("ult", other, f.add(start, size))
        f.return_if(f.binary("and", *meets), _REFUSED)


def _point_at(f: Function, pointers: Operand, first: Operand, count: Operand, size: int) -> Operand:
    """List the addresses of `count` parameters of `size` bytes, and give the end of the list."""
    with f.loop(0, count) as loop:
        f.store(f.offset(first, f.multiply(loop.index, size)), f.offset(pointers, loop.index, "ptr"))
    return f.offset(pointers, count, "ptr")


def gpu_module() -> Module:
    """`enqueue` gives the driver's status, or -1 for a launch that needs the slow path."""
    module = Module()
    f = module.function("enqueue", "i32", {"state": "ptr", "slots": "ptr", "x": "i32", "y": "i32", "z": "i32"})
    state, context = Fields(f, GpuLaunch, f["state"]), f.alloca(8)
    f.return_if(f.compare("ne", f.call("i32", state["get_context"], context), 0), _REFUSED)
    f.return_if(f.compare("ne", f.load("ptr", context), state["context"]), _REFUSED)
    extras = f.offset(f["slots"], state["stream_slot"], "i64")
    _refuse_overlaps(f, f.offset(extras, 16), state["pair_count"])

    x, y, z, cluster, resident = (
        f.cast("zext", number, "i64") for number in (f["x"], f["y"], f["z"], state["cluster"], state["resident"])
    )
    is_resident, total = f.compare("ne", resident, 0), f.multiply(f.multiply(x, y), z)
    for side, limit in zip((f.multiply(x, cluster), y, z), GRID_LIMITS):
        f.return_if(f.compare("ugt", side, limit), _REFUSED)
    f.return_if(f.binary("and", is_resident, f.compare("ugt", total, GRID_LIMITS[0])), _REFUSED)

    config = Fields(f, LaunchConfig, f.alloca(ctypes.sizeof(LaunchConfig)))
    f.store(f.load(f"<{ctypes.sizeof(LaunchConfig) // 8} x i64>", state.address("config")), config.pointer)
    config["stream"] = f.load("ptr", extras)
    one = constant("i64", 1)
    blocks = [f.select(is_resident, *pair) for pair in zip((f.intrinsic("umin", total, resident), one, one), (x, y, z))]
    for axis, count in enumerate((f.multiply(blocks[0], cluster), *blocks[1:])):
        f.store(f.cast("trunc", count, "i32"), f.offset(config.address("grid"), 4 * axis))

    pointers = f.alloca(8 * 2 * MOST_SLOTS)
    end = _point_at(f, pointers, f["slots"], state["parameter_count"], 8)
    _point_at(f, end, f.load("ptr", f.offset(extras, 8)), state["map_count"], tensor_maps.BYTES)
    f.ret(f.call("i32", state["launch"], config.pointer, state["function"], pointers, NULL))
    return module


@cache
def enqueue_address() -> int:
    return load_support(gpu_module, ["enqueue"])["enqueue"]


class _PreparedMaps(dict[bytes, bytes | None]):
    """`GpuExecutable.prepare`'s answers, by the bytes of the slots that it reads."""

    def __init__(self, executable: GpuExecutable) -> None:
        self._executable = executable

    def __missing__(self, key: bytes) -> bytes | None:
        values = [0] * len(self._executable.parameter_types)
        for position, (value,) in zip(self._executable.inputs, struct.iter_unpack("q", key)):
            values[position] = value
        maps = self._executable.prepare(values)
        if len(self) >= _REMEMBERED_MAPS:
            self.clear()
        answer = self[key] = None if maps is None else b"".join(maps)
        return answer


def _look_up_maps(writer: RecipeWriter, executable: GpuExecutable) -> int:
    """The register that gets the encoded maps, or `None` if the code does not suit the arguments."""
    inputs = executable.inputs
    if any(executable.parameter_types[at] in ("f32", "f64") for at in inputs):
        raise UnusualError
    key = writer.produce(Kind.SLOT_BYTES, first=struct.pack(f"{len(inputs)}q", *inputs), number=len(inputs))
    return writer.produce(Kind.LOOK_UP, key, first=_PreparedMaps(executable))


def _address(name: str) -> int | None:
    return ctypes.cast(driver.function(name), c_void_p).value


def end_on_gpu(
    writer: RecipeWriter, executable: GpuExecutable, grid: Grid, device: int, result: Any
) -> tuple[int, Any]:
    entry, context = executable.entry, driver.current_context()
    if not writer.arrays or not context or driver.ask("cuCtxGetDevice") != device:
        raise UnusualError
    assert writer.slot_count == executable.argument_count
    origin = [executable.origin()] if entry.origin else []
    for address in origin:
        writer.fill(Kind.INTEGER, writer.produce(Kind.CONSTANT, first=address))
    writer.fill_grid()
    stream_slot = writer.slot_count
    if entry.conditions or entry.tensor_maps:
        maps = _look_up_maps(writer, executable)
        if executable.prepare([*writer.values, *origin, *grid]) is None:
            writer.step(Kind.IS, maps, first=None)
            writer.slot_count, general = executable.argument_count, executable.general
            assert isinstance(general, GpuExecutable)
            return end_on_gpu(writer, general, grid, device, result)
    else:
        maps = writer.produce(Kind.CONSTANT, first=b"")
    if entry.scratch or not all(position in writer.arrays for pair in entry.disjoint for position in pair):
        raise UnusualError

    current_stream = sys.modules["torch"]._C._cuda_getCurrentRawStream
    writer.fill(Kind.INTEGER, writer.produce(Kind.CALL, first=current_stream, second=(device,)))
    writer.fill(Kind.BUFFER, maps)
    sources = [writer.arrays[position] for pair in entry.disjoint for position in pair]
    spans = {source: writer.span(source) for source in dict.fromkeys(sources)}
    for register in (register for source in sources for register in spans[source]):
        writer.fill(Kind.INTEGER, register)

    state = GpuLaunch(
        config=executable.launch_config((1, 1, 1), 0),
        function=executable.function(),
        context=context,
        get_context=_address("cuCtxGetCurrent"),
        launch=_address("cuLaunchKernelEx"),
        parameter_count=len(executable.parameter_types),
        stream_slot=stream_slot,
        map_count=len(entry.tensor_maps),
        pair_count=len(entry.disjoint),
        cluster=entry.cluster,
        resident=entry.resident and executable.resident_clusters(),
    )
    return writer.finish(enqueue_address(), ctypes.addressof(state), None, result, [state])
