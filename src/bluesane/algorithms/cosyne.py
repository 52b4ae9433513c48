"""Cooperative synapse neuroevolution (Gomez, Schmidhuber and Miikkulainen, JMLR 9, 2008, section 4)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from bluesane._util._fitness_loops import argsort_descending
from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION, check_array_size
from bluesane._util.stagnation import StagnationTracker
from bluesane.algorithms._loops.operators import cross_networks
from bluesane.algorithms.base import Algorithm, Population, perturb_copies
from bluesane.algorithms.flat import Rearrangement, ResizableFlatPopulation
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class CoSyNE(Algorithm, self_contained=True):
    """Cooperative synapse neuroevolution, in which each weight has a subpopulation. Its name is `cosyne`.

    Networks are the rows of a matrix. Children of the best rows replace the worst, and then each column is shuffled
    among the survivors, so no network is kept intact. The history gains `restarts`.
    """

    hidden: int = setting(
        0,
        "hidden neurons, at the start; 0 becomes one for each output, which is too few for XOR",
        low=0,
        high=MAX_HIDDEN,
    )
    networks: int = setting(
        16, "networks in a generation, and so the size of each subpopulation", low=4, high=MAX_POPULATION
    )
    initial_scale: float = setting(3.0, "first weights are uniform within plus or minus this", low=1e-6, high=1e6)
    parents: float = setting(0.25, "the fraction of the networks that breeds", low=0, high=1)
    children: float = setting(0.75, "the fraction of the networks that children replace", low=0, high=1)
    mutation_rate: float = setting(1.0, "the probability that a child's weight is mutated", low=0, high=1)
    mutation_scale: float = setting(0.3, "scale of a mutation's Cauchy noise", low=0, high=1e6)
    shuffle: Literal["all", "weak"] = setting(
        "all", "the survivors' weights that move: all, or weak for more of a weaker network's"
    )
    patience: int | None = setting(30, "generations without progress before a restart; none never restarts", low=1)

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return CoSyNEPopulation(self, form, rng)


class CoSyNEPopulation(StagnationTracker, ResizableFlatPopulation, fixed_shapes=True):
    """A row of `weights` is a network, and a column is a subpopulation."""

    saved = ("weights", "restarts")

    def __init__(self, settings: CoSyNE, form: Form, rng: np.random.Generator) -> None:
        self.settings, self.restarts = settings, 0
        super().__init__(form, settings.hidden or form.n_outputs, rng)

    @property
    def size(self) -> int:
        return self.settings.networks

    def check_room(self, hidden: int) -> None:
        check_array_size(self.size * self.form.dimension(hidden), "the population")

    def begin(self) -> None:
        self.weights = self._sample_weights()
        self.reset()

    def sample(self) -> FloatArray:
        return self.weights

    def update(self, vectors: FloatArray, fitness: FloatArray) -> None:
        settings, order = self.settings, argsort_descending(fitness)
        self.observe(float(fitness[order[0]]))
        if settings.patience and self.stall_count >= settings.patience:
            self.restarts += 1
            self.begin()
            return
        ranked = vectors.take(order, axis=0)
        pair_count = max(int(settings.children * self.size / 2), int(settings.children > 0))
        children = self._breed_children(ranked[: max(2, int(settings.parents * self.size))], pair_count)
        shuffled = self._shuffle_columns(ranked[: self.size - 2 * pair_count], fitness[order])
        self.weights = np.concatenate([shuffled, children])

    def rearrange(self, change: Rearrangement) -> None:
        # A new subpopulation needs variety, but one that is to be silent stays at zero.
        self.weights = change._replace(fresh=self._sample_weights() * (change.fresh != 0))(self.weights)

    def start_from(self, network: Networks) -> None:
        self.weights = perturb_copies(self.rng, network.vectors.repeat(self.size, axis=0), 1)

    def task_changed(self) -> None:
        self.reset()

    def persevere(self) -> None:
        self.stall_count = min(self.stall_count, 1)

    def record(self) -> dict[str, float]:
        return {"restarts": self.restarts}

    def _sample_weights(self) -> FloatArray:
        return self.rng.uniform(-1, 1, (self.size, self.dimension)) * self.settings.initial_scale

    def _breed_children(self, parents: FloatArray, pair_count: int) -> FloatArray:
        """Return two children from each pair of distinct parents. Each neuron has its own crossover point."""
        rng, settings = self.rng, self.settings
        children = cross_networks(rng, parents.reshape(len(parents), self.hidden, -1), pair_count)
        children = children.reshape(2 * pair_count, parents.shape[1])
        mutated = rng.random(children.shape) < settings.mutation_rate
        noise = settings.mutation_scale * rng.standard_cauchy(children.shape)
        return np.add(children, noise, out=children, where=mutated)

    def _shuffle_columns(self, weights: FloatArray, ranked_fitness: FloatArray) -> FloatArray:
        """Permute the weights within each column: all of them, or more of those of less fit networks.

        `ranked_fitness` is the entire generation's, best first, and `weights` are the rows of its first networks.
        """
        if self.settings.shuffle == "all":
            return self.rng.permuted(weights, axis=0, out=weights)
        worst = ranked_fitness[-1]
        relative_fitness = (ranked_fitness[: len(weights)] - worst) / (ranked_fitness[0] - worst or 1)
        marked = self.rng.random(weights.shape) >= relative_fitness[:, None] ** (1 / self.dimension)
        columns, rows = marked.T.nonzero()
        weights[rows, columns] = weights[rows[np.lexsort((self.rng.random(len(rows)), columns))], columns]
        return weights
