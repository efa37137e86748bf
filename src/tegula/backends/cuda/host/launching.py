"""What launching PTX takes on a GPU and in the simulator alike: choosing an entry and making its parameters."""

from __future__ import annotations

import dataclasses
import math
import struct
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tegula import disk_cache, ir
from tegula.backends import storage
from tegula.backends.base import Artifact, Backend, Executable, Grid, Region
from tegula.backends.cuda.host import expressions, tensor_maps
from tegula.errors import LaunchError
from tegula.options import Options, Target

GRID_LIMITS = (2**31 - 1, 65535, 65535)
SLOT_BYTES = 8
_REMEMBERED_LAUNCHES = 256


class PtxBackend(Backend):
    def __init__(self, capability: int) -> None:
        self.capability = capability
        self.target = Target("cuda", capability, 32)

    def compile(self, kernel: ir.Kernel, options: Options, speculate: bool = True) -> Artifact:
        from tegula.backends.cuda.backend import compile_to_ptx

        artifact = compile_to_ptx(kernel, options, self.capability, speculate=speculate)
        artifact.metadata["options"] = dataclasses.asdict(options)
        return artifact

    def compile_general(self, speculative: Artifact) -> Artifact:
        """The same kernel without assumptions about its arguments, for the launches that break them."""
        source, options = speculative.files["source"], Options(**speculative.metadata["options"])
        key = disk_cache.digest(disk_cache.compiler_digest(), self.fingerprint(), repr(options), source, "general")
        if stored := disk_cache.load(disk_cache.CODE, key):
            return storage.decode(stored)
        artifact = self.compile(ir.parse_kernel(source.decode()), options, speculate=False)
        disk_cache.store(disk_cache.CODE, key, storage.encode(artifact))
        return artifact


class Entry:
    """One `.entry` of a module, and what it needs of a launch."""

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self.name: str = metadata["name"]
        self.threads: int = metadata["threads"]
        self.shared: int = metadata["shared"]
        self.cluster: int = metadata.get("cluster", 1)  # Blocks for each program.
        self.scratch: int = metadata.get("scratch", 0)  # Bytes of global memory for each block.
        self.resident: int = metadata.get("resident", 0)  # If not 0, blocks for each multiprocessor share the grid.
        self.speculative: bool = metadata.get("speculative", False)
        self.conditions: list[expressions.Expression] = metadata.get("conditions", [])
        self.disjoint: list[list[int]] = metadata.get("disjoint", [])
        self.tensor_maps: list[dict[str, Any]] = metadata.get("tensor_maps", [])
        self.inputs = sorted(expressions.parameters_in([self.conditions, self.tensor_maps]))
        self.prepared: dict[tuple[int | float, ...], list[bytes] | None] = {}


class PtxExecutable(Executable):
    def __init__(self, artifact: Artifact, backend: PtxBackend) -> None:
        self.artifact, self.backend = artifact, backend
        self.entries = [Entry(metadata) for metadata in artifact.metadata["entries"]]
        self.parameter_types: list[str] = artifact.metadata["parameters"]
        codes = [{"f32": "f4x", "f64": "d"}.get(kind, "q") for kind in self.parameter_types]
        self._slots = struct.Struct(f"<{''.join(codes)}")

    @abstractmethod
    def multiprocessors(self) -> int: ...

    @abstractmethod
    def encode(self, tensor: tensor_maps.TensorMap) -> bytes: ...

    @abstractmethod
    def run(
        self, entry: Entry, blocks: Grid, slots: bytes, maps: list[bytes], stream: int, regions: Sequence[Region]
    ) -> None:
        """`slots` has `SLOT_BYTES` for each parameter, whose own bytes come first."""

    def launch(self, grid: Grid, arguments: Sequence[int | float], stream: int, regions: Sequence[Region]) -> None:
        if grid[1] > GRID_LIMITS[1] or grid[2] > GRID_LIMITS[2]:
            raise self._too_large(grid)
        for entry in self.entries:
            values = [*arguments, *grid] if entry.resident else arguments
            maps = self._prepare(entry, values) if entry.conditions or entry.tensor_maps else []
            if maps is None or not all(_apart(values[a], values[b], regions) for a, b in entry.disjoint):
                continue
            x, y, z = grid
            if entry.resident:
                if x * y * z > GRID_LIMITS[0]:
                    raise self._too_large(grid)
                x, y, z = min(x * y * z, max(1, entry.resident * self.multiprocessors() // entry.cluster)), 1, 1
            if x * entry.cluster > GRID_LIMITS[0]:
                raise self._too_large(grid)
            self.run(entry, (x * entry.cluster, y, z), self._pack(values), maps, stream, regions)
            return
        self._general.launch(grid, arguments, stream, regions)

    @cached_property
    def _general(self) -> Executable:
        return self.backend.load(self.backend.compile_general(self.artifact))

    def _too_large(self, grid: Grid) -> LaunchError:
        return LaunchError(f"the grid {grid} of {self.artifact.name} is too large: a GPU's limits are {GRID_LIMITS}")

    def _prepare(self, entry: Entry, values: Sequence[int | float]) -> list[bytes] | None:
        """The entry's tensor maps, or `None` if it does not suit these arguments."""
        key = tuple([values[position] for position in entry.inputs])
        try:
            return entry.prepared[key]
        except KeyError:
            maps = None
        if all(expressions.evaluate(condition, values) for condition in entry.conditions):
            try:
                maps = [self.encode(tensor_maps.describe(template, values)) for template in entry.tensor_maps]
            except tensor_maps.UnmappableError as error:
                if entry is self.entries[-1] and not entry.speculative:
                    raise LaunchError(f"a tensor descriptor of {self.artifact.name} needs {error}") from None
        if len(entry.prepared) >= _REMEMBERED_LAUNCHES:
            entry.prepared.clear()
        entry.prepared[key] = maps
        return maps

    def _pack(self, values: Sequence[int | float]) -> bytes:
        try:
            return self._slots.pack(*values)
        except (struct.error, OverflowError):  # An unsigned number above 2**63, or a float beyond float32.
            types = [{"f32": ir.f32, "f64": ir.f64}.get(kind, ir.i64) for kind in self.parameter_types]
            return self._slots.pack(*(kind.fit(value) for kind, value in zip(types, values, strict=True)))


def _apart(first: float, second: float, regions: Sequence[Region]) -> bool:
    """Whether two pointers are known to be into different storage."""
    spans = []
    for address in first, second:
        holders = [region for region in regions if region.address <= address < region.address + region.size]
        start = min((region.address for region in holders), default=0)
        spans.append((start, max((region.address + region.size for region in holders), default=math.inf)))
    return spans[0][1] <= spans[1][0] or spans[1][1] <= spans[0][0]
