"""Copies from tiles of pointers to shared memory that run in the background (`cp.async`)."""

from __future__ import annotations

from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import static_int
from tegula.language.gluon.caching import advice
from tegula.language.gluon.nvidia.ampere.mbarrier import barrier_handle
from tegula.language.gluon.shared import buffer_handle, shared_memory_descriptor
from tegula.language.memory import Access, load_advice
from tegula.language.tensors import tensor
from tegula.language.tracing import builtin, current

__all__ = ["async_copy_global_to_shared", "async_load", "commit_group", "mbarrier_arrive", "wait_group"]


@builtin
def async_load(
    smem: shared_memory_descriptor,
    pointer: tensor,
    mask: Any = None,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
    cache_policy: Any = None,
) -> None:
    """Start to load what `pointer` points at into `smem`. Masked-off elements become zero."""
    buffer, access = buffer_handle(smem, "the destination"), Access("async_load", pointer, mask, writes=False)
    if (access.element, access.pointer.shape) != (smem.dtype, smem.shape):
        raise CompilationError(
            f"the buffer holds {smem.dtype}{list(smem.shape)}, but the pointers are {access.pointer}"
        )
    cache, eviction = load_advice(*advice(cache_policy, cache_modifier, eviction_policy))
    current().builder.append(
        ir.AsyncCopy(buffer, access.pointer.handle, access.mask_handle, ".cg" if volatile else cache, eviction)
    )


async_copy_global_to_shared = async_load


@builtin
def commit_group() -> None:
    """Close a group of the copies started since the last one."""
    current().builder.append(ir.AsyncCommit())


@builtin
def wait_group(num_outstanding: int = 0) -> None:
    """Wait until at most the `num_outstanding` latest groups are unfinished."""
    current().builder.append(ir.AsyncWait(static_int(num_outstanding, "num_outstanding")))


@builtin
def mbarrier_arrive(mbarrier: shared_memory_descriptor, increment_count: bool = True) -> None:
    """Have each thread arrive when its copies finish. With `increment_count`, the phase awaits that many more."""
    current().builder.append(ir.AsyncArrive(barrier_handle(mbarrier), bool(increment_count)))
