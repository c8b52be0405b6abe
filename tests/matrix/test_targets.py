"""Targets as people write them."""

import pytest

from tvm_harness.core.errors import UsageError
from tvm_harness.matrix.target_syntax import parse_target, split_targets


@pytest.mark.parametrize(
    ("text", "config"),
    [
        ("llvm", "llvm"),
        ("llvm -target=aarch64-linux-gnu", {"kind": "llvm", "mtriple": "aarch64-linux-gnu"}),
        (
            "llvm -mattr=+neon,+fp16 -num-cores 4 --system-lib",
            {"kind": "llvm", "mattr": ["+neon", "+fp16"], "num-cores": 4},
        ),
        (
            "cuda -arch=sm_80 -libs=cudnn,cublas",
            {"kind": "cuda", "arch": "sm_80", "libs": ["cudnn", "cublas"]},
        ),
        ('{"kind": "llvm", "mcpu": "znver3"}', {"kind": "llvm", "mcpu": "znver3"}),
    ],
)
def test_targets_as_people_write_them(text, config):
    assert split_targets(f"{text},cuda") == [text, "cuda"]
    assert parse_target(text).config == config


@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("lvm", "did you mean 'llvm'"),
        ("nvidia/jetson-nan", "did you mean 'nvidia/jetson-nano'"),
        ("llvm -mcpu=skylak", "did you mean 'skylake'"),
        ("llvm -mcpus=skylake", "did you mean 'mcpu'"),
        ("llvm -mtriple=nonsense", "cannot generate code"),
        ("vulkan", "no code generator for vulkan"),
        ("llvm -mtriple=riscv64-linux-gnu", "--compile-only"),
        ('{"kind": "llvm"', "not valid JSON"),
    ],
)
def test_a_target_that_cannot_work_stops_the_run(lab, target, advice):
    lab.model("relu")
    with pytest.raises(UsageError, match=advice):
        lab.run(target=[target])


def test_an_old_style_target_runs(lab):
    lab.model("relu")
    result = lab.run(target=["llvm -mcpu=generic"])
    assert result.id == "relu-llvm-generic-O0"
    assert result.outcome == "pass"


@pytest.mark.parametrize(
    ("text", "reason"),
    [(" ", "is empty"), ('{"mcpu": "x"}', 'needs a "kind"'), ("llvm haswell", "-option=value")],
)
def test_an_incomplete_target_is_refused(text, reason):
    with pytest.raises(UsageError, match=reason):
        parse_target(text)


def test_a_host_is_a_target_too():
    host = parse_target("cuda -host='llvm -mcpu=haswell'").config["host"]
    assert host == {"kind": "llvm", "mcpu": "haswell"}


def test_native_after_a_list_of_features_is_a_target_of_its_own():
    assert split_targets("llvm -mattr=+avx2,+fma,native") == ["llvm -mattr=+avx2,+fma", "native"]


def test_an_option_that_is_dropped_is_named(lab):
    lab.model("m")
    result = lab.run(target=["llvm --system-lib"])
    assert result.outcome == "pass"
    assert "the target's option -system-lib was dropped" in result.warnings[0]
