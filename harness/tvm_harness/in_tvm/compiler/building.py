"""Lowers a model at a level, and exports it as a library."""

import mmap
import re
import resource
import time
from collections.abc import Sequence
from dataclasses import dataclass

import tvm
import tvm_ffi
from tvm import IRModule, relax, tirx
from tvm.target import Target
from tvm.tirx import PrimFunc

from tvm_harness.in_tvm.backends import device_code
from tvm_harness.in_tvm.compiler import exporting
from tvm_harness.in_tvm.compiler.broadcasts import explaining
from tvm_harness.in_tvm.compiler.fingerprints import fingerprint_of
from tvm_harness.in_tvm.compiler.importing import import_model
from tvm_harness.in_tvm.compiler.kernel_calls import called_kernels, scheduled_kernels
from tvm_harness.in_tvm.compiler.pipeline import generate, lower, optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.fast.blocks import nodes_in
from tvm_harness.in_tvm.runtime.threads import may_use_threads
from tvm_harness.wire import jobs
from tvm_harness.wire.build_options import CUDA_GRAPH
from tvm_harness.wire.build_spec import (
    APPLY_DATABASE,
    SCHEDULE_KERNELS,
    WITHOUT_GRAPHS,
    BoundModel,
    Offloaded,
)
from tvm_harness.wire.serving import announce


@dataclass(frozen=True)
class _Imported:
    model: BoundModel
    module: IRModule
    seconds: float


@dataclass(frozen=True)
class _LoweredModule:
    module: IRModule
    target: Target
    trace: Trace


# What this worker keeps from one job to the next.
_imported: _Imported | None = None
_lowered: _LoweredModule | None = None
expressions: dict[str, relax.Expr] = {}


def hold_import(job: jobs.Import) -> None:
    global _imported
    if _imported is None or _imported.model != job.model:
        started = time.perf_counter()
        module = explaining(lambda: import_model(job.model, announce, expressions))
        _imported = _Imported(job.model, module, time.perf_counter() - started)


def held_module() -> IRModule | None:
    return _imported and _imported.module


def module_of(model: BoundModel) -> IRModule:
    if _imported is not None and _imported.model == model:
        return _imported.module
    return import_model(model, announce, {})


def lower_model(job: jobs.Lower) -> jobs.Lowered:
    global _lowered
    started = time.perf_counter()
    pipeline = job.build_spec.pipeline
    target = tvm.target.Target(job.build_spec.target)
    # For each kernel: whether it has a schedule, and whether it used a tuning record.
    is_scheduled = dict[str, bool]()
    tuned = dict[str, bool]()
    # On a GPU, DLight later schedules the kernels that are not among these.
    ours = set[str]()

    def observe(name: str, before: IRModule, after: IRModule) -> None:
        if name == SCHEDULE_KERNELS:
            ours.update(scheduled_kernels(after))
        elif name == "CallTIRRewrite":
            is_scheduled.update({kernel: kernel in ours for kernel in called_kernels(before)})
        elif name == APPLY_DATABASE:
            old = scheduled_kernels(before)
            new = scheduled_kernels(after)
            tuned.update({each: each in new for each in called_kernels(after) if each not in old})

    def optimised() -> tuple[IRModule, Trace]:
        trace = Trace(announce, observe)
        return optimise(module_of(job.build_spec.model), pipeline, target, trace), trace

    module, trace = explaining(optimised)
    module = lower(module, pipeline, target, trace)
    _lowered = _LoweredModule(module, target, trace)
    unscheduled = None
    if any(call.name == SCHEDULE_KERNELS for call in pipeline.passes):
        unscheduled = tuple(name for name, has_one in is_scheduled.items() if not has_one)
        tuned = {name: used for name, used in tuned.items() if name in is_scheduled}
    seconds = time.perf_counter() - started
    if _imported is not None:
        seconds += _imported.seconds
    program = hash_of(module, trace.offloaded or ())
    has_graphs = WITHOUT_GRAPHS in module if CUDA_GRAPH.name in pipeline.options else None
    return jobs.Lowered(
        program, trace.changed_by, tuned, seconds, unscheduled, trace.offloaded, has_graphs
    )


def fingerprint(job: jobs.Fingerprint) -> str:
    assert _lowered is not None
    module = _in_fixed_order(_lowered.module)
    return fingerprint_of(module, _lowered.target, job.linking, _lowered.trace)


def export_model(job: jobs.Export) -> jobs.Exported:
    assert _lowered is not None
    started = time.perf_counter()
    module, target = _lowered.module, _lowered.target
    if job.linking.nvcc:
        device_code.compile_with(job.linking.nvcc, target)
    executable = generate(module, target, _lowered.trace)
    exporting.export(executable, target, job.library, job.linking, job.weight_bytes)
    kernels = {var.name_hint for var, function in module.functions.items() if _is_kernel(function)}
    # The copy of `main` that has no graphs would count each kernel again.
    code = re.sub(rf"(?ms)^@{WITHOUT_GRAPHS}:.*?(?=^@|\Z)", "", executable.as_text())
    called = re.findall(r"^\s+call\s+(\S+)", code, re.MULTILINE)
    offloaded = {each.function for each in _lowered.trace.offloaded or ()}
    kernels |= offloaded
    with job.library.open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    with content:
        needs = _needs(called, module, content)
        may_be_parallel = may_use_threads(content)
    return jobs.Exported(
        kernels=sum(name in kernels for name in called),
        needs=tuple(name for name in needs if name not in offloaded),
        library_bytes=job.library.stat().st_size,
        seconds=time.perf_counter() - started,
        peak_memory=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        is_parallel=may_be_parallel and any(map(_has_parallel_loop, module.functions.values())),
    )


def hash_of(module: IRModule, offloaded: Sequence[Offloaded] = ()) -> str:
    """A structural hash that is the same for every build of one program."""
    module = _in_fixed_order(module)
    if offloaded:  # their modules are compiled already, and have no structure to hash
        module = module.with_attr("external_mods", [each.program for each in offloaded])
    return f"{tvm_ffi.structural_hash(module) % 2**64:016x}"


def _in_fixed_order(module: IRModule) -> IRModule:
    module = module.clone()
    for var, function in list(module.functions.items()):
        if var.name_hint.startswith("shape_func") and _is_all_stores(function.body):
            module[var] = _with_sorted_stores(function)
    return module


def _is_all_stores(body: tirx.Stmt) -> bool:
    return hasattr(body, "seq") and all(hasattr(statement, "indices") for statement in body.seq)


def _with_sorted_stores(shape_function: PrimFunc) -> PrimFunc:
    """VMShapeLower computes each symbolic size in an independent store. It orders those stores by
    a hash of their variables' addresses, so the order differs between builds.
    """
    stores = sorted(shape_function.body.seq, key=lambda store: int(store.indices[0]))
    return shape_function.with_body(tvm.tirx.SeqStmt(stores))


def _needs(called: list[str], lowered: IRModule, library: mmap.mmap) -> list[str]:
    """The runtime functions that the VM and the kernels call.

    A kernel's calls show only as strings.
    """
    own = {var.name_hint for var in lowered.functions}
    inner = {name.decode() for name in re.findall(rb"(tvm\.contrib\.[\w.]+)\0", library)}
    return sorted(inner | {n for n in called if n not in own and not n.startswith("vm.builtin.")})


def _has_parallel_loop(function: tvm.ir.BaseFunc) -> bool:
    if not isinstance(function, PrimFunc):
        return False
    loops = nodes_in(function.body, tirx.For)
    return any(int(loop.kind) == int(tirx.ForKind.PARALLEL) for loop in loops)


def _is_kernel(function: tvm.ir.BaseFunc) -> bool:
    if not isinstance(function, tvm.tirx.PrimFunc):
        return False
    return not any(str(key).endswith("is_host_func") for key in function.attrs.keys())  # noqa: SIM118
