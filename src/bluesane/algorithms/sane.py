"""SANE as in figure 1 of Lowell's thesis: one population of neurons, tried in random teams."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from bluesane._util._fitness_loops import argsort_descending
from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION, check_array_size
from bluesane.algorithms._loops.operators import breed_neurons, compute_credit, sample_teams
from bluesane.algorithms.base import Algorithm, Population, perturb_copies
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class SANE(Algorithm, self_contained=True):
    """Symbiotic, adaptive neuroevolution, as in figure 1 of Lowell's thesis. Its name is `sane`.

    The population is of hidden neurons. In each generation they are assigned to random teams, each team is scored as a
    network, and a neuron is credited with its teams' scores. Offspring of the best quarter replace the worst quarter.

    Example:
        >>> bs.evolve("single-pole", bs.SANE(hidden=3, neurons=100), seed=1).solved
        True
    """

    neurons: int = setting(200, "neurons in the population", low=4, high=MAX_POPULATION)
    teams: int = setting(200, "the minimum number of networks in a generation", low=1, high=MAX_POPULATION)
    trials: int = setting(
        1, "the minimum number of networks that each neuron joins in a generation", low=1, high=MAX_POPULATION
    )
    credit: Literal["mean", "sum"] = setting(
        "mean", "a neuron's fitness is the mean of its networks', or as in the papers, their sum"
    )
    initial_scale: float = setting(1.0, "standard deviation of the first weights", low=0, high=1e6)
    mutation_rate: float = setting(0.1, "probability that a child's weight mutates", low=0, high=1)
    mutation_scale: float = setting(0.3, "scale of a mutation's Cauchy noise", low=0, high=1e6)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden > self.neurons:
            raise BluesaneError(f"hidden must not exceed neurons ({self.neurons}), got {self.hidden}")

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return SANEPopulation(self, form, rng)


class SANEPopulation(Population, fixed_shapes=True):
    saved: ClassVar[tuple[str, ...]] = ("neurons",)

    def __init__(self, settings: SANE, form: Form, rng: np.random.Generator) -> None:
        super().__init__(form, settings.hidden, rng)
        self.settings = settings
        self.check_room(self.hidden)
        self.neurons = self.random_neurons(settings.neurons, settings.initial_scale)

    @property
    def size(self) -> int:
        return max(self.settings.teams, -(-self.settings.neurons * self.settings.trials // self.hidden))

    @property
    def max_hidden(self) -> int:
        return min(self.settings.neurons, MAX_HIDDEN)

    def check_room(self, hidden: int) -> None:
        settings = self.settings
        check_array_size(max(settings.teams * hidden, settings.neurons * settings.trials), "a generation's teams")
        check_array_size(settings.neurons * self.form.row_length(hidden), "the population")

    def propose(self) -> Networks:
        teams = sample_teams(self.rng, self.settings.neurons, self.size, self.hidden)
        return Networks.from_teams(self.form, self.neurons, teams)

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        self._breed(compute_credit(networks.teams, fitness, self.settings.neurons, self.settings.credit == "mean"))

    def _breed(self, credits: FloatArray) -> IndexArray:
        """Sort the neurons by their `credits`, replace the worst quarter, and return the order."""
        settings = self.settings
        order = argsort_descending(credits)
        self.neurons = self.neurons.take(order, axis=0)
        quarter = settings.neurons // 4
        breed_neurons(self.rng, self.neurons[None], quarter, quarter, settings.mutation_rate, settings.mutation_scale)
        return order

    def start_from(self, network: Networks) -> None:
        self.neurons = perturb_copies(self.rng, np.resize(network.rows[0], self.neurons.shape), self.hidden)

    def add_neuron(self, *, silent: bool) -> None:
        self.check_room(self.hidden + 1)
        # Teams are resampled in each generation, so there is no network for a silent neuron to preserve.
        self.neurons = self.with_feedback_from_new_slot(self.neurons, 0.0)
        self.hidden += 1

    def remove_neuron(self, slot: int) -> None:
        self.neurons = self.without_feedback_from(self.neurons, slot)
        self.hidden -= 1
