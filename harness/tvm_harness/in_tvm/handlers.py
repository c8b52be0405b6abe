"""Pairs each job with the function that handles it."""

import contextlib
import importlib
import os

import tvm

from tvm_harness.in_tvm import installation
from tvm_harness.in_tvm.backends import cuda_runtime, device_code
from tvm_harness.in_tvm.compiler import building, folding, pipeline_files, targets
from tvm_harness.in_tvm.diagnosis import inspecting, locating, outlining, plain_tests, surveying
from tvm_harness.in_tvm.fast.own_code import find_own_code
from tvm_harness.in_tvm.runtime import hosting, loaders, native, remote, running, stopwatch
from tvm_harness.in_tvm.tuning import guided_tasks, peak_kernel, time_evaluator, tuning_tasks
from tvm_harness.wire import cuda_driver, forking, jobs
from tvm_harness.wire.backends import BACKENDS
from tvm_harness.wire.serving import connection


def serve_forks(_: jobs.ServeForks) -> None:
    forking.serve(connection(), HANDLERS)
    os._exit(0)


def restart_if_cuda_is_lost(_: jobs.RestartIfCudaIsLost) -> None:
    if cuda_driver.was_forked_after_cuda():
        forking.restart_worker()


HANDLERS = (
    jobs.DescribeInstallation.handled_by(installation.describe),
    jobs.SerialiseNode.handled_by(installation.serialise_node),
    jobs.ExamineCuda.handled_by(cuda_runtime.examine),
    jobs.TryNvrtc.handled_by(device_code.try_nvrtc),
    jobs.ResolveTarget.handled_by(targets.resolve),
    jobs.CheckPipeline.handled_by(inspecting.check_pipeline),
    jobs.Import.handled_by(building.hold_import),
    jobs.IsSafeToFork.handled_by(lambda _: not cuda_driver.has_initialised_cuda()),
    jobs.RestartIfCudaIsLost.handled_by(restart_if_cuda_is_lost),
    jobs.ServeForks.handled_by(serve_forks),
    jobs.Lower.handled_by(building.lower_model),
    jobs.ShareFolding.handled_by(folding.share_folding),
    jobs.Fingerprint.handled_by(building.fingerprint),
    jobs.Export.handled_by(building.export_model),
    jobs.ListTypes.handled_by(inspecting.list_types),
    jobs.CheckPasses.handled_by(inspecting.check_passes),
    jobs.DumpIr.handled_by(inspecting.dump_ir),
    jobs.LocateConverter.handled_by(locating.locate_converter),
    jobs.LocateLegalisation.handled_by(locating.locate_legalisation),
    jobs.LocatePass.handled_by(locating.locate_pass),
    jobs.RunTest.handled_by(plain_tests.run_test),
    jobs.SurveyImport.handled_by(surveying.survey_import),
    jobs.OutlineStages.handled_by(outlining.outline_stages),
    jobs.ReadMemory.handled_by(running.read_memory),
    jobs.OpenDevice.handled_by(running.open_device),
    jobs.ReleaseDevice.handled_by(running.release_device),
    jobs.ListGpus.handled_by(lambda _: cuda_driver.alike_gpus()),
    jobs.SetThreads.handled_by(running.change_threads),
    jobs.ListPipelineFiles.handled_by(pipeline_files.list_pipeline_files),
    jobs.Identify.handled_by(running.identify),
    jobs.Load.handled_by(running.load),
    jobs.Execute.handled_by(running.execute),
    jobs.ExecuteNatively.handled_by(native.execute),
    jobs.RunLoader.handled_by(loaders.run_loader),
    jobs.BindInputs.handled_by(stopwatch.bind_inputs),
    jobs.Sample.handled_by(stopwatch.sample),
    jobs.WaitUntilIdle.handled_by(stopwatch.wait_until_idle),
    jobs.ListCalls.handled_by(stopwatch.list_calls),
    jobs.TimeCalls.handled_by(stopwatch.time_calls),
    jobs.MeasurePeaks.handled_by(stopwatch.measure_peaks),
    jobs.WritePeakKernel.handled_by(peak_kernel.write_peak_kernel),
    jobs.ListQueues.handled_by(remote.list_queues),
    jobs.AskForBoard.handled_by(remote.ask_for_board),
    jobs.Connect.handled_by(remote.connect),
    jobs.Disconnect.handled_by(remote.disconnect),
    jobs.HostTracker.handled_by(hosting.host_tracker),
    jobs.HostServer.handled_by(hosting.host_server),
    jobs.CheckDatabase.handled_by(tuning_tasks.check_database),
    jobs.OpenTuner.handled_by(tuning_tasks.open_tuner),
    jobs.SampleCandidate.handled_by(tuning_tasks.sample_candidate),
    jobs.BuildCandidate.handled_by(tuning_tasks.build_candidate),
    jobs.TimeCandidate.handled_by(time_evaluator.time_candidate),
    jobs.CommitCandidate.handled_by(tuning_tasks.commit_candidate),
    jobs.OpenGuidedTuner.handled_by(guided_tasks.open_guided_tuner),
    jobs.ScheduleCandidate.handled_by(guided_tasks.schedule_candidate),
    jobs.CommitSchedules.handled_by(guided_tasks.commit_schedules),
    jobs.CompareCandidates.handled_by(time_evaluator.compare_candidates),
)


def warm_up() -> None:
    """Run TVM's first-use setup once, before forking. It runs no kernel, so it starts no thread."""
    for backend in BACKENDS.values():
        for reference in backend.own_passes.values():
            find_own_code(reference)
    with contextlib.suppress(Exception):  # a case that hits the same error will report it
        tvm.compile(inspecting.tiny_module(), "llvm")
        importlib.import_module("tvm.contrib.tvmjs")
    cuda_driver.has_initialised_cuda()  # so that a server that a worker hosts knows it too
