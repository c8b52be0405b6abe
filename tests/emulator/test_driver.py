"""The emulated driver enforces a GPU's limits, and reports errors that a GPU ignores."""

import subprocess

import pytest

from tests.helpers.gpu import kernel, launch
from tests.helpers.tools import needs_nvcc

OWN_PLACE = "mad.wide.u32 %x1, %t, 4, %in; mad.wide.u32 %x2, %t, 4, %out;"
COPY = kernel(f"{OWN_PLACE} ld.global.u32 %r1, [%x1]; st.global.u32 [%x2], %r1;")
NOTHING = kernel("")


def reports_in(ran):
    return [f"{report.kind.value} {report.kernel}: {report.text}" for report in ran.reports]


def reversal(barrier, space="shared"):
    start = {"shared": ".shared .b32 s[64]; mov.u64 %x3, s;", "global": "mov.u64 %x3, %in;"}[space]
    return kernel(f"""{OWN_PLACE} {start}
        mad.wide.u32 %x4, %t, 4, %x3; st.{space}.u32 [%x4], %t; {barrier}
        mad.wide.s32 %x4, %t, -4, %x3; ld.{space}.u32 %r1, [%x4+252]; st.global.u32 [%x2], %r1;""")


def test_an_overrun_is_reported_and_the_kernel_continues():
    written = launch(COPY, range(8), count=6, block=(8, 1, 1))
    assert written.error == ""
    assert written.output.tolist() == list(range(6))
    assert reports_in(written) == [
        "overrun k: it writes 4 bytes at offset 24 of a tensor of 24 bytes, "
        "in block (0,0,0), thread (6,0,0)"
    ]
    read = launch(COPY, range(3), count=4, block=(4, 1, 1))
    assert "reads 4 bytes at offset 12" in reports_in(read)[0]
    assert read.output[3] == 0x55555555


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("ld.global.u32 %r1, [%in+-4];", "offset -4 of a tensor"),
        ("ld.global.v2.u32 {%r1, %r2}, [%in];", "8 bytes at offset 0 of a tensor of 4 bytes"),
        (".shared .b32 s[2]; st.shared.u32 [s+8], 1;", "a shared array of 8 bytes"),
        (".local .b32 a[2]; ld.local.u32 %r1, [a+8];", "a local array of 8 bytes"),
        ("red.global.add.u32 [%out+4], 1;", "changes 4 bytes at offset 4"),
    ],
)
def test_every_kind_of_memory_has_its_bounds(body, what):
    (report,) = reports_in(launch(kernel(body)))
    assert report.startswith("overrun k")
    assert what in report


@pytest.mark.parametrize(
    "body",
    [
        "st.global.u32 [%out+1073741824], 1;",
        "ld.global.u32 %r1, [%in+-4194304];",
        ".shared .b32 s[2]; st.shared.u32 [s+4096], 1;",
        ".shared .b32 s[32]; st.shared.u32 [s+128], 1;",
        ".local .b32 a[2]; st.local.u32 [a+1048576], 1;",
    ],
)
def test_an_access_outside_mapped_memory_is_an_error(body):
    assert launch(kernel(body)).error == "ILLEGAL_ADDRESS"


@pytest.mark.parametrize("space", ["shared", "global"])
def test_a_missing_barrier_is_a_race(space):
    sizes = {"given": [99] * 64, "count": 64, "block": (64, 1, 1)}
    right = launch(reversal("bar.sync 0;", space), **sizes)
    assert right.output.tolist() == list(range(63, -1, -1))
    assert right.reports == []
    (report,) = reports_in(launch(reversal("", space), **sizes))
    assert report.startswith("race k")


def test_blocks_race_unless_they_write_the_same_value_or_use_atomics():
    def reports_of(store):
        return reports_in(launch(kernel(f"mov.u32 %r1, %ctaid.x; {store}"), grid=(2, 1, 1)))

    assert reports_of("st.global.u32 [%out], %r1;")[0].startswith("race k: it writes offset 0")
    assert reports_of("st.global.u32 [%out], 7;") == []
    assert reports_of("red.global.add.u32 [%out], %r1;") == []


def test_the_lanes_of_a_warp_keep_step():
    body = f"""{OWN_PLACE} .shared .b32 s[33]; mov.u32 %r2, s; mad.lo.u32 %r2, %t, 4, %r2;
        st.shared.u32 [%r2+4], %t; ld.shared.u32 %r1, [%r2]; st.shared.u32 [%r2+4], %r1;
        ld.shared.u32 %r1, [%r2]; st.global.u32 [%x2], %r1;"""
    ran = launch(kernel(body), count=32, block=(32, 1, 1))
    assert ran.output[2:].tolist() == list(range(30))
    assert ran.reports == []


@pytest.mark.parametrize(
    ("image", "how", "what"),
    [
        (NOTHING, {"block": (1025, 1, 1)}, "1025 threads in a block, and the limit is 1024"),
        (NOTHING, {"block": (64, 32, 1)}, "2048 threads in a block"),
        (NOTHING, {"block": (1, 1, 65)}, "65 threads along z"),
        (kernel("", limits=".maxntid 32, 2, 1"), {"block": (65, 1, 1)}, "the limit is 64"),
        (NOTHING, {"grid": (2**31, 1, 1)}, "blocks along x"),
        (NOTHING, {"grid": (1, 65536, 1)}, "65536 blocks along y"),
        (NOTHING, {"grid": (1, 1, 65536)}, "65536 blocks along z"),
        (NOTHING, {"grid": (0, 1, 1)}, "no threads"),
        (NOTHING, {"shared": 49153}, "49153 bytes of shared memory, and the limit is 49152"),
        (kernel(".shared .b8 s[4];"), {"shared": 49150}, "49154 bytes of shared memory"),
        (NOTHING, {"ask": 170_000}, "the limit is 166912"),
        (NOTHING.replace("sm_80", "sm_86"), {"ask": 120_000}, "the limit is 101376"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 70 else "",
)
def test_a_launch_that_exceeds_a_limit_is_rejected(image, how, what):
    ran = launch(image, **how)
    assert ran.error == "INVALID_VALUE"
    assert what in reports_in(ran)[0]


def test_a_launch_at_the_limits_is_taken():
    for how in (
        {"block": (16, 1, 64)},
        {"grid": (1, 65535, 1)},
        {"ask": 160_000, "shared": 160_000},
    ):
        assert launch(NOTHING, **how).error == ""


@needs_nvcc
def test_a_block_may_not_need_more_registers_than_there_are(tmp_path):
    (tmp_path / "k.cu").write_text("""
        extern "C" __global__ void k(volatile int *in, int *out) {
          int kept[100];
          _Pragma("unroll") for (int i = 0; i < 100; i++) kept[i] = *in;
          _Pragma("unroll") for (int i = 0; i < 100; i++) *in = kept[99 - i];
        }""")
    subprocess.run(["nvcc", "-cubin", "-lineinfo", "-arch=sm_80", "k.cu"], cwd=tmp_path, check=True)
    image = (tmp_path / "k.cubin").read_bytes()
    assert launch(image, block=(256, 1, 1)).error == ""
    assert launch(image, block=(1024, 1, 1)).error == "LAUNCH_OUT_OF_RESOURCES"


@pytest.mark.parametrize(
    ("body", "how", "error", "what"),
    [
        ("ld.global.u32 %r1, [%in];", {"host": True}, "ILLEGAL_ADDRESS", "not the GPU's"),
        ("mov.u64 %x1, 0; st.u32 [%x1], 1;", {}, "ILLEGAL_ADDRESS", "not the GPU's"),
        ("ld.global.u32 %r1, [%in+2];", {"given": [0, 0]}, "MISALIGNED_ADDRESS", "offset 2"),
        ("trap;", {}, "LAUNCH_FAILED", "it traps"),
        (
            "setp.eq.u32 %p1, %t, 0; @%p1 bar.sync 0; bar.warp.sync -1;",
            {"block": (32, 1, 1)},
            "LAUNCH_FAILED",
            "waits for ever",
        ),
    ],
)
def test_what_a_gpu_stops_at_is_an_error(body, how, error, what):
    ran = launch(kernel(body), **how)
    assert ran.error == error
    assert what in reports_in(ran)[0]


def staged_reversal(waiting):
    """Each thread copies two words in two groups, and then reads another warp's first word."""
    return kernel(f"""{OWN_PLACE} .shared .b32 s[128]; mov.u32 %r2, s; mad.lo.u32 %r3, %t, 4, %r2;
        cp.async.ca.shared.global [%r3], [%x1], 4; cp.async.commit_group;
        cp.async.ca.shared.global [%r3+256], [%x1], 4; cp.async.commit_group; {waiting}
        mad.lo.s32 %r3, %t, -4, %r2; ld.shared.u32 %r1, [%r3+252]; st.global.u32 [%x2], %r1;""")


def test_an_asynchronous_copy_can_be_read_after_its_wait_and_a_barrier():
    image = staged_reversal("cp.async.wait_group 1; bar.sync 0;")
    ran = launch(image, range(64), count=64, block=(64, 1, 1))
    assert ran.output.tolist() == list(range(63, -1, -1))
    assert ran.reports == []


@pytest.mark.parametrize(
    "waiting",
    ["bar.sync 0;", "cp.async.wait_group 2; bar.sync 0;", "bar.sync 0; cp.async.wait_group 0;"],
)
def test_a_read_before_the_wait_is_a_race_and_gets_garbage(waiting):
    ran = launch(staged_reversal(waiting), range(64), count=64, block=(64, 1, 1))
    assert "before the wait for an asynchronous copy" in reports_in(ran)[0]
    assert ran.output[0] == 0x55555555
