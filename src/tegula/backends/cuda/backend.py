"""The CUDA compiler's pipeline, from the front end's IR to PTX and the facts that a launch needs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tegula import ir
from tegula.backends.base import Artifact
from tegula.backends.cuda.codegen import generate_ptx
from tegula.backends.cuda.codegen.host import host_expression
from tegula.backends.cuda.codegen.support import expand_unsupported
from tegula.backends.cuda.planning import plan
from tegula.options import Options
from tegula.passes.cleanup import CLEANUP_PASSES
from tegula.passes.pipeline import blaming, run_passes


def compile_to_ptx(kernel: ir.Kernel, options: Options, capability: int = 90, speculate: bool = True) -> Artifact:
    """Compile a kernel, changing it freely.

    With `speculate`, the code may hold only for launches that meet the conditions in its metadata.
    """
    run_passes(kernel, CLEANUP_PASSES)
    decided = plan(kernel, options, capability, speculate)
    run_passes(kernel, [partial(expand_unsupported, capability=capability)])  # Late, so that planning has fewer ops.
    registers = options.maxnreg or decided.registers
    settled = replace(options, num_warps=decided.num_warps, num_ctas=decided.num_ctas, maxnreg=registers)
    with blaming(kernel, "generate_ptx"):
        generated = generate_ptx(kernel, settled, capability)
    entry = {
        "name": generated.name,
        "threads": generated.threads,
        "shared": generated.shared_bytes,
        "cluster": generated.cluster_size,
        "cooperative": generated.needs.is_cooperative,
        "conditions": [host_expression(kernel, condition) for condition in decided.conditions],
        "tensor_maps": generated.needs.tensor_maps,
        "scratch": generated.needs.global_scratch,
        "speculative": decided.speculative,
        "disjoint": [list(pair) for pair in decided.disjoint],
        "resident": decided.resident,
        "origin": decided.has_origin,
    }
    metadata = {"shared": generated.shared_bytes, "parameters": generated.parameter_types, "entries": [entry]}
    if kernel.cluster_dims != (1, 1, 1):
        metadata["cluster_dims"] = list(kernel.cluster_dims)
    return Artifact(kernel.name, {"ptx": generated.text.encode(), "ir": ir.format_kernel(kernel).encode()}, metadata)
