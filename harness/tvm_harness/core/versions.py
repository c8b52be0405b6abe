"""Names the TVM that was tested, and compares two sets of versions."""

from collections.abc import Mapping

# For a checkout: its commit, and then `-dirty-` and a hash of any uncommitted edits.
COMMIT, DIRTY = "tvm-commit", "-dirty-"
_NO_COMMIT, _SHORT = "none", 12


def tvm_name(versions: Mapping[str, str]) -> str:
    """The version, and for a checkout the commit."""
    version = versions.get("tvm", "")
    return f"{version} at {commit_in(versions)}" if COMMIT in versions else version


def commit_in(versions: Mapping[str, str]) -> str:
    """In its short form."""
    commit, is_dirty, edits = versions.get(COMMIT, _NO_COMMIT).partition(DIRTY)
    return commit[:_SHORT] + is_dirty + edits


def changed_versions(was: Mapping[str, str], now: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """What both state and differ in. A checkout differs from an installed TVM of its version."""
    both = [name for name in now if name in was and name != COMMIT]
    pairs = {name: (was[name], now[name]) for name in both}
    if "tvm" in both:
        pairs[COMMIT] = (commit_in(was), commit_in(now))
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def main_versions(versions: Mapping[str, str]) -> dict[str, str]:
    """The versions that a one-line summary gives."""
    named = {"tvm": tvm_name(versions), "onnxruntime": versions.get("onnxruntime", "")}
    return {name: text for name, text in named.items() if text}
