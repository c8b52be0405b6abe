"""Shows how far the outputs of a build are from those of other models."""

import math
from collections.abc import Mapping

from tvm_harness.core.accuracy import OutputError
from tvm_harness.report.documents import Table
from tvm_harness.wire.words import plural

# A decoder has two outputs for each layer.
_MOST_OUTPUTS = 5


def error_table(against: Mapping[str, Mapping[str, OutputError]]) -> Table:
    """Of many outputs, the last row has the worst figures of all that are left."""
    rows = []
    for reference, errors in against.items():
        shown = dict(errors)
        if len(errors) > _MOST_OUTPUTS:
            rest = [shown.pop(name) for name in list(errors)[_MOST_OUTPUTS - 1 :]]
            shown[f"the worst of {plural(len(rest), 'other')}"] = _worst_of(rest)
        rows += [[name, reference, *error.figures.values()] for name, error in shown.items()]
    columns = ["output", "against", *OutputError(None, None).figures]
    return Table(columns, rows).without_empty_columns()


def _worst_of(errors: list[OutputError]) -> OutputError:
    largest = max((each.largest for each in errors), key=lambda x: math.inf if x is None else x)
    cosine = min((each.cosine for each in errors), key=lambda x: -math.inf if x is None else x)
    return OutputError(largest, cosine)
