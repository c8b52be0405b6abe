"""The releases of TVM that the harness supports."""

import re

Release = tuple[int, int]
OLDEST, NEWEST = (0, 26), (0, 27)


def release_of(version: str) -> Release:
    match = re.match(r"v?(\d+)\.(\d+)", version)
    return (int(match[1]), int(match[2])) if match else (0, 0)


def unsupported(version: str) -> str | None:
    """A message for an unsupported release, or None for a supported one."""
    oldest, newest = (".".join(map(str, release)) for release in (OLDEST, NEWEST))
    supported = f"tvm-harness supports TVM {oldest} to {newest}"
    if release_of(version) > NEWEST:
        return f"{supported}, and this is {version}; if our own calls fail, upgrade tvm-harness"
    if release_of(version) < OLDEST:
        return f"{supported}, and this is {version}; run: pip install 'apache-tvm=={newest}.*'"
    return None
