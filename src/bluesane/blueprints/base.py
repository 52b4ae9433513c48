"""Functional blueprints (Beal 2010): each watches a behaviour, measures stress, and relieves it by a small change."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bluesane._util._fitness_loops import find_extremes
from bluesane._util.arrays import FloatArray
from bluesane._util.checkpointable import Checkpointable, State
from bluesane._util.fitness import impute_failed_fitness
from bluesane.algorithms.base import Population
from bluesane.errors import BluesaneError
from bluesane.evaluation.evaluator import TaskEvaluator
from bluesane.networks.batch import Networks
from bluesane.settings.fields import Settings
from bluesane.tasks.base import Task, validate_task

NetworkTransform = Callable[[Task, Networks], Networks]


class Trial:
    """A regulator's input: a generation that has just been scored, with a method to score more networks.

    It has the `networks` and their `fitness`, in which a failure's minus infinity is a value below the worst.
    `best` is the highest of those, `champion` is its network, and `mean` is their mean.

    Args:
        task: The task on which to score the networks.
        networks: The generation, as the population proposed it.
        seed: Decides the conditions that the generation meets.
        threads: The cores for a batch of episodes.
        scorer: The run's scorer, which counts the cost.
        express: Turns the population's networks into those that a task takes.
        episodes: The episodes for each network, instead of the task's default.
    """

    def __init__(
        self,
        task: Task,
        networks: Networks,
        seed: int,
        threads: int | None,
        *,
        scorer: TaskEvaluator | None = None,
        express: NetworkTransform = lambda task, networks: networks,
        episodes: int | None = None,
    ) -> None:
        self.task = task
        self.networks = networks
        self.seed = seed
        self.threads = threads
        self.scorer, self.express = scorer or TaskEvaluator(threads), express
        self._initial_evaluations = self.scorer.budget.evaluations
        self.episodes = episodes or task.episodes
        self.scored_networks = express(task, networks)
        self.scores = self.scorer.score(task, self.scored_networks, seed, episodes=self.episodes)
        self.fitness = impute_failed_fitness(self.scores.fitness)
        self.best_index, self.best, _ = find_extremes(self.fitness)
        self.mean = float(np.add.reduce(self.fitness)) / len(self.fitness)
        self._champion: Networks | None = None

    @property
    def evaluations(self) -> int:
        """The evaluations spent on this generation so far."""
        return self.scorer.budget.evaluations - self._initial_evaluations

    @property
    def champion(self) -> Networks:
        """The first of the best networks, as a batch of one."""
        if self._champion is None:
            self._champion = self.networks[self.best_index]
        return self._champion

    @property
    def returns(self) -> FloatArray:
        """Each episode's return, as [network, episode]. A task that does not report them has one column."""
        returns = self.scores.get_returns()
        return impute_failed_fitness(returns.ravel()).reshape(returns.shape)

    @property
    def lengths(self) -> FloatArray | None:
        """The mean steps in each network's episodes, or None if the task does not report them."""
        if self.scores.moments is None or not self.scores.steps:
            return None
        lengths: FloatArray = np.add.reduce(self.scores.moments[:, :, 0, 0], axis=1) / self.episodes
        return lengths

    def probe(self, task: Task, networks: Networks, repeat: int = 0, episodes: int | None = None) -> FloatArray:
        """Score more networks, at the run's expense.

        Args:
            task: This generation's task, or another of the same shape.
            networks: A batch like those that the population proposes.
            repeat: 0 gives this generation's conditions, and each other number has its own.
            episodes: The episodes for each network, instead of the task's default, if it is made of episodes.

        Returns:
            The fitness of each network.
        """
        seed = self.seed | repeat << 128
        return impute_failed_fitness(
            self.scorer.score(task, self.express(task, networks), seed, episodes=episodes).fitness
        )


def check_same_shape(task: Task, other: Task, name: str) -> None:
    """Raise `BluesaneError` if `other` differs from `task` in its number of inputs or outputs."""
    validate_task(other)
    if (other.n_inputs, other.n_outputs) != (task.n_inputs, task.n_outputs):
        raise BluesaneError(
            f"{name} has {other.n_inputs} inputs and {other.n_outputs} outputs, "
            f"but the task has {task.n_inputs} and {task.n_outputs}"
        )


def resolve_new_situation(task: Task, requested: Task | None) -> Task | None:
    """Return the `requested` new situation, validated against `task`, or else the task's default."""
    if requested is not None:
        check_same_shape(task, requested, "the new situation")
    situation = requested or task.new_situation()
    return None if situation is None or situation.relative else situation  # it could not score a champion alone


def restore_population(population: Population, state: State) -> None:
    """Restore the `population` to `state`, except for its random number generator."""
    population.restore(state | {"rng": population.rng.bit_generator.state})


def check_hidden_range(min_hidden: int, max_hidden: int) -> None:
    if min_hidden > max_hidden:
        raise BluesaneError(f"min_hidden ({min_hidden}) must not exceed max_hidden ({max_hidden})")


class Regulator(Checkpointable, ABC):
    """The mutable state of a blueprint. It decides when to change something; the population or the task knows how.

    A subclass provides `respond`, and names its state in the tuple `saved`.
    """

    @abstractmethod
    def respond(self, trial: Trial) -> None:
        """Measure the stress that a `trial` shows, and relieve it. The population has already bred from that trial."""

    def reshape(self, trial: Trial, fitness: FloatArray) -> FloatArray:
        """Return the values by which the population ranks a `trial`, instead of `fitness`. Champions ignore them."""
        return fitness

    def task(self, task: Task) -> Task:
        """Return the task to train on next, instead of `task`. It is the same object until it changes."""
        return task

    def episodes(self, usual: int) -> int:
        """Return the number of episodes for each network of the next generation, given the `usual` number."""
        return usual

    def max_probes(self, task: Task) -> int:
        """Return the maximum number of evaluations that the next `respond` may use, when training on `task`."""
        return 0

    def start_given(self) -> None:
        """Prepare, before the first generation, for a population that starts near a policy that the user gave."""

    def task_changed(self) -> None:
        """Discard the fitness measured so far, because a blueprint has changed the task."""

    def record(self) -> dict[str, float]:
        """Return the history columns of the latest generation."""
        return {}


@dataclass(frozen=True, kw_only=True)
class Blueprint(Settings, ABC):
    """The base of blueprints: frozen settings, from which `start` makes a `Regulator`.

    A subclass sets `key`, the prefix of its settings, as in `--set growth.patience=30`.
    """

    key: ClassVar[str] = "blueprint"  # its settings can be given as KEY.NAME

    @abstractmethod
    def start(self, task: Task, population: Population) -> Regulator:
        """Create a regulator for a run of this `population` on this `task`."""
