"""Suggests what to do about a model that is blocked, or that passes only with frozen sizes."""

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


def advice_when_frozen(symbolic: Variation) -> tuple[Advice, ...]:
    info = symbolic.model.original.info
    takes_tokens = any("int" in each.dtype and len(each.dims or ()) == 2 for each in info.inputs)
    if takes_tokens and "Softmax" in info.operators:
        text = (
            "for any length, export it again with torch.onnx.export(dynamo=True), with one name for"
            ' each size, attn_implementation="eager", and a ready-made float mask of four axes'
        )
    else:
        text = "for other sizes, give one --sizes option for each, and deploy one library for each"
    return (Advice(text, was_tried=False),)
