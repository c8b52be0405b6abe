"""A defect that a hunt found. It is known in the same scopes as an expectation would be."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from tvm_harness.core.case import PassSetting
from tvm_harness.core.device import EMULATED_GPUS
from tvm_harness.core.expectation import LATEST, CaseKey, Expectation, Releases, Setup, ends_of
from tvm_harness.core.record import TomlRecord
from tvm_harness.core.result import Outcome, WrongOutput
from tvm_harness.failures.origin import Edit, Origin, ReducedFailure
from tvm_harness.failures.scopes import applicable, is_own, joined, on_every_target, outside
from tvm_harness.failures.signatures import signature
from tvm_harness.wire.releases import release_of


class KnownOn(TomlRecord, frozen=True, omit_defaults=True):
    """The keys have the same meaning as in an expectation."""

    tvm: Releases
    target: str
    device: str = ""
    emulated: bool = False


# The name of a level whose passes a hunt chose.
SHUFFLED = "shuffled"


class Defect(TomlRecord, frozen=True, kw_only=True, omit_defaults=True):
    """An entry in the file of known defects. Its reduced model has the same name."""

    name: Annotated[str, Meta(pattern=r"^\w[\w=+-]*\Z")]
    outcome: Outcome
    # These three have the same meaning as in triage.
    fault: str
    guilty_pass: str | None = None
    reason: str = ""
    # These describe its reduced model.
    operators: tuple[str, ...]
    nodes: int
    signature: str = ""
    message: str = ""
    # Only the second run is wrong. That points to the guilty pass more than to the operators.
    keeps_state: bool = False
    # Since format 2: its wrong outputs, as in an expectation, and the Relax operators that the
    # guilty pass rewrote.
    outputs: tuple[WrongOutput, ...] = ()
    rewritten: tuple[str, ...] = ()
    # Since format 3: what it did to their calls.
    edit: Edit = "replaces"
    # The target and the device on which it was found, and the lowest level that shows it.
    target: str
    device: str = ""
    level: str
    # The passes of a generated level, which is not defined anywhere else.
    passes: tuple[PassSetting, ...] = ()
    # The hunt and the graph that found it, and the version of TVM.
    seed: int
    graph: int
    tvm: str = ""
    # The version of TVM in which its model and that model's neighbours passed.
    mended_in: str | None = None
    # The rest is new in format 2. For a checkout of TVM: the commits that showed it and fixed it.
    commit: str = ""
    mended_commit: str = ""
    # The defect among whose neighbours it was found, if not in a numbered graph.
    neighbour_of: str = ""
    known_on: tuple[KnownOn, ...] | None = None
    # Whether `tvm.compile` meets it with no optional pass, if a test has shown that.
    plain: bool | None = None
    # These are added by editing the file: an explanation, and TVM's issue about it.
    cause: str = ""
    upstream: Annotated[str, Meta(pattern=r"^(|https://[^\s()<>|]+|[\w.-]+/[\w.-]+#\d+)\Z")] = ""

    @property
    def upstream_url(self) -> str:
        repository, is_short, number = self.upstream.rpartition("#")
        if not is_short or self.upstream.startswith("https://"):
            return self.upstream
        return f"https://github.com/{repository}/issues/{number}"

    @property
    def reduced(self) -> ReducedFailure:
        text = self.signature
        if not (text or self.outcome.is_wrong_answer):
            text = signature("", None, None, self.message)  # an entry that was written by hand
        about = (self.operators, self.level, self.guilty_pass, self.keeps_state, self.rewritten)
        return ReducedFailure(Origin(self.outcome, text), *about, self.edit)

    @property
    def scopes(self) -> list[Expectation]:
        if self.known_on is None:
            return self._implied_scopes()
        return [self._scope(each) for each in self.known_on]

    def is_known_on(self, setup: Setup) -> bool:
        return bool(applicable(setup, self.scopes) or on_every_target(setup, self.scopes))

    def can_be_fixed_on(self, setup: Setup) -> bool:
        """A pass says nothing about another release, target or device."""
        scope = applicable(setup, self.scopes)
        return scope is not None and is_own(scope, setup)

    def seen_on(self, setup: Setup) -> "Defect":
        is_back = self.mended_in is not None and release_of(self.mended_in) <= setup.release
        seen = replace(self, mended_in=None if is_back else self.mended_in)
        if self.is_known_on(setup):
            return seen._with_scopes(self.scopes)
        release = ".".join(map(str, setup.release))
        here = KnownOn(release, setup.target, setup.named_device, setup.is_emulated_gpu)
        return seen._with_scopes(joined(self._scope(here), self.scopes))

    def fixed_on(self, setup: Setup, version: str) -> "Defect":
        """It is also taken to be fixed in the releases that nobody has tried yet."""
        scope = applicable(setup, scopes := self.scopes)
        assert scope is not None
        rest = [part for part in outside(scope, setup.release) if part.last != LATEST]
        others = [each for each in scopes if each is not scope]
        return replace(self, mended_in=version)._with_scopes([*others, *rest])

    def _implied_scopes(self) -> list[Expectation]:
        """Without `known-on`, it is known from the release that showed it until its fix."""
        # Format 1 names no device, and its CUDA defects came from the emulator.
        is_emulated = self.device in EMULATED_GPUS or (self.target == "cuda" and not self.device)
        device = "" if self.device in ("local", *EMULATED_GPUS) else self.device
        first = ".".join(map(str, release_of(self.tvm)))
        scope = self._scope(KnownOn(f"{first}..", self.target, device, is_emulated))
        if self.mended_in is None:
            return [scope]
        return [part for part in outside(scope, release_of(self.mended_in)) if part.last != LATEST]

    def _scope(self, known: KnownOn) -> Expectation:
        key = CaseKey("hunt", self.name, known.target, self.level)
        where = {"device": known.device, "emulated": known.emulated}
        return replace(Expectation(key, *ends_of(known.tvm), self.outcome, self.signature), **where)

    def _with_scopes(self, scopes: list[Expectation]) -> "Defect":
        ordered = sorted(scopes, key=lambda each: (each.key, each.device, each.first))
        known = (KnownOn(e.releases, e.key.target, e.device, e.emulated) for e in ordered)
        return replace(self, known_on=tuple(known))
