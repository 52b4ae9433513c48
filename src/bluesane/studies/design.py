"""The design of a study, and the per-arm samples that its statistics are computed from."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import make_unknown_name_error
from bluesane.reporting import ALL, BEST, COSTS
from bluesane.settings.validation import validate_value
from bluesane.storage.plan_serialization import Data
from bluesane.studies.comparability import describe_task_mismatch

ArmKey = tuple[str, str]  # the labels of a task and of an arm
Measure = Literal["best", "last"]
Runs = Sequence[Mapping[str, Any]]

RANKING_COSTS = ("evaluations", "steps")  # in order of preference; seconds depend on the machine
MIN_SOLVED_FRACTION = 0.2  # below this, costs are uninformative and fitness decides

# For each measure, the columns that hold fitness and size.
MEASURES = {
    "best": {"fitness": "fitness", "hidden": "hidden"},
    "last": {"fitness": "last_best", "hidden": "last_hidden"},
}


class ArmMetadata(NamedTuple):
    """The properties of an arm that its rows do not contain."""

    stops_when_solved: bool = True
    base: str = ""  # its label without the varied settings
    varied: Mapping[str, Any] = MappingProxyType({})
    mismatches: Mapping[str, str] = MappingProxyType({})  # how its task differs from other arms', by their labels
    solvable: bool = True  # its task has a goal, or a test of its own


class Design(NamedTuple):
    arms: Mapping[ArmKey, ArmMetadata] = MappingProxyType({})
    baseline: str | None = None
    measure: str = "best"

    def get_metadata(self, task: str, label: str) -> ArmMetadata:
        return self.arms.get((task, label), ArmMetadata())


def make_arm_metadata(arms: Sequence[Data]) -> dict[ArmKey, ArmMetadata]:
    """Return the metadata of `arms`, which are manifest entries."""
    differences: dict[ArmKey, dict[str, str]] = {(arm["task"], arm["label"]): {} for arm in arms}
    for task in {arm["task"] for arm in arms}:
        for first, second in itertools.combinations([arm for arm in arms if arm["task"] == task], 2):
            if difference := describe_task_mismatch(first, second):
                differences[task, first["label"]][second["label"]] = difference
                differences[task, second["label"]][first["label"]] = difference
    return {
        key: ArmMetadata(
            arm["plan"]["limits"]["stop_when_solved"], arm["base"], arm["varied"], others, "goalless" not in arm
        )
        for arm, (key, others) in zip(arms, differences.items(), strict=True)
    }


def make_design(arms: Mapping[ArmKey, ArmMetadata], baseline: str | None = None, measure: str | None = None) -> Design:
    """Validate `baseline` and `measure`, and resolve `baseline` to the exact label of its arm."""
    measure = validate_value("measure", "best" if measure is None else measure, Measure)
    if validate_value("baseline", baseline, str | None) is None:
        return Design(arms, None, measure)
    names = [*(label for _, label in arms), *(metadata.base for metadata in arms.values() if metadata.base), BEST, ALL]
    matches = [name for name in names if _normalize_label(name) == _normalize_label(str(baseline))]
    if not matches:
        raise make_unknown_name_error("baseline", baseline, names)
    return Design(arms, baseline if baseline in names else matches[0], measure)


def _normalize_label(label: str) -> str:
    return "".join(label.casefold().split())


class ArmResults:
    """The results of one arm. Unless `exact`, the cost to solve is known only to within a generation."""

    def __init__(self, label: str, runs: Runs, metadata: ArmMetadata, measure: str, exact: bool) -> None:
        self.label = label
        self.metadata = metadata
        self.exact = exact
        self.run_count = len(runs)
        self.has_goal = all(run.get("solved") is not None for run in runs)
        self.solved = np.array([self.has_goal and run["solved"] for run in runs], bool)
        self.stops_at_goal = self.has_goal and metadata.stops_when_solved
        self.has_stopped_runs = self.stops_at_goal and bool(self.solved.any())
        self.is_eased = measure == "last" and any(run.get("last_eased") for run in runs)
        self.values = {
            name: np.array([run[column] for run in runs], np.float64)
            for name, column in (dict(zip(COSTS, COSTS, strict=True)) | MEASURES[measure]).items()
            if all(run.get(column) is not None for run in runs)
        }
        known = COSTS if metadata.stops_when_solved else COSTS[:exact]  # steps and seconds cover the entire run
        self.known_costs = [cost for cost in known if self.has_goal and cost in self.values]
        # A task that counts no steps reports 0.
        self.ranking_costs = [cost for cost in RANKING_COSTS if cost in self.known_costs]
        if "steps" in self.ranking_costs and not self.values["steps"].any():
            self.ranking_costs.remove("steps")
        if "evaluations" in self.values:
            self.min_evaluations = spent = self.values["evaluations"]
            if exact:
                spent[self.solved] = [run["evaluations_to_solve"] for run in itertools.compress(runs, self.solved)]
            else:
                generations = [run.get("generations", math.inf) or 1 for run in runs]
                self.min_evaluations = spent - self.solved * spent / generations

    def get_costs_to_solve(self, cost: str) -> FloatArray:
        """Return each run's `cost` to solve, which is infinite for an unsolved run."""
        return np.where(self.solved, self.values[cost], math.inf)

    def get_censored_fitness(self) -> FloatArray:
        """Return each run's fitness. It is infinite for a run that stopped at the goal, so that all such runs tie."""
        return np.where(self.solved & self.stops_at_goal, math.inf, self.values["fitness"])

    def find_mismatch(self, other: ArmResults, quantity: str | None) -> str | None:
        """Return the reason why `other` cannot be compared with this arm on `quantity`, or None."""
        if difference := self.metadata.mismatches.get(other.label):
            return f"the tasks differ ({difference})"
        for sample in (self, other):
            if sample.is_eased and quantity not in COSTS:
                return f"the last generation of {sample.label} had an easier task"
        if quantity == "fitness" and (stopped := find_truncated_arm([self, other])):
            return f"{stopped.label} stopped at the goal, so its fitness is not final"
        return None


def find_truncated_arm(samples: Sequence[ArmResults]) -> ArmResults | None:
    """Return an arm with runs that stopped at the goal, unless all `samples` stop there and can be compared."""
    stopped = next((sample for sample in samples if sample.has_stopped_runs), None)
    if stopped and all(sample.stops_at_goal for sample in samples):
        return None if find_common_cost(samples) or are_rarely_solved(samples) else stopped
    return stopped


def find_common_cost(samples: Sequence[ArmResults]) -> str | None:
    """Return the cost to solve on which all `samples` can be compared, if there is one."""
    return next((cost for cost in RANKING_COSTS if all(cost in sample.ranking_costs for sample in samples)), None)


def are_rarely_solved(samples: Sequence[ArmResults]) -> bool:
    """Return whether few of the pooled runs are solved. Of a pair, neither arm may have solved most of its runs."""
    if len(samples) == 2 and any(sample.solved.mean() > 0.5 for sample in samples):
        return False
    return bool(np.concatenate([sample.solved for sample in samples]).mean() < MIN_SOLVED_FRACTION)


def group_results_by_task(runs: Iterable[Mapping[str, Any]], design: Design) -> dict[str, list[ArmResults]]:
    groups: dict[str, dict[str, list[Mapping[str, Any]]]] = {}
    for run in runs:
        groups.setdefault(run.get("task", ""), {}).setdefault(run["algorithm"], []).append(run)
    samples = {}
    for task, arms in groups.items():
        exact = all(map(_has_exact_costs, arms.values()))
        samples[task] = [
            ArmResults(arm, rows, design.get_metadata(task, arm), design.measure, exact) for arm, rows in arms.items()
        ]
        if cost := find_common_cost(samples[task]):  # each pair is tested on the cost that ranks all
            for sample in samples[task]:
                sample.ranking_costs = [cost]
    return samples


def _has_exact_costs(runs: Runs) -> bool:
    """Return whether every solved run has `evaluations_to_solve`."""
    counted = (run for run in runs if run.get("solved") and run.get("evaluations") is not None)
    return all(run.get("evaluations_to_solve") is not None for run in counted)
