"""What TLE kernels call: `tle`. It adds local memory, pipes and clusters to `tl`, on every target."""

from tegula.language.tle import dsa, gpu, raw
from tegula.language.tle.distributed import (
    BarrierKind,
    GroupKind,
    MemoryOrder,
    MemoryScope,
    distributed_barrier,
    remote,
    shard_id,
)
from tegula.language.tle.meshes import (
    B,
    MeshConfig,
    P,
    S,
    ShardedTensor,
    ShardingSpec,
    device_mesh,
    make_sharded_tensor,
    sharding,
)
from tegula.language.tle.pipes import pipe, pipe_reader, pipe_slot, pipe_value, pipe_wait_result, pipe_writer
from tegula.language.tle.tiles import cumsum, extract_tile, get_hyperparam, insert_tile, load, range
from tegula.language.tle.unsupported import REFUSED

__all__ = [
    "B",
    "BarrierKind",
    "GroupKind",
    "MemoryOrder",
    "MemoryScope",
    "MeshConfig",
    "P",
    "S",
    "ShardedTensor",
    "ShardingSpec",
    "cumsum",
    "device_mesh",
    "distributed_barrier",
    "dsa",
    "extract_tile",
    "get_hyperparam",
    "gpu",
    "insert_tile",
    "load",
    "make_sharded_tensor",
    "pipe",
    "pipe_reader",
    "pipe_slot",
    "pipe_value",
    "pipe_wait_result",
    "pipe_writer",
    "range",
    "raw",
    "remote",
    "shard_id",
    "sharding",
]

globals().update(REFUSED)
