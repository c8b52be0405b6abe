"""Pairs each job with the function that answers it."""

import contextlib
import importlib
import os

import tvm

from tvm_harness.in_tvm import (
    building,
    cuda_runtime,
    device_code,
    folding,
    hosting,
    inspecting,
    installation,
    native,
    outlining,
    remote,
    running,
    surveying,
    targets,
    timing,
    tuning,
)
from tvm_harness.wire import forking, jobs
from tvm_harness.wire.answering import connection


def serve_forks(_: jobs.ServeForks) -> None:
    forking.serve(connection(), HANDLERS)
    os._exit(0)


HANDLERS = (
    jobs.DescribeInstallation.answered_by(installation.describe),
    jobs.SerialiseNode.answered_by(installation.serialise_node),
    jobs.ExamineCuda.answered_by(cuda_runtime.examine),
    jobs.TryNvrtc.answered_by(device_code.try_nvrtc),
    jobs.ResolveTarget.answered_by(targets.resolve),
    jobs.CheckPipeline.answered_by(inspecting.check_pipeline),
    jobs.Import.answered_by(building.hold_import),
    jobs.ServeForks.answered_by(serve_forks),
    jobs.Lower.answered_by(building.lower_model),
    jobs.ShareFolding.answered_by(folding.share_folding),
    jobs.Export.answered_by(building.export_model),
    jobs.ListTypes.answered_by(inspecting.list_types),
    jobs.CheckPasses.answered_by(inspecting.check_passes),
    jobs.DumpIr.answered_by(inspecting.dump_ir),
    jobs.SurveyImport.answered_by(surveying.survey_import),
    jobs.OutlineStages.answered_by(outlining.outline_stages),
    jobs.ReadMemory.answered_by(running.read_memory),
    jobs.OpenDevice.answered_by(running.open_device),
    jobs.Identify.answered_by(running.identify),
    jobs.Load.answered_by(running.load),
    jobs.Execute.answered_by(running.execute),
    jobs.ExecuteNatively.answered_by(native.execute),
    jobs.BindInputs.answered_by(timing.bind_inputs),
    jobs.Sample.answered_by(timing.sample),
    jobs.TimeKernels.answered_by(timing.time_kernels),
    jobs.ListQueues.answered_by(remote.list_queues),
    jobs.AskForBoard.answered_by(remote.ask_for_board),
    jobs.Connect.answered_by(remote.connect),
    jobs.Disconnect.answered_by(remote.disconnect),
    jobs.HostTracker.answered_by(hosting.host_tracker),
    jobs.HostServer.answered_by(hosting.host_server),
    jobs.OpenTuner.answered_by(tuning.open_tuner),
    jobs.DrawCandidate.answered_by(tuning.draw_candidate),
    jobs.BuildCandidate.answered_by(tuning.build_candidate),
    jobs.TimeCandidate.answered_by(timing.time_candidate),
    jobs.CommitCandidate.answered_by(tuning.commit_candidate),
)


def warm_up() -> None:
    """Pay once for what TVM sets up on first use. It runs no kernel, so it starts no thread."""
    with contextlib.suppress(Exception):  # a case that meets the same error will report it
        tvm.compile(inspecting.tiny_module(), "llvm")
        importlib.import_module("tvm.contrib.tvmjs")
