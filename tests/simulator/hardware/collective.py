"""Instructions that threads run together: exchanges, matrices, tensor copies and clusters."""

import random

import ml_dtypes
import numpy as np

from tegula.ptx import TYPE_BITS
from tests.simulator.hardware.case import Case, random_words
from tests.simulator.harness import registers

DTYPES = {
    **{"f16": np.float16, "bf16": ml_dtypes.bfloat16, "tf32": np.float32, "f32": np.float32, "f64": np.float64},
    **{"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "s8": np.int8, "u8": np.uint8, "s32": np.int32},
}


def small_numbers(type, size, seed=0):
    """Bytes of whole numbers so small that sums of their products are exact."""
    numbers = random.Random(seed).choices(range(-3, 4), k=size * 8 // TYPE_BITS[type])
    array = np.array(numbers).astype(DTYPES[type])
    return (array.view(np.uint32) | 0x1FFF * (array != 0).astype(np.uint32) if type == "tf32" else array).tobytes()


def load(first, count, offset, threads=32, prefix="%r"):
    size = 8 if prefix == "%d" else 4
    lines = [f"ld.global.b{8 * size} {prefix}{first + n}, [%d16+{offset + n * threads * size}];" for n in range(count)]
    return "\n".join([f"mad.wide.u32 %d16, %t, {size}, %in;", *lines, ""])


def store(first, count, threads=32, prefix="%r"):
    size = 8 if prefix == "%d" else 4
    lines = [f"st.global.b{8 * size} [%d16+{n * threads * size}], {prefix}{first + n};" for n in range(count)]
    return "\n".join([f"mad.wide.u32 %d16, %t, {size}, %out;", *lines, ""])


def copy(size, threads, to_shared, offset=0):
    """Copy the input to shared memory, or shared memory to the output, between barriers."""
    lines = [
        "bar.sync 0;",
        "mad.lo.u32 %r159, %t, 16, %s;",
        f"mad.wide.u32 %d16, %t, 16, {'%in' if to_shared else '%out'};",
    ]
    for at in range(0, size, 16 * threads):
        shared, other, words = "shared.v4.b32", "global.v4.b32", registers(152, 4)
        if to_shared:
            lines += [f"ld.{other} {words}, [%d16+{at + offset}];", f"st.{shared} [%r159+{at}], {words};"]
        else:
            lines += [f"ld.{shared} {words}, [%r159+{at}];", f"st.{other} [%d16+{at + offset}], {words};"]
    return "\n".join([*lines, "fence.proxy.async;", "bar.sync 0;", ""])


def wait(barrier):
    """It gives up in the end, so that a mistake cannot hang the GPU."""
    look = f"nanosleep.u32 10000; mbarrier.try_wait.parity.shared.b64 %p7, [{barrier}], 0;"
    return (
        f"mov.b32 %r157, 0; again: {look} add.u32 %r157, %r157, 1; setp.lt.and.u32 %p7, %r157, 200, !%p7; "
        "@%p7 bra again;\n"
    )


def exchanges():
    flag = "and.b32 %r3, %r0, 3; setp.ne.b32 %p0, %r3, 0; mov.b32 %r4, 0; setp.eq.b32 %p1, %r4, 1;\n"
    lines = [
        f"shfl.sync.{mode}.b32 %r4|%p1, %r0, {lane}, {bounds}, -1;"
        for mode in ("up", "down", "bfly", "idx")
        for lane in ("5", "%r1")
        for bounds in ("0", "31", "0x181F", "0x1000")
    ]
    lines += [f"vote.sync.{mode}.pred %p1, !%p0, -1;" for mode in ("all", "any", "uni")]
    lines += ["vote.sync.ballot.b32 %r4, %p0, -1;", "match.any.sync.b32 %r4, %r3, -1;", "elect.sync %r4|%p1, -1;"]
    lines += ["match.all.sync.b32 %r4|%p1, %r3, -1;", "match.all.sync.b32 %r4|%p1, %r4, -1;"]
    for operation in "add.s32", "min.s32", "max.u32", "and.b32", "or.b32", "xor.b32":
        lines += [f"redux.sync.{operation} %r4, %r0, -1;"]
        lines += [f"vote.sync.ballot.b32 %r6, %p0, -1; @%p0 redux.sync.{operation} %r4, %r0, %r6;"]
    lines += ["vote.sync.ballot.b32 %r6, %p0, -1; @%p0 elect.sync %r4|%p1, %r6;"]
    lines += ["bar.red.popc.u32 %r4, 1, %p0;", "bar.red.and.pred %p1, 2, 64, %p0;", "bar.red.or.pred %p1, 0, !%p0;"]
    lines += [f"mov.b32 %r4, %lanemask_{relation};" for relation in ("eq", "lt", "le", "gt", "ge")]
    for line in lines:
        body = load(0, 2, 0, 64) + flag + line + "\nselp.b32 %r5, 1, 0, %p1;\n" + store(4, 2, 64)
        yield Case(line, body, random_words(128), 512, 64)


def matrix_moves():
    row = "mul.lo.u32 %r9, %t, 112; and.b32 %r9, %r9, 511; add.u32 %r9, %r9, %s;\n"
    for count in 1, 2, 4:
        for transpose in "", ".trans":
            shape, words = f"sync.aligned.m8n8.x{count}{transpose}.shared.b16", registers(0, count)
            start = copy(512, 32, True) + row
            loading = start + f"ldmatrix.{shape} {words}, [%r9];\n" + store(0, count)
            storing = start + load(0, count, 512) + f"stmatrix.{shape} [%r9], {words};\n" + copy(512, 32, False)
            yield Case(f"ldmatrix.{shape}", loading, random_words(256), 512, shared=512)
            yield Case(f"stmatrix.{shape}", storing, random_words(256), 512, shared=512)
    body = load(0, 1, 0) + "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r0;\n" + store(1, 1)
    yield Case("movmatrix", body, random_words(32), 128)


def warp_products():
    forms = [(16, k, "f32", type, type) for type in ("f16", "bf16") for k in (8, 16)]
    forms += [(16, 16, "f16", "f16", "f16"), (16, 4, "f32", "tf32", "tf32"), (16, 8, "f32", "tf32", "tf32")]
    forms += [(8, 16, "s32", "s8", "s8"), (16, 16, "s32", "u8", "s8"), (16, 32, "s32", "s8", "u8")]
    forms += [(16, 32, "f32", "e4m3", "e5m2"), (16, 32, "f16", "e5m2", "e4m3"), (8, 4, "f64", "f64", "f64")]
    for m, k, c, a, b in forms + [(16, k, "f64", "f64", "f64") for k in (4, 8, 16)]:
        prefix, word = ("%d", 8) if c == "f64" else ("%r", 4)
        counts = [size * TYPE_BITS[type] // 256 // word for size, type in ((m * k, a), (k * 8, b), (m * 8, c))]
        opcode = f"mma.sync.aligned.m{m}n8k{k}.row.col.{c}.{a}.{b}.{c}"
        firsts = [0, 8, 12]
        body = "".join(
            load(first, count, 2048 * n, prefix=prefix) for n, (first, count) in enumerate(zip(firsts, counts))
        )
        fragments = [registers(first, count, prefix) for first, count in zip(firsts, counts)]
        body += f"{opcode} {fragments[2]}, {', '.join(fragments)};\n" + store(12, counts[2], prefix=prefix)
        yield Case(opcode, body, b"".join(small_numbers(type, 2048, n) for n, type in enumerate((a, b, c))), 1024)


def warpgroup_product(c, a, b, n, swizzle, tail, a_in_registers=False, keep=1, start=0):
    def descriptor(register, address):
        mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
        leading, stride = (2048, 8 * swizzle) if swizzle else (128, 512)
        fields = mode << 62 | stride >> 4 << 32 | leading >> 4 << 16
        return (
            f"add.u32 %r158, %s, {address}; shr.u32 %r158, %r158, 4; cvt.u64.u32 {register}, %r158; "
            f"or.b64 {register}, {register}, {fields:#x};\n"
        )

    count, opcode = n * TYPE_BITS[c] // 64, f"wgmma.mma_async.sync.aligned.m64n{n}k{256 // TYPE_BITS[a]}.{c}.{a}.{b}"
    body = copy(24576, 128, True) + load(0, 4, 0, 128) + load(8, count, 24576, 128)
    body += (
        descriptor("%d0", start)
        + descriptor("%d1", 8192 + start)
        + f"setp.ne.b32 %p0, {keep}, 0;\nwgmma.fence.sync.aligned;\n"
    )
    body += f"{opcode} {registers(8, count)}, {registers(0, 4) if a_in_registers else '%d0'}, %d1, %p0{tail};\n"
    body += "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n" + store(8, count, 128)
    data = small_numbers(a, 8192) + small_numbers(b, 16384, 1) + small_numbers(c, 512 * count, 2)
    name = f"{opcode}{tail}, swizzle {swizzle}, from byte {start}, keep {keep}" + ", A in registers" * a_in_registers
    return Case(name, body, data, 512 * count, 128, shared=24576)


def warpgroup_products():
    for swizzle in 0, 32, 64, 128:
        for flips in "0, 0", "1, 0", "0, 1":
            yield warpgroup_product("f32", "f16", "f16", 128, swizzle, f", 1, 1, {flips}")
        yield warpgroup_product("f32", "bf16", "bf16", 24, swizzle, ", -1, 1, 1", a_in_registers=True, keep=0)
        yield warpgroup_product("f32", "tf32", "tf32", 16, swizzle, ", 1, -1", start=32)
    yield warpgroup_product("f16", "f16", "f16", 32, 128, ", -1, -1, 0, 0", start=96)
    for in_registers in False, True:
        yield warpgroup_product("f32", "tf32", "tf32", 8, 64, ", 1, 1", in_registers)
        yield warpgroup_product("f32", "e4m3", "e5m2", 16, 128, ", 1, 1", in_registers)
        yield warpgroup_product("s32", "s8", "u8", 32, 32, "", in_registers)


def tensor_copy(kind, sizes, box, corner, swizzle=0, element=(2, 4), fill=0, steps=(1,) * 5, start=0):
    """Build a map in shared memory, publish it after the output, and copy one box. A loaded tensor is the input."""
    rank, (code, element_bytes), loads = len(sizes), element, kind == "load"
    strides = np.cumprod([-(-sizes[0] * element_bytes // 16) * 16, *sizes[1:]])[:-1]
    fields = [
        ("global_address", "b64", "%in" if loads else "%out"),
        ("rank", "b32", rank - 1),
        ("elemtype", "b32", code),
    ]
    fields += [
        ("swizzle_mode", "b32", (0, 32, 64, 128).index(swizzle)),
        ("fill_mode", "b32", fill),
        ("interleave_layout", "b32", 0),
    ]
    for name, values in (
        ("box_dim", box),
        ("global_dim", sizes),
        ("global_stride", strides),
        ("element_stride", steps[:rank]),
    ):
        fields += [
            (name, "b64" if name == "global_stride" else "b32", f"{axis}, {value}") for axis, value in enumerate(values)
        ]
    body = copy(8192, 32, True) + ("" if loads else copy(8192, 32, False) + copy(8192, 32, True, 8192))
    body += "mad.lo.u32 %r0, %t, 4, %s; st.shared.b32 [%r0+8192], 0; setp.eq.u32 %p0, %t, 0; bar.sync 0;\n"
    body += "".join(
        f"@%p0 tensormap.replace.tile.{name}.shared::cta.b1024.{type} [%s+8192], {value};\n"
        for name, type, value in fields
    )
    body += "bar.sync 0; add.u64 %d0, %out, 8192;\n"
    body += (
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%d0], "
        "[%s+8192], 128;\n"
    )
    body += "fence.proxy.tensormap::generic.acquire.gpu [%d0], 128;\n"
    where = f"[%d0, {{{', '.join(map(str, corner))}}}]"
    if loads:
        size = box[0] * element_bytes * int(np.prod([-(-size // step) for size, step in zip(box[1:], steps[1:])]))
        body += "@%p0 mbarrier.init.shared.b64 [%s+8320], 1; fence.proxy.async; bar.sync 0;\n"
        body += f"@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+8320], {size};\n"
        body += (
            f"@%p0 cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes "
            f"[%s+{start}], {where}, [%s+8320];\n"
        )
        body += wait("%s+8320") + copy(8192, 32, False)
    else:
        opcode = "cp.async.bulk.tensor" if kind == "store" else "cp.reduce.async.bulk.tensor"
        update = "" if kind == "store" else f".{kind}"
        body += (
            f"fence.proxy.async; @%p0 {opcode}.{rank}d.global.shared::cta{update}.bulk_group {where}, [%s+{start}];\n"
        )
        body += "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; bar.sync 0;\n"
    body += "mad.wide.u32 %d1, %t, 4, %d0; st.global.b32 [%d1], 0;"
    name = (
        f"{kind} of {box} at {corner} in {sizes}, type {code}, swizzle {swizzle}, fill {fill}, steps "
        f"{steps[:rank]}, byte {start}"
    )
    return Case(name, body, random_words(4096), 8320, shared=8328)


def tensor_copies():
    for kind in "load", "store":
        for swizzle in 0, 32, 64, 128:
            yield tensor_copy(kind, (50, 20), (max(swizzle, 16) // 4, 16), (32, 9), swizzle)
        yield tensor_copy(kind, (50, 20), (32, 8), (0, 0), 128, start=384)
        yield tensor_copy(kind, (100,), (64,), (48,), element=(0, 1))
        yield tensor_copy(kind, (6, 5, 7), (4, 2, 4), (4, 1, 5), element=(4, 8))
        yield tensor_copy(kind, (16, 3, 3, 3, 3), (16, 2, 1, 2, 4), (8, 2, 1, 0, 1), 32, element=(1, 2))
    yield tensor_copy("load", (50, 20), (16, 16), (-4, -3), 64)
    for element in (6, 2), (7, 4), (9, 8), (10, 2), (11, 4):
        yield tensor_copy("load", (20, 20), (16, 8), (8, 16), element=element, fill=1)
    for kind in "add", "min", "xor", "inc":
        yield tensor_copy(kind, (50, 20), (16, 16), (40, 9), 64)
    for kind, element in ("add", (6, 2)), ("add", (7, 4)), ("add", (10, 2)), ("max", (6, 2)), ("max", (3, 4)):
        yield tensor_copy(kind, (64, 20), (16, 16), (8, 2), element=element)
    yield tensor_copy("load", (50, 20), (8, 15), (8, 9), steps=(1, 2))
    yield tensor_copy("store", (50, 20), (8, 16), (8, 3), 64)
    yield tensor_copy("load", (50, 20), (8, 16), (8, 3), 128)


def other_copies():
    body = (
        copy(1024, 32, True, 512) + "mad.lo.u32 %r0, %t, 16, %s; mad.wide.u32 %d0, %t, 16, %in; rem.u32 %r1, %t, 17;\n"
    )
    body += "cp.async.cg.shared.global [%r0], [%d0], 16, %r1; setp.lt.u32 %p0, %t, 9;\n"
    body += "cp.async.ca.shared.global [%r0+512], [%d0+8], 8, %p0; cp.async.wait_all;\n"
    yield Case("cp.async", body + copy(1024, 32, False), random_words(512), 1024, shared=1024)

    cluster_barrier = "barrier.cluster.arrive; barrier.cluster.wait;\n"
    start = (
        "setp.eq.u32 %p0, %t, 0; mov.u32 %r1, %cluster_ctarank; xor.b32 %r2, %r1, 1; "
        "mad.wide.u32 %out, %b, 1024, %out;\n"
    )
    start += (
        "mad.wide.u32 %in, %b, 1024, %in; @%p0 mbarrier.init.shared.b64 [%s+1024], 1;\n"
        + copy(1024, 32, True)
        + cluster_barrier
    )
    start += "mapa.shared::cluster.u32 %r3, %s, %r2; mad.lo.u32 %r4, %t, 4, %r3;\n"
    expect = "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+1024], 128;\n"
    bulk, signal = "cp.async.bulk.shared::cluster", "mbarrier::complete_tx::bytes"
    middles = {
        "addresses in a cluster": "st.shared.v2.b32 [%s], {%s, %r3};\n",
        "st.shared::cluster": "st.shared::cluster.b32 [%r4], %b; atom.shared::cluster.add.u32 %r5, [%r3+512], %t;\n",
        "st.async": expect + f"st.async.weak.shared::cluster.{signal}.b32 [%r4], %t, [%r3+1024];\n" + wait("%s+1024"),
        "bulk copy between blocks": expect
        + f"@%p0 {bulk}.shared::cta.{signal} [%r3], [%s+256], 128, [%r3+1024];\n"
        + wait("%s+1024"),
        "multicast": expect + "setp.eq.and.u32 %p1, %r1, 1, %p0; mov.b16 %h0, 3;\n"
        f"@%p1 {bulk}.global.{signal}.multicast::cluster [%s], [%in+512], 128, [%s+1024], %h0;\n" + wait("%s+1024"),
    }
    for name, middle in middles.items():
        body = start + middle + cluster_barrier + copy(1024, 32, False)
        yield Case(name, body, random_words(1024), 4096, blocks=4, shared=1032, cluster=2)


FAMILIES = [exchanges, matrix_moves, warp_products, warpgroup_products, other_copies, tensor_copies]
