"""Compiles a kernel once more, past every cache, and keeps all that the page shows."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from tegula import ir
from tegula.backends.base import Artifact, Backend
from tegula.errors import TritonError
from tegula.passes.pipeline import observing
from tegula.runtime.compiled import CompiledKernel
from tegula.tools.explain.accesses import Finding, classify_accesses
from tegula.tools.explain.listings import Line, list_assembly, list_ir, list_source, places_of


class Stage(NamedTuple):
    name: str
    seconds: float
    lines: list[Line]


@dataclass
class Record:
    name: str
    facts: dict[str, str]
    source: list[Line] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    findings: dict[str, list[Finding]] = field(default_factory=dict)  # By the title of their table.
    failure: str = ""


def record_compilation(compiled: CompiledKernel, backend: Backend) -> Record:
    target, options = backend.target, compiled.options
    on_gpu = target.backend == "cuda"
    record = Record(compiled.name, {"target": f"{backend.name} {'sm_' * on_gpu}{target.arch}"})
    with suppress(TritonError):  # A first compilation also imports the compiler, which would spoil the times.
        backend.compile(compiled.src.build(options, target), backend.effective_options(options))
    try:
        started = time.perf_counter()
        kernel = compiled.src.build(options, target)
        record.stages.append(Stage("front end", time.perf_counter() - started, list_ir(kernel)))
        locations = [kernel.location, *(op.location for op in kernel.walk())]
        record.source = list_source(place for location in locations for place in reversed(places_of(location)))
        record.findings["Loads and stores"] = list(classify_accesses(ir.clone_kernel(kernel), on_gpu))
        artifact, rest = _compile(kernel, backend, compiled, record.stages)
        (_add_gpu_code if on_gpu else _add_host_code)(record, kernel, artifact, backend, rest)
    except TritonError as error:
        record.failure = str(error)
    record.facts["compiled in"] = f"{sum(stage.seconds for stage in record.stages) * 1e3:.0f} ms"
    return record


def _compile(kernel: ir.Kernel, backend: Backend, like: CompiledKernel, stages: list[Stage]) -> tuple[Artifact, float]:
    """Also gives the seconds from the end of the last pass."""
    last_ended = time.perf_counter()

    def keep(name: str, changed: ir.Kernel, seconds: float) -> None:
        nonlocal last_ended
        stages.append(Stage(name, seconds, list_ir(changed)))
        last_ended = time.perf_counter()

    with observing(keep):
        artifact = backend.compile(kernel, backend.effective_options(like.options))
    return artifact, time.perf_counter() - last_ended


def _add_gpu_code(record: Record, kernel: ir.Kernel, artifact: Artifact, backend: Backend, seconds: float) -> None:
    from tegula.tools.explain.gpu import count_registers, describe_movements

    ptx, entry = artifact.files["ptx"].decode(), artifact.metadata["entries"][0]
    record.stages.append(Stage("PTX", seconds, list_assembly(ptx)))
    record.findings["Layout conversions, shared memory and copies"] = list(describe_movements(kernel))
    record.facts |= {"threads": str(entry["threads"]), "shared memory": f"{entry['shared']:,} bytes"}
    record.facts |= count_registers(ptx)


def _add_host_code(record: Record, kernel: ir.Kernel, artifact: Artifact, backend: Backend, seconds: float) -> None:
    from tegula.tools.explain.host import assemble_with_lines

    if "llir" in artifact.files and (processor := getattr(backend, "processor", None)):
        assembly = assemble_with_lines(artifact.files["llir"].decode(), processor)
        record.stages.append(Stage("assembly", seconds, list_assembly(assembly)))
    if "arena_size" in artifact.metadata:
        record.facts["local buffers"] = f"{artifact.metadata['arena_size']:,} bytes"
