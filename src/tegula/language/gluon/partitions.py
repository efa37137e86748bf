"""The warps and blocks that run a program: counting them, giving them roles, and making them meet."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tegula import ir
from tegula.errors import CompilationError
from tegula.language.checks import static_ints
from tegula.language.structure import leaves, map_leaves
from tegula.language.tracing import builtin, current, tracing


@builtin
def num_warps() -> int:
    """How many warps run this code: the launch's, or the partition's."""
    return current().options.num_warps


@builtin
def num_ctas() -> int:
    """How many blocks make up one program."""
    return current().options.num_ctas


@builtin
def barrier(cluster: bool = False) -> None:
    """Wait for all threads of the partition or, with `cluster`, of the cluster."""
    current().builder.append(ir.ClusterBarrier() if cluster and num_ctas() > 1 else ir.Barrier())


@builtin
def thread_barrier() -> None:
    """Wait for all threads of the partition."""
    barrier()


@builtin
def warp_specialize(*args: Any, **kwargs: Any) -> Any:
    """`warp_specialize([(function, arguments), ...], worker_num_warps, worker_num_regs)`: run the functions at once.

    The first runs on the program's own warps and gives the result; each other gets warps of its own. The older form,
    `warp_specialize(args, default_partition, worker_partitions, ...)`, gives them all the same arguments.
    """
    is_older = "default_partition" in kwargs or any(map(callable, args[1:2]))
    return (_with_shared_arguments if is_older else run_partitions)(*args, **kwargs)


def _with_shared_arguments(
    args: Any, default_partition: Any, worker_partitions: Any, worker_num_warps: Any, worker_num_regs: Any = None
) -> Any:
    functions = (default_partition, *worker_partitions)
    return run_partitions([(function, args) for function in functions], worker_num_warps, worker_num_regs)


def check_partitions(entries: Any, worker_num_warps: Any, worker_num_regs: Any) -> tuple[ir.Shape, ir.Shape]:
    """The workers' warp and register counts."""
    warps = static_ints(worker_num_warps, "a warp count")
    registers = static_ints(worker_num_regs or (), "a register count")
    if not entries or not all(_is_call(entry) for entry in entries):
        raise CompilationError(
            "warp_specialize needs a list of (function, arguments) pairs, the default partition first"
        )
    if len(warps) != len(entries) - 1 or (worker_num_regs is not None and len(registers) != len(warps)):
        raise CompilationError(
            f"there are {len(entries) - 1} workers, but {len(warps)} warp counts and {len(registers)} register counts"
        )
    if any(count < 1 or count & count - 1 for count in warps):
        raise CompilationError(f"each worker's warp count must be a power of two, not {list(warps)}")
    for _, arguments in entries[1:]:
        if any(isinstance(leaf.type, ir.TileType) and leaf.shape for leaf in leaves(arguments)):
            raise CompilationError(
                "a worker has its own warps, so it cannot take a tile", hint="pass it in shared memory"
            )
    return warps, registers


def run_partitions(functions_and_args: Any, worker_num_warps: Any, worker_num_regs: Any = None) -> Any:
    trace, entries = current(), list(functions_and_args)
    warps, registers = check_partitions(entries, worker_num_warps, worker_num_regs)
    blocks, results = [], []
    for index, ((function, arguments), count) in enumerate(zip(entries, (num_warps(), *warps))):
        role = replace(trace, options=replace(trace.options, num_warps=count), partition=index)
        with trace.builder.inside(ir.Block()) as block, tracing(role):
            results.append(function(*arguments))
        blocks.append(block)
    blocks[0].yields = leaves(results[0])
    values = iter(trace.builder.append(ir.WarpSpecialize(blocks, warps, registers)))
    return map_leaves(results[0], lambda _: next(values))


def _is_call(entry: Any) -> bool:
    return isinstance(entry, tuple) and len(entry) == 2 and callable(entry[0]) and isinstance(entry[1], tuple)
