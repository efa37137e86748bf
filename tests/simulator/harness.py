"""Wraps a few lines of PTX in a kernel, and runs it."""

import struct

import numpy as np

from tegula.simulator import Program, Region

PROLOGUE = """\
.version 8.7
.target sm_90a
.address_size 64
.file 1 "kernel.py"
.extern .shared .align 1024 .b8 smem[];
{before}
.visible .entry kernel(.param .u64 input, .param .u64 output) {{
.reg .pred %p<8>;
.reg .b16 %h<8>;
.reg .b32 %r<160>, %t, %b, %s;
.reg .b64 %d<17>, %in, %out;
ld.param.u64 %in, [input];
ld.param.u64 %out, [output];
mov.u32 %t, %tid.x;
mov.u32 %b, %ctaid.x;
mov.u32 %s, smem;
"""


def kernel(body, before=""):
    """The body has %in and %out, its thread %t and block %b, shared memory at %s, and scratch registers.

    Line n of the body counts as line n of kernel.py.
    """
    lines = [f".loc 1 {number} 0\n{line}" for number, line in enumerate(body.strip().splitlines(), 1)]
    return PROLOGUE.format(before=before) + "\n".join(lines) + "\n}\n"


def aligned(data):
    """A copy of some bytes or of an array, aligned as the GPU's allocations are."""
    source = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.ascontiguousarray(data)
    room = np.empty(source.nbytes + 256, np.uint8)
    copy = room[-room.ctypes.data % 256 :][: source.nbytes].view(source.dtype).reshape(source.shape)
    copy[...] = source
    return copy


def run(body, data=bytes(4096), out=4096, threads=32, blocks=1, shared=4096, before="", **options):
    """Return the output, which starts as `out` zero bytes, as 32-bit words."""
    arrays = {"input": aligned(data), "output": aligned(bytes(out))}
    params = [struct.pack("<Q", array.ctypes.data) for array in arrays.values()]
    regions = [Region(name, array.ctypes.data, array.nbytes) for name, array in arrays.items()]
    Program(kernel(body, before)).launch("kernel", blocks, threads, shared, params, regions, **options)
    return arrays["output"].view(np.uint32)


def registers(first, count, prefix="%r"):
    return "{" + ", ".join(f"{prefix}{first + index}" for index in range(count)) + "}"
