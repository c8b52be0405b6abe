"""Records each graph of a running hunt, so that an interrupted hunt can resume."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import Path

from tvm_harness.core.errors import UsageError
from tvm_harness.core.record import to_json
from tvm_harness.failures.defects import Defect
from tvm_harness.hunt.records import GraphRecord
from tvm_harness.store import files
from tvm_harness.store.journal import Journal


def journal_of(results: Path, key: str) -> Journal[GraphRecord]:
    """`key` covers the harness's own code, so no other version ever reads the file."""
    path = files.ignored_folder(results / "runs") / f"hunt-{key[:16]}.jsonl"
    return Journal(path, GraphRecord)


def resume(journal: Journal[GraphRecord], is_intact: Callable[[Defect], bool]) -> list[GraphRecord]:
    """The graphs that an interrupted hunt checked, up to the first whose defect has lost its files.

    A damaged journal only costs time.
    """
    try:
        journal.repair()
        records = journal.read()
    except UsageError:
        journal.remove()
        return []
    # Two identical hunts that ran at the same time have both written each graph.
    records = list({record.number: record for record in records}.values())
    usable = list(takewhile(lambda record: all(map(is_intact, record.defects)), records))
    if len(usable) < len(records):
        files.write_file(journal.path, b"".join(to_json(record) + b"\n" for record in usable))
    return usable
