"""Shortens TVM's error messages to the relevant part."""

import re

from tvm_harness.failures.gpu_errors import kernel_error

_MAX_LENGTH = 500
_OPERATOR = re.compile(r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)', re.DOTALL)
_BROADCAST = re.compile(
    r"input shape at dim \d+ is (.+?) and the second input shape at dim \d+ is (.+?), which are not"
)
_UNLOWERED = re.compile(
    r"CodeGenVM cannot (?:emit|handle).*?\b(?:R\.|name=\"relax\.)([\w.]+)", re.DOTALL
)
_UNSUPPORTED = re.compile(r"(not supported for frontend ONNX: )(.*)")


def condense(text: str) -> tuple[str, str | None]:
    """The part of a message that matters, and the Relax operator that it names."""
    if of_a_kernel := kernel_error(text):
        return of_a_kernel, None
    text = re.sub(r"T\.u?int\d+\((-?\d+)\)", r"\1", text)
    if "Error caught from RPC call" in text:
        # The server's traceback comes first, and its error last.
        text = re.split(r"Error caught from RPC call:\s*", text)[-1]
        text = re.sub(r"(?s)\A(?:Traceback.*\n)?\w*Error: ", "", text)
    text = re.sub(r"\s*# Metadata omitted.*", "", text)
    if missing := re.search(r"Cannot find (?:ffi::Function|function) ([\w.]+)", text):
        return f"the device's runtime lacks {missing[1]}", None
    if call := _UNLOWERED.search(text):
        source = text.partition("Offending call:")[2]
        return _shorten(f"relax.{call[1]}: no pass lowered this call{source}"), f"relax.{call[1]}"
    named = _OPERATOR.search(text)
    operator = named[1] if named else None
    if clash := _BROADCAST.search(text):
        prefix = f"{operator}: " if operator else ""
        return f"{prefix}dimensions {clash[1]} and {clash[2]} are not broadcastable", operator
    text = _OPERATOR.sub(r"\1", text)
    # The importer lists the operators in an order that differs from run to run.
    text = _UNSUPPORTED.sub(lambda m: m[1] + ", ".join(sorted(m[2].split(", "))), text)
    text = re.sub(r"^Check failed: .*?(?: is false:|\) :)[ :]*(?=\w)", "", text.strip())
    text = re.sub(r"^Check failed: \((.*)\) is false:\s*$", r"check failed: \1", text)
    if "Compilation error:" in text:
        lines = text.rpartition("Compilation error:")[2].strip().splitlines()
        errors = [line for line in lines if re.search("error|fatal|undefined", line)]
        text = "\n".join(errors or lines)
    return _shorten(text), operator


def _shorten(text: str) -> str:
    lines = [line.rstrip() for line in text.strip().splitlines() if line.strip()]
    text = "\n".join(lines[:4])
    return text if len(text) <= _MAX_LENGTH else f"{text[: _MAX_LENGTH - 180]} … {text[-170:]}"
