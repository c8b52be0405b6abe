"""Each instruction of the emulator, on values for which the PTX manual defines its result."""

import re
import struct
import subprocess

import numpy as np
import pytest

from tests.helpers.gpu import kernel, launch
from tests.helpers.tools import needs_nvcc
from tvm_harness.emulator.instructions.table import NAMES

INF, NAN, ALL = float("inf"), float("nan"), 2**32 - 1
# The letter of each register tells its type: h, r and x are 16, 32 and 64 bits, f and d are floats.
# The result is in the register numbered 0, and the other operands are set from the values.
ONE_THREAD = [
    ("add.s32 r0, r1, r2", (2**31 - 1, 1), 2**31),
    ("add.sat.s32 r0, r1, r2", (2**31 - 1, 1), 2**31 - 1),
    ("sub.sat.s32 r0, r1, r2", (-(2**31), 1), 2**31),
    ("sub.u16 h0, h1, h2", (1, 2), 0xFFFF),
    ("add.cc.u32 r3, r1, r2; addc.u32 r0, r2, r2", (ALL, 1), 3),
    ("sub.cc.u32 r3, r1, r2; subc.u32 r0, r2, 0", (0, 5), 4),
    ("mad.lo.cc.u32 r3, r1, r1, r1; madc.hi.u32 r0, r1, r1, 0", (ALL,), ALL),
    ("mul.lo.s32 r0, r1, r2", (-3, 7), -21),
    ("mul.hi.s32 r0, r1, r2", (-(2**31), 4), -2),
    ("mul.hi.u32 r0, r1, r2", (2**31, 4), 2),
    ("mul.hi.u64 x0, x1, x2", (-1, -1), -2),
    ("mul.hi.s64 x0, x1, x2", (-(2**63), 2), -1),
    ("mul.wide.s32 x0, r1, r2", (-(2**31), 2), -(2**32)),
    ("mul.wide.u16 r0, h1, h2", (0xFFFF, 0xFFFF), 0xFFFE0001),
    ("mad.lo.s32 r0, r1, r2, r3", (3, -4, 5), -7),
    ("mad.wide.u32 x0, r1, r2, x3", (2**31, 4, 1), 2**33 + 1),
    ("sad.s32 r0, r1, r2, r3", (-3, 4, 10), 17),
    ("div.s32 r0, r1, r2", (-7, 2), -3),
    ("div.s32 r0, r1, r2", (-(2**31), -1), 2**31),
    ("div.u32 r0, r1, r2", (ALL, ALL), 1),
    ("rem.s64 x0, x1, x2", (-7, 2), -1),
    ("rem.u32 r0, r1, r2", (7, ALL), 7),
    ("abs.s16 h0, h1", (-5,), 5),
    ("neg.s64 x0, x1", (5,), -5),
    ("min.s32 r0, r1, r2", (-1, 1), -1),
    ("min.u32 r0, r1, r2", (-1, 1), 1),
    ("max.s16 h0, h1, h2", (-1, 1), 1),
    ("popc.b64 r0, x1", (-1,), 64),
    ("clz.b32 r0, r1", (1,), 31),
    ("clz.b64 r0, x1", (0,), 64),
    ("bfind.u32 r0, r1", (0,), ALL),
    ("bfind.s32 r0, r1", (-9,), 3),
    ("bfind.shiftamt.u64 r0, x1", (2,), 62),
    ("brev.b32 r0, r1", (6,), 0x60000000),
    ("bfe.u32 r0, r1, r2, r3", (0xABCD, 4, 8), 0xBC),
    ("bfe.s32 r0, r1, r2, r3", (0xABCD, 4, 8), -0x44),
    ("bfe.s32 r0, r1, r2, r3", (2**31, 40, 8), -1),
    ("bfe.s32 r0, r1, r2, r3", (ALL, 0, 0), 0),
    ("bfi.b32 r0, r1, r2, r3, r4", (0xFFF5, 0xAAAA, 4, 4), 0xAA5A),
    ("dp4a.s32.u32 r0, r1, r2, r3", (0x01FF0203, 0xFF020304, 100), 100 + 12 + 6 - 2 + 255),
    ("dp2a.hi.s32.s32 r0, r1, r2, r3", (0xFFFE0003, 0xFF050000, 1), 1 + 15 + 2),
    ("and.b32 r0, r1, r2", (12, 10), 8),
    ("or.b16 h0, h1, h2", (12, 10), 14),
    ("xor.b64 x0, x1, x2", (12, 10), 6),
    ("not.b32 r0, r1", (1,), ALL - 1),
    ("not.pred p0, p1", (1,), 0),
    ("xor.pred p0, p1, p2", (1, 0), 1),
    ("cnot.b32 r0, r1", (0,), 1),
    ("lop3.b32 r0, r1, r2, r3, 0xE8", (0b1100, 0b1010, 0b0110), 0b1110),
    ("lop3.b32 r0, r1, r2, r3, 0x40", (0xF0, 0xCC, 0xAA), 0x40),
    ("shl.b32 r0, r1, r2", (1, 32), 0),
    ("shl.b64 x0, x1, r2", (1, 40), 2**40),
    ("shr.s32 r0, r1, r2", (-8, 99), -1),
    ("shr.s16 h0, h1, r2", (-8, 1), -4),
    ("shr.u32 r0, r1, r2", (-8, 28), 15),
    ("shf.l.wrap.b32 r0, r1, r2, r3", (0xA0000000, 1, 36), 0x1A),
    ("shf.r.clamp.b32 r0, r1, r2, r3", (7, 9, 36), 9),
    ("prmt.b32 r0, r1, r2, r3", (0x33221100, 0x88665544, 0xF041), 0xFF004411),
    ("setp.lt.s32 p0, r1, r2", (-1, 0), 1),
    ("setp.lo.u32 p0, r1, r2", (-1, 0), 0),
    ("setp.ne.f32 p0, f1, f2", (NAN, 1), 0),
    ("setp.neu.f32 p0, f1, f2", (NAN, 1), 1),
    ("setp.geu.f64 p0, d1, d2", (0, 1), 0),
    ("setp.nan.f32 p0, f1, f2", (0, NAN), 1),
    ("setp.gt.ftz.f32 p0, f1, f2", (1e-40, 0), 0),
    ("setp.eq.and.s32 p4|p0, r1, r2, !p3", (1, 2, 0), 1),
    ("setp.lt.f16 p0, h1, h2", (0xBC00, 0x3C00), 1),
    ("set.gt.u32.s32 r0, r1, r2", (2, 1), ALL),
    ("set.le.f32.f32 f0, f1, f2", (1, 1), 1.0),
    ("set.gt.f16x2.f16x2 r0, r1, r2", (0x40000000, 0x3C003C00), 0x3C000000),
    ("selp.f32 f0, f1, f2, p3", (1, 2, 0), 2.0),
    ("slct.u32.f32 r0, r1, r2, f3", (1, 2, -0.0), 1),
    ("testp.subnormal.f32 p0, f1", (1e-40,), 1),
    ("testp.infinite.f64 p0, d1", (-INF,), 1),
    ("copysign.f32 f0, f1, f2", (-1, 3), -3.0),
    ("add.rn.f32 f0, f1, f2", (1, 2**-24), 1.0),
    ("add.rp.f32 f0, f1, f2", (1, 2**-30), 1 + 2**-23),
    ("add.rz.f64 d0, d1, d2", (1, -(2**-60)), 1 - 2**-53),
    ("add.ftz.f32 f0, f1, f2", (-1e-40, -1e-40), -0.0),
    ("add.sat.f32 f0, f1, f2", (NAN, 1), 0.0),
    ("sub.f32 f0, f1, f2", (2**-126, 2**-127), 2**-127),
    ("mul.ftz.f32 f0, f1, f2", (2**-126, 0.5), 0.0),
    ("fma.rn.f32 f0, f1, f1, f2", (1 + 2**-12, -1), 2**-11 + 2**-24),
    ("fma.rm.f32 f0, f1, f1, f2", (2**-20, -1), -1.0),
    ("mad.rn.f64 d0, d1, d1, d2", (1 + 2**-30, -1), 2**-29 + 2**-60),
    ("div.rn.f32 f0, f1, f1", (41,), 1.0),
    ("div.approx.f32 f0, f1, f1", (41,), 1 - 2**-24),
    ("div.approx.f32 f0, f1, f1", (2**127,), 0.0),
    ("div.full.f32 f0, f1, f1", (2**127,), 1.0),
    ("abs.f32 f0, f1", (-0.0,), 0.0),
    ("neg.f64 d0, d1", (0,), -0.0),
    ("min.f32 f0, f1, f2", (NAN, 2), 2.0),
    ("min.f32 f0, f1, f2", (0, -0.0), -0.0),
    ("max.f64 d0, d1, d2", (3, NAN), 3.0),
    ("max.NaN.f32 f0, f1, f2", (3, NAN), NAN),
    ("rcp.rn.f64 d0, d1", (3,), 1 / 3),
    ("rcp.approx.ftz.f32 f0, f1", (-1e-40,), -INF),
    ("sqrt.rn.f32 f0, f1", (-0.0,), -0.0),
    ("sqrt.approx.f32 f0, f1", (-1,), NAN),
    ("rsqrt.approx.f32 f0, f1", (0.25,), 2.0),
    ("sin.approx.f32 f0, f1", (INF,), NAN),
    ("sin.approx.f32 f0, f1", (1,), 0.8414709848),
    ("cos.approx.f32 f0, f1", (0,), 1.0),
    ("lg2.approx.f32 f0, f1", (-2,), NAN),
    ("lg2.approx.f32 f0, f1", (8,), 3.0),
    ("ex2.approx.ftz.f32 f0, f1", (-130,), 0.0),
    ("ex2.approx.f32 f0, f1", (-130,), 2**-130),
    ("tanh.approx.f32 f0, f1", (-INF,), -1.0),
    ("add.f16 h0, h1, h2", (0x6800, 0x3C00), 0x6800),
    ("add.f16 h0, h1, h1", (0x7BFF,), 0x7C00),
    ("mul.f16 h0, h1, h2", (0x0400, 0x3800), 0x0200),
    ("fma.rn.f16x2 r0, r1, r1, r1", (0x40003C00,), 0x46004000),
    ("fma.rn.bf16 h0, h1, h1, h1", (0x4000,), 0x40C0),
    ("neg.f16x2 r0, r1", (0x3C00BC00,), 0xBC003C00),
    ("cvt.rn.f16.f32 h0, f1", (65519,), 0x7BFF),
    ("cvt.rn.f16.f32 h0, f1", (-65520,), 0xFC00),
    ("cvt.rz.f16.f32 h0, f1", (1e9,), 0x7BFF),
    ("cvt.rp.f16.f64 h0, d1", (1e-30,), 1),
    ("cvt.rn.bf16.f32 h0, f1", (1 + 3 * 2**-8,), 0x3F82),
    ("cvt.rn.f16x2.f32 r0, f1, f2", (1, 2), 0x3C004000),
    ("cvt.f32.f16 f0, h1", (0x8001,), -(2**-24)),
    ("cvt.rn.f16.s32 h0, r1", (2049,), 0x6800),
    ("cvt.rzi.s32.f32 r0, f1", (-2.9,), -2),
    ("cvt.rni.s32.f32 r0, f1", (2.5,), 2),
    ("cvt.rzi.s32.f32 r0, f1", (3e9,), 2**31 - 1),
    ("cvt.rzi.u32.f32 r0, f1", (-5,), 0),
    ("cvt.rzi.s32.f32 r0, f1", (NAN,), 0),
    ("cvt.rzi.s64.f32 x0, f1", (NAN,), 2**63),
    ("cvt.rzi.u64.f64 x0, d1", (1e30,), -1),
    ("cvt.rmi.f32.f32 f0, f1", (-0.5,), -1.0),
    ("cvt.rpi.ftz.f32.f32 f0, f1", (1e-40,), 0.0),
    ("cvt.sat.f32.f32 f0, f1", (7,), 1.0),
    ("cvt.rn.f32.s64 f0, x1", (2**24 + 1,), 2.0**24),
    ("cvt.rp.f32.u64 f0, x1", (2**60 + 1,), 2.0**60 + 2**37),
    ("cvt.rz.f32.f64 f0, d1", (1 - 2**-40,), 1 - 2**-24),
    ("cvt.s64.s8 x0, h1", (0x180,), -128),
    ("cvt.u16.u32 h0, r1", (0x12345,), 0x2345),
    ("cvt.sat.u8.s32 r0, r1", (300,), 255),
    ("mov.b32 r0, f1", (1,), 0x3F800000),
    ("mov.b64 x0, {r1, r2}", (1, 2), 2**33 + 1),
    ("mov.b64 {_, r0}, d1", (1,), 0x3FF00000),
    ("mov.f32 f0, 0fC0000000", (), -2.0),
    ("cvta.to.global.u64 x3, %in; ld.global.nc.s8 r0, [x3+1]", (), -2),
    ("ld.global.v2.u16 {h3, h0}, [%in]", (), 0x0403),
    ("ldu.global.u32 r0, [%in]", (), 0x0403FE01),
    ("st.global.v2.b8 [%in+6], {h1, h2}; membar.gl; ld.u32 r0, [%in+4]", (1, 2), 0x02010000),
    ("{.local .b32 a[2]; st.local.u32 [a+4], r1; fence.sc.gpu; ld.local.u32 r0, [a+4];}", (9,), 9),
    ("mov.u64 x3, table; ld.const.s16 r0, [x3+2]", (), -1),
    ("atom.global.add.u32 r3, [%in+4], r1; atom.exch.b32 r0, [%in+4], 0", (5,), 5),
    ("atom.cas.b32 r3, [%in+4], r1, r2; red.max.s32 [%in+4], -1; ld.u32 r0, [%in+4]", (0, 7), 7),
    ("red.global.dec.u32 [%in+4], r1; ld.u32 r0, [%in+4]", (6,), 6),
    ("mov.u32 r0, 1; @p1 bra past; mov.u32 r0, 2; past: @!p1 trap", (1,), 1),
    ("@p1 exit; mov.u32 r0, 2", (0,), 2),
    (
        "{.param .b32 a; .param .b32 b; st.param.b32 [a], r1; call (b), twice, (a);"
        "ld.param.b32 r0, [b];}",
        (21,),
        42,
    ),
]
BEFORE = """
.const .align 2 .b8 table[4] = {1, 0, 255, 255};
.func (.param .b32 result) twice(.param .b32 given)
{.reg .b32 %r<2>; ld.param.b32 %r1, [given]; add.s32 %r1, %r1, %r1;
st.param.b32 [result], %r1; ret;}
"""
LANES = np.arange(64)
# Two warps. %r1 is the thread's number, and %p1 whether that is a multiple of three.
IN_WARPS = [
    ("shfl.sync.down.b32 r0, r1, 2, 31, -1", np.where(LANES % 32 < 30, LANES + 2, LANES)),
    ("shfl.sync.up.b32 r0, r1, 1, 0x1800, -1", np.where(LANES % 8, LANES - 1, LANES)),
    ("shfl.sync.bfly.b32 r0, r1, 5, 31, -1", LANES ^ 5),
    ("shfl.sync.idx.b32 r0, r1, 3, 0x101F, -1", LANES // 16 * 16 + 3),
    ("shfl.sync.down.b32 r2|p2, r1, 16, 31, -1; selp.u32 r0, 1, 0, p2", LANES % 32 < 16),
    ("vote.sync.ballot.b32 r0, p1, -1", np.where(LANES < 32, 0x49249249, 0x92492492)),
    ("vote.sync.any.pred p2, p1, -1; selp.u32 r0, 1, 0, p2", LANES >= 0),
    ("vote.sync.all.pred p2, p1, -1; selp.u32 r0, 1, 0, p2", LANES < 0),
    (
        "mov.u32 r0, 0; @p1 activemask.b32 r0",
        np.where(LANES < 32, 0x49249249, 0x92492492) * (LANES % 3 == 0),
    ),
    ("bar.warp.sync -1; mov.u32 r0, %laneid", LANES % 32),
    *(
        (
            "{.shared .b32 s[64]; mov.u32 r2, s; mad.lo.u32 r3, r1, 4, r2; st.shared.u32 [r3], r1;"
            f"{barrier} 0; mad.lo.s32 r3, r1, -4, r2; ld.shared.u32 r0, [r3+252];}}",
            63 - LANES,
        )
        for barrier in ("bar.sync", "barrier.sync")
    ),
    (
        "{.shared .b32 s[64]; mov.u32 r2, s; mad.lo.u32 r3, r1, 4, r2; st.global.u32 [%in], 263;"
        "rem.u32 r4, r1, 2; mad.lo.u32 r4, r4, 3, 1; cp.async.ca.shared.global [r3], [%in], 4, r4;"
        "cp.async.wait_all; ld.shared.u32 r0, [r3];}",
        np.where(LANES % 2, 263, 7),
    ),
]
TYPES = {"h": "b16", "r": "b32", "x": "b64", "f": "f32", "d": "f64"}


def with_signs(text):
    ending = "" if text.endswith(";}") else ";"
    return re.sub(r"(?<![\w.%])([hrxfdp]\d+)\b", r"%\1", text) + ending


def bits_of(letter, value):
    if letter in "fd":
        return int.from_bytes(struct.pack(f">{letter}", value), "big")
    return value % 2 ** {"h": 16, "x": 64}.get(letter, 32)


def one_thread_each():
    steps = []
    for number, (text, values, _) in enumerate(ONE_THREAD):
        letters = {int(n): letter for letter, n in re.findall(r"(?<![\w.%])([hrxfdp])(\d)\b", text)}
        steps.append("st.global.u32 [%in+4], 0;")
        for place, value in enumerate(values, 1):
            letter, bits = letters[place], bits_of(letters[place], value)
            if letter == "p":
                steps.append(f"setp.ne.u32 %p{place}, {bits}, 0;")
            else:
                literal = {"f": f"0f{bits:08X}", "d": f"0d{bits:016X}"}.get(letter, bits)
                steps.append(f"mov.{TYPES[letter]} %{letter}{place}, {literal};")
        steps.append(with_signs(text))
        if (letter := letters[0]) == "p":
            steps.append("selp.u32 %r0, 1, 0, %p0;")
        letter = letter.replace("p", "r")
        steps.append(f"st.global.{TYPES[letter]} [%out+{8 * number}], %{letter}0;")
    return kernel("\n".join(steps), BEFORE)


def in_warps(text):
    start = "mov.u32 %r1, %t; rem.u32 %r2, %t, 3; setp.eq.u32 %p1, %r2, 0;"
    return kernel(f"{start}{with_signs(text)} mad.wide.u32 %x1, %t, 4, %out; st.u32 [%x1], %r0;")


def tile_product(factor, total):
    """A by rows and B by columns. The result is added to C, which is the output."""

    def registers(first, count):
        return "{" + ", ".join(f"%r{first + n}" for n in range(count)) + "}"

    words, offset = (8, 512) if factor == "f16" else (2, 256)
    a, b, c = registers(0, words), registers(8, words), registers(16, 4 if total == "f16" else 8)
    types = f"{total}.{total}" if factor == "f16" else f"{total}.{factor}.{factor}.{total}"
    return kernel(f"""
        wmma.load.a.sync.aligned.row.m16n16k16.global.{factor} {a}, [%in], 16;
        wmma.load.b.sync.aligned.col.m16n16k16.{factor} {b}, [%in+{offset}], 16;
        wmma.load.c.sync.aligned.row.m16n16k16.{total} {c}, [%out], 16;
        wmma.mma.sync.aligned.row.col.m16n16k16.{types} {c}, {a}, {b}, {c};
        wmma.mma.sync.aligned.row.col.m16n16k16.{types} {c}, {a}, {b}, {c};
        wmma.store.d.sync.aligned.row.m16n16k16.{total} [%out], {c}, 16;""")


DEPENDENT = kernel("griddepcontrol.wait; griddepcontrol.launch_dependents;").replace(
    "sm_80", "sm_90"
)
TILES = [("f16", "f32"), ("f16", "f16"), ("s8", "s32")]
DTYPES = {"f16": "float16", "f32": "float32", "s8": "int8", "s32": "int32"}


@pytest.fixture(scope="module")
def results():
    ran = launch(one_thread_each(), [0x0403FE01], len(ONE_THREAD), "uint64")
    assert ran.error == ""
    assert ran.reports == []
    return ran.output


@pytest.mark.parametrize(
    "number", range(len(ONE_THREAD)), ids=[case[0][:40] for case in ONE_THREAD]
)
def test_an_instruction_of_one_thread(results, number):
    text, _, expected = ONE_THREAD[number]
    letter, found = re.search(r"(?<![\w.%])([hrxfdp])0\b", text)[1], results[number : number + 1]
    if expected != expected:
        assert np.isnan(found.view("float32" if letter == "f" else "float64")[0])
    else:
        assert hex(found[0]) == hex(bits_of(letter, expected))


@pytest.mark.parametrize(("text", "expected"), IN_WARPS, ids=[case[0][:40] for case in IN_WARPS])
def test_an_instruction_of_a_warp_or_a_block(text, expected):
    ran = launch(in_warps(text), count=64, block=(64, 1, 1))
    assert ran.error == ""
    assert ran.reports == []
    assert ran.output.tolist() == expected.astype("uint32").tolist()


@pytest.mark.parametrize(("factor", "total"), TILES)
def test_tensor_cores(factor, total):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 16, 16))
    given = np.stack([a, b]).astype(DTYPES[factor]).view("uint32")
    count = 64 * np.dtype(DTYPES[total]).itemsize
    ran = launch(tile_product(factor, total), given, count, block=(32, 1, 1))
    assert ran.error == ""
    assert ran.reports == []
    assert ran.output.view(DTYPES[total]).tolist() == (2 * a @ b.T).ravel().tolist()


@pytest.mark.parametrize(("other", "expected"), [("add.ftz.f32", 0), ("add.f32", 2)])
def test_a_kernel_flushes_subnormals_only_where_it_says_so(other, expected):
    body = f"""ld.global.f32 %f1, [%in]; mul.ftz.f32 %f2, %f1, 0f7E000000; {other} %f3, %f1, %f1;
        st.global.v2.f32 [%out], {{%f2, %f3}};"""
    assert launch(kernel(body), [1], count=2).output.tolist() == [0, expected]


def all_the_ptx():
    in_blocks = [in_warps(text) for text, _ in IN_WARPS]
    return [one_thread_each(), *in_blocks, DEPENDENT, *(tile_product(*types) for types in TILES)]


def test_no_instruction_is_left_untested():
    assert NAMES - set(re.findall(r"\w+", "".join(all_the_ptx()))) == set()


@needs_nvcc
def test_nvidias_assembler_takes_the_ptx_of_these_tests(tmp_path):
    for text in all_the_ptx():
        (tmp_path / "k.ptx").write_text(text)
        command = ["nvcc", "-cubin", "-arch=sm_90", "k.ptx"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "text", ["match.any.sync.b32 r0, r1, -1", "prmt.b32.f4e r0, r1, r1, r1", "mov.u32 r0, %clock"]
)
def test_an_instruction_a_modifier_or_an_operand_that_it_lacks_is_named(text):
    ran = launch(in_warps(text))
    assert ran.error == "NOT_SUPPORTED"
    assert [(r.kind.value, r.kernel, r.text) for r in ran.reports] == [
        ("lack", "k", f"the instruction {text.split()[0]}")
    ]
    assert launch(in_warps(f"@!p1 {text}")).error == ""
