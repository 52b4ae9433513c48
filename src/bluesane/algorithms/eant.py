"""EANT2 (Siebel and Sommer 2007): CMA-ES optimizes each structure, and structures mutate when that stagnates."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from bluesane._util._fitness_loops import argsort_descending
from bluesane._util.arrays import BoolArray, FloatArray
from bluesane._util.checkpointable import State, validate_array
from bluesane._util.limits import MAX_HIDDEN, check_array_size
from bluesane._util.stagnation import SMOOTHING, StagnationTracker
from bluesane.algorithms.base import Algorithm, Population
from bluesane.algorithms.cma.distribution import SearchDistribution, sample_mirrored_normals
from bluesane.algorithms.flat import Rearrangement, ResizableFlatPopulation
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import NO_SOURCE, Form
from bluesane.settings.fields import setting
from bluesane.settings.validation import validate_value

MIN_GAIN = 0.01  # progress is a gain of this fraction of a structure's total gain so far
MIN_SPREAD, MAX_SPREAD = 1e-9, 1e7  # beyond these a structure's search has converged or diverged
MAX_FULL_COVARIANCE = 200  # weights
FAILURES_PER_MUTATION = 4  # offspring that do not beat their parent, after which each has one more mutation
START_SPREAD = 0.15  # around a given start, relative to its weights


@dataclass(frozen=True, kw_only=True)
class EANT(Algorithm, self_contained=True):
    """Evolutionary acquisition of neural topologies, with CMA-ES on each structure. Its name is `eant`.

    It starts from the smallest network: direct links, or one recurrent neuron if the task hides state. A structure is
    protected while its weights improve. When they stagnate, it becomes the parent if it beats the present one, and a
    mutation of the parent replaces it. A mutation adds a neuron or a link. Offspring that fail get more mutations.

    The history gains `links`, the number of the parent's weights.

    Example:
        >>> bs.evolve("single-pole", bs.EANT(), seed=1).hidden
        0
    """

    hidden: int = setting(
        0, "hidden neurons, at the start; 0 becomes 1 if recurrent or layered", low=0, high=MAX_HIDDEN
    )
    max_hidden: int = setting(50, "no mutation adds a neuron at this size", low=0, high=MAX_HIDDEN)
    layered: bool = setting(False, "whether networks keep to one hidden layer, with no direct links")
    structures: int = setting(2, "offspring whose weights are optimized side by side", low=1, high=1000)
    patience: int = setting(12, "generations without progress before a structure is replaced", low=1)
    step_size: float = setting(1.0, "standard deviation of a structure's first samples", low=1e-6, high=1e6)
    node_rate: float = setting(0.5, "probability that a mutation adds a neuron, and not a link", low=0, high=1)
    connectivity: float = setting(0.9, "probability of each link into a new neuron", low=0, high=1)
    inheritance: float = setting(0.5, "probability that an offspring keeps its parent's weights", low=0, high=1)

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return EANTPopulation(self, form, rng)

    def populate_for(self, form: Form, rng: np.random.Generator, *, symmetric: bool, allow_direct: bool) -> Population:
        is_cascade = allow_direct and not self.layered
        return self.populate(form._replace(direct=is_cascade, cascade=is_cascade), rng)


class Structure(StagnationTracker):
    """The weights that a network has, as a mask over its vector, and the search for their values."""

    saved = ("mask",)

    def __init__(self, mask: BoolArray, vector: FloatArray, step_size: float) -> None:
        self.mask = mask
        self.distribution = SearchDistribution(vector[mask], step_size, MAX_FULL_COVARIANCE)
        self.reset()

    @property
    def sample_count(self) -> int:
        return 2 * (2 + int(1.5 * math.log(len(self.distribution.mean))))

    def expand(self, weights: FloatArray) -> FloatArray:
        """Return complete vectors, with zeros for the weights that this structure lacks."""
        vectors = np.zeros((*weights.shape[:-1], len(self.mask)))
        vectors[..., self.mask] = weights
        return vectors

    def rearrange(self, change: Rearrangement, mask: BoolArray) -> None:
        positions = np.where(self.mask, self.mask.cumsum() - 1, NO_SOURCE)
        sources = np.where(change.sources == NO_SOURCE, NO_SOURCE, positions[change.sources])
        self.distribution.rearrange(sources[mask], change(self.expand(self.distribution.mean))[mask])
        self.mask = mask

    def state(self) -> State:
        return super().state() | {"strategy": self.distribution.state()}

    @classmethod
    def from_state(cls, state: State, dimension: int) -> Self:
        structure = cls(state["mask"], np.zeros(dimension), 1.0)
        structure.restore(state)
        structure.distribution.restore(state["strategy"])
        return structure


class EANTPopulation(ResizableFlatPopulation):
    """Networks are padded to one size. The parent is scored again in each generation, so an overestimate fades."""

    saved = ("parent", "parent_mask", "parent_fitness", "failure_count")

    def __init__(self, settings: EANT, form: Form, rng: np.random.Generator) -> None:
        self.settings = settings
        self.form = form
        self._is_padding = False
        super().__init__(form, max(settings.hidden, self.min_hidden), rng)

    @property
    def size(self) -> int:
        return 1 + sum(structure.sample_count for structure in self.structures)

    def check_room(self, hidden: int) -> None:
        dimension = self.form.dimension(hidden)
        sample_count = self.settings.structures * (5 + 3 * math.log(dimension))
        check_array_size(int(sample_count * dimension), "a generation's networks")

    def begin(self) -> None:
        self.parent = np.zeros(self.dimension)
        self.parent_mask = self._get_valid_mask(self.hidden)
        if self.hidden:  # direct links come by mutation
            self.parent_mask[self.places.direct] = False
        self.parent_fitness: float | None = None
        self.failure_count = 0
        self.structures = [Structure(self.parent_mask.copy(), self._draw_weights(), self.settings.step_size)]

    def sample(self) -> FloatArray:
        shapes = [(structure.sample_count, len(structure.distribution.mean)) for structure in self.structures]
        self._normals = [sample_mirrored_normals(self.rng, *shape) for shape in shapes]
        pairs = zip(self.structures, self._normals, strict=True)
        samples = [structure.expand(structure.distribution.transform_normals(normals)) for structure, normals in pairs]
        return np.vstack([*samples, self.parent])

    def update(self, vectors: FloatArray, fitness: FloatArray) -> None:
        previous = float(fitness[-1]) if self.parent_fitness is None else self.parent_fitness
        self.parent_fitness = previous + SMOOTHING * (float(fitness[-1]) - previous)
        active = []
        end = 0
        for structure, normals in zip(self.structures, self._normals, strict=True):
            start, end = end, end + len(normals)
            order = argsort_descending(fitness[start:end])
            best = float(fitness[start + order[0]])
            structure.distribution.update(normals[order], mirrored=True)
            structure.observe(best, MIN_GAIN)
            is_searching = MIN_SPREAD < structure.distribution.spread < MAX_SPREAD
            if is_searching and structure.stall_count < self.settings.patience:
                active.append(structure)
            elif best - self.parent_fitness > MIN_GAIN * structure.best_gain:
                self.parent, self.parent_mask = vectors[start + order[0]], structure.mask
                self.parent_fitness = best
                self.failure_count = 0
            else:
                self.failure_count += 1
        if len(active) < len(self.structures):
            self.structures = active
            while len(self.structures) < self.settings.structures:
                offspring = self._create_offspring()  # which may pad the other structures
                self.structures.append(offspring)
            self._trim_padding()

    def start_from(self, network: Networks) -> None:
        self.parent = network.vectors[0]
        self.parent_mask = self.parent_mask | (self.parent != 0)
        spread = START_SPREAD * math.sqrt(np.square(self.parent[self.parent_mask]).mean())
        self.structures = [Structure(self.parent_mask.copy(), self.parent, spread or self.settings.step_size)]

    def rearrange(self, change: Rearrangement) -> None:
        """Every structure gains a neuron that a blueprint adds, and none gains padding."""
        is_new = change.sources == NO_SOURCE
        gained = is_new & self._get_valid_mask(self.hidden) & (not self._is_padding)
        masks = [
            np.where(is_new, gained, mask[change.sources])
            for mask in (self.parent_mask, *(structure.mask for structure in self.structures))
        ]
        # A structure that has lost all of its weights with a neuron starts again from all that remain.
        self.parent_mask, *masks = (mask if mask.any() else self._get_valid_mask(self.hidden) for mask in masks)
        self.parent = change(self.parent) * self.parent_mask
        for structure, mask in zip(self.structures, masks, strict=True):
            structure.rearrange(change, mask)

    def task_changed(self) -> None:
        self.parent_fitness = None
        for structure in self.structures:
            structure.reset()

    def record(self) -> dict[str, float]:
        return {"links": int(self.parent_mask.sum())}

    def state(self) -> State:
        return super().state() | {"structures": [structure.state() for structure in self.structures]}

    def restore(self, state: State) -> None:
        super().restore(state)
        validate_array("parent", self.parent, 0.0, (self.dimension,))
        validate_array("parent_mask", self.parent_mask, False, (self.dimension,))
        validate_value("parent_fitness", self.parent_fitness, float | None)
        validate_value("failure_count", self.failure_count, int, 0)
        self.structures = [Structure.from_state(saved, self.dimension) for saved in state["structures"]]
        if not self.structures:
            raise BluesaneError("the state of EANT must have at least one structure")

    def _create_offspring(self) -> Structure:
        mutation_count = 1 + self.failure_count // FAILURES_PER_MUTATION
        node_count = int(self.rng.binomial(mutation_count, self.settings.node_rate))
        used_count = self._count_neurons(self.parent_mask)
        if not (self._get_valid_mask(used_count) & ~self.parent_mask).any():  # no link can be added
            node_count = max(node_count, 1)
        hidden = max(min(used_count + node_count, self.settings.max_hidden), used_count)
        self._is_padding = True
        while self.hidden < hidden:
            self.add_neuron(silent=True)
        self._is_padding = False
        mask = self.parent_mask.copy()
        valid = self._get_valid_mask(hidden)
        rows, _ = self.form.split(mask, self.hidden)
        new_rows = rows[used_count:hidden]
        new_rows[:] = self.rng.random(new_rows.shape) < self.settings.connectivity
        new_rows[:, self.form.output_block] = True
        mask &= valid
        absent = np.flatnonzero(valid & ~mask)
        mask[self.rng.permutation(absent)[: max(mutation_count - (hidden - used_count), 0)]] = True
        vector = self._draw_weights()
        if self.rng.random() < self.settings.inheritance:
            vector[self.places.outputs] = 0  # so that a new neuron at first changes nothing
            vector = np.where(self.parent_mask, self.parent, vector)
        return Structure(mask, vector, self.settings.step_size)

    def _draw_weights(self) -> FloatArray:
        """A tanh neuron whose weights are all zero is at a saddle, so output weights start away from zero."""
        vector = np.zeros(self.dimension)
        vector[self.places.outputs] = self.rng.choice([-2.0, 2.0], self.places.outputs.shape)
        return vector

    def _get_valid_mask(self, hidden: int) -> BoolArray:
        """Return the weights that can have an effect in a network that uses only the first `hidden` slots."""
        mask = np.zeros(self.dimension, bool)
        places = self.places
        for indices in (places.inputs, places.bias, places.outputs, places.recurrent[:, :hidden]):
            mask[indices[:hidden]] = True
        if self.form.cascade:
            mask[places.cascade[np.tril_indices(hidden, -1)]] = True
        mask[places.direct] = mask[places.output_bias] = True
        return mask

    def _count_neurons(self, mask: BoolArray) -> int:
        return int(np.flatnonzero(mask[self.places.outputs].any(axis=1)).max(initial=-1)) + 1

    def _trim_padding(self) -> None:
        masks = [self.parent_mask, *(structure.mask for structure in self.structures)]
        for _ in range(self.hidden - max(self.min_hidden, *map(self._count_neurons, masks))):
            self.remove_neuron(self.hidden - 1)
