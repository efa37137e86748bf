"""Gluon's loads and stores, which also take a `CachePolicy`."""

from __future__ import annotations

from typing import Any

from tegula.language import memory
from tegula.language.gluon.caching import advice
from tegula.language.tensors import tensor
from tegula.language.tracing import builtin


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
    cache_policy: Any = None,
) -> tensor:
    """As `tl.load`."""
    cache, eviction = advice(cache_policy, cache_modifier, eviction_policy)
    return memory.load(pointer, mask, other, boundary_check, padding_option, cache, eviction, volatile)


@builtin
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
    cache_policy: Any = None,
) -> None:
    """As `tl.store`."""
    memory.store(pointer, value, mask, boundary_check, *advice(cache_policy, cache_modifier, eviction_policy))
