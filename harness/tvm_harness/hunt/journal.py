"""Notes each graph of a hunt that is under way, so that one that is cut short can go on."""

import contextlib
from pathlib import Path

import msgspec

from tvm_harness.core.hunt import GraphRecord
from tvm_harness.core.record import Record, to_json
from tvm_harness.store import files

FORMAT = 1


class _JournalHeader(Record, frozen=True):
    format: int
    seed: int


class HuntJournal:
    def __init__(self, results: Path, key: str) -> None:
        self._path = files.ignored_folder(results / "runs") / f"hunt-{key[:16]}.jsonl"

    def open(self, seed: int) -> tuple[int, list[GraphRecord]]:
        """The seed and the graphs of the hunt that left it; or else this seed, and none."""
        heading, earlier = _JournalHeader(FORMAT, seed), list[GraphRecord]()
        # A kill or a full disk can cut the last line short. Its graph is judged again.
        with contextlib.suppress(OSError, msgspec.DecodeError), self._path.open("rb") as file:
            if (
                found := msgspec.json.decode(file.readline(), type=_JournalHeader)
            ).format == FORMAT:
                heading = found
                for line in file:
                    tried = msgspec.json.decode(line, type=GraphRecord)
                    if not earlier or tried.number > earlier[-1].number:
                        earlier.append(tried)
        files.write_file(
            self._path, b"".join(to_json(each) + b"\n" for each in (heading, *earlier))
        )
        return heading.seed, earlier

    def add(self, tried: GraphRecord) -> None:
        with files.writing(self._path), self._path.open("ab") as file:
            file.write(to_json(tried) + b"\n")

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
