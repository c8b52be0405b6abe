"""Decides which defects are new or fixed for this TVM, target and device, and records that."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from tvm_harness.core.case import Case
from tvm_harness.core.expectation import Setup
from tvm_harness.failures.defects import Defect
from tvm_harness.hunt.defect_folders import folder_of
from tvm_harness.hunt.jobs import SaveAsText
from tvm_harness.steps.session import Session
from tvm_harness.store.known_defects import KnownDefects
from tvm_harness.triage.bug_report import MODEL
from tvm_harness.wire.releases import release_of


class DefectRecords:
    def __init__(self, session: Session, case: Case) -> None:
        self.file = KnownDefects(session.config.results)
        self.entries = self.file.read()
        self._session = session
        where = (session.target_of(case).kind, case.target.label, case.device.name)
        self._setup = Setup(release_of(session.tvm.version), *where, case.device.is_emulated_gpu)
        self._is_fixed_here = {
            defect.name
            for defect in self.entries
            if defect.mended_commit and (checkout := session.tvm.checkout)
            if checkout.includes(defect.mended_commit)
        }

    def is_known(self, defect: Defect) -> bool:
        return defect.is_known_on(self._setup) and defect.name not in self._is_fixed_here

    def can_be_fixed(self, defect: Defect) -> bool:
        return self.is_known(defect) and defect.can_be_fixed_on(self._setup)

    def known_elsewhere(self, defect: Defect) -> str:
        if defect.name in self._is_fixed_here:
            return f"it was fixed at commit {defect.mended_commit[:12]}"
        places = (
            f"{e.key.target} {e.device}".strip() + f", TVM {e.releases}" for e in defect.scopes
        )
        if known := "; ".join(places):
            return f"it is known on {known}"
        return f"it was fixed in TVM {defect.mended_in}" if defect.mended_in else ""

    def save(
        self, new: Iterable[Defect], fixed: Iterable[Defect], plain: Mapping[str, bool]
    ) -> None:
        """A fixed defect keeps its model, so that it is reported as new if it comes back."""
        had = {defect.name: defect for defect in self.entries}
        changed = {d.name: self._as_fixed(d) for d in fixed} | {
            d.name: self._as_seen(d) for d in new
        }
        for name, is_plain in plain.items():
            if had[name].plain is None:
                changed[name] = replace(changed.get(name, had[name]), plain=is_plain)
        with tempfile.TemporaryDirectory() as folder:
            added = (defect for name, defect in changed.items() if name not in had)
            models = {defect.name: self._model_to_store(defect, Path(folder)) for defect in added}
            self.file.update(changed.values(), models)

    def _as_seen(self, defect: Defect) -> Defect:
        is_back = defect.name in self._is_fixed_here
        return replace(defect, mended_commit="" if is_back else defect.mended_commit).seen_on(
            self._setup
        )

    def _as_fixed(self, defect: Defect) -> Defect:
        """A fix in a checkout leaves the defect known in the release of the same version."""
        if checkout := self._session.tvm.checkout:
            return replace(defect, mended_commit=checkout.state)
        return defect.fixed_on(self._setup, self._session.tvm.version)

    def _model_to_store(self, defect: Defect, folder: Path) -> Path:
        """As text, which can be reviewed, unless that would change the model or its inputs."""
        binary, text = folder_of(self._session, defect) / MODEL, folder / f"{defect.name}.onnxtxt"
        return text if self._session.onnx.ask(SaveAsText(binary, text)) else binary
