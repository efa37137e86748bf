"""The blocks of a cluster."""

from __future__ import annotations

from tegula import ir
from tegula.language.tracing import builtin, current

__all__ = ["barrier"]


@builtin
def barrier(relaxed: bool = False) -> None:
    """Wait for every block of the cluster. Unless `relaxed`, their earlier accesses finish first."""
    trace = current()
    trace.builder.append(ir.ClusterBarrier(bool(relaxed)) if trace.options.num_ctas > 1 else ir.Barrier())
