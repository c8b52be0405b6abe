"""The fixture that hunts, and records the hunt in the run."""

import traceback
from collections.abc import Callable, Sequence

import pytest
from msgspec.structs import replace

from tvm_harness.core.errors import HarnessError, internal_error
from tvm_harness.core.hunt import Hunt, new_defects
from tvm_harness.plugin import stash
from tvm_harness.plugin.executing import ExplainedFailure
from tvm_harness.plugin.selecting import is_named
from tvm_harness.wire.words import plural, some_of

_MAX_NAMED = 8


class HuntResult:
    def __init__(self, hunts: Sequence[Hunt], is_excused: bool, is_accepted: bool) -> None:
        self.graphs = sum(hunt.graphs for hunt in hunts)
        self.new_defects = [defect.name for defect in new_defects(hunts)]
        self._missing = [each for hunt in hunts for each in hunt.evidence.missing]
        self._is_excused, self._is_accepted = is_excused, is_accepted

    def assert_ok(self) -> None:
        """A new defect fails the test, and so does a hunt that could check nothing.

        In a nightly run it is an xfail, unless `hunt.gate` is set.
        """
        if (names := self.new_defects) and not self._is_accepted:
            text = f"{plural(len(names), 'new defect')}: {some_of(names, _MAX_NAMED)}"
        elif not (text := "; ".join(map(str, self._missing))):
            return
        if self._is_excused:
            pytest.xfail(text)
        raise ExplainedFailure(text, pytrace=False)


@pytest.fixture
def defect_hunt(request: pytest.FixtureRequest) -> Callable[..., HuntResult]:
    """A function that hunts on the chosen targets and devices, by default for `hunt.seconds`."""
    from tvm_harness.hunt.options import hunt_options_of, todays_seed
    from tvm_harness.hunt.targets import hunt_on_all_targets

    session = request.config.stash[stash.SESSION]
    options, settings = session.config.options, session.config.project.settings.hunt
    is_accepted = options.update_expectations

    def hunt(
        *, graphs: int | None = None, seconds: float | None = None, seed: int | None = None
    ) -> HuntResult:
        hunt_options = hunt_options_of(
            settings, graphs, seconds, todays_seed() if seed is None else seed
        )
        hunt_options = replace(hunt_options, saves_defects=is_accepted)
        try:
            hunts = hunt_on_all_targets(session, hunt_options, lambda _: None)
        except HarnessError:
            raise
        except Exception as error:  # noqa: BLE001 (a bug of ours must not look like a finding)
            text = f"{traceback.format_exc()}{internal_error(error)}"
            pytest.exit(text, pytest.ExitCode.INTERNAL_ERROR)
        if hunts[-1].was_interrupted:
            raise KeyboardInterrupt
        is_gated = (settings.gate or not options.nightly) and not is_accepted
        how = {"is_gated": is_gated, "was_named": is_named(request.node)}
        request.config.stash[stash.HUNTS].extend(replace(each, **how) for each in hunts)
        return HuntResult(hunts, options.nightly and not settings.gate, is_accepted)

    return hunt
