"""Turns a kernel whose layouts are chosen into a PTX module."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import tegula
from tegula import ir
from tegula.backends.cuda.codegen.allocation import allocate
from tegula.backends.cuda.codegen.barriers import insert_barriers
from tegula.backends.cuda.codegen.buffers import allocation_for
from tegula.backends.cuda.codegen.bulk_copies import wait_for_stores
from tegula.backends.cuda.codegen.emitter import Emitter, Needs
from tegula.backends.cuda.codegen.machine import SHARED_MEMORY
from tegula.backends.cuda.codegen.parameters import load_parameters, parameter_type
from tegula.backends.cuda.codegen.partitions import finish_workers, send_workers_away
from tegula.backends.cuda.codegen.tensor_maps import MAP_BYTES, prefetch_maps
from tegula.backends.cuda.codegen.trace import resolve_waits
from tegula.backends.cuda.hardware import ptx_header
from tegula.errors import Location, OutOfResources
from tegula.layouts.conversion import ROOM_PER_WARP
from tegula.layouts.linear import MOST_BLOCK_THREADS, WARP_SIZE
from tegula.options import Options

_LARGEST_CLUSTER = 16
_TIGHT_ROOM_PER_WARP = 512
_OWN_SOURCE = str(Path(tegula.__file__).parent / "language")


@dataclass
class Generated:
    """A PTX module with one kernel, and what its launch needs."""

    text: str
    name: str
    threads: int
    cluster_size: int
    shared_bytes: int
    parameter_types: list[str]
    needs: Needs


def _emit(kernel: ir.Kernel, options: Options, capability: int, room_per_warp: int) -> tuple[Emitter, int]:
    """The code, and the shared memory that it takes."""
    emitter = Emitter(kernel, options, capability, room_per_warp)
    emitter.code.location = kernel.location
    emitter.allocations = {op.result: allocation_for(op.result) for op in kernel.walk(ir.Allocate)}
    prologue = emitter.slot()
    send_workers_away(emitter)
    load_parameters(emitter)
    emitter.run(kernel.body.ops)
    if any(use.queue == "stores" for use in resolve_waits(emitter.trace, {})):  # Shared memory must outlast them.
        wait_for_stores(emitter)
    if emitter.total_warps == options.num_warps and emitter.cluster_size > 1 and any(kernel.walk(ir.RemoteAddress)):
        emitter.meet_cluster(relaxed=False)  # No block may end while another reads its shared memory.
    finish_workers(emitter)
    prologue.text = prefetch_maps(len(emitter.needs.tensor_maps))
    shared_bytes = allocate(emitter.trace, resolve_waits(emitter.trace, {}))
    has_proxy = any(kernel.walk((ir.BulkLoad, ir.BulkStore, ir.WarpgroupMma)))
    insert_barriers(emitter.trace, emitter.partition.barrier, has_proxy)
    return emitter, shared_bytes


def _body(emitter: Emitter) -> tuple[list[str], list[str]]:
    """The kernel's statements, and the `.file` directives that they refer to."""
    files: dict[str, int] = {}

    def describe(location: Location) -> str:
        while location.caller and location.file.startswith(_OWN_SOURCE):
            location = location.caller
        return f"\t.loc {files.setdefault(location.file, len(files) + 1)} {location.line} {location.column + 1}"

    statements = emitter.code.render(describe)
    if emitter.needs.local_bytes:
        statements.insert(0, f"\t.local .align 8 .b8 local_memory[{emitter.needs.local_bytes}];")
    # The assembler takes only plain ASCII, so other bytes are written as octal escapes.
    names = [
        "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in name.encode()) for name in files
    ]
    return statements, [f'.file {number} "{name}"' for number, name in enumerate(names, 1)]


def _text(emitter: Emitter, name: str) -> str:
    needs, capability = emitter.needs, emitter.capability
    parameters = [f".{parameter_type(value)} parameter_{at}" for at, value in enumerate(emitter.kernel.body.arguments)]
    parameters += [f".align 64 .b8 tensor_map_{number}[{MAP_BYTES}]" for number in range(len(needs.tensor_maps))]
    parameters += [".u64 global_scratch"] * bool(needs.global_scratch)
    lines = [*ptx_header(capability), ""]
    lines += [f".extern .shared .align 1024 .b8 {SHARED_MEMORY}[];", *needs.declarations]
    for text, symbol in needs.strings.items():
        data = [*text.encode(), 0]
        lines.append(f".global .align 1 .b8 {symbol}[{len(data)}] = {{{', '.join(map(str, data))}}};")
    lines += ["", f".visible .entry {name}(", ",\n".join(f"\t.param {each}" for each in parameters), ")"]
    lines.append(f".reqntid {emitter.total_warps * WARP_SIZE}")
    if needs.registers:
        lines.append(f".maxnreg {needs.registers}")
    if emitter.cluster_size > 1:
        lines += [".explicitcluster", f".reqnctapercluster {emitter.cluster_size}, 1, 1"]
    statements, files = _body(emitter)
    return "\n".join([*lines, "{", *statements, "}", *files, ""])


def _entry_name(name: str) -> str:
    """A name that PTX allows, and that is none of the module's own."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    is_taken = re.fullmatch(
        r"(shared|local)_memory|global_scratch|arrivals|(parameter|tensor_map|string)_\d+|vprintf|WARP_SZ|_?|\d.*", name
    )
    return f"kernel_{name}" if is_taken else name


def generate_ptx(kernel: ir.Kernel, options: Options, capability: int, room: int) -> Generated:
    """Unsupported ops must be gone, and every buffer must have a layout. Shared memory is kept to `room` if it can."""
    emitter, shared_bytes = _emit(kernel, options, capability, ROOM_PER_WARP)
    if shared_bytes > room:  # Conversions can make do with less, in more rounds.
        emitter, shared_bytes = _emit(kernel, options, capability, _TIGHT_ROOM_PER_WARP)
    if (threads := emitter.total_warps * WARP_SIZE) > MOST_BLOCK_THREADS:
        raise OutOfResources(threads, MOST_BLOCK_THREADS, "threads")
    if emitter.cluster_size > 1:
        emitter.require_hopper("a cluster")
    if emitter.cluster_size > _LARGEST_CLUSTER:
        raise OutOfResources(emitter.cluster_size, _LARGEST_CLUSTER, "blocks in a cluster")
    name, types = _entry_name(kernel.name), [parameter_type(value) for value in kernel.body.arguments]
    return Generated(_text(emitter, name), name, threads, emitter.cluster_size, shared_bytes, types, emitter.needs)
