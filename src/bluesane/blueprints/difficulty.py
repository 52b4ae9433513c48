"""A blueprint that reaches a hard task by way of easier ones."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bluesane._util.checkpointable import State
from bluesane._util.stagnation import MIN_GAIN, StagnationTracker
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import Blueprint, Regulator, Trial, check_same_shape, restore_population
from bluesane.errors import BluesaneError
from bluesane.settings.fields import get_declaring_class, setting
from bluesane.tasks.base import Task

FAST_PASS_GENERATIONS = 3  # reaching the goal within this many increases the step
STEP_GROWTH = 1.5
MAX_HALVINGS = 4  # of the step, before a restart


@dataclass(frozen=True, kw_only=True)
class DifficultyBlueprint(Blueprint, self_contained=True):
    """Trains on an easier task when the target task is too hard. Its settings have the prefix `difficulty.`.

    Difficulty runs from 0 to 1, the target task. With no easier form, the blueprint does nothing.

    1. When a champion reaches the current goal, difficulty rises by up to `step`. With no goal, each plateau does that.
    2. Without progress, the population is restored to its state at the last difficulty passed, and the step is halved.
    3. When a sixteenth of `step` is still too much, the population restarts at 0, with a larger `patience`. If it fails
       at 0 too, it trains on the target task.

    Only the target task can be solved, so each generation's candidate for champion is scored on it. That counts as an
    evaluation, or on a noisy task as a test. `CMA`'s candidate moves slowly, so on a deterministic task it is usually
    scored in every fifth generation. A target task with no goal is left for its own easier form only if the best
    fitness has never changed, since a plateau may be its optimum.

    Between two tasks of one class, numeric settings are interpolated linearly, and one that is None in either takes the
    target's value. Tasks that differ in more than numbers, or only where the target has None, are not interpolated:
    the difficulty is then 0 or 1.

    The history gains `difficulty`. Its `best` and `mean` are on the training task, and its `fitness` on the target.
    """

    easy: Task | Callable[[float], Task] | None = setting(
        None, "an easier task, or a function from 0..1 to a task; by default the task's own easier form"
    )
    step: float = setting(0.05, "the largest rise in difficulty", low=1e-6, high=1)
    patience: int = setting(15, "generations without progress before it backs off", low=1)
    real_first: bool | None = setting(
        None, "whether to try the target task until it stagnates; by default, unless `easy` is given"
    )

    key = "difficulty"

    def start(self, task: Task, population: Population) -> Regulator:
        return DifficultyRegulator(self, task, population)


def interpolate_tasks(easy: Task, target: Task, difficulty: float) -> Task:
    """Return the task whose numeric settings are the fraction `difficulty` of the way from `easy` to `target`.

    If the tasks differ in more than numbers, they cannot be interpolated, and the result is `easy`.
    """

    def interpolate(start: Any, end: Any) -> Any:
        if dict in (type(start), type(end)):  # such as an environment's keywords, where None is none of them
            start, end = start or {}, end or {}
        if start is end or start is None or end is None:
            return end  # None stands for a default, which cannot be read here
        value_type = type(start) if type(start) is type(end) else None
        if value_type in (int, float) and math.isfinite(end - start):
            value = start + difficulty * (end - start)
            return round(value) if value_type is int else value
        if value_type is tuple and len(start) == len(end):
            return tuple(map(interpolate, start, end, strict=True))
        if value_type is dict and start.keys() == end.keys():
            return {key: interpolate(start[key], end[key]) for key in start}
        if start != end:
            raise ValueError("the settings cannot be interpolated")
        return end

    if type(easy) is not type(target) or get_declaring_class(type(easy)) is not type(easy):
        return easy
    names = [field.name for field in dataclasses.fields(easy) if field.init]
    starts = {name: getattr(easy, name) for name in names}
    if easy.noisy != target.noisy and "noisy" in easy._unset_fields:  # as when a parameter scales the noise from 0
        starts |= {name: None for name in ("noisy", "episodes") if name in easy._unset_fields}
    try:
        interpolated = {name: interpolate(starts[name], getattr(target, name)) for name in names}
        if all(getattr(easy, name) == (end := getattr(target, name)) or end is None for name in names):
            return easy  # it differs only where the target task leaves a default
    except ValueError:  # comparing two arrays raises it too
        return easy
    return easy.replace(**interpolated)


class DifficultyRegulator(StagnationTracker, Regulator, fixed_shapes=True):
    saved = ("difficulty", "step", "passed_difficulty", "passed_state", "age", "restarts")
    stored_keys = {"passed_difficulty": "passed", "passed_state": "coped", "restarts": "fresh_starts"}  # noqa: RUF012

    def __init__(self, settings: DifficultyBlueprint, task: Task, population: Population) -> None:
        self.settings = settings
        self.target = task
        self.population = population
        easy = settings.easy
        self.make_task = partial(interpolate_tasks, easy, task) if isinstance(easy, Task) else easy or task.easier
        self.is_inactive = easy is None and task.easier(0.0) is None
        self._cached_task = (1.0, task) if self.is_inactive else (0.0, self._build_task(0.0))
        self._max_step = 1.0 if self._cached_task[1] is easy else settings.step
        self._initial_state = {} if self.is_inactive else population.state()
        real_first = easy is None if settings.real_first is None else settings.real_first
        self.difficulty, self.step = float(real_first or self.is_inactive), self._max_step
        self.passed_difficulty: float | None = None  # the last one passed since the latest restart
        self.passed_state: State = {}  # the population's state at that difficulty
        self.age = self.restarts = 0
        self._training_difficulty = self.difficulty
        self.reset()

    def task(self, task: Task) -> Task:
        self._training_difficulty = self.difficulty  # here, since a run does not always ask for a response
        if self.difficulty == 1:
            return task
        if self._cached_task[0] != self.difficulty:
            self._cached_task = self.difficulty, self._build_task(self.difficulty)
        return self._cached_task[1]

    def respond(self, trial: Trial) -> None:
        if self.is_inactive:
            return
        if trial.task.traits.max_episode_steps != self.task(self.target).traits.max_episode_steps:
            return  # episodes that another blueprint has truncated do not show whether the goal is reached
        self.age += 1
        self.observe(trial.best, MIN_GAIN, trial.task.goal)
        # Each restart waits longer, so that slow progress is eventually not taken for stagnation.
        stagnant = self.stall_count >= self.settings.patience * (1 + self.restarts / 2)
        goal = trial.task.goal
        if goal is None:
            if stagnant and self.difficulty < 1:
                self._increase_difficulty()  # with no goal, a plateau counts as a pass
            elif stagnant and self.passed_difficulty is None and self._is_plateau_failure:
                self._restart()
        elif trial.best >= goal:
            self.stall_count = 0
            self._increase_difficulty()
        elif stagnant:
            self._back_off()
        if self.difficulty != self._training_difficulty:
            self.task_changed()  # the run does not call it if two difficulties share one task

    def task_changed(self) -> None:
        self.reset()
        self.age = 0

    def record(self) -> dict[str, float]:
        return {"difficulty": self._training_difficulty}

    @property
    def _is_plateau_failure(self) -> bool:
        """On a target task with no goal, a plateau may be the optimum, unless the best fitness has never moved."""
        is_constant = self.best_gain == self.smoothed_gain == 0
        return self.target.traits.has_own_test or self.settings.easy is not None or is_constant

    def _increase_difficulty(self) -> None:
        if self.difficulty < 1:
            if self.age <= FAST_PASS_GENERATIONS:
                self.step = min(self.step * STEP_GROWTH, self._max_step)
            self.passed_state = self.population.state()
            self.passed_difficulty, self.difficulty = self.difficulty, min(1.0, round(self.difficulty + self.step, 12))

    def _back_off(self) -> None:
        min_step = self._max_step / 2**MAX_HALVINGS
        if self.passed_difficulty is None or self.difficulty - self.passed_difficulty < 1.5 * min_step:
            self._restart()
        else:
            self.step = (self.difficulty - self.passed_difficulty) / 2
            self.difficulty = self.passed_difficulty + self.step
            restore_population(self.population, self.passed_state)

    def _restart(self) -> None:
        """Restart at difficulty 0, where a new population does better than one in a local optimum."""
        # If even the easiest form's goal cannot be met, the target task is tried next, with the current population.
        if self.difficulty > 0:
            restore_population(self.population, self._initial_state)
        self.difficulty, self.step, self.passed_difficulty = float(self.difficulty == 0), self._max_step, None
        self.restarts += 1

    def _build_task(self, difficulty: float) -> Task:
        task = self.make_task(difficulty)
        if not isinstance(task, Task):
            raise BluesaneError(f"at difficulty {difficulty:g}, easy must give a task, got {task!r}")
        check_same_shape(self.target, task, "the easier task")
        return task
