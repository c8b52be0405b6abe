"""Checks after each pass that the module is well formed, and has kept its types."""

from collections.abc import Callable

from tvm import IRModule, relax
from tvm.target import Target

from tvm_harness.in_tvm.compiler.pipeline import optimise
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.relax_types import describe_type, dims_in, leaves
from tvm_harness.wire.build_spec import Pipeline
from tvm_harness.wire.jobs import InferredType
from tvm_harness.wire.worker_errors import Cause, JobError, Position


def follow_passes(
    module: IRModule,
    pipeline: Pipeline,
    target: Target,
    dims: dict[str, int],
    has_empty_tensors: bool,
    announce: Callable[[Position], None],
) -> tuple[str, ...]:
    """Raise at the first pass that breaks the module.

    Otherwise return the passes that changed it.
    """
    relax.analysis.well_formed(module)
    outputs = _outputs(module, dims)

    def check(name: str, before: IRModule, after: IRModule) -> None:
        if not before.same_as(after):
            trace.announce(name)
            relax.analysis.well_formed(after)
            known = dims_in(after, dims)
            _check_outputs(outputs, _outputs(after, known))
            _check_extents(after, known, 0 if has_empty_tensors else 1)

    trace = Trace(announce, check)
    optimise(module, pipeline, target, trace)
    return trace.changed_by


def _outputs(module: IRModule, dims: dict[str, int]) -> list[InferredType]:
    """Read them from the body, because a pass may not update the declared return type."""
    main = module["main"]
    result = getattr(main.body, "body", main.body)
    return [describe_type(leaf, dims) for leaf in leaves(result.ty)]


def _check_outputs(before: list[InferredType], after: list[InferredType]) -> None:
    if len(before) != len(after):
        raise JobError(
            Cause.WRONG_SHAPE, f"the pass turned {len(before)} outputs into {len(after)}"
        )
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.shape is not None and new.shape is not None:
            was = list(old.shape)
            now = list(new.shape)
            sizes = (pair for pair in zip(was, now, strict=False) if None not in pair)
            if len(was) != len(now) or any(one != other for one, other in sizes):
                text = f"the pass changed the shape of output {index} from {was} to {now}"
                raise JobError(Cause.WRONG_SHAPE, text)
        if old.dtype and new.dtype and old.dtype != new.dtype:
            text = f"the pass changed output {index} from {old.dtype} to {new.dtype}"
            raise JobError(Cause.WRONG_DTYPE, text)


def _check_extents(module: IRModule, dims: dict[str, int], least: int) -> None:
    for block in getattr(module["main"].body, "blocks", ()):
        for binding in block.bindings:
            for leaf in leaves(binding.var.ty):
                inferred = describe_type(leaf, dims)
                shape = list(inferred.shape or ())
                if (shape, inferred.dtype) == ([0], "int64"):
                    continue  # the shape of a scalar, as a tensor
                if any(size is not None and size < least for size in shape):
                    made = f"the pass made a tensor of shape {shape}"
                    call = str(binding.value).splitlines()[0][:120]
                    text = f"{made}, and the model has no such extent\n{call}"
                    raise JobError(Cause.WRONG_SHAPE, text)
