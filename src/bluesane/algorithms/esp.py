"""Enforced subpopulations (Gomez and Miikkulainen): each hidden neuron evolves in a subpopulation of its own."""

import math
from dataclasses import dataclass

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_POPULATION, check_array_size
from bluesane.algorithms._loops.operators import breed_neurons, compute_credit, sample_slot_teams
from bluesane.algorithms.base import Algorithm, Population, perturb_copies
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting


@dataclass(frozen=True, kw_only=True)
class ESP(Algorithm, self_contained=True):
    """Gomez and Miikkulainen's enforced subpopulations: each hidden slot has its own neurons. Its name is `esp`.

    A network takes one neuron from each subpopulation, and a neuron's fitness is the mean of its trials. The best
    quarter mate with better neurons by one-point crossover, and their mutated offspring replace the worse half. When
    the best fitness stagnates, a burst mutation refills every subpopulation with noise around the best network. That
    network is first scored again, so that no burst is centred on an overestimated record.

    The history gains `stagnant`, the generations since the last new best or burst, and `bursts`.
    """

    subpopulation: int = setting(20, "neurons that compete for each hidden slot", low=4, high=MAX_POPULATION)
    trials: int = setting(
        10,
        "networks that each neuron joins; a generation has trials * subpopulation networks",
        low=1,
        high=MAX_POPULATION,
    )
    initial_scale: float = setting(1.0, "standard deviation of the first weights", low=0, high=1e6)
    mutation_rate: float = setting(0.2, "probability that a child's weight mutates", low=0, high=1)
    mutation_scale: float = setting(0.3, "scale of a mutation's Cauchy noise", low=0, high=1e6)
    stagnation: int | None = setting(
        10, "generations without a new best before a burst mutation; none never bursts", low=1
    )
    burst_scale: float = setting(0.3, "scale of a burst's Cauchy noise", low=0, high=1e6)

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return ESPPopulation(self, form, rng)


class ESPPopulation(Population, fixed_shapes=True):
    """`neurons` is [slot, member, row], and `best` is the best network so far, as [slot, row]."""

    saved = ("neurons", "best", "best_fitness", "stagnant", "bursts")

    def __init__(self, settings: ESP, form: Form, rng: np.random.Generator) -> None:
        super().__init__(form, settings.hidden, rng)
        self.settings = settings
        self.check_room(self.hidden)
        neurons = self.random_neurons(self.hidden * settings.subpopulation, settings.initial_scale)
        self.neurons = neurons.reshape(self.hidden, settings.subpopulation, -1)
        self.best = self.neurons[:, 0].copy()
        self.best_fitness = -math.inf
        self.stagnant = 0
        self.bursts = 0

    @property
    def size(self) -> int:
        return self.settings.subpopulation * self.settings.trials

    @property
    def is_burst_due(self) -> bool:
        return self.stagnant + 1 >= (self.settings.stagnation or math.inf) and self.best_fitness > -math.inf

    def check_room(self, hidden: int) -> None:
        check_array_size(self.size * hidden, "a generation's teams")
        check_array_size(self.settings.subpopulation * hidden * self.form.row_length(hidden), "the population")

    def propose(self) -> Networks:
        teams = sample_slot_teams(self.rng, self.settings.subpopulation, self.size, self.hidden)
        neurons = self.neurons.reshape(-1, self.neurons.shape[2])
        if self.is_burst_due:
            # The record may be overestimated or predate a resize, so its network is evaluated again.
            teams[0] = len(neurons) + np.arange(self.hidden)
            neurons = np.concatenate([neurons, self.best])
        return Networks.from_teams(self.form, neurons, teams)

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        best_index, is_reevaluated = int(fitness.argmax()), self.is_burst_due
        improved = fitness[best_index] > self.best_fitness
        if improved or is_reevaluated:
            self.best, self.best_fitness = networks.neurons[networks.teams[best_index]], float(fitness[best_index])
            self.stagnant = 0
        else:
            self.stagnant += 1
        if is_reevaluated and not improved:
            self._apply_burst()
        else:
            self._breed(compute_credit(networks.teams, fitness, len(networks.neurons), True))

    def _breed(self, credits: FloatArray) -> None:
        settings = self.settings
        hidden, size, row_length = self.neurons.shape
        ranks = (-credits[: hidden * size]).reshape(hidden, size).argsort(kind="stable")
        ranks += np.arange(0, hidden * size, size)[:, None]
        self.neurons = self.neurons.reshape(-1, row_length).take(ranks, axis=0)
        breed_neurons(self.rng, self.neurons, size // 4, size // 2, settings.mutation_rate, settings.mutation_scale)

    def _apply_burst(self) -> None:
        noise = self.settings.burst_scale * self.rng.standard_cauchy(self.neurons.shape)
        noise[:, 0] = 0
        self.neurons = self.best[:, None] + noise
        self.bursts += 1

    def start_from(self, network: Networks) -> None:
        self.best = network.rows[0]
        copies = perturb_copies(self.rng, np.broadcast_to(self.best, self.neurons.swapaxes(0, 1).shape), 1)
        self.neurons = copies.swapaxes(0, 1).copy()

    def add_neuron(self, *, silent: bool) -> None:
        self.check_room(self.hidden + 1)
        self.hidden += 1
        new_neurons = self.random_neurons(self.settings.subpopulation, self.settings.initial_scale)
        # Always silent: a random output in every network would undo its tuning.
        networks = self.form.insert_slot(self.neurons.swapaxes(0, 1), new_neurons)
        networks = self.form.silence(networks, np.arange(self.hidden) == self.hidden - 1)
        self.neurons, self.best = networks.swapaxes(0, 1).copy(), self.form.insert_slot(self.best, networks[0, -1])

    def remove_neuron(self, slot: int) -> None:
        self.neurons = self.form.remove_slot(self.neurons.swapaxes(0, 1), slot).swapaxes(0, 1).copy()
        self.best = self.form.remove_slot(self.best, slot)
        self.hidden -= 1

    def task_changed(self) -> None:
        self.best_fitness, self.stagnant = -math.inf, 0

    def record(self) -> dict[str, float]:
        return {"stagnant": self.stagnant, "bursts": self.bursts}
