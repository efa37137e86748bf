"""The names of TLE that tegula has only so that using them says why they do not work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

SEVERAL_GPUS = "tegula runs a kernel on one device: TLE's meshes, memory and signals across GPUs are not supported"
FOREIGN_CODE = "tegula compiles only the tile language: TLE's raw routines, in CUDA or MLIR, are not supported"


def refusing(name: str, reason: str, kind: type[Exception] = NotImplementedError) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise kind(f"{name}: {reason}")

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


REFUSED = {
    **{
        name: refusing(name, SEVERAL_GPUS)
        for name in ("create_dist_tensor", "get_mem_pool", "cleanup_communicator", "n_pes", "signal", "signal_wait")
    },
    **{name: refusing(name, "TLE defines no meaning for it yet") for name in ("reshard", "distributed_dot")},
    **{
        name: refusing(name, "it needs a vendor's `tl.ext`, and this back end has none", RuntimeError)
        for name in (
            "make_tensor_view",
            "make_partition_view",
            "make_view",
            "dim",
            "load_view_tko",
            "store_view_tko",
            "create_mem_token",
            "join_mem_tokens",
        )
    },
}
