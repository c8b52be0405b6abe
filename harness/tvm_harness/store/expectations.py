"""Reads and writes `results/expectations/`, a sorted TOML file for each suite."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tvm_harness.core.expectation import (
    Architectures,
    CaseKey,
    Expectation,
    FurtherFailure,
    Releases,
    ends_of,
)
from tvm_harness.core.record import TomlRecord
from tvm_harness.core.result import CaseResult, Outcome, WrongOutput
from tvm_harness.failures.expectations import accept, borrowed, general_first, status_of
from tvm_harness.store import files
from tvm_harness.store.toml_text import as_toml, comments_by_entry

FORMAT = 4
_UNJUDGED = (Outcome.NO_REFERENCE, Outcome.UNSUPPORTED)
ExpectationTable = dict[CaseKey, list[Expectation]]

_PREAMBLE = """\
# TVM's known failures, written by --update-expectations. Notes and comments are kept."""


class _ExpectationEntry(TomlRecord, frozen=True, kw_only=True, omit_defaults=True):
    models: tuple[str, ...]
    target: str
    levels: tuple[int | str, ...]
    sizes: str = ""
    prepare: str = ""
    device: str = ""
    arch: Architectures = ""
    emulated: bool = False
    tvm: Releases
    outcome: Outcome
    signature: str = ""
    error: float | None = None
    outputs: tuple[WrongOutput, ...] = ()
    input_set: str = ""
    then: tuple[FurtherFailure, ...] = ()
    note: str = ""

    def __post_init__(self) -> None:
        if not self.outcome.is_tested and self.outcome not in _UNJUDGED:
            raise ValueError(f"{self.outcome} is not TVM's fault, so it cannot be expected")


class _ExpectationsFile(TomlRecord, frozen=True):
    format: int
    expect: tuple[_ExpectationEntry, ...] = ()


class Expectations:
    def __init__(self, results: Path) -> None:
        self._results = results
        self._folder = results / "expectations"
        self._suites: dict[str, ExpectationTable] = {}

    def read_all(self) -> list[Path]:
        """Read every file now, so that a damaged one stops the run before it starts."""
        paths = sorted(self._folder.glob("*.toml"))
        for path in paths:
            self.of_suite(path.stem)
        return paths

    def of_suite(self, suite: str) -> ExpectationTable:
        if suite not in self._suites:
            path = self._folder / f"{suite}.toml"
            self._suites[suite] = _known(suite, _entries(path), ())
        return self._suites[suite]

    def of_case(self, result: CaseResult) -> list[Expectation]:
        keys = CaseKey.all_of(result)
        table = self.of_suite(keys[0].suite)
        return [each for key in keys for each in table.get(key, [])] + _borrowed(result, table)

    def update(self, results: Iterable[CaseResult]) -> list[Path]:
        """Accept these results, and return the files that changed."""
        by_suite = defaultdict(list)
        for result in general_first(results):
            if result.can_be_expected:
                by_suite[result.judged_as or result.suite].append(result)
        with files.results_lock(self._results, "expectations"):
            paths = {self._folder / f"{suite}.toml": tested for suite, tested in by_suite.items()}
            return [path for path, tested in paths.items() if _update(path, tested)]


def _borrowed(result: CaseResult, table: ExpectationTable) -> list[Expectation]:
    if not result.outcome.is_defect:
        return []
    keys = (CaseKey.of(result, target) for target in sorted({key.target for key in table}))
    return borrowed(result, [each for key in keys for each in table.get(key, [])])


def _update(path: Path, results: Sequence[CaseResult]) -> bool:
    entries = _entries(path)
    preamble, *comments = (
        comments_by_entry(files.read_text(path), "expect") if path.exists() else [_PREAMBLE]
    )
    before = _known(path.stem, entries, comments)
    known = dict(before)
    for result in results:
        if (others := _borrowed(result, known)) and not status_of(result, others)[0].fails:
            continue
        keys = CaseKey.all_of(result)
        accepted = accept(result, [each for key in keys for each in known.get(key, [])])
        known |= {key: [each for each in accepted if each.key == key] for key in keys}
    if {key: value for key, value in known.items() if value} == before:
        return False
    files.write_file(path, _render(preamble, known))
    return True


def _entries(path: Path) -> tuple[_ExpectationEntry, ...]:
    if not path.exists():
        return ()
    data = files.read_toml(path)
    files.check_format(data, FORMAT, path)
    return files.validate(data, _ExpectationsFile, path).expect


def _known(
    suite: str, entries: Sequence[_ExpectationEntry], comments: Sequence[str]
) -> ExpectationTable:
    known: ExpectationTable = {}
    for entry, comment in zip(entries, comments or [""] * len(entries), strict=True):
        first, last = ends_of(entry.tvm)
        what = (
            entry.outcome,
            entry.signature,
            entry.error,
            entry.device,
            entry.note,
            comment,
            entry.outputs,
            entry.emulated,
            entry.input_set,
            entry.then,
            entry.arch,
        )
        for model in entry.models:
            for level in map(str, entry.levels):
                key = CaseKey(suite, model, entry.target, level, entry.sizes, entry.prepare)
                known.setdefault(key, []).append(Expectation(key, first, last, *what))
    return known


def _render(preamble: str, known: ExpectationTable) -> str:
    levels = defaultdict(set)
    for key, expectations in known.items():
        for expectation in expectations:
            levels[replace(expectation, key=replace(key, level=""))].add(key.level)
    models = defaultdict(set)
    for shared, names in levels.items():
        anonymous = replace(shared, key=replace(shared.key, model=""))
        models[anonymous, tuple(sorted(names))].add(shared.key.model)
    blocks = sorted(
        (sorted(names), _block(shared, sorted(names), level_names))
        for (shared, level_names), names in models.items()
    )
    head = f"{preamble}\nformat = {FORMAT}\n".lstrip("\n")
    return "\n".join([head, *(block for _, block in blocks)])


def _block(expectation: Expectation, models: list[str], levels: tuple[str, ...]) -> str:
    entry = _ExpectationEntry(
        models=tuple(models),
        target=expectation.key.target,
        levels=tuple(int(level) if level.isdigit() else level for level in levels),
        sizes=expectation.key.sizes,
        prepare=expectation.key.prepare,
        device=expectation.device,
        arch=expectation.arch,
        emulated=expectation.emulated,
        tvm=expectation.releases,
        outcome=expectation.outcome,
        signature=expectation.signature,
        error=expectation.error,
        outputs=expectation.outputs,
        input_set=expectation.input_set,
        then=expectation.then,
        note=expectation.note,
    )
    lines = [*expectation.comments.splitlines(), "[[expect]]", as_toml(msgspec.to_builtins(entry))]
    return "\n".join(lines)
