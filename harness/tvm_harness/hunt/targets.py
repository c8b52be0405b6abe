"""Hunts on each target and device that was asked for."""

from collections.abc import Callable

from msgspec.structs import replace

from tvm_harness.core.case import Case, Level
from tvm_harness.core.errors import UsageError
from tvm_harness.core.hunt import Hunt
from tvm_harness.core.result import DEFAULT_SUITE
from tvm_harness.failures.defects import SHUFFLED
from tvm_harness.hunt.aims import checked_operators, levels_for
from tvm_harness.hunt.campaign import run_campaign
from tvm_harness.hunt.options import HuntOptions
from tvm_harness.hunt.seed_graphs import SeedGraphs
from tvm_harness.matrix.matrix import THIS_CPU, Matrix, Place, Selection
from tvm_harness.matrix.probe import probe_case
from tvm_harness.runner.planning import Plan, PlannedCase
from tvm_harness.runner.readiness import get_ready
from tvm_harness.steps.session import Session
from tvm_harness.suites.table import ACCURACY, SUITES


def hunt_on_all_targets(
    session: Session, hunt_options: HuntOptions, say: Callable[[str], None]
) -> list[Hunt]:
    """Hunt on each in turn, with an equal share of the time."""
    matrix = Matrix(session.config, SUITES)
    places, missing = [], []
    for place, stated in _levels_by_place(matrix):
        levels, absent = levels_for(hunt_options.aim.passes, _usable(stated))
        places.append([replace(probe_case(*place), level=level) for level in levels])
        missing.append(absent)
    sources = _sources(session, matrix)
    planned = [PlannedCase(ACCURACY, case) for cases in places for case in cases]
    planned += [PlannedCase(ACCURACY, case, needs_device=False) for case in sources]
    session = get_ready(session, Plan(planned))
    operators = checked_operators(session, matrix.operators)
    aim = replace(hunt_options.aim, operators=operators)
    hunt_options = replace(hunt_options, aim=aim)
    if aim.options and not session.config.options.model:
        sources = []
    seed_graphs = SeedGraphs(session, sources, operators)
    for case in sources if session.config.options.model else ():
        seed_graphs.require(case)
    hunt_options, hunts = (
        replace(hunt_options, seconds=hunt_options.seconds and hunt_options.seconds / len(places)),
        [],
    )
    for cases, absent in zip(places, missing, strict=True):
        own_options = replace(hunt_options, aim=replace(aim, missing_passes=tuple(absent)))
        hunts.append(run_campaign(session, cases, seed_graphs, own_options, say))
        if hunts[-1].was_interrupted:
            break
    return hunts


def _levels_by_place(matrix: Matrix) -> list[tuple[Place, list[Level]]]:
    """Where the models are built, with all the levels that any of them has there."""
    parts = [part for part in matrix.parts() if part.models(DEFAULT_SUITE)]
    parts = [p for p in parts if not all(level.applies_database for level in p.levels)] or [matrix]
    found: dict[tuple[str, str], tuple[Place, dict[str, Level]]] = {}
    for part in parts:
        for device, target in part.places:
            _, levels = found.setdefault((device.name, target.label), ((device, target), {}))
            levels |= {level.name: level for level in part.levels}
    return [(place, list(levels.values())) for place, levels in found.values()]


def _usable(levels: list[Level]) -> list[Level]:
    if any(level.name == SHUFFLED for level in levels):
        raise UsageError(f"a hunt reserves the name {SHUFFLED!r}; rename that pipeline")
    if not (levels := [level for level in levels if not level.applies_database]):
        raise UsageError(
            "a hunt needs a level without tuning records, since a generated graph has none"
        )
    return sorted(levels, key=lambda level: (not level.name.isdigit(), level.name))


def _sources(session: Session, matrix: Matrix) -> list[Case]:
    """The models that were named, or else the default models that need no download."""
    models = [
        spec
        for spec in matrix.models(DEFAULT_SUITE)
        if session.config.options.model
        or not (spec.manifest.source.is_download or "nightly" in spec.manifest.tags)
    ]
    cases = matrix.cases(Selection(models, [THIS_CPU], matrix.find_levels([0])))
    return list({case.model.key: case for case in cases}.values())
