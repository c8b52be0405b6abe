"""Reads targets as users write them: a kind, a tag, JSON, or a string of TVM's old syntax."""

import json
import re
import shlex
from typing import Any

from tvm_harness.core.case import NATIVE, Target
from tvm_harness.core.errors import UsageError
from tvm_harness.core.units import slug

_RENAMED = {"target": "mtriple", "march": "mcpu"}
_LISTS = {"mattr", "keys", "libs", "cl-opt"}
_TEXT = {"mcpu", "model", "device", "arch", "mabi"}
# These chose Relay's executor and runtime, and mean nothing to Relax.
_OBSOLETE = {"system-lib", "link-params", "runtime", "executor", "unpacked-api", "interface-api"}
_NEW_TARGET = re.compile(rf"\s*({NATIVE}|llvm|cuda|opencl|vulkan|metal|rocm|webgpu|\w+/|\{{)")


def split_targets(text: str) -> list[str]:
    """Split a comma-separated list, leaving the commas inside JSON and option values."""
    parts: list[str] = []
    for piece in text.split(","):
        last = parts[-1] if parts else ""
        in_json = last.count("{") > last.count("}")
        in_list = re.search(rf"-({'|'.join(_LISTS)})=\S*$", last) and not _NEW_TARGET.match(piece)
        if in_json or in_list:
            parts[-1] += f",{piece}"
        else:
            parts.append(piece)
    return [part.strip() for part in parts if part.strip()]


def parse_target(given: str | dict[str, Any]) -> Target:
    text = given.strip() if isinstance(given, str) else json.dumps(given)
    dropped: tuple[str, ...] = ()
    if text.startswith("{"):
        try:
            config = json.loads(text)
        except ValueError as error:
            raise UsageError(f"the target {text} is not valid JSON: {error}") from None
        if not isinstance(config.get("kind", config.get("tag")), str):
            raise UsageError(f'the target {text} needs a "kind", such as "llvm"')
    elif len(text.split()) > 1:
        config = _translate(text)
        dropped = tuple(key for key in config if key in _OBSOLETE)
        config = {key: value for key, value in config.items() if key not in dropped}
    elif text:
        return Target(text, slug(text), text)
    else:
        raise UsageError("the target is empty; try llvm or cuda")
    return Target(text, slug("-".join(_words(config))), config, dropped)


def _translate(text: str) -> dict[str, Any]:
    try:
        kind, *words = shlex.split(text)
    except ValueError as error:
        raise UsageError(f"the target {text!r} cannot be read: {error}") from None
    config: dict[str, Any] = {"tag" if "/" in kind else "kind": kind}
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            raise UsageError(f"the target {text!r} has {word!r} where -option=value should be")
        key, has_value, value = word.lstrip("-").partition("=")
        if not has_value:
            value = words.pop(0) if words and not words[0].startswith("-") else "true"
        key = _RENAMED.get(key, key)
        config[key] = _typed(key, value)
    return config


def _typed(key: str, value: str) -> Any:
    if key in _LISTS:
        return value.split(",")
    if key == "host":
        return parse_target(value).config
    if key not in _TEXT and re.fullmatch(r"-?\d+|true|false", value.lower()):
        return json.loads(value.lower())
    return value


def _words(config: Any) -> list[str]:
    if isinstance(config, list):
        return [word for item in config for word in _words(item)]
    if not isinstance(config, dict):
        return [str(config)]
    words = []
    for key in sorted(config, key=lambda key: (key not in ("kind", "tag"), key != "mtriple", key)):
        value = config[key]
        words += [f"{key}={value}"] if isinstance(value, int | float) else _words(value)
    return words
