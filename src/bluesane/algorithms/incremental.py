"""One network, changed only by incremental programs under stress, as section VIII.4 of Lowell's thesis proposes."""

import math
from dataclasses import dataclass

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION, check_array_size
from bluesane._util.stagnation import StagnationTracker
from bluesane.algorithms.base import Algorithm, Population
from bluesane.algorithms.cma.distribution import sample_mirrored_normals
from bluesane.algorithms.flat import Rearrangement, ResizableFlatPopulation
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting

MIN_STEP, MAX_STEP = 1e-9, 1e6
MIN_GAIN = 0.01  # progress is a gain of this fraction of the total gain so far


@dataclass(frozen=True, kw_only=True)
class IncrementalAdaptation(Algorithm, self_contained=True):
    """One network, with no population and no crossover. With `GrowthBlueprint`, its name is `blueprint-only`.

    A generation scores the network, and the network after each of a few opposite increments of its weights. Each
    stress has one program that relieves it:

    - If an increment does no harm, the network keeps the best one, and the increments grow by `adaptation`.
    - If every increment does harm, they shrink by that factor.
    - After `patience` generations without progress, the weights are drawn again.

    With `adaptation=1` and a large `patience` it is a plain hill climber. The history gains `step_size` and `restarts`.

    Example:
        >>> bs.evolve("single-pole", "blueprint-only", seed=1).solved
        True
    """

    hidden: int = setting(1, "hidden neurons, at the start", low=1, high=MAX_HIDDEN)
    increments: int = setting(2, "pairs of opposite increments in a generation", low=1, high=MAX_POPULATION)
    step_size: float = setting(0.5, "standard deviation of the first increments", low=MIN_STEP, high=MAX_STEP)
    adaptation: float = setting(1.2, "the factor by which increments grow and shrink", low=1, high=10)
    patience: int = setting(40, "generations without progress before the weights are drawn again", low=1)

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return SingleNetwork(self, form, rng)


class SingleNetwork(StagnationTracker, ResizableFlatPopulation, fixed_shapes=True):
    saved = ("weights", "step_size", "restarts")

    def __init__(self, settings: IncrementalAdaptation, form: Form, rng: np.random.Generator) -> None:
        self.settings = settings
        self.size = 1 + 2 * settings.increments
        self.restarts = 0
        super().__init__(form, settings.hidden, rng)

    def check_room(self, hidden: int) -> None:
        check_array_size(self.size * self.form.dimension(hidden), "a generation's networks")

    def begin(self) -> None:
        self.weights = self.random_vector()
        self.step_size = self.settings.step_size
        self.reset()

    def sample(self) -> FloatArray:
        increments = self.step_size * sample_mirrored_normals(self.rng, self.size - 1, self.dimension)
        return np.vstack([self.weights + increments, self.weights])  # last, so that a tie moves it

    def update(self, vectors: FloatArray, fitness: FloatArray) -> None:
        best = int(fitness.argmax())
        self.weights = vectors[best]
        factor = 1 / self.settings.adaptation if best == self.size - 1 else self.settings.adaptation
        self.step_size = min(max(self.step_size * factor, MIN_STEP), MAX_STEP)
        self.observe(float(fitness[best]), MIN_GAIN)
        if self.stall_count >= self.settings.patience:
            self.restarts += 1
            self.begin()

    def start_from(self, network: Networks) -> None:
        self.weights = network.vectors[0]
        self.step_size = max(0.1 * math.sqrt(np.square(self.weights).mean()), MIN_STEP)

    def rearrange(self, change: Rearrangement) -> None:
        self.weights = change(self.weights)

    def task_changed(self) -> None:
        self.reset()

    def persevere(self) -> None:
        self.stall_count = min(self.stall_count, 1)

    def record(self) -> dict[str, float]:
        return {"step_size": self.step_size, "restarts": self.restarts}
