"""A blueprint that spends few steps on each network, until the search needs more."""

from dataclasses import dataclass

import numpy as np

from bluesane._util.limits import MAX_STEPS
from bluesane._util.stagnation import MIN_GAIN, StagnationTracker
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import Blueprint, Regulator, Trial
from bluesane.settings.fields import setting
from bluesane.tasks.base import Task

FIRST_STEPS_DIVISOR = 4  # the first episodes last a quarter of the time limit,
MIN_FIRST_STEPS, MAX_FIRST_STEPS = 50, 225  # but within these steps
MAX_TRUNCATED_FRACTION = 0.8  # of the time limit; truncating later than this saves too little


@dataclass(frozen=True, kw_only=True)
class EpisodeBlueprint(Blueprint, self_contained=True):
    """Starts on one short episode a network, and adds more as needed. Its settings have the prefix `episode.`.

    It acts on Gymnasium and compiled tasks. Champions are always tested on complete episodes.

    **Length.** Episodes double in length, up to the time limit, when the search has spent `stage` steps at one length,
    when the mean fitness stagnates, or when half of a generation shares the best score. A run that is given a start
    runs complete episodes from the first.

    **Number.** When a noisy task stagnates on complete episodes, the generation is scored again on new ones. If a
    network's two scores differ more than the networks do, the episodes double in number. A task's `episodes`, if you
    set it, is the number to start from. The search does not restart while longer or more episodes may help.

    The history gains `episodes`, and `episode_steps`, the most steps in one or 0 if that is unknown. Its `best` and
    `mean` are of those episodes.
    """

    first_steps: int | None = setting(
        None,
        "length of the first episodes; by default a quarter of the time limit, within 50 to 225",
        low=1,
        high=MAX_STEPS,
    )
    stage: int = setting(80_000, "the maximum steps that the search spends on short episodes of one length", low=1)
    patience: int = setting(40, "generations without progress before episodes grow", low=1)
    most_repeats: int = setting(16, "the maximum factor on a network's episode count under noise", low=1, high=1000)

    key = "episode"

    def start(self, task: Task, population: Population) -> Regulator:
        return EpisodeRegulator(self, task, population)


class EpisodeRegulator(StagnationTracker, Regulator, fixed_shapes=True):
    saved = ("doubling_count", "repeats", "stage_steps", "is_stuck")
    stored_keys = {"doubling_count": "lengthenings", "stage_steps": "spent"}  # noqa: RUF012

    def __init__(self, settings: EpisodeBlueprint, task: Task, population: Population) -> None:
        self.settings, self.population = settings, population
        self.doubling_count = 0
        self.repeats = 1
        self.stage_steps = 0
        self.is_stuck = False  # noise does not explain the latest stagnation
        self._full_task = self._training_task = task
        self._stage: tuple[int, int] | None = None  # for which the training task and the columns are set
        self._step_limit: int | None = None
        self._columns: dict[str, float] = {}
        self.reset()

    def task(self, task: Task) -> Task:
        stage = self.doubling_count, self.repeats
        if task is self._full_task and stage == self._stage:
            return self._training_task
        self._stage = stage
        steps = self._compute_step_limit(task)
        if task is not self._full_task or steps != self._step_limit:
            self._training_task = (steps and task.shortened(steps)) or task
            self._full_task = task
            self._step_limit = steps
        max_steps = self._training_task.traits.max_episode_steps or 0
        self._columns = {"episodes": self.episodes(task.episodes), "episode_steps": max_steps}
        return self._training_task

    def episodes(self, usual: int) -> int:
        task = self._full_task
        return (task.traits.min_episodes or usual if usual == task.episodes else usual) * self.repeats

    def max_probes(self, task: Task) -> int:
        is_due = self.stall_count + 1 >= self.settings.patience and self._can_repeat(task)
        return self.population.size * self.episodes(task.episodes) if is_due else 0

    def respond(self, trial: Trial) -> None:
        self.observe(trial.mean, MIN_GAIN)
        is_stagnant = self.stall_count >= self.settings.patience
        if self._training_task is not self._full_task:
            self.population.persevere()
            self.stage_steps += trial.scores.steps
            # If half of the networks share the best score, these episodes cannot tell them apart.
            is_tied = 2 * np.count_nonzero(trial.fitness == trial.best) > len(trial.fitness)
            if is_stagnant or is_tied or self.stage_steps >= self.settings.stage:
                self.doubling_count, self.stage_steps = self.doubling_count + 1, 0
        elif self._can_repeat(trial.task):
            if is_stagnant:
                self.is_stuck, self.stall_count = not _is_noise_dominant(trial), 0
            if is_stagnant and not self.is_stuck:
                self.repeats = min(2 * self.repeats, self.settings.most_repeats)
                self.reset()
            if not self.is_stuck:
                self.population.persevere()

    def start_given(self) -> None:
        """Disable truncation, which would let a trained policy lose its behaviour late in an episode."""
        self.doubling_count = MAX_STEPS.bit_length()

    def task_changed(self) -> None:
        self.is_stuck = False
        self.reset()

    def record(self) -> dict[str, float]:
        return self._columns

    def _compute_step_limit(self, task: Task) -> int | None:
        """Return the step at which to truncate episodes, or None to run complete ones."""
        limit = task.traits.max_episode_steps
        if limit is None:
            return None
        first = self.settings.first_steps or min(max(limit // FIRST_STEPS_DIVISOR, MIN_FIRST_STEPS), MAX_FIRST_STEPS)
        steps = first << self.doubling_count
        return steps if steps < MAX_TRUNCATED_FRACTION * limit else None

    def _can_repeat(self, task: Task) -> bool:
        return task.noisy and task.traits.can_reevaluate and self.repeats < self.settings.most_repeats


def _is_noise_dominant(trial: Trial) -> bool:
    """Score the generation again, and return whether the noise variance exceeds the variance between networks."""
    repeated = trial.probe(trial.task, trial.networks, repeat=1, episodes=trial.episodes)
    noise = np.var(trial.fitness - repeated) / 2
    return bool(np.ptp(trial.fitness - repeated) > 0 and noise > (np.var(trial.fitness) + np.var(repeated)) / 2 - noise)
