"""Finds and runs `ptxas`. Without one, the driver assembles the PTX as it loads it."""

from __future__ import annotations

import functools
import os
import re
import shutil
import sys
from pathlib import Path

from tegula import settings
from tegula.errors import CompilationError, InternalError, OutOfResources, TritonError

_WHEEL_FOLDERS = ("nvidia/cu13/bin", "nvidia/cuda_nvcc/bin")
_HEAVY_SPILLS, _FEW_REGISTERS = 256, 64  # Bytes, and what every size of block can have.


def find_ptxas() -> str | None:
    return _find(settings.ptxas())


@functools.cache
def _find(chosen: str | None) -> str | None:
    if chosen == "driver":
        return None
    if chosen:
        if found := shutil.which(chosen):
            return found
        raise settings.SettingError(f"TEGULA_PTXAS must be a program or 'driver', but is {chosen!r}")
    folders = [os.path.join(root, folder) for root in sys.path for folder in _WHEEL_FOLDERS]
    return shutil.which(
        "ptxas", path=os.pathsep.join([*folders, *os.get_exec_path(), str(settings.cuda_home() / "bin")])
    )


def identity() -> str:
    """Tells one assembler from another without the cost of running it."""
    ptxas = find_ptxas()
    if ptxas is None:
        return "the driver"
    status = os.stat(ptxas)
    return f"{os.path.realpath(ptxas)} {status.st_size} {status.st_mtime_ns}"


def version() -> str | None:
    """The assembler's release, such as "13.0"."""
    import subprocess

    ptxas = find_ptxas()
    release = re.search(
        r"release (\d+\.\d+)", subprocess.check_output([ptxas, "--version"], text=True) if ptxas else ""
    )
    return release[1] if release else None


def assemble(name: str, ptx: bytes, *, fuse: bool, line_info: bool, has_inline_ptx: bool) -> bytes | None:
    """The cubin, or `None` to leave the work to the driver."""
    import subprocess
    import tempfile

    ptxas, target = find_ptxas(), re.search(rb"\.target\s+(\w+)", ptx)
    if ptxas is None or target is None:
        return None
    flags = [f"--gpu-name={target[1].decode()}", *["--fmad=false"] * (not fuse), *["-lineinfo"] * line_info]
    try:
        with tempfile.TemporaryDirectory(prefix="tegula-") as folder:
            source, cubin = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
            for text in ptx, ptx.replace(b"\n.reqntid", b"\n.minnctapersm 1\n.reqntid"):
                source.write_bytes(text)
                command = [ptxas, "--verbose", *flags, "-o", str(cubin), str(source)]
                done = subprocess.run(command, capture_output=True, text=True, errors="replace")
                if not _gave_up(done.stderr):
                    break
            if done.returncode == 0:
                return cubin.read_bytes()
    except OSError:  # No room for the files.
        return None
    if re.search(r"Unsupported \.version|is not defined for option 'gpu-name'", done.stderr):
        return None  # This assembler is older than the PTX or the GPU.
    raise refusal(name, done.stderr, ptx, has_inline_ptx)


def _gave_up(report: str) -> bool:
    """Unless it is told how many blocks to fit, ptxas may try a kernel that spills much with 32 registers."""
    figures = re.search(r"(\d+) bytes spill stores.*Used (\d+) registers", report, re.DOTALL)
    return figures is not None and int(figures[1]) > _HEAVY_SPILLS and int(figures[2]) < _FEW_REGISTERS


def refusal(name: str, log: str, ptx: bytes, has_inline_ptx: bool) -> TritonError:
    """The error for an assembler's complaints."""
    if registers := re.search(r"Insufficient registers \((\d+)\).*?register target of (\d+)", log, re.DOTALL):
        return OutOfResources(int(registers[2]), int(registers[1]), "registers")
    if registers := re.search(r"allocation failed with register count of '(\d+)'", log):
        return OutOfResources(int(registers[1]) + 1, int(registers[1]), "registers")
    if "specified register target constraints" in log and (limit := re.search(rb"\.maxnreg (\d+)", ptx)):
        return OutOfResources(int(limit[1]) + 1, int(limit[1]), "registers")
    if sizes := re.search(r"too much parameter space \((0x\w+) bytes, (0x\w+) max", log):
        return OutOfResources(int(sizes[1], 16), int(sizes[2], 16), "bytes of parameters")
    lines = ptx.decode(errors="replace").splitlines()
    faults = re.findall(r"line (\d+); (?:error|fatal)\s*: (.*)", log)[:5]
    listing = "\n".join(f"    {lines[int(line) - 1].strip()}\n      {fault}" for line, fault in faults) or log.strip()
    if has_inline_ptx:
        return CompilationError(f"the inline PTX of {name} is not valid for this GPU:\n{listing}")
    return InternalError(f"NVIDIA's assembler refused the PTX that tegula wrote for {name}:\n{listing}")
