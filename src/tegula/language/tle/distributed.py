"""Programs that work together: their places in a mesh, barriers among them, and each other's buffers."""

from __future__ import annotations

import enum
import math
from typing import Any

from tegula import ir
from tegula.language.atomics import atomic_add
from tegula.language.checks import describe, known
from tegula.language.creation import program_id
from tegula.language.tensors import tensor
from tegula.language.tle.arguments import scalar
from tegula.language.tle.buffers import buffered_tensor, in_program
from tegula.language.tle.counters import at_kernel_start, wait_until_reaches, zeroed_counters
from tegula.language.tle.meshes import device_mesh
from tegula.language.tle.unsupported import SEVERAL_GPUS
from tegula.language.tracing import builtin, current

GroupKind = enum.Enum("GroupKind", "THREAD WARP TILE_SPAN LANES BLOCK GRID")
BarrierKind = enum.Enum("BarrierKind", "ARRIVE WAIT SYNC")
MemoryOrder = enum.Enum("MemoryOrder", "RELAXED ACQUIRE RELEASE ACQ_REL")
MemoryScope = enum.Enum("MemoryScope", "THREAD BLOCK DEVICE SYSTEM")

_ONE_PROGRAM = (1, 1, 1)


def _sizes_named(mesh: device_mesh, word: str) -> list[int]:
    return [size for name, size in zip(mesh.launch_dim_names, mesh.launch_shape) if word in name]


def _spans_grid(mesh: device_mesh) -> bool:
    return bool(_sizes_named(mesh, "block")) and not _sizes_named(mesh, "cluster")


def _adopt(mesh: Any) -> device_mesh:
    """Launch the kernel in the clusters that `mesh` describes. A mesh of blocks alone describes the grid."""
    if not isinstance(mesh, device_mesh):
        raise TypeError(f"expected a device_mesh, not {describe(mesh)}")
    if any(size > 1 for name, size in zip(mesh.launch_dim_names, mesh.launch_shape) if name in ("node", "device")):
        raise NotImplementedError(SEVERAL_GPUS)
    trace = current()
    assert trace.kernel is not None
    sizes = [] if _spans_grid(mesh) else _sizes_named(mesh, "cluster") or list(mesh.launch_shape)
    x, y, z = [*([math.prod(sizes)] if len(sizes) > 3 else sizes), *_ONE_PROGRAM][:3]
    if trace.options.num_ctas != 1:
        raise ValueError("a kernel that uses a mesh must be launched with num_ctas=1")
    if trace.notes.setdefault("cluster_dims", (x, y, z)) != (x, y, z):
        raise ValueError(
            f"this mesh asks for clusters of {(x, y, z)}, but an earlier one for {trace.kernel.cluster_dims}"
        )
    trace.kernel.cluster_dims = (x, y, z)
    return mesh


@builtin
def shard_id(mesh: device_mesh, axis: Any, device_dptr: Any = None) -> tensor:
    """This program's coordinate along an axis of the mesh, given by name or by number."""
    names, shape = _adopt(mesh).launch_dim_names, mesh.launch_shape
    if not isinstance(axis, str | int):
        raise TypeError(f"a mesh's axis is a name or a number, not {describe(axis)}")
    if isinstance(axis, str) and axis not in names:
        raise ValueError(f"the mesh has no axis {axis!r}, only {names}")
    index = names.index(axis) if isinstance(axis, str) else range(len(names))[axis]
    return program_id(0) // math.prod(shape[index + 1 :]) % shape[index]


@builtin
def distributed_barrier(
    mesh: device_mesh | None = None,
    device_dptr: Any = None,
    space: str | None = None,
    group_kind: Any = GroupKind.BLOCK,
    barrier_kind: Any = BarrierKind.SYNC,
    order: Any = MemoryOrder.ACQ_REL,
    index: int = 0,
) -> None:
    """Wait for the cluster, for the members of a sub-mesh, or, given a mesh of blocks alone, for the whole grid."""
    if device_dptr is not None or space not in (None, "cluster") or barrier_kind != BarrierKind.SYNC:
        raise NotImplementedError(SEVERAL_GPUS)
    builder = current().builder
    if mesh is not None and _spans_grid(_adopt(mesh)):
        builder.append(ir.GridBarrier())
    elif mesh is None or mesh.size == math.prod(mesh.launch_shape):
        builder.append(ir.ClusterBarrier())
    elif not mesh.ndim or not set(mesh.dim_names) <= set(mesh.launch_dim_names):
        raise NotImplementedError("a barrier needs a sub-mesh that keeps one or more of the launch's own axes")
    else:
        _meet(mesh.physical_ids)


def _meet(members: tuple[int, ...]) -> None:
    """Each member counts itself in at every member and waits at home, so none ends while others still write to it."""
    trace = current()
    if members not in trace.notes:
        with at_kernel_start():
            trace.notes[members] = zeroed_counters(2)
            trace.builder.append(ir.ClusterBarrier())
    arrivals, rounds = (trace.notes[members].pointers([scalar(slot, "a counter")]) for slot in range(2))
    trace.builder.append(ir.Barrier())
    for member in members:
        atomic_add(in_program(arrivals, scalar(member, "a member")), 1)
    wait_until_reaches(arrivals, (atomic_add(rounds, 1, sem="relaxed") + 1) * len(members))


def _rank_of(shard: Any, scope: device_mesh | None) -> tensor:
    if isinstance(shard, tuple | list):
        places = list(map(known, shard))
        if (
            scope is None
            or len(places) != scope.ndim
            or not all(place in range(side) for place, side in zip(places, scope.shape))
        ):
            raise ValueError(f"the coordinates {places} need a scope, a mesh that holds them, not {scope}")
        shard = scope[tuple(places)].physical_ids[0]
    if isinstance(shard, tensor) and not shard.shape and shard.dtype.primitive_bitwidth != 32:
        raise TypeError(f"a run-time shard_id must have 32 bits, not {shard.dtype}")
    if isinstance(shard, int) and shard < 0:
        raise ValueError(f"a shard_id cannot be negative, but is {shard}")
    return scalar(shard, "a shard_id")


@builtin
def remote(
    tensor: Any,
    shard_id: Any,
    scope: device_mesh | None = None,
    space: str = "cluster",
    dtype: Any = None,
    offset: Any = None,
    coopkind: Any = None,
    netidx: int = 0,
) -> Any:
    """The same buffer, or the same pointers into one, in another program of the cluster. It orders nothing."""
    if space != "cluster":
        raise NotImplementedError(SEVERAL_GPUS)
    if offset is not None:
        raise ValueError('`offset` belongs to space="device"')
    rank = _rank_of(shard_id, scope and _adopt(scope))
    if isinstance(tensor, buffered_tensor):
        if tensor.owner is not None:
            raise ValueError("this buffer is remote already")
        return tensor.changed(owner=rank)
    address_space = getattr(getattr(tensor, "dtype", None), "address_space", None)
    if address_space != 3:
        raise (ValueError if address_space else TypeError)(
            f"remote needs a buffer or local pointers, not {describe(tensor)}"
        )
    return in_program(tensor, rank)
