"""Finds the harness's own passes, which the record of a back end names as `module:name`."""

import pkgutil
from typing import Any

from tvm_harness.wire.build_spec import OWN_CODE_PACKAGE

# A standalone script embeds only the passes of its own level and target, and lists them here.
EMBEDDED_CODE: dict[str, Any] = {}


def find_own_code(reference: str) -> Any:
    """It is called with a module and a target, and returns the new module."""
    if reference in EMBEDDED_CODE:
        return EMBEDDED_CODE[reference]
    return pkgutil.resolve_name(f"{OWN_CODE_PACKAGE}.{reference}")
