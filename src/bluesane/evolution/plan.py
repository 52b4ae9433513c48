"""What determines a run."""

import math
from dataclasses import dataclass

from bluesane.algorithms.base import Algorithm
from bluesane.blueprints.base import Blueprint
from bluesane.networks.policy import Policy
from bluesane.settings.fields import Settings, setting, transient
from bluesane.tasks.base import Task, validate_task

LIMITS = ("generations", "max_evaluations", "max_total_steps", "max_seconds")


@dataclass(frozen=True, kw_only=True)
class Plan(Settings, self_contained=True):
    """Everything that determines a run, apart from its seed. `make_plan` makes one from names.

    Args:
        task: The problem to solve.
        algorithm: What breeds the networks.
        blueprints: What changes the run under stress.
        start: A policy around which the search starts.
    """

    task: Task
    algorithm: Algorithm
    blueprints: tuple[Blueprint, ...] = ()
    start: Policy | None = None
    max_evaluations: int | None = setting(None, "maximum evaluations; with no limit given, the task's default", low=1)
    generations: int | None = setting(None, "maximum generations", low=1)
    max_total_steps: int | None = setting(None, "maximum simulator steps, with those of champions' tests", low=1)
    max_seconds: float | None = setting(None, "maximum seconds", low=1e-3)
    stop_when_solved: bool = setting(True, "false continues to a limit after solving")

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_task(self.task)

    @transient
    def budget(self) -> float:
        """The maximum number of evaluations, once the task's default has been applied."""
        is_limited = self.generations or self.step_limit or self.max_seconds
        return self.max_evaluations or (math.inf if is_limited else self.task.default_budget)

    @transient
    def step_limit(self) -> int | None:
        """The maximum number of steps, once the task's default has been applied."""
        has_limit = any(getattr(self, name) for name in LIMITS)
        return self.max_total_steps if has_limit else self.task.traits.default_step_limit

    @property
    def limits(self) -> list[float | None]:
        """All the values that determine when a run ends."""
        return [self.budget, self.generations, self.step_limit, self.max_seconds, self.stop_when_solved]
