"""Describes a build's inputs, outputs and hardware, for the loaders of its export."""

import re
from pathlib import Path

from tvm_harness.core.description import FORMAT, Description, Interface, RequiredHardware
from tvm_harness.core.errors import InfrastructureError
from tvm_harness.steps.failures import Stop, step
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation
from tvm_harness.wire.cpu_features import CPU_FEATURES
from tvm_harness.workers.compiler.toolchain import machine_of
from tvm_harness.workers.reference.jobs import DescribeInterface

_DLPACK_DEVICES = {
    "cpu": 1,
    "cuda": 2,
    "opencl": 4,
    "vulkan": 7,
    "metal": 8,
    "rocm": 10,
    "webgpu": 15,
}


def interface_of(session: Session, passed: Variation) -> Interface:
    model = passed.model
    job = DescribeInterface(model.bound, model.input_sets[0].expected)

    def describe(_: Path) -> Interface:
        with session.log_for(passed.case) as log, session.reference_worker(log) as worker:
            return worker.call(job)

    key = (session.onnx.versions, model.original.digest, job)
    entry = step(lambda: session.cache.get("interfaces", key, Interface, describe))()
    if isinstance(entry, Stop):
        raise InfrastructureError(entry.failure.message)
    return entry.value


def description_of(session: Session, best: Variation, library: str) -> Description:
    assert best.seen.build is not None
    interface, target = interface_of(session, best), session.target_of(best.case)
    machine, device = machine_of(target.triple), target.backend.device
    flags = CPU_FEATURES.get(machine, {})
    capability = re.fullmatch(r"sm_(\d+)(\d)\w?", best.seen.arch)
    return Description(
        format=FORMAT,
        library=library,
        inputs=interface.inputs,
        outputs=interface.outputs,
        conditions=interface.conditions,
        sizes_depend_on_values=interface.sizes_depend_on_values,
        hardware=RequiredHardware(
            machine=machine,
            cpu_flags=tuple(flags[name] for name in target.cpu_features if name in flags),
            device=device,
            device_type=_DLPACK_DEVICES[device],
            compute_capability=tuple(map(int, capability.groups())) if capability else (),
        ),
        runtime_functions=best.seen.build.info.needs,
        built_with={
            **session.tvm.versions,
            "target": target.config,
            "opt_level": best.case.level.short,
            "prepare": best.case.prepare,
        },
    )
