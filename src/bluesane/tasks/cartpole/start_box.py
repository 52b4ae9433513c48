"""The starts and the fitness of a cart-pole with `random_starts`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray
from bluesane.tasks.base import TaskTraits
from bluesane.tasks.scores import Scores, make_episode_scores

# Takes starts and a step limit. Returns the durations as [network, start], which exceed the limit if a cart never
# fails, and the total steps.
type MeasureSurvival = Callable[[FloatArray, int], tuple[FloatArray, int]]

TRAINING_STARTS = 8  # for each network in a generation
VALIDATION_STARTS = 200
DEFAULT_START_PENALTY = 0.1  # of an episode's steps, for a candidate that fails from the default start
GOAL_FRACTIONS = {True: 0.93, False: 0.84}  # with and without velocities; no controller recovers from every start
# The positive root of x^5 = x + 1. Multiples of its inverse powers cover four dimensions with low discrepancy.
SEQUENCE_BASE = 1.1673039782614187


@dataclass(frozen=True)
class StartBox:
    """A box of starts. As `width` goes from 0 to 1, it grows from `default_start` to `ranges` on each side of zero.

    `ranges` covers the first variables of a state. An episode lasts at most `max_steps`.
    """

    default_start: tuple[float, ...]
    ranges: tuple[float, ...]
    max_steps: int
    width: float = 1.0

    is_validation: ClassVar[bool] = False

    @property
    def episode_count(self) -> int:
        """The number of episodes in one fitness."""
        return TRAINING_STARTS if self.width else 1

    def adapt_traits(self, traits: TaskTraits) -> TaskTraits:
        # The number of episodes is fixed, so a blueprint would gain nothing by measuring their noise.
        return traits._replace(max_episode_steps=self.max_steps, has_separate_episodes=True, can_reevaluate=False)

    def sample_starts(self, seed: int) -> FloatArray:
        """Return a Latin hypercube sample, as [episode, variable]. It begins with `run_episodes`' start for `seed`."""
        rng = np.random.default_rng(seed)
        first = rng.random(len(self.ranges))
        strata = rng.random((self.episode_count, len(self.ranges))).argsort(axis=0)
        return self._make_starts((first + (strata - strata[0]) / self.episode_count) % 1)

    def measure(self, measure_survival: MeasureSurvival, seed: int) -> Scores:
        return self._score_starts(measure_survival, self.sample_starts(seed))

    def run_episodes(self, measure_survival: MeasureSurvival, seeds: list[int]) -> Scores:
        return self._score_starts(measure_survival, self._make_starts(core.sample_uniform(seeds, len(self.ranges))))

    def _make_starts(self, fractions: FloatArray) -> FloatArray:
        """Return a start for each row of `fractions`, which are in [0, 1)."""
        starts = np.tile(np.multiply(self.default_start, 1 - self.width), (len(fractions), 1))
        starts[:, : len(self.ranges)] += self.width * (2 * fractions - 1) * self.ranges
        return starts

    def _score_starts(self, measure_survival: MeasureSurvival, starts: FloatArray) -> Scores:
        durations, steps = measure_survival(starts, self.max_steps)
        return make_episode_scores(np.minimum(durations, self.max_steps), steps)


@dataclass(frozen=True, kw_only=True)
class ValidationBox(StartBox):
    """Scores candidates for champion on fixed held-out starts, and on the default start for `default_start_steps`.

    All of those episodes are in `measure`, so a run counts them as evaluations. `run_episodes` draws new starts, on
    which the champion's fitness is reported.
    """

    default_start_steps: int

    is_validation = True

    @property
    def episode_count(self) -> int:
        return VALIDATION_STARTS + 1

    def adapt_traits(self, traits: TaskTraits) -> TaskTraits:
        # A step limit multiplies this by the number of episodes, so their mean bound is sufficient.
        max_steps = math.ceil((VALIDATION_STARTS * self.max_steps + self.default_start_steps) / self.episode_count)
        return traits._replace(
            max_episode_steps=max(max_steps, self.max_steps), has_separate_episodes=True, has_own_test=True
        )

    def measure(self, measure_survival: MeasureSurvival, seed: int) -> Scores:
        increments = SEQUENCE_BASE ** -np.arange(1.0, len(self.ranges) + 1)
        fractions = np.remainder(0.5 + np.outer(np.arange(1, VALIDATION_STARTS + 1), increments), 1, dtype=np.float64)
        scores = self._score_starts(measure_survival, self._make_starts(fractions))
        # A slowly diverging controller lasts through the short episodes.
        durations, steps = measure_survival(np.array([self.default_start], np.float64), self.default_start_steps)
        has_failed = durations[:, 0] <= self.default_start_steps
        fitness = scores.fitness - DEFAULT_START_PENALTY * self.max_steps * has_failed
        return Scores(fitness, scores.steps + steps, near_misses=has_failed if has_failed.any() else None)
