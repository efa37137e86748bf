"""`tegula compile`: a kernel in a Python file, as an object file and a C header."""

from __future__ import annotations

import ast
import dataclasses
import runpy
import sys
from pathlib import Path
from typing import Any

from tegula.backends.hardware import MemorySpace
from tegula.backends.native.processor import current_processor, processor_for_triple
from tegula.backends.scratchpad.backend import REFERENCE_HARDWARE, ScratchpadBackend
from tegula.backends.scratchpad.standalone import compile_standalone
from tegula.compat.activation import replace_triton
from tegula.errors import TritonError
from tegula.runtime.jit import JITFunction
from tegula.runtime.launch_options import parse_options
from tegula.runtime.source import ASTSource


def find_kernel(reference: str) -> JITFunction[Any]:
    """Run the file of `file.py:name`, and give that kernel, without any tuner around it."""
    file, _, name = reference.rpartition(":")
    if not Path(file).is_file():
        raise TritonError(f"{reference!r} is not a kernel in a file that exists\nhint: write it as file.py:name")
    replace_triton()
    sys.path.insert(0, str(Path(file).parent))
    names = runpy.run_path(file)
    found = names.get(name)
    while not isinstance(found, JITFunction) and hasattr(found, "fn"):
        found = found.fn  # type: ignore[union-attr]
    if not isinstance(found, JITFunction):
        kernels = ", ".join(key for key, value in names.items() if isinstance(value, JITFunction)) or "none"
        raise TritonError(f"{file} has no kernel called {name!r}; its kernels are: {kernels}")
    return found


def parse_signature(kernel: JITFunction[Any], text: str) -> ASTSource:
    """Each parameter is a type, with `:16` if it is a multiple of that, or a literal, which makes it constant."""
    entries = [entry.strip() for entry in text.split(",") if entry.strip()]
    if len(entries) > len(kernel.arg_names):
        raise TritonError(f"the signature has {len(entries)} entries, but {kernel.__name__} takes {kernel.arg_names}")
    types, constants, attributes = {}, {}, {}
    for name, entry in zip(kernel.arg_names, entries):
        try:
            constants[name] = ast.literal_eval(entry)
        except (ValueError, SyntaxError):
            types[name], _, multiple = entry.partition(":")
            if name in kernel.constexpr_names:
                raise TritonError(f"'{name}' is a constexpr, so the signature needs its value, not {entry!r}") from None
            if multiple and not (multiple.isdecimal() and int(multiple).bit_count() == 1):
                raise TritonError(f"in {entry!r}, a power of two must follow the colon") from None
            attributes[name] = [["tt.divisibility", int(multiple or 1)]]
    return ASTSource(kernel, types, constants, attributes)


def compile_files(
    reference: str,
    signature: str,
    *,
    output: Path | None,
    name: str | None,
    triple: str | None,
    cpu: str | None,
    features: str | None,
    dma: str | None,
    scratchpad_kib: int,
    num_stages: int,
    debug: bool,
) -> str:
    """Write the two files, and give a report."""
    source = parse_signature(find_kernel(reference), signature)
    processor = processor_for_triple(triple, cpu, features) if triple or cpu or features else current_processor()
    spaces = MemorySpace("global"), MemorySpace("local", scratchpad_kib << 10)
    backend = ScratchpadBackend(
        dataclasses.replace(REFERENCE_HARDWARE, memory_spaces=spaces), dma=dma, processor=processor
    )
    options, name = parse_options({"num_stages": num_stages, "debug": debug}), name or source.name
    made = compile_standalone(source.build(options, backend.target), options, backend, name)
    code, header = (Path(f"{output or name}{suffix}") for suffix in (".o", ".h"))
    code.parent.mkdir(parents=True, exist_ok=True)
    code.write_bytes(made.code)
    header.write_text(made.header)
    return f"{made.copies}wrote {code} and {header} for {processor.triple}"
