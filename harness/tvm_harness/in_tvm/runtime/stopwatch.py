"""Times whole models and their calls, through the probe library on the device."""

from pathlib import Path

import tvm
from tvm import relax

from tvm_harness.in_tvm.runtime import remote, running
from tvm_harness.in_tvm.runtime.calling import has_graphs
from tvm_harness.wire import jobs
from tvm_harness.wire.build_spec import WITHOUT_GRAPHS
from tvm_harness.wire.calls import CallTimes, KernelCall, TensorSummary

# The probe looks for this name.
_SAVED = "timed"
_NANOSECOND = 1e-9
# A virtual machine's module, with its device.
_BoundMachine = tuple[tvm.runtime.Module, tvm.runtime.Device]

_inputs: dict[tuple[Path, str], list[tvm.runtime.Tensor]] = {}
_timed: dict[str, _BoundMachine] = {}
_profiled: dict[str, _BoundMachine] = {}


def bind_inputs(job: jobs.BindInputs) -> None:
    _timed[job.name] = _bound(running.machines[job.name], job.inputs)


def sample(job: jobs.Sample) -> jobs.Sampled:
    measure = running.load_probe(job.probe)["sample"]
    remote.begin("run", None)
    answer = measure(*_timed[job.name], job.warm_up_runs, job.runs, job.count)
    *samples, waited, runnable, gpu_processes = map(int, str(answer).split())
    seconds = [max(taken, 1) * _NANOSECOND / job.runs for taken in samples]
    return jobs.Sampled(seconds, waited * _NANOSECOND, runnable, gpu_processes)


def wait_until_idle(job: jobs.WaitUntilIdle) -> None:
    running.load_probe(job.probe)["wait_until_idle"]()


def list_calls(job: jobs.ListCalls) -> list[KernelCall]:
    """An instrument cannot be removed, and would slow down the machine that is timed."""
    machine = running.new_machine(job.name)
    probe = running.load_probe(job.probe)
    probe["attach_profiler"](machine.module, probe)
    # The calls inside a CUDA graph cannot be timed.
    function = WITHOUT_GRAPHS if has_graphs(machine) else "main"
    _profiled[job.name] = _bound(machine, job.inputs, function)
    calls = []
    for name, _, output_count, *texts in _profile(job.name, job.probe, job.with_values)[:-1]:
        summaries = tuple(map(_summary_of, texts))
        outputs = max(int(output_count), 1)
        calls.append(KernelCall(name, summaries[:-outputs], summaries[-outputs:]))
    return calls


def time_calls(job: jobs.TimeCalls) -> list[CallTimes]:
    times = []
    for _ in range(job.runs):
        *calls, (whole,) = _profile(job.name, job.probe, has_values=False)
        seconds = [int(fields[1]) * _NANOSECOND for fields in calls]
        times.append(CallTimes(seconds, int(whole) * _NANOSECOND))
    return times


def measure_peaks(job: jobs.MeasurePeaks) -> jobs.Peaks | None:
    measure = running.load_probe(job.probe)["peaks"]
    remote.begin("run", None)
    rates = str(measure()).split()
    return jobs.Peaks(*map(float, rates)) if rates else None


def _bound(machine: relax.VirtualMachine, inputs: Path, function: str = "main") -> _BoundMachine:
    # All builds read the same tensors, so that memory alignment favours none.
    if (key := (inputs, str(running.device))) not in _inputs:
        _inputs[key] = running.send_inputs(inputs)
    machine.save_function(function, _SAVED, *_inputs[key], include_return=False)
    return machine.module, running.device


def _profile(name: str, probe: Path, has_values: bool) -> list[list[str]]:
    profile = running.load_probe(probe)["profile"]
    remote.begin("run", None)
    answer = profile(*_profiled[name], int(has_values))
    return [line.split("\t") for line in str(answer).split("\n")]


def _summary_of(text: str) -> TensorSummary:
    address, is_half, total, magnitudes, squares, *shape = text.split()
    sums = (float(total), float(magnitudes), float(squares))
    return TensorSummary(address, tuple(map(int, shape)), sums, is_half == "1")
