"""The CPU back end's pipeline."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tegula import ir
from tegula.backends import native
from tegula.backends.base import Artifact, Backend, Executable
from tegula.backends.cpu.emitter.arithmetic import has_instruction
from tegula.backends.cpu.emitter.program import ProgramEmitter
from tegula.backends.cpu.loops.arena import place_buffers
from tegula.backends.cpu.lowering.blocks import lower_to_loops
from tegula.backends.cpu.preparation import prepare_ops
from tegula.options import Options, Target
from tegula.passes.access_loops import carry_scalar_offsets
from tegula.passes.cleanup import CLEANUP_PASSES, remove_dead_ops
from tegula.passes.expansions import expand_ops
from tegula.passes.pipeline import Pass, blaming, run_passes


def cpu_passes(processor: native.Processor) -> list[Pass]:
    """From the front end's IR to loop IR."""
    return [
        partial(expand_ops, keeps=partial(has_instruction, processor=processor)),
        prepare_ops,
        *CLEANUP_PASSES,
        carry_scalar_offsets,  # After the clean-up, which leaves a uniform step as one splat.
        remove_dead_ops,
        partial(lower_to_loops, processor=processor),
        remove_dead_ops,
    ]


class CpuBackend(Backend):
    name = "cpu"

    def __init__(self, processor: native.Processor | None = None) -> None:
        self.processor = processor or native.current_processor()
        self.target = Target("cpu", self.processor.name, 32)

    def fingerprint(self) -> str:
        return self.processor.fingerprint

    def effective_options(self, options: Options) -> Options:
        return replace(
            options, num_warps=Options.num_warps, num_stages=Options.num_stages, maxnreg=None, launch_pdl=False
        )

    def compile(self, kernel: ir.Kernel, options: Options) -> Artifact:
        run_passes(kernel, cpu_passes(self.processor))
        with blaming(kernel, "emit_llvm"):
            arena_size = place_buffers(kernel)
            program = ProgramEmitter(kernel, self.processor, contracts=options.enable_fp_fusion)
        files, metadata = native.package(
            program.module,
            self.processor,
            parameter_types=[argument.element for argument in kernel.body.arguments],
            arena_size=arena_size,
            sites=program.sites,
            waits=program.waits,
        )
        return Artifact(kernel.name, files, metadata)

    def load(self, artifact: Artifact) -> Executable:
        return native.NativeExecutable(artifact)
