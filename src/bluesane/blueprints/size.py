"""The blueprint of Lowell's thesis (figure 2), which resizes the hidden layer."""

import math
import random
from dataclasses import dataclass

from bluesane._util.checkpointable import Checkpointable
from bluesane._util.limits import MAX_HIDDEN
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import Blueprint, Regulator, Trial, check_hidden_range, resolve_new_situation
from bluesane.errors import BluesaneError
from bluesane.settings.fields import setting
from bluesane.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class SizeBlueprint(Blueprint, self_contained=True):
    """The blueprint of Lowell's thesis, as published in its figure 2. Its settings have the prefix `size.`.

    A fall in the best fitness adds a neuron, so noise alone grows the network. Each generation's best network is also
    scored in a new situation, and a neuron is removed when the gap between its two scores has grown twice in a row.
    The history gains `stress`.
    """

    grow_threshold: float = setting(0.0, "a neuron is added when the best fitness falls by more than this", low=0)
    shrink_threshold: float = setting(0.0, "a neuron is removed when the gap's mean growth exceeds this", low=0)
    min_hidden: int = setting(3, "no neuron is removed at this size", low=1, high=MAX_HIDDEN)
    max_hidden: int = setting(50, "no neuron is added at this size", low=1, high=MAX_HIDDEN)
    new_situation: Task | None = setting(None, "the task that shows overfitting; by default the task's own variant")

    key = "size"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hidden_range(self.min_hidden, self.max_hidden)

    def start(self, task: Task, population: Population) -> Regulator:
        return SizeRegulator(self, task, population)

    def compute_next_size(self, hidden: int, stress: float) -> int:
        """Return the hidden size that follows `hidden` under this `stress`."""
        if stress > self.shrink_threshold and hidden > self.min_hidden:
            return hidden - 1
        if stress < -self.grow_threshold and hidden < self.max_hidden:
            return hidden + 1
        return hidden


class StressTracker(Checkpointable):
    """Steps 9 and 10 of the figure. Stress is negative for underfitting and positive for overfitting."""

    saved = ("previous_best", "gaps", "stress")

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.previous_best: float | None = None
        self.gaps: list[float] = []
        self.stress = 0.0

    def update(self, best: float, held_out: float | None) -> float:
        """Return the stress after a generation whose champion scores `best`, and `held_out` in the new situation."""
        self.stress = 0.0 if self.previous_best is None else min(best - self.previous_best, 0.0)
        self.previous_best = best
        if held_out is not None:
            self.gaps = [*self.gaps[-2:], best - held_out]
            if len(self.gaps) == 3 and self.gaps[0] < self.gaps[1] < self.gaps[2]:
                self.stress = (self.gaps[2] - self.gaps[0]) / 2
        return self.stress


class SizeRegulator(StressTracker, Regulator, fixed_shapes=True):
    def __init__(self, settings: SizeBlueprint, task: Task, population: Population) -> None:
        super().__init__()
        population.resizer()  # raises at the start, not at the first resize
        self.settings, self.population = settings, population
        situation = resolve_new_situation(task, settings.new_situation)
        # A probe that could never remove a neuron is not worth its evaluation.
        self.situation = situation if settings.shrink_threshold < math.inf else None

    def max_probes(self, task: Task) -> int:
        return self.situation.episodes if self.situation else 0

    def respond(self, trial: Trial) -> None:
        held_out = float(trial.probe(self.situation, trial.champion)[0]) if self.situation else None
        hidden = self.settings.compute_next_size(
            self.population.hidden, self.update(self._get_training_fitness(trial), held_out)
        )
        if hidden != self.population.hidden and hidden <= self.population.max_hidden:
            self.population.resize(hidden)

    def _get_training_fitness(self, trial: Trial) -> float:
        return trial.best

    def task_changed(self) -> None:
        self.reset()

    def record(self) -> dict[str, float]:
        return {"stress": self.stress}


@dataclass(frozen=True, kw_only=True)
class RandomSizeBlueprint(Blueprint, self_contained=True):
    """A control for experiments, which adds or removes a neuron at random.

    Give it the rates at which the blueprint under test resizes.
    """

    grow_rate: float = setting(0.2, "probability that a generation adds a neuron", low=0, high=1)
    shrink_rate: float = setting(0.2, "probability that a generation removes a neuron", low=0, high=1)
    min_hidden: int = setting(3, "no neuron is removed at this size", low=1, high=MAX_HIDDEN)
    max_hidden: int = setting(50, "no neuron is added at this size", low=1, high=MAX_HIDDEN)
    silent: bool = setting(False, "whether a new neuron at first changes nothing that a network does")

    key = "random_size"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.grow_rate + self.shrink_rate > 1:
            raise BluesaneError(f"grow_rate and shrink_rate add up to {self.grow_rate + self.shrink_rate:g}, over 1")
        check_hidden_range(self.min_hidden, self.max_hidden)

    def start(self, task: Task, population: Population) -> Regulator:
        return RandomSizeRegulator(self, population)


class RandomSizeRegulator(Regulator, fixed_shapes=True):
    def __init__(self, settings: RandomSizeBlueprint, population: Population) -> None:
        self.settings = settings
        self.population = population
        self.resizer = population.resizer()

    def respond(self, trial: Trial) -> None:
        settings, population = self.settings, self.population
        # Not NumPy's generator, from which a noisy task draws its conditions under this same seed.
        draw = random.Random(trial.seed).random()
        if draw < settings.grow_rate:
            if population.hidden < min(settings.max_hidden, population.max_hidden):
                self.resizer.add_neuron(silent=settings.silent)
        elif draw < settings.grow_rate + settings.shrink_rate and population.hidden > settings.min_hidden:
            population.resize(population.hidden - 1)
