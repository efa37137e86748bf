"""What a kernel may ask about its target while it is compiled."""

from __future__ import annotations

from collections.abc import Callable

from tegula.language.tracing import current, is_tracing
from tegula.options import Target

__all__ = ["cuda_capability_geq", "current_target", "is_cuda", "is_hip"]

# Answers outside a kernel. The runtime, which knows the machine, sets it.
default_target: Callable[[], Target | None] | None = None


def current_target() -> Target | None:
    """The target being compiled for or, on the host, the default one."""
    if is_tracing():
        return current().target
    return default_target() if default_target else None


def is_cuda() -> bool:
    return getattr(current_target(), "backend", None) == "cuda"


def is_hip() -> bool:
    return getattr(current_target(), "backend", None) == "hip"


def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    target = current_target()
    return target is not None and target.backend == "cuda" and int(target.arch) >= 10 * major + minor
