"""What a paper's module sees of its replication: the request, the arms' plans, and their results."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import History
from bluesane.registry.presets import apply_settings, list_components
from bluesane.reporting.document import format_code_span
from bluesane.settings.fields import Settings, get_setting_fields, setting
from bluesane.settings.parsing import format_value, normalize_key
from bluesane.storage.study_rows import Row
from bluesane.studies.arms import Arm
from bluesane.studies.design import ArmKey, ArmMetadata, ArmResults
from bluesane.studies.power import has_low_power
from bluesane.studies.session import Columns
from bluesane.studies.study import Study

MAX_RUNS = 10_000


@dataclass(frozen=True, kw_only=True)
class Request(Settings):
    """The inputs that determine a replication's report. The field names are stored in the manifest."""

    paper: str
    runs: int = setting(50, "runs of each arm", low=2, high=MAX_RUNS)
    seed: int = setting(1000, "first seed of each arm", low=0, high=2**31 - 1 - MAX_RUNS)  # JavaSANE's are 32-bit
    settings: dict[str, Any] = field(default_factory=dict)
    readings: tuple[str, ...] = ()
    original: bool = False
    picture_format: str | None = None


class Replication(ABC):
    """A paper's arms, which form one study. A subclass either runs them or reads their saved runs."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.study = Study([], 0)
        self._overrides = request.settings
        self._known_settings: set[str] = set()
        self._first_keys: dict[Plan, ArmKey] = {}  # of the arm that ran each plan
        self._plans: dict[ArmKey, Plan] = {}
        self._rows: dict[ArmKey, list[Row]] = {}

    @property
    def notes(self) -> list[str]:
        """The paragraphs that must precede the results."""
        settings = self.request.settings.items()
        changes = ", ".join(format_code_span(f"{key}={format_value(value)}") for key, value in settings)
        note = f"**This is not the usual replication.** Every arm that leaves them open has {changes}."
        return [note] if changes else []

    def has_low_power(self, test_count: int) -> bool:
        """Return whether the runs of an arm are too few for a family of `test_count` tests."""
        return has_low_power(self.request.runs, self.request.runs, test_count)

    @abstractmethod
    def get_directory(self, seed: int) -> Path:
        """Return the directory that holds the runs with `seed`."""

    @abstractmethod
    def _complete_stage(self, arms: list[Arm], columns: Columns | None, measure: str) -> Study:
        """Return the study, with the runs of these further `arms`."""

    def apply_overrides(self, plan: Plan, arm_settings: Mapping[str, Any] | None = None) -> Plan:
        """Return `plan` with the user's settings that it accepts, overridden by `arm_settings`."""
        names = {
            name
            for prefix, component in list_components(plan)
            for setting_field in get_setting_fields(component)
            for name in (setting_field.name, f"{prefix}.{setting_field.name}")
        }
        self._known_settings |= names
        overrides = {key: value for key, value in self._overrides.items() if normalize_key(key) in names}
        return apply_settings(plan, overrides, arm_settings or {})

    def get_option(self, name: str, default: Any) -> Any:
        """Return the user's value of `name`, a setting of the replication and not of a plan, or `default`."""
        self._known_settings.add(name)
        return {normalize_key(key): value for key, value in self.request.settings.items()}.get(name, default)

    def run_stage(
        self,
        plans: Mapping[ArmKey, Plan],
        *,
        fewer_runs: Mapping[ArmKey, int] | None = None,
        histories: Collection[ArmKey] = (),
        columns: Columns | None = None,
        measure: str = "best",
    ) -> None:
        """Run `plans`, skipping those that an earlier arm ran. Arms in `fewer_runs` must therefore come last."""
        self._plans |= plans
        with_history = {plans[key] for key in histories}
        arms = []
        for (task, label), plan in plans.items():
            if self._first_keys.setdefault(plan, (task, label)) == (task, label):
                runs = (fewer_runs or {}).get((task, label), self.request.runs)
                arms.append(Arm(label, plan, self.request.seed, runs, task, keeps_history=plan in with_history))
        self.study = self._complete_stage(arms, columns, measure)
        self._rows = defaultdict(list)
        for row in self.study.runs:
            self._rows[row["task"], row["algorithm"]].append(row)

    def get_plan(self, key: ArmKey) -> Plan:
        return self._plans[key]

    def get_rows(self, key: ArmKey) -> list[Row]:
        return self._rows[self.resolve_key(key)]

    def get_column(self, key: ArmKey, column: str) -> FloatArray:
        return np.array([row[column] for row in self.get_rows(key)], np.float64)

    def get_arm_results(self, key: ArmKey) -> ArmResults:
        return ArmResults(key[1], self.get_rows(key), ArmMetadata(), "best", exact=True)

    def load_curves(self, key: ArmKey, column: str) -> FloatArray:
        """Return a history `column` as [run, generation]. A run that stopped early is padded with its last value."""
        resolved_key = self.resolve_key(key)
        seeds = {row["seed"] for row in self._rows[resolved_key]}
        curves = [
            History(history).column(column)
            for row, history in self.study.histories
            if history and (row["task"], row["algorithm"]) == resolved_key and row["seed"] in seeds
        ] or [np.array([np.nan])]
        length = max(map(len, curves))
        return np.array([np.pad(curve, (0, length - len(curve)), "edge") for curve in curves])

    def resolve_key(self, key: ArmKey) -> ArmKey:
        """Return the key under which the runs of the arm `key` are saved."""
        return key if key in self._rows else self._first_keys[self._plans[key]]
