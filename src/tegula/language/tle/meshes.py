"""Meshes of programs, and how a tensor is spread over one. These are plain host objects."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class MeshConfig:
    """The usual levels of a mesh, outermost first."""

    node: Any = None
    device: Any = None
    block_cluster: Any = None
    block: Any = None


def _axes_of(level: str, entry: Any) -> list[tuple[str, int]]:
    pairs = entry if isinstance(entry, list | tuple) else [(level, entry)]
    if not pairs or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str) for pair in pairs
    ):
        raise ValueError(f"the level {level!r} must be a size or a list of (name, size) pairs, not {entry!r}")
    for name, size in pairs:
        if not isinstance(size, int) or isinstance(size, bool):
            raise TypeError(f"the size of the axis {name!r} must be an integer, not {size!r}")
        if size <= 0:
            raise ValueError(f"the size of the axis {name!r} must be positive, not {size}")
    return [(name, size) for name, size in pairs]


class device_mesh:
    """Programs arranged along named axes, such as `device_mesh({"block_cluster": [("cluster_x", 2)]})`.

    Indexing gives a sub-mesh. `launch_shape` and `launch_dim_names` stay those of the whole.
    """

    def __init__(self, topology: Mapping[str, Any] | MeshConfig) -> None:
        if isinstance(topology, MeshConfig):
            topology = {level: entry for level, entry in vars(topology).items() if entry is not None}
        if not isinstance(topology, Mapping):
            raise TypeError(f"a mesh's topology must be a mapping, not {type(topology).__name__}")
        axes = [axis for level, entry in topology.items() for axis in _axes_of(level, entry)]
        if not axes or len(dict(axes)) != len(axes):
            raise ValueError(f"a mesh needs one or more axes with distinct names, not {axes}")
        self.dim_names = self.launch_dim_names = tuple(name for name, _ in axes)
        self.shape = self.launch_shape = tuple(size for _, size in axes)
        self.physical_ids = tuple(range(self.size))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flatten(self) -> device_mesh:
        return self.reshape(self.size)

    def reshape(self, *shape: Any) -> device_mesh:
        sides = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], list | tuple) else shape
        if not sides or min(sides) <= 0 or math.prod(sides) != self.size:
            raise ValueError(f"a mesh of {self.size} cannot take the shape {sides}")
        made_up = ("flat",) if len(sides) == 1 else tuple(f"dim{axis}" for axis in range(len(sides)))
        return self._changed(sides, self.dim_names if len(sides) == self.ndim else made_up, self.physical_ids)

    def __getitem__(self, key: Any) -> device_mesh:
        keys = self._one_key_an_axis(list(key) if isinstance(key, tuple) else [key])
        picks = [
            range(side)[one] if isinstance(one, slice) else [range(side)[one]] for one, side in zip(keys, self.shape)
        ]
        if not all(picks):
            raise ValueError("a sub-mesh cannot be empty")
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(self.ndim)]
        ids = [
            self.physical_ids[sum(i * stride for i, stride in zip(place, strides))]
            for place in itertools.product(*picks)
        ]
        kept = [axis for axis, one in enumerate(keys) if isinstance(one, slice)]
        return self._changed([len(picks[axis]) for axis in kept], [self.dim_names[axis] for axis in kept], ids)

    def _one_key_an_axis(self, keys: list[Any]) -> list[Any]:
        if not all(isinstance(one, int | slice) or one is ... for one in keys):
            raise TypeError(f"a mesh is indexed with integers, slices and ..., not {keys}")
        keys = keys if ... in keys else [*keys, ...]
        if keys.count(...) > 1 or len(keys) - 1 > self.ndim:
            raise IndexError(f"too many indices, or more than one ..., for a mesh of {self.ndim} axes")
        gap = keys.index(...)
        return [*keys[:gap], *[slice(None)] * (self.ndim - len(keys) + 1), *keys[gap + 1 :]]

    def _changed(self, shape: Sequence[int], names: Sequence[str], ids: Sequence[int]) -> device_mesh:
        twin = copy.copy(self)
        twin.shape, twin.dim_names, twin.physical_ids = tuple(shape), tuple(names), tuple(ids)
        return twin

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device_mesh) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dim_names, self.physical_ids))

    def __repr__(self) -> str:
        return f"DeviceMesh(shape={self.shape}, names={self.dim_names})"


@dataclass(frozen=True)
class S:
    """A tensor's axis is split along this axis of the mesh."""

    axis: Any


@dataclass(frozen=True)
class P:
    """Along this axis of the mesh, each program holds a part of a sum."""

    axis: str


B = "B"  # An axis that every program holds whole.


@dataclass(frozen=True)
class ShardingSpec:
    """Metadata only: it generates no code."""

    mesh: device_mesh
    split: tuple[tuple[str, ...], ...]
    partial: tuple[str, ...]
    broadcast: tuple[str, ...]

    def axis_state(self, axis: str) -> str:
        if axis not in self.mesh.dim_names:
            raise ValueError(f"{self.mesh} has no axis {axis!r}")
        return "P" if axis in self.partial else "B" if axis in self.broadcast else "S"


def _axis_names(entry: Any, marker: type[S | P]) -> tuple[str, ...]:
    if isinstance(entry, marker):
        return _axis_names(entry.axis, marker)
    if isinstance(entry, list | tuple):
        return tuple(name for item in entry for name in _axis_names(item, marker))
    if not isinstance(entry, str | None):
        raise TypeError(f"expected the name of a mesh axis, or {marker.__name__}(name), not {entry!r}")
    return () if entry is None or entry == B else (entry,)


def sharding(mesh: device_mesh, split: Any = None, partial: Any = None) -> ShardingSpec:
    """For each axis of a tensor, the mesh axes that `split` it; along the others it is `partial` or broadcast."""
    if not isinstance(mesh, device_mesh) or not isinstance(split, list | tuple | None):
        raise TypeError("sharding takes a device_mesh, and a list with one entry for each axis of the tensor")
    splits, partials = tuple(_axis_names(entry, S) for entry in split or ()), _axis_names(partial, P)
    used = [*itertools.chain(*splits), *partials]
    if len(set(used)) != len(used) or not set(used) <= set(mesh.dim_names):
        raise ValueError(f"each of {used} must be an axis of {mesh}, and be named once")
    return ShardingSpec(mesh, splits, partials, tuple(name for name in mesh.dim_names if name not in used))


@dataclass(frozen=True)
class ShardedTensor:
    handle: Any
    sharding: ShardingSpec
    shape: tuple[int, ...] | None = None


def make_sharded_tensor(handle: Any, sharding: ShardingSpec, shape: Sequence[int] | None = None) -> ShardedTensor:
    if not isinstance(sharding, ShardingSpec):
        raise TypeError(f"expected a ShardingSpec, not {type(sharding).__name__}")
    if shape is not None and sharding.split and len(sharding.split) != len(shape):
        raise ValueError(f"the sharding has {len(sharding.split)} axes, but the shape is {tuple(shape)}")
    return ShardedTensor(handle, sharding, None if shape is None else tuple(shape))
