"""The bases of the frozen types, and their JSON form."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec


class Record(msgspec.Struct, frozen=True):
    """Data that the harness creates."""


class TomlRecord(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """Data that a person writes in TOML, where an unknown key is a mistake."""


def to_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=_encode_path)


def _encode_path(value: Any) -> str:
    if not isinstance(value, Path):
        raise NotImplementedError(type(value))
    return str(value)


def key_of(*parts: Any) -> str:
    return hashlib.sha256(to_json(parts)).hexdigest()[:32]
