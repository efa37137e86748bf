"""Advice to the caches, which never changes a result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tegula.errors import CompilationError


@dataclass(frozen=True)
class CachePolicy:
    """A cache modifier and an eviction policy under one name."""

    cache_modifier: str | None = None
    eviction_policy: str | None = None


@dataclass(frozen=True)
class FractionalEvictionPolicy:
    """`primary` for a `fraction` of the lines, and `secondary` for the rest. tegula applies that of the larger part."""

    primary: str
    fraction: float = 1.0
    secondary: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise ValueError(f"the fraction must be above 0 and at most 1, not {self.fraction}")


@dataclass(frozen=True)
class NvidiaCachePolicy:
    """Advice for each level of cache."""

    cache_modifier: str | None = None
    l1: str | None = None
    l2: str | FractionalEvictionPolicy | None = None
    l2_prefetch_size: int | None = None

    @property
    def eviction_policy(self) -> str | None:
        l2 = self.l2
        if isinstance(l2, FractionalEvictionPolicy):
            l2 = l2.primary if l2.fraction >= 0.5 else l2.secondary
        return next((policy for policy in (l2, self.l1) if policy in ("evict_first", "evict_last")), None)


def advice(policy: Any, cache_modifier: str | None = None, eviction_policy: str | None = None) -> tuple[str, str]:
    """The cache modifier and the eviction policy, from whichever form they were given in."""
    if policy is None:
        return cache_modifier or "", eviction_policy or ""
    if cache_modifier or eviction_policy:
        raise CompilationError("cache_policy cannot be combined with cache_modifier or eviction_policy")
    return policy.cache_modifier or "", policy.eviction_policy or ""
