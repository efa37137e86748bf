"""Hopper keeps Ampere's background copies."""

from tegula.language.gluon.nvidia.ampere.async_copy import (
    async_copy_global_to_shared,
    async_load,
    commit_group,
    mbarrier_arrive,
    wait_group,
)

__all__ = ["async_copy_global_to_shared", "async_load", "commit_group", "mbarrier_arrive", "wait_group"]
