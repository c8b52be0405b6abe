"""Writes docs/known-defects.md from results/defects.toml."""

from pathlib import Path

from tvm_harness.core.result import Outcome
from tvm_harness.failures.defects import SHUFFLED, Defect
from tvm_harness.store.known_defects import KnownDefects

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/known-defects.md"

_INTRODUCTION = """\
<!-- Generated from results/defects.toml by scripts/known_defects_page.py. Do not edit. -->

# Known defects of TVM 0.27

[`tvm-harness hunt`](hunt.md) found these defects with the seeds 1 to 4. Each name links to a
reduced model. The causes are model-labelled: a language model wrote them from the reduced models
and their errors. A row with no cause shows the failure's message instead.

"Plain" says whether `tvm.compile` meets the defect with no optional pass. It is empty if no short
test could show that. `tvm-harness triage NAME` writes a report for any row.

The CUDA defects come from [the emulated GPU](cuda.md#the-emulated-gpu), at levels 0 and 2. These
graphs have not been run on a real GPU.
"""
_SECTIONS = _IN_PASSES, _IN_MORE_PASSES, _WRONG, _NOT_IMPORTED, _NOT_BUILT, _ON_CUDA = (
    "In the passes of levels 1 to 3",
    "In the passes of `--more-passes`",
    "Wrong at every level",
    "Not imported",
    "Not built, or not run",
    "On CUDA",
)


def section_of(defect: Defect) -> str:
    if defect.target == "cuda":
        return _ON_CUDA
    if defect.level == SHUFFLED:
        return _IN_MORE_PASSES
    if defect.guilty_pass:
        return _IN_PASSES
    if defect.outcome.is_wrong_answer:
        return _WRONG
    is_in_import = defect.outcome is Outcome.IMPORT_ERROR or defect.fault == "importer"
    return _NOT_IMPORTED if is_in_import else _NOT_BUILT


def render() -> str:
    known = KnownDefects(ROOT / "results")
    rows: dict[str, list[str]] = {section: [] for section in _SECTIONS}
    for defect in known.read():
        if defect.mended_in:
            continue
        link = f"[{defect.name}](../results/defects/{known.model_of(defect).name})"
        cause = (defect.cause or f"`` {defect.message} ``").replace("|", r"\|")
        cause += f" See [{defect.upstream}]({defect.upstream_url})." if defect.upstream else ""
        plain = {True: "yes", False: "no", None: ""}[defect.plain]
        rows[section_of(defect)].append(f"| {link} | {plain} | {cause} |\n")
    tables = (
        f"\n## {section}\n\n| Model | Plain | Cause |\n|---|---|---|\n{''.join(lines)}"
        for section, lines in rows.items()
        if lines
    )
    return _INTRODUCTION + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
