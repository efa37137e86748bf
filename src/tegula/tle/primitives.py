"""Which of TLE's primitives a back end runs."""

from __future__ import annotations

from typing import Any

from tegula.backends import registry
from tegula.language import tle
from tegula.language.tle.unsupported import REFUSED

_MESH_PRIMITIVES = frozenset({"distributed_barrier", "remote", "shard_id"})


def _members(prefix: str, owner: Any, names: str) -> dict[str, Any]:
    return {prefix + name: getattr(owner, name) for name in names.split()}


_PRIMITIVES = {
    **_members("", tle, "load cumsum extract_tile insert_tile range get_hyperparam pipe"),
    **_members("", tle, " ".join([*sorted(_MESH_PRIMITIVES), *REFUSED])),
    **_members("pipe.", tle.pipe_value, "writer reader"),
    **_members("pipe.writer.", tle.pipe_writer, "acquire commit close"),
    **_members("pipe.reader.", tle.pipe_reader, "wait release"),
    **_members("gpu.", tle.gpu, "alloc local_ptr copy memory_space set_layout pipeline range warp_specialize"),
    **_members("gpu.", tle.gpu, "alloc_barrier alloc_barriers barrier_wait barrier_arrive wgmma wgmma_wait"),
    **_members("dsa.", tle.dsa, " ".join(name for name in tle.dsa.__all__ if name != "ascend")),
    **_members("raw.", tle.raw, "call call_smem"),
}
TLE_PRIMITIVES = frozenset(_PRIMITIVES)


class TLEUnsupportedPrimitiveError(RuntimeError):
    """A back end does not run a primitive."""


def primitive_name(primitive: Any) -> str:
    """A primitive's name below `tle`, such as "gpu.alloc", given that name or the primitive itself."""
    for name, function in _PRIMITIVES.items():
        if primitive is function or (isinstance(primitive, str) and primitive.removeprefix("tle.") == name):
            return name
    raise ValueError(f"{primitive!r} is not a primitive of TLE")


def get_supported_primitives(backend_name: str | None = None) -> frozenset[str]:
    """What a target or a vendor's profile runs; by default, the CPU. An unknown name runs nothing."""
    name = "simulator" if backend_name in ("nvidia", "cuda") else backend_name or "cpu"  # Which needs no GPU to ask.
    if name not in registry.names():
        return frozenset()
    hardware = registry.get(name).hardware
    lacking = {*REFUSED, "raw.call", "raw.call_smem", *(() if hardware.has_clusters else _MESH_PRIMITIVES)}
    return TLE_PRIMITIVES - lacking


def _split(arguments: tuple[Any, ...]) -> tuple[str, str]:
    """Older code leaves the back end's name out."""
    *backend, primitive = arguments
    return (backend[0] if backend else "cpu"), primitive_name(primitive)


def is_primitive_supported(*arguments: Any) -> bool:
    """`is_primitive_supported(backend_name, primitive)`."""
    backend, name = _split(arguments)
    return name in get_supported_primitives(backend)


def require_tle(*arguments: Any) -> None:
    """`require_tle(backend_name, primitive)` raises unless that is supported."""
    if not is_primitive_supported(*arguments):
        backend, name = _split(arguments)
        raise TLEUnsupportedPrimitiveError(f"the back end {backend!r} does not support TLE's {name!r}")
