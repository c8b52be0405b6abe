"""Creates a model's comparison criteria from its graph and its manifest."""

from collections.abc import Collection
from dataclasses import replace

from tvm_harness.compare.rules import TOLERANCES, Criteria, Rule, UnorderedGroup
from tvm_harness.core.model import Manifest, ModelInfo
from tvm_harness.wire.arithmetic import Arithmetic

_SHAPED_BY_VALUES = {"NonZero", "NonMaxSuppression", "Compress", "Unique"}


def groups_of(manifest: Manifest) -> tuple[UnorderedGroup, ...]:
    return tuple(UnorderedGroup(c.kind, c.outputs, c.scores, c.axis) for c in manifest.comparators)


def has_loose_shapes(info: ModelInfo) -> bool:
    return not _SHAPED_BY_VALUES.isdisjoint(info.operators)


def criteria_for(
    manifest: Manifest,
    info: ModelInfo,
    top_k_axes: dict[str, int],
    random: Collection[str],
    slack: tuple[float, float] | None,
) -> Criteria:
    """`slack` is an rtol and an atol for stored outputs. A manifest's tolerance overrides it."""
    own = {name: rule.tolerance for name, rule in manifest.outputs.items()}
    return Criteria(
        info.outputs,
        {
            name: Rule(
                own.get(name), info.precision, None if name in own else slack, name in random
            )
            for name in info.outputs
        },
        groups_of(manifest),
        top_k_axes,
        inputs=tuple(each.name for each in info.inputs),
        has_loose_shapes=has_loose_shapes(info),
    )


def with_arithmetic(criteria: Criteria, arithmetic: Arithmetic) -> Criteria:
    rules = dict(criteria.rules)
    if arithmetic.narrowed_to is not None:
        for name, rule in criteria.rules.items():
            narrowest = max(rule.precision, arithmetic.narrowed_to, key=TOLERANCES.__getitem__)
            rules[name] = replace(rule, precision=narrowest)
    return replace(criteria, rules=rules, arithmetic=arithmetic)
