"""Draws a level from the Relax passes that should keep a model's meaning, in any order."""

import random

from tvm_harness.core.case import Level, Pass

SHUFFLED = "shuffled"
# Passes that change the precision, the signature or the way of calling a model are left out.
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
# It makes calls that FuseTIR does not take, so it has no place between the halves of fusion.
_AFTER_FUSING = "RewriteDataflowReshape"
_ON_KERNELS = (_AFTER_FUSING, "FuseOps")
_SORTS = [(o, d) for o in ("depth-first", "breadth-first") for d in ("from-inputs", "from-outputs")]
PASSES = (*_ON_OPERATORS, *_ON_ANY_MODULE, *_ON_KERNELS)


def shuffled_level(rng: random.Random) -> Level:
    early = rng.sample([*_ON_OPERATORS, *_ON_ANY_MODULE], rng.randint(4, 12))
    # It must come before LegalizeOps, which would take batch normalisation to be in training.
    early.insert(rng.randint(0, len(early)), "DecomposeOpsForInference")
    late = rng.sample([*_ON_ANY_MODULE, *_ON_KERNELS, "FuseOps"], rng.randint(1, 5))
    if "FuseOps" in late:
        late.insert(late.index("FuseOps"), "AnnotateTIROpPattern")
        late.append("FuseTIR")
        if _AFTER_FUSING in late[late.index("FuseOps") :]:
            late.append(late.pop(late.index(_AFTER_FUSING)))
    names = (*early, "LegalizeOps", *dict.fromkeys(late))
    passes = (Pass(name, rng.choice(_SORTS) if name == "TopologicalSort" else ()) for name in names)
    return Level(SHUFFLED, tuple(passes))


def is_needed(step: Pass, level: Level) -> bool:
    """Whether the level would no longer be a sound one without it."""
    needs = {"DecomposeOpsForInference": "", "LegalizeOps": ""}
    needs |= dict.fromkeys(("AnnotateTIROpPattern", "FuseTIR"), "FuseOps")
    return step.name in needs and needs[step.name] in ("", *(each.name for each in level.passes))
