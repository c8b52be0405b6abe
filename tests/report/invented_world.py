"""A project whose every outcome follows from its TVM, its models and its settings."""

import math
import random
from dataclasses import dataclass, replace

from msgspec import structs

from tests.helpers import invented
from tvm_harness.core.measurement import Ratio
from tvm_harness.core.record import key_of
from tvm_harness.core.result import Conditions

ACCURACY, LATENCY = [f"a{n}" for n in range(7)], [f"t{n}" for n in range(3)]
MODELS, DEFECTS = ACCURACY + LATENCY, ("crash", "compile-error")
FAILURES = (*DEFECTS, "slow")


@dataclass(frozen=True)
class Setup:
    tvm: int
    model: int
    memory_limit: str

    @property
    def version(self):
        return f"0.{self.tvm}.0"


@dataclass(frozen=True)
class Baseline:
    day: int
    speed: float
    has_build: bool = True


@dataclass(frozen=True)
class Seen:
    """What one run saw of one model."""

    day: int
    # `pass`, one of FAILURES, or `dead`, `noisy` or `recorded`.
    kind: str
    setup: Setup
    # For a timed case: the library's time, and the day of the baseline that the run ended with.
    speed: float = 0.0
    baseline: int = 0


class World:
    def __init__(self, seed, pace=0.25):
        """`pace` is the chance that TVM changes on a day."""
        self._seed, self._pace, self._rng = seed, pace, random.Random(seed)
        self._setups = dict.fromkeys(MODELS, Setup(0, 0, "default"))
        self._baselines, self._committed = {}, {}
        # Only the nights are logged, since no report may depend on an experiment.
        self.log, self.nights, self.events = {name: [] for name in MODELS}, [], set()

    def defect(self, name, setup):
        if name in LATENCY:
            return None
        if setup.memory_limit != "default" and name in ACCURACY[:3]:
            return "crash"
        rng = random.Random(f"{self._seed} {name} {setup.model} {setup.tvm // 2}")
        return rng.choice([None, None, None, *DEFECTS])

    def speed(self, name, setup):
        return random.Random(f"{self._seed} {name} {setup.tvm}").choice([1.0, 1.5, 2.2, 3.3])

    def run(self, day):
        """A night, or now and then an experiment by hand."""
        return self._experiment(day) if day and self._rng.random() < 0.3 else self._night(day)

    def _night(self, day):
        rng, first = self._rng, self._setups[MODELS[0]]
        tvm = first.tvm + (rng.random() < self._pace)
        limit = rng.choice(["default", "1G"]) if rng.random() < 0.2 else first.memory_limit
        event = rng.choice([*[None] * 5, "dead", "noisy", "recorded", "put back", "lost"])
        event = event if day else "recorded"
        self.nights.append(day)
        self.events.add(event)
        cases = []
        for name, was in self._setups.items():
            model = was.model + (name in ACCURACY and rng.random() < 0.1)
            setup = self._setups[name] = Setup(tvm, model, limit)
            seen, case = self._case(name, day, setup, event)
            self.log[name].append(seen)
            cases.append(case)
        return invented.run(*cases, day=day, tvm=setup.version, command="pytest suites/")

    def _experiment(self, day):
        rng = self._rng
        names = rng.sample(MODELS, rng.choice((1, 2, 5, len(MODELS))))
        other = rng.choice(["tvm", "memory_limit", "model"] if names != MODELS else ["tvm"])
        options = [f"--model={','.join(names)}"] if len(names) < len(MODELS) else []
        options += {"tvm": ["--tvm-python=next"], "memory_limit": ["--memory-limit=2G"]}.get(
            other, []
        )
        cases = []
        for name in names:
            setup = self._setups[name]
            changed = {"tvm": setup.tvm + 2, "memory_limit": "2G", "model": -day}[other]
            setup = replace(setup, **{other: changed})
            cases.append(self._case(name, day, setup, None)[1])
        command = " ".join(["pytest suites/", *(options or ["-k", "llvm"])])
        return invented.run(*cases, day=day, tvm=setup.version, command=command)

    def _case(self, name, day, setup, event):
        more = {"memory_limit": setup.memory_limit}
        conditions = Conditions(str(setup.model), "inputs", "tolerances", "pipeline", "1", **more)
        if name in ACCURACY:
            defect = self.defect(name, setup)
            how = {"outcome": defect, "status": "new-failure"} if defect else {}
            seen, case = Seen(day, defect or "pass", setup), invented.case(name, **how)
        elif event == "dead":
            seen = Seen(day, "dead", setup)
            case = invented.case(name, outcome="device-error", status="error", suite="latency")
        else:
            seen, case = self._timed(name, day, setup, event)
        return seen, structs.replace(case, conditions=conditions)

    def _timed(self, name, day, setup, event):
        speed = self.speed(name, setup)
        if event == "put back":
            self._baselines[name] = self._committed[name]
        elif event == "lost":
            self._baselines[name] = replace(self._baselines[name], has_build=False)
        old, ratio, kind = self._baselines.get(name), None, "recorded"
        if old is not None:
            value = speed / old.speed * math.exp(self._rng.gauss(0, 0.005))
            ratio = (
                Ratio(1, 1, 1) if speed == old.speed else Ratio(value, value / 1.01, value * 1.01)
            )
            kind = "slow" if speed > old.speed else "pass"
        if event == "noisy" and speed != old.speed:
            kind, ratio = "noisy", Ratio(ratio.value, ratio.value / 4, ratio.value * 4)
        if event == "recorded":
            kind, self._baselines[name] = "recorded", Baseline(day, speed)
            self._committed.setdefault(name, self._baselines[name])
        verdict = {"pass": "unchanged", "slow": "regressed", "noisy": "inconclusive"}.get(
            kind, kind
        )
        case = invented.timed(
            name,
            verdict=verdict,
            ratio=None,
            baseline=old and invented.run(day=old.day).id,
            method=old and ("paired" if old.has_build or speed == old.speed else "stored"),
            library=key_of(name, speed),
        )
        case = structs.replace(case, measurement=structs.replace(case.measurement, ratio=ratio))
        return Seen(day, kind, setup, speed, self._baselines[name].day), case
