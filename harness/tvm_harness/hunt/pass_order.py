"""Generates a level from a random sequence of Relax passes that should preserve results."""

import random
from collections.abc import Sequence

from tvm_harness.core.case import Level
from tvm_harness.failures.defects import SHUFFLED
from tvm_harness.wire.build_spec import PassCall

# Passes that change the precision, the signature or the calling convention are excluded.
_ON_OPERATORS = (
    *("AdjustMatmulOrder", "CombineParallelMatmul", "ExpandMatmulOfSum", "FuseTransposeMatmul"),
    *("FoldBatchnormToConv2D", "RemoveRedundantReshape", "ReorderPermuteDimsAfterConcat"),
    *("ReorderTakeAfterMatmul", "OptimizeLayoutTransform", "DataflowUseInplaceCalls"),
)
_ON_ANY_MODULE = (
    *("CanonicalizeBindings", "ConvertToDataflow", "DeadCodeElimination", "EliminateCommonSubexpr"),
    *("ExpandTupleArguments", "FoldConstant", "InlinePrivateFunctions", "LambdaLift", "Normalize"),
    *("NormalizeGlobalVar", "RemoveUnusedOutputs", "RemoveUnusedParameters", "TopologicalSort"),
)
# It creates calls that FuseTIR rejects, so it must not run between FuseOps and FuseTIR.
_AFTER_FUSING = "RewriteDataflowReshape"
_ON_KERNELS = (_AFTER_FUSING, "FuseOps")
_SORTS = [(o, d) for o in ("depth-first", "breadth-first") for d in ("from-inputs", "from-outputs")]
PASSES = (*_ON_OPERATORS, *_ON_ANY_MODULE, *_ON_KERNELS)


def shuffled_level(rng: random.Random, wanted: Sequence[str] = (), is_alone: bool = False) -> Level:
    """It has the `wanted` passes and, unless `is_alone`, a random choice of the others."""
    first_choices = [*_ON_OPERATORS, *_ON_ANY_MODULE]
    early = [] if is_alone else rng.sample(first_choices, rng.randint(4, 12))
    for name in wanted:
        if name in first_choices and name not in early:
            early.insert(rng.randint(0, len(early)), name)
    # It must run before LegalizeOps, which would treat batch normalisation as training mode.
    early.insert(rng.randint(0, len(early)), "DecomposeOpsForInference")
    late_choices = [*_ON_ANY_MODULE, *_ON_KERNELS, "FuseOps"]
    late = [] if is_alone else rng.sample(late_choices, rng.randint(1, 5))
    late += [name for name in wanted if name in _ON_KERNELS and name not in late]
    if "FuseOps" in late:
        late.insert(late.index("FuseOps"), "AnnotateTIROpPattern")
        late.append("FuseTIR")
        if _AFTER_FUSING in late[late.index("FuseOps") :]:
            late.append(late.pop(late.index(_AFTER_FUSING)))
    names = (*early, "LegalizeOps", *dict.fromkeys(late))
    passes = (
        PassCall(name, rng.choice(_SORTS) if name == "TopologicalSort" else ()) for name in names
    )
    return Level(SHUFFLED, tuple(passes))


def is_needed(step: PassCall, level: Level) -> bool:
    """Whether the level would be invalid without this pass."""
    needs = {"DecomposeOpsForInference": "", "LegalizeOps": ""}
    needs |= dict.fromkeys(("AnnotateTIROpPattern", "FuseTIR"), "FuseOps")
    return step.name in needs and needs[step.name] in ("", *(each.name for each in level.passes))
