"""One record for each kind of target. Other code reads these, and does not test the kind itself.

The code that only one kind needs is in `steps/backends`, `in_tvm/backends` and `in_tvm/fast`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tvm_harness.wire.arithmetic import Functions
from tvm_harness.wire.build_options import CUDA_GRAPH, DLIGHT, FAST_MATH, BuildOption
from tvm_harness.wire.build_spec import (
    GUARD_INDICES,
    OFFLOADING_LIBRARIES,
    SCHEDULE_KERNELS,
    SUMS_TO_RANGES,
    PassCall,
)
from tvm_harness.wire.peers import ONNXRUNTIME_ON_CUDA, Peer


@dataclass(frozen=True, kw_only=True)
class Backend:
    # TVM's names for the kind of target and for its device, and our word for what runs a build.
    kind: str
    device: str
    processor: str
    # What the level `fast` adds to level 2: before LegalizeOps, before FuseOps, and after FuseTIR.
    fast_rewrites: tuple[PassCall, ...] = ()
    fast_fusion: tuple[PassCall, ...] = ()
    fast_schedules: tuple[PassCall, ...] = ()
    # The options that are on unless a level turns them off. Triage suspects them in this order.
    options: tuple[BuildOption, ...] = ()
    # The options that `fast` has instead, if they differ.
    fast_options: tuple[BuildOption, ...] | None = None
    # If no level passes, `assess` tries each without these options, one set at a time.
    remedies: tuple[tuple[BuildOption, ...], ...] = ()
    functions: Functions = "exact"
    # The peers on its own device, which need `--peer-python`. Otherwise the peer is on the CPU.
    device_peers: tuple[Peer, ...] = ()
    # The values of the target's `libs` that have an effect.
    libraries: tuple[str, ...] = ()
    # Target attributes with which code is generated sooner, and runs slower.
    quick_build: dict[str, int] = field(default_factory=dict)
    # Whether TVM's own pipeline folds, fuses and schedules. It then reads the device's attributes.
    has_own_pipeline: bool = False
    # Whether a call returns before its kernel ends, so that timing it alone adds a wait.
    is_asynchronous: bool = False
    # Whether a machine may lack the device, so that it must be asked before a run.
    may_be_absent: bool = False
    # The target attributes that are lowered to what the device allows.
    device_limits: tuple[str, ...] = ()
    # Whether workers on one machine queue for shares of its memory.
    has_memory_queue: bool = False
    # Whether a process that was forked after its driver had started cannot use it.
    is_lost_by_forking: bool = False
    # The preset that runs its builds on a machine that lacks the device.
    emulator: str | None = None

    @property
    def own_passes(self) -> dict[str, str]:
        """The `code` of each pass that the harness defines for it."""
        calls = (*self.fast_rewrites, *self.fast_fusion, *self.fast_schedules)
        return {call.name: call.code for call in calls if call.code}

    @property
    def every_option(self) -> tuple[BuildOption, ...]:
        return tuple(dict.fromkeys((*self.options, *(self.fast_options or ()))))

    @property
    def schedule_rules(self) -> str | None:
        """The `code` of the rules that compute its schedules. The guided search needs them."""
        return self.own_passes.get(SCHEDULE_KERNELS)


_CONV2D = "relax.nn.conv2d"
_SUMS_TO_RANGES = PassCall(SUMS_TO_RANGES, code="ranges:sums_to_ranges")

_TO_CHANNELS_LAST = (
    # It removes the tuple of a batch normalisation, which would stop fusion.
    PassCall("CanonicalizeBindings"),
    PassCall("ConvTransposeToConv", code="conv_transpose:conv_transpose_to_conv"),
    PassCall("ActivationsToMinMax", code="rewrites:activations_to_min_max"),
    PassCall("PutConstantsSecond", code="rewrites:put_constants_second"),
    PassCall("ConvertLayout", ({_CONV2D: ["NHWC", "OIHW"]},), only_with=_CONV2D),
    # FuseTIR fails on the tuple that ConvertLayout builds from the parts of a Split.
    PassCall("CanonicalizeBindings"),
)

CPU = Backend(
    kind="llvm",
    device="cpu",
    processor="CPU",
    fast_rewrites=(
        # The importer makes no dataflow block in a model with an If, and only those are fused.
        PassCall("ConvertToDataflow"),
        PassCall(GUARD_INDICES, code="cpu.index_checks:check_indices"),
        _SUMS_TO_RANGES,
        PassCall("EinsumToMatmul", code="einsum:einsum_to_matmul"),
        PassCall("SquaresToProducts", code="squares:squares_to_products"),
        PassCall("LowerUnique", code="cpu.unique:lower_unique"),
        PassCall("MultiplyIntegers", code="cpu.quantized:multiply_integers"),
        PassCall("WidenHalves", code="cpu.halves:widen_halves"),
        *_TO_CHANNELS_LAST,
        PassCall("EliminateCommonSubexpr"),
        PassCall("PackWeights", code="cpu.packing:pack_weights"),
        PassCall("SeparateWindows", code="cpu.windows:separate_windows"),
        PassCall("UseLookupTables", code="cpu.lookup_tables:use_lookup_tables"),
        PassCall("LowerCumSum", code="cpu.cumsum:lower_cumsum"),
        PassCall("LowerSelections", code="cpu.selections:lower_selections"),
    ),
    fast_fusion=(
        PassCall("FuseRows", code="fusion:fuse_rows"),
        PassCall("FuseAttention", code="cpu.attention:fuse_attention"),
    ),
    fast_schedules=(
        PassCall("SinkIntoBranches", code="branches:sink_into_branches"),
        PassCall("ViewReshapedOutputs", code="cpu.output_views:view_reshaped_outputs"),
        PassCall(SCHEDULE_KERNELS, code="cpu.schedules:CPU_RULES"),
        PassCall("VectorizeActivations", code="cpu.activations:vectorize_activations"),
    ),
    quick_build={"opt-level": 0},
)


_CLAMP_INDICES = PassCall(GUARD_INDICES, code="indices:clamp_indices")


def _gpu(kind: str) -> Backend:
    return Backend(
        kind=kind,
        device=kind,
        processor="GPU",
        fast_rewrites=(_CLAMP_INDICES,),
        options=(DLIGHT,),
        remedies=((DLIGHT,),),
        has_own_pipeline=True,
        is_asynchronous=True,
        may_be_absent=True,
    )


CUDA = replace(
    _gpu("cuda"),
    fast_rewrites=(
        _SUMS_TO_RANGES,
        _CLAMP_INDICES,
        *_TO_CHANNELS_LAST,
        # ConvertLayout transposes an input again for each of its users.
        PassCall("EliminateCommonSubexpr"),
        PassCall("FoldEmptyResults", code="cuda.empty:fold_empty_results"),
        PassCall("SquaresToProducts", code="squares:squares_to_products"),
        PassCall("CombineProducts", code="cuda.siblings:combine_products"),
        PassCall("LowerProducts", code="cuda.lowering:lower_products"),
    ),
    fast_fusion=(
        PassCall("FuseRows", code="fusion:fuse_rows"),
        PassCall("StopBroadcastFusion", code="fusion:stop_broadcast_fusion"),
    ),
    fast_schedules=(
        PassCall(SCHEDULE_KERNELS, code="cuda.schedules:CUDA_RULES"),
        PassCall("OverlapLaunches", code="cuda.overlap:overlap_launches"),
        PassCall("SkipEmptyLaunches", code="cuda.empty:skip_empty_launches"),
    ),
    options=(FAST_MATH, DLIGHT),
    fast_options=(CUDA_GRAPH, DLIGHT),
    remedies=((FAST_MATH,), (DLIGHT,), (FAST_MATH, DLIGHT)),
    libraries=(*OFFLOADING_LIBRARIES, "thrust"),
    device_peers=ONNXRUNTIME_ON_CUDA,
    has_memory_queue=True,
    is_lost_by_forking=True,
    emulator="emulated-cuda",
)
OPENCL = replace(
    _gpu("opencl"),
    functions="opencl",
    # TVM's defaults suit most devices, but some phones allow less.
    device_limits=("max_threads_per_block", "max_shared_memory_per_block", "max_num_threads"),
)
ROCM = replace(_gpu("rocm"), libraries=("thrust", "rocthrust"))

_ALL = (CPU, CUDA, OPENCL, _gpu("vulkan"), _gpu("metal"), ROCM, _gpu("webgpu"))
BACKENDS = {backend.kind: backend for backend in _ALL}
OWN_PASSES = {name for backend in _ALL for name in backend.own_passes}
OPTION_NAMES = tuple({option.name: None for each in _ALL for option in each.every_option})


def runs_on(backend: Backend, call: PassCall) -> bool:
    if call.name in OWN_PASSES and call.name not in backend.own_passes:
        return False
    return call.only_on in (None, backend.kind)


def passes_for(backend: Backend, calls: Iterable[PassCall]) -> tuple[PassCall, ...]:
    """The calls that run there, each of the harness's own with that back end's code."""
    own = backend.own_passes
    kept = (call for call in calls if runs_on(backend, call))
    return tuple(replace(call, only_on=None, code=own.get(call.name)) for call in kept)
