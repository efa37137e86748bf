"""Divergence, calls, address spaces, and blocks that wait for each other."""

import numpy as np
import pytest

from tegula.simulator import TrapError
from tests.simulator.harness import run

STORE = "mov.u32 %r9, %ntid.x; mad.lo.u32 %r9, %b, %r9, %t; mad.wide.u32 %d9, %r9, 4, %out; st.global.b32 [%d9], %r0;"


def collatz_steps(n):
    return 0 if n == 1 else 1 + collatz_steps(3 * n + 1 if n % 2 else n // 2)


@pytest.mark.parametrize(("threads", "blocks"), [(32, 1), (45, 3), (256, 10)])
def test_threads_take_their_own_paths(threads, blocks):
    body = f"""
        mov.b32 %r0, 0; add.u32 %r1, %t, %b; add.u32 %r1, %r1, 1;
        again: setp.eq.u32 %p0, %r1, 1; @%p0 bra done;
        add.u32 %r0, %r0, 1; and.b32 %r2, %r1, 1; setp.eq.u32 %p0, %r2, 0; @!%p0 bra odd;
        shr.u32 %r1, %r1, 1; bra again;
        done: {STORE} ret;
        odd: mad.lo.u32 %r1, %r1, 3, 1; bra again;
    """
    expected = [collatz_steps(thread + block + 1) for block in range(blocks) for thread in range(threads)]
    assert run(body, out=4 * threads * blocks, threads=threads, blocks=blocks).tolist() == expected


@pytest.mark.parametrize("meeting", ["bar.sync 0;", "bar.warp.sync -1;", ""])
def test_a_warp_meets_again_although_its_slow_path_comes_last(meeting):
    body = f"""
        mov.b32 %r1, %t; setp.ge.u32 %p0, %t, 50; @%p0 bra slow;
        back: {meeting} shfl.sync.bfly.b32 %r0, %r1, 31, 31, -1; {STORE} ret;
        slow: mul.lo.u32 %r1, %t, 10; bra back;
    """
    assert run(body, out=256, threads=64).tolist() == [(t ^ 31) * (10 if t ^ 31 >= 50 else 1) for t in range(64)]


def test_barriers_do_not_wait_for_threads_that_left():
    body = f"setp.ge.u32 %p0, %t, 40; @%p0 bra leave; bar.sync 0; bar.red.popc.u32 %r0, 0, !%p0; {STORE} leave: ret;"
    assert run(body, out=512, threads=128).tolist() == [40] * 40 + [0] * 88


def test_named_barriers_pass_data_from_producer_to_consumer():
    body = f"""
        mov.b32 %r0, 0; mov.b32 %r1, 0; and.b32 %r2, %t, 31; mad.lo.u32 %r2, %r2, 4, %s; setp.lt.u32 %p0, %t, 32;
        again: @%p0 bra consume;
        mul.lo.u32 %r3, %r1, %t; st.shared.b32 [%r2], %r3; bar.arrive 1, 64; bar.sync 2, 64; bra next;
        consume: bar.sync 1, 64; ld.shared.b32 %r3, [%r2]; add.u32 %r0, %r0, %r3; bar.arrive 2, 64;
        next: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 5; @%p1 bra again; {STORE}
    """
    assert run(body, out=512, threads=64, blocks=2).tolist() == ([10 * t for t in range(32, 64)] + [0] * 32) * 2


def test_indexed_branch():
    body = f"""
        table: .branchtargets zero, one, two;
        mov.b32 %r0, 0; rem.u32 %r1, %t, 3; brx.idx %r1, table;
        two: add.u32 %r0, %r0, 10;
        one: add.u32 %r0, %r0, 1;
        zero: {STORE}
    """
    assert run(body, out=128).tolist() == [(0, 1, 11)[t % 3] for t in range(32)]


def test_scopes_have_their_own_names():
    count = (
        "{ .reg .b32 %t; .reg .pred more; mov.b32 %t, 0; L: add.u32 %t, %t, 1; setp.lt.u32 more, %t, 4; @more bra L;"
    )
    body = f"mov.b32 %r0, %t; {count} add.u32 %r0, %r0, %t; }} {count} mul.lo.u32 %r0, %r0, %t; }} {STORE}"
    assert run(body, out=128).tolist() == [(t + 4) * 4 for t in range(32)]


def test_calls_pass_parameters_and_may_return_early():
    functions = """
        .func (.reg .b32 twice) double(.reg .b32 x) { add.u32 twice, x, x; ret; }
        .func (.param .b32 result) clip(.param .b32 value) {
            .reg .b32 x; .reg .pred small;
            ld.param.b32 x, [value]; st.param.b32 [result], x; setp.lt.u32 small, x, 10; @small ret;
            call (x), double, (x); st.param.b32 [result], x;
        }
    """
    body = f"""
        setp.lt.u32 %p0, %t, 20; mov.b32 %r0, 0;
        {{ .param .b32 a; .param .b32 r; st.param.b32 [a], %t; @%p0 call (r), clip, (a); @%p0 ld.param.b32 %r0, [r]; }}
        {STORE}
    """
    assert run(body, out=128, before=functions).tolist() == [*range(10), *range(20, 40, 2), *[0] * 12]


def test_generic_addresses_reach_every_space():
    body = f"""
        .local .align 8 .b8 stack[16]; .shared .align 4 .b32 fixed[32];
        mov.u64 %d0, fixed; cvta.shared.u64 %d0, %d0; mad.wide.u32 %d0, %t, 4, %d0; st.b32 [%d0], %t;
        cvta.local.u64 %d1, stack; st.local.v2.b32 [stack+8], {{7, 8}}; add.u64 %d1, %d1, 12;
        mov.u64 %d2, table+4; cvta.global.u64 %d2, %d2;
        rem.u32 %r1, %t, 3; setp.eq.u32 %p0, %r1, 1; @%p0 mov.b64 %d0, %d1; setp.eq.u32 %p0, %r1, 2;
        @%p0 mov.b64 %d0, %d2;
        ld.b32 %r0, [%d0]; isspacep.shared %p0, %d0; @%p0 add.u32 %r0, %r0, 100; {STORE}
    """
    found = run(body, out=128, before=".global .u32 table[2] = {5, 6};")
    assert found.tolist() == [(100 + t, 8, 6)[t % 3] for t in range(32)]


def test_narrow_loads_extend_by_their_type():
    body = "ld.global.s8 %r0, [%in]; ld.global.u8 %r1, [%in]; ld.global.s16 %d0, [%in];"
    body += "st.global.v2.b32 [%out], {%r0, %r1}; st.global.b64 [%out+8], %d0; st.global.b8 [%out+16], %r0;"
    assert run(body, b"\xfe\x80", out=20).view(np.int32).tolist() == [-2, 254, -32514, -1, 254]


def test_atomics_on_one_address_take_turns():
    body = f"rem.u32 %r1, %t, 3; mad.wide.u32 %d0, %r1, 4, %in; atom.global.add.u32 %r0, [%d0], 1; {STORE}"
    tickets = run(body, out=4 * 96 * 30, threads=96, blocks=30).reshape(-1, 3)
    np.testing.assert_array_equal(np.sort(tickets, axis=0).T, [np.arange(960)] * 3)


def test_blocks_wait_for_blocks_that_have_not_started():
    body = f"""
        setp.ne.u32 %p0, %t, 0; @%p0 bra wait; red.release.gpu.global.add.u32 [%in], 1;
        spin: ld.acquire.gpu.global.b32 %r0, [%in]; setp.lt.u32 %p1, %r0, 12; @%p1 bra spin;
        wait: bar.sync 0; ld.global.b32 %r0, [%in]; {STORE}
    """
    assert set(run(body, out=4 * 512 * 12, threads=512, blocks=12).tolist()) == {12}


def test_lanes_of_one_warp_share_a_lock():
    body = """
        spin: atom.global.cas.b32 %r1, [%in], 0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra spin;
        ld.global.b32 %r0, [%out]; add.u32 %r0, %r0, %t; st.global.b32 [%out], %r0; atom.global.exch.b32 %r1, [%in], 0;
    """
    assert run(body, out=4, threads=64, blocks=2).tolist() == [2 * sum(range(64))]


def test_long_loop_is_no_deadlock():
    body = f"mov.b32 %r0, 0; again: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 30000; @%p0 bra again; {STORE}"
    assert set(run(body, out=128).tolist()) == {30000}


def c_string(name, text):
    return f".global .b8 {name}[{len(text) + 1}] = {{{', '.join(map(str, text.encode()))}}};\n"


def test_printf(capsys):
    before = ".extern .func (.param .b32 n) vprintf(.param .b64 format, .param .b64 buffer);\n"
    before += c_string("format", "%2d%% %.2f %s %llx %hhu\n") + c_string("word", "of")
    body = """
        .local .align 8 .b8 buffer[40];
        neg.s32 %r0, %t; cvt.rn.f64.u32 %d0, %t; mov.u64 %d1, word; mov.u64 %d2, format; cvta.local.u64 %d3, buffer;
        st.local.b32 [buffer], %r0; st.local.f64 [buffer+8], %d0; st.local.v2.b64 [buffer+16], {%d1, -1};
        st.local.b32 [buffer+32], %r0;
        { .param .b64 a; .param .b64 b; .param .b32 n; st.param.b64 [a], %d2; st.param.b64 [b], %d3;
        call (n), vprintf, (a, b); }
    """
    run(body, threads=2, before=before)
    assert capsys.readouterr().out == " 0% 0.00 of ffffffffffffffff 0\n-1% 1.00 of ffffffffffffffff 255\n"


def test_failed_assertion_and_trap():
    before = c_string("message", "too big") + c_string("file", "user.py")
    with pytest.raises(TrapError, match=r"user\.py:7: assertion failed in thread 3 of block \(0, 0, 0\): too big"):
        run("setp.gt.u32 %p0, %t, 2; @%p0 call __assertfail, (message, file, 7, file, 1);", before=before)
    with pytest.raises(TrapError, match=r"thread 0 of block \(2, 0, 0\)"):
        run("setp.eq.u32 %p0, %b, 2; @%p0 trap;", blocks=4)
