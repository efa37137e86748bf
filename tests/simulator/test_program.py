"""Launches, and the errors for programs and launches that cannot run."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from tegula.simulator import (
    DeadlockError,
    InvalidProgramError,
    OutOfBoundsError,
    Program,
    Region,
    TensorMap,
    UnsupportedError,
)
from tests.simulator.harness import aligned, kernel, run


def test_blocks_and_clusters_know_where_they_are():
    names = [f"%{name}.{axis}" for name in ("ctaid", "clusterid", "cluster_ctaid", "tid") for axis in "xyz"]
    body = "atom.global.add.u32 %r1, [%in], 48; cvt.u64.u32 %d0, %r1; add.u64 %d0, %d0, %out;"
    body += "".join(f"mov.u32 %r0, {name}; st.global.b32 [%d0+{4 * index}], %r0;" for index, name in enumerate(names))
    rows = run(body, out=48 * 48 * 12, threads=(2, 3, 2), blocks=(4, 6, 2), cluster=(2, 3, 1)).reshape(-1, 12).tolist()
    expected = [
        [x, y, z, x // 2, y // 3, z, x % 2, y % 3, 0, *thread]
        for x, y, z in np.ndindex(4, 6, 2)
        for thread in np.ndindex(2, 3, 2)
    ]
    assert sorted(rows) == sorted(expected)


def test_empty_grid_runs_nothing():
    assert not run("st.global.b32 [%out], 1;", blocks=(3, 0)).any()


def test_module_variables_last_between_launches():
    program = Program(
        kernel("atom.global.add.u32 %r0, [calls], 1; st.global.b32 [%out], %r0;", ".global .u32 calls = 5;")
    )
    out = np.zeros(1, np.uint32)
    for expected in 5, 6:
        program.launch("kernel", 1, 1, 0, [struct.pack("Q", out.ctypes.data)] * 2, [Region("out", out.ctypes.data, 4)])
        assert out[0] == expected


def test_a_faulting_store_changes_nothing():
    memory = aligned(np.zeros(32, np.uint32))
    program, address = Program(kernel("mad.wide.u32 %d0, %t, 4, %out; st.global.b32 [%d0], 1;")), memory.ctypes.data
    faults = {
        "thread 31 .* byte 124 of x, whose storage has 126 bytes": [Region("x", address, 126)],
        "in y, which is read-only": [Region("x", address, 64), Region("y", address + 64, 64, writable=False)],
    }
    for message, regions in faults.items():
        with pytest.raises(OutOfBoundsError, match=message):
            program.launch("kernel", 1, 32, 0, [struct.pack("Q", address)] * 2, regions)
    assert not memory.any()
    program.launch(
        "kernel", 1, 32, 0, [struct.pack("Q", address)] * 2, [Region("x", address, 90), Region("y", address + 60, 68)]
    )
    assert memory.all()


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("tex.1d.v4.s32.s32 %r0, [%d0];", UnsupportedError, "does not implement tex.1d"),
        ("add.fast.f32 %r0, %r0, %r0;", UnsupportedError, r"\.fast in add\.fast\.f32"),
        ("ld.global.odd.b32 %r0, [%in];", UnsupportedError, r"\.odd in"),
        ("cvt.rn.f16.e4m3x2 %h0, %h1;", UnsupportedError, "does not implement cvt"),
        ("call missing;", UnsupportedError, "calls missing"),
        ("add.u32 %r0, %r1;", InvalidProgramError, "takes 3 operands, but has 2"),
        ("add.u32 %r0, %r1, %d0;", InvalidProgramError, "%d0 has 64 bits, but is used as .u32"),
        ("add.u32 %r0, %r1, %r160;", InvalidProgramError, "%r160 is not a declared"),
        ("mov.b32 7, %r1;", InvalidProgramError, "cannot take a result"),
        ("add.f32 %r0, %r1, 1;", InvalidProgramError, "the integer 1 cannot stand for .f32"),
        ("ld.global.v4.b32 {%r0, %r1}, [%in];", InvalidProgramError, "must have 4 elements"),
        ("bra nowhere;", InvalidProgramError, "nowhere is not a label"),
        ("bar.sync 16;", InvalidProgramError, "barriers 0 to 15"),
        ("bar.sync 1, 20;", InvalidProgramError, "cannot wait for 20 threads"),
        ("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xFFFF;", InvalidProgramError, "thread 16 .* not in its member mask"),
        (
            "setp.lt.u32 %p0, %t, 9; @%p0 movmatrix.sync.aligned.m8n8.trans.b16 %r0, %t;",
            InvalidProgramError,
            "all 32 threads",
        ),
        (".local .b32 x; ld.local.b32 %r0, [x+4];", OutOfBoundsError, "its local memory"),
    ],
)
def test_bad_instruction(body, error, message):
    with pytest.raises(error, match=message) as caught:
        run("mov.b32 %r1, 0;\n" + body)
    assert caught.value.places[0].line == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entry": "other"}, "no kernel 'other'; it has kernel"),
        ({"params": [bytes(8)]}, "takes 2 parameters, but gets 1"),
        ({"params": [bytes(8), bytes(4)]}, "output has 8 bytes, but gets 4"),
        ({"threads": 1025}, "1 to 1024 threads"),
        ({"grid": (1, 65536)}, "a grid is at most"),
        ({"grid": (1, -1)}, "none negative"),
        ({"grid": 3, "cluster": 2}, "whole clusters"),
        ({"shared_bytes": 228 * 1024}, "at most 232448 bytes"),
    ],
)
def test_bad_launch(change, message):
    with pytest.raises(InvalidProgramError, match=message):
        Program(kernel("ret;")).launch(
            **{"entry": "kernel", "grid": 1, "threads": 32, "params": [bytes(8)] * 2} | change
        )


def test_warps_share_the_blocks_registers():
    def launch(most):
        body = f"setp.lt.u32 %p0, %t, 128; @%p0 setmaxnreg.inc.sync.aligned.u32 {most};"
        body += "@!%p0 setmaxnreg.dec.sync.aligned.u32 40; bar.sync 0;"
        Program(kernel(body).replace("output) {", "output) .maxnreg 128 {")).launch("kernel", 2, 256, 0, [bytes(8)] * 2)

    launch(216)
    with pytest.raises(DeadlockError, match="give back registers"):
        launch(224)


TILES = TensorMap(4096, "f16", (100, 20), (208,), (64, 8), 128, fill_nan=True, element_strides=(1, 2))


def test_tensor_map_survives_encoding():
    assert len(TILES.encode()) == 128
    assert TensorMap.decode(TILES.encode()) == TILES


@pytest.mark.parametrize(
    ("change", "need"),
    [
        ({"address": 8}, "multiple of 16"),
        ({"strides": (200,)}, "strides of 16n"),
        ({"box": (64, 257)}, "box sizes"),
        ({"box": (4, 8)}, "box rows of 16n"),
        ({"swizzle": 64}, "no wider than the swizzle"),
        ({"sizes": (100,)}, "per axis"),
        ({"element_type": "u16"}, "floating-point"),
    ],
)
def test_tensor_map_that_the_driver_refuses(change, need):
    with pytest.raises(InvalidProgramError, match=need):
        replace(TILES, **change).encode()
