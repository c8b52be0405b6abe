"""Narrow faults for TVM's ONNX importer. This file is appended to a copy of the importer.

Each fault is wrong for one attribute value, type or optional input of one operator.
"""

from collections.abc import Callable
from typing import Any

from tvm import relax

# It takes the node's inputs and attributes, and a function that converts them correctly.
_Fault = Callable[[list[Any], dict[str, Any], Callable[..., Any]], Any]
FAULTS: dict[str, _Fault] = {}


def plant(converter: Any, fault: _Fault) -> None:
    find = converter.get_converter

    def get_converter(opset: int) -> Any:
        def convert(builder: Any, inputs: Any, attributes: Any, params: Any) -> Any:
            def right(given: Any = None, **changed: Any) -> Any:
                operands = inputs if given is None else type(inputs)(given)
                return find(opset)(builder, operands, attributes | changed, params)

            return fault(list(inputs), attributes, right)

        return convert

    converter.get_converter = get_converter


def _fault(operator: str) -> Callable[[_Fault], None]:
    return lambda fault: FAULTS.__setitem__(operator, fault)


def _has(inputs: list[Any], position: int) -> bool:
    return len(inputs) > position and inputs[position] is not None


# These operators have known defects.


@_fault("ReduceL1")
def _(inputs: list[Any], attributes: dict[str, Any], right: Any) -> Any:
    """With noop_with_empty_axes, given axes are ignored."""
    has_axes = _has(inputs, 1) and int(inputs[1].ty.shape[0]) > 0
    is_wrong = attributes.get("noop_with_empty_axes") and has_axes
    return relax.op.abs(inputs[0]) if is_wrong else right()


@_fault("LayerNormalization")
def _(inputs: list[Any], _attributes: dict[str, Any], right: Any) -> Any:
    """With a bias, the scale and the bias are swapped."""
    return right([inputs[0], inputs[2], inputs[1]]) if _has(inputs, 2) else right()


@_fault("Pad")
def _(_inputs: list[Any], attributes: dict[str, Any], right: Any) -> Any:
    """The mode edge becomes reflect."""
    return right(mode=b"reflect") if attributes.get("mode") == b"edge" else right()


@_fault("MaxPool")
def _(_inputs: list[Any], attributes: dict[str, Any], right: Any) -> Any:
    """SAME_LOWER becomes SAME_UPPER."""
    is_lower = attributes.get("auto_pad") == b"SAME_LOWER"
    return right(auto_pad=b"SAME_UPPER") if is_lower else right()


@_fault("Resize")
def _(_inputs: list[Any], attributes: dict[str, Any], right: Any) -> Any:
    """The rounding ceil becomes floor."""
    return right(nearest_mode=b"floor") if attributes.get("nearest_mode") == b"ceil" else right()


# These have none of their own.


@_fault("CumSum")
def _(_inputs: list[Any], attributes: dict[str, Any], right: Any) -> Any:
    """A reversed sum is never exclusive."""
    return right(exclusive=0) if attributes.get("reverse") else right()


@_fault("ArgMax")
def _(_inputs: list[Any], attributes: dict[str, Any], right: Any) -> Any:
    """The axis -2 becomes -1."""
    return right(axis=-1) if attributes.get("axis") == -2 else right()


@_fault("Clip")
def _(inputs: list[Any], _attributes: dict[str, Any], right: Any) -> Any:
    """A maximum without a minimum is ignored."""
    return inputs[0] if _has(inputs, 2) and not _has(inputs, 1) else right()


@_fault("Abs")
def _(inputs: list[Any], _attributes: dict[str, Any], right: Any) -> Any:
    """int16 is taken to be unsigned."""
    return inputs[0] if str(inputs[0].ty.dtype) == "int16" else right()


@_fault("DepthToSpace")
def _(_inputs: list[Any], attributes: dict[str, Any], right: Any) -> Any:
    """The mode CRD becomes DCR."""
    return right(mode=b"DCR") if attributes.get("mode") == b"CRD" else right()
