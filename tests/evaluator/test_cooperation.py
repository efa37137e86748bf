"""Clusters and barriers in the evaluator."""

import numpy as np
import pytest

from tegula import ir
from tegula.errors import InterpreterError
from tegula.ir.evaluator.grid import run_grid


def run(body, grid, count, cluster_dims=(1, 1, 1)):
    """In `body`, %0 is the array, %1 the program's id and %2 its own element."""
    kernel = ir.parse_kernel(f"""tegula.ir 1
        kernel "together" [Parameter("x")] {{
          ^(%0: *i32)
          %1 = program_id 0 : i32
          %2 = add_pointer %0, %1 : *i32
          {body.strip()}
        }}
    """)
    kernel.cluster_dims = cluster_dims
    ir.verify(kernel)
    x = np.zeros(count, np.int32)
    run_grid(kernel, (grid, 1, 1), [x.ctypes.data], [("x", x.ctypes.data, x.nbytes, True)])
    return x.tolist()


def test_no_program_passes_a_grid_barrier_before_all_reach_it():
    body = """
        %3 = constant 1, i32 : i32
        %4 = atomic "add", %0, %3 : i32
        grid_barrier
        %5 = load %0 : i32
        grid_barrier
        store %2, %5
    """
    assert run(body, 5, 5) == [5] * 5


def test_a_program_reads_its_neighbours_buffer():
    body = """
        %3 = allocate i32, (1) : buffer i32[1]
        %4 = constant 0, i32 : i32
        %5 = buffer_address %3, [%4] : *shared i32
        store %5, %1
        cluster_barrier
        %6 = cluster_rank : i32
        %7 = constant 1, i32 : i32
        %8 = binary "xor", %6, %7 : i32
        %9 = remote_address %5, %8 : *cluster i32
        %10 = load %9 : i32
        store %2, %10
    """
    assert run(body + "cluster_barrier", 3, 6, (2, 1, 1)) == [1, 0, 3, 2, 5, 4]
    with pytest.raises(InterpreterError, match="out-of-bounds load"):  # The neighbour has ended.
        run(body, 3, 6, (2, 1, 1))
