"""Suggests what to do about a model that is blocked."""

from msgspec.structs import replace

from tvm_harness.core.assessment import Advice, Assessment
from tvm_harness.runner.commands import shrink_command
from tvm_harness.steps.session import Session
from tvm_harness.steps.variations import Variation


def advice_when_blocked(
    session: Session, found: Assessment, whole: Variation
) -> tuple[Advice, ...]:
    texts = list[str]()
    operators = dict.fromkeys(each.operator for each in found.blockers if each.operator)
    lacking = [name for name in operators if session.lacks_converter(whole.case.model, name)]
    if missing := ", ".join(lacking):
        texts.append(f"export the model without {missing}, or run those nodes outside TVM")
    if whole.seen.model is not None and len(lacking) < len(operators):
        command = shrink_command(
            session.config.options, replace(whole.case, sizes=whole.model.sizes)
        )
        texts.append(f"for a bug report on the first failure, run: {command}")
    return tuple(Advice(text, was_tried=False) for text in texts)
