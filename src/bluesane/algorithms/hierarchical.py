"""Moriarty's two-level SANE: a population of teams evolves beside the neurons that they are made of."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.checkpointable import State
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION, check_array_size
from bluesane.algorithms._loops.draws import GeneratorSource, RandomSource
from bluesane.algorithms._loops.hierarchy import Hierarchy, decode, fill_teams, sample_genes
from bluesane.algorithms.base import Algorithm, Population, perturb_copies, sample_copy_teams
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting

type Genes = NDArray[np.float32]  # [neuron, gene]: label, weight, label, weight...

MAX_LABELS = 2**24  # a float32 represents integers exactly up to this
MAX_CONNECTIONS = 10**6
LARGE_TEAM = 10  # a child with more neurons than this also gets a random one


@dataclass(frozen=True, kw_only=True)
class HierarchicalSANE(Algorithm, self_contained=True):
    """Moriarty's two-level SANE, in which teams evolve beside the neurons. Its name is `hierarchical-sane`.

    A neuron is a list of connections. Each has a weight, and a label that says which input or output it joins. Good
    teams are kept, crossed and mutated. The operators and the default sizes are JavaSANE's.
    """

    hidden: int = setting(12, "hidden neurons, at the start", low=1, high=MAX_HIDDEN)
    neurons: int = setting(1000, "neurons in the population", low=4, high=MAX_POPULATION)
    teams: int = setting(
        100, "teams that are kept and bred; each is scored in every generation", low=3, high=MAX_POPULATION
    )
    random_teams: int = setting(0, "additional random teams, resampled in each generation", low=0, high=MAX_POPULATION)
    connections: int | None = setting(
        None,
        "connections that a neuron has; by default 1.5 for each possible label, and at least 12",
        low=1,
        high=MAX_CONNECTIONS,
    )
    elite: float = setting(0.2, "fraction of the neurons that breeds", low=0, high=1 / 3)
    team_elite: float = setting(0.2, "fraction of the teams that breeds", low=0, high=1 / 3)
    initial_scale: float = setting(0.5, "standard deviation of the first weights", low=0, high=1e6)
    mutation_rate: float = setting(0.04, "probability that a weight outside the elite mutates", low=0, high=1)
    mutation_scale: float = setting(0.5, "standard deviation of a weight's mutation", low=0, high=1e6)
    label_mutation_rate: float = setting(0.02, "probability that a connection outside the elite moves", low=0, high=1)
    team_mutation_rate: float = setting(0.002, "probability that a slot outside the elite is resampled", low=0, high=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.hidden > self.neurons:
            raise BluesaneError(f"hidden must not exceed neurons ({self.neurons}), got {self.hidden}")

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return HierarchicalPopulation(self, form, rng)


class BreedingParameters(NamedTuple):
    """The sizes and rates of a generation."""

    teams: int
    kept_teams: int  # the rest are random
    parent_teams: int
    elite: int
    matings: int
    label_percent: float
    weight_percent: float
    slot_per_mille: float
    mutation_scale: float


def check_genes(neurons: int, connections: int, labels: int) -> None:
    check_array_size(neurons * 2 * connections, "the population")
    if labels > MAX_LABELS:
        raise BluesaneError(f"a neuron would have {labels:,} connection labels; the limit is {MAX_LABELS:,}")


class TwoLevelPopulation(Population):
    """The base of `hierarchical-sane` and JavaSANE. A label is the index of a column of the form's row."""

    hierarchy_class: ClassVar[type[Hierarchy]] = Hierarchy
    credit_above_worst: ClassVar[bool] = True  # so that a constant added to every fitness changes nothing
    choices: RandomSource
    noise: RandomSource

    def initialize_genes(self, genes: Genes, breeding: BreedingParameters) -> None:
        """Start from these neurons, in random teams."""
        self.breeding = breeding
        teams = self._fill_teams(np.empty((breeding.teams, 0), np.intp), len(genes))
        self.rebuild_hierarchy(genes, np.arange(len(genes)), teams)

    def _fill_teams(self, teams: IndexArray, neurons: int) -> IndexArray:
        check_array_size(len(teams) * self.hidden, "a generation's teams")
        return fill_teams(self.choices, teams, neurons, self.hidden)

    def rebuild_hierarchy(self, genes: Genes, order: IndexArray, teams: IndexArray) -> None:
        self.hierarchy = self.hierarchy_class(
            genes, order, teams, self.form.row_length(self.hidden), self.choices, self.noise
        )

    @property
    def size(self) -> int:
        return self.breeding.teams

    @property
    def max_hidden(self) -> int:
        return min(len(self.hierarchy.genes), MAX_HIDDEN)

    def check_room(self, hidden: int) -> None:
        check_array_size(self.size * hidden, "a generation's teams")
        check_array_size(len(self.hierarchy.genes) * self.form.row_length(hidden), "the population")

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        hierarchy = self.hierarchy
        config = self.breeding
        hierarchy.rank(fitness, self.credit_above_worst)
        hierarchy.breed_neurons(config.matings, config.elite)
        hierarchy.mutate_neurons(config.matings, config.label_percent, config.weight_percent, config.mutation_scale)
        hierarchy.breed_teams(config.parent_teams, config.kept_teams, config.elite, self.hidden > LARGE_TEAM)
        hierarchy.mutate_teams(config.parent_teams, config.kept_teams, config.slot_per_mille)

    def start_from(self, network: Networks) -> None:
        """Convert each weight to a connection. The remaining connections start at zero."""
        genes, labels = self.hierarchy.genes.copy(), self.hierarchy.labels
        if genes.shape[1] < 2 * labels:
            raise BluesaneError(f"connections must be at least {labels} to fit start, got {genes.shape[1] // 2}")
        weights = perturb_copies(self.rng, np.resize(network.rows[0], (len(genes), labels)), self.hidden)
        genes[:, 1::2] = 0
        genes[:, : 2 * labels : 2], genes[:, 1 : 2 * labels : 2] = np.arange(labels), weights
        teams = sample_copy_teams(self.rng, self.size, self.hidden, len(genes))
        self.rebuild_hierarchy(genes, self.hierarchy.order, teams)

    def add_neuron(self, *, silent: bool) -> None:
        self.check_room(self.hidden + 1)
        genes, order, teams = self.hierarchy.genes.copy(), self.hierarchy.order, self.hierarchy.teams
        labels, weights = genes[:, ::2], genes[:, 1::2]
        is_output = labels >= range(self.hierarchy.labels)[self.form.output_block].start
        if self.form.recurrent:
            labels += labels >= self.form.feedback_column(self.hidden)
        self.hidden += 1
        if silent:
            unused = self._find_unused_neurons()
            weights[unused] *= ~is_output[unused]
            teams = np.column_stack([teams, np.resize(unused, len(teams))])
        self.rebuild_hierarchy(genes, order, self._fill_teams(teams, len(genes)))

    def _find_unused_neurons(self) -> IndexArray:
        """Return the neurons that are in no team, or else the one whose best team ranks lowest."""
        teams = self.hierarchy.teams
        best_team_rank = np.full(len(self.hierarchy.genes), len(teams))
        np.minimum.at(best_team_rank, teams, np.arange(len(teams))[:, None])
        unused = np.flatnonzero(best_team_rank == len(teams))[: len(teams)]
        return unused if len(unused) else np.array([best_team_rank.argmax()])

    def remove_neuron(self, slot: int) -> None:
        genes = self.hierarchy.genes.copy()
        if self.form.recurrent:
            labels, column = genes[:, ::2], self.form.feedback_column(slot)
            genes[:, 1::2] *= labels != column
            labels -= labels >= column
        self.hidden -= 1
        self.rebuild_hierarchy(genes, self.hierarchy.order, np.delete(self.hierarchy.teams, slot, axis=1))

    def state(self) -> State:
        return super().state() | {name: getattr(self.hierarchy, name).copy() for name in ("genes", "order", "teams")}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.rebuild_hierarchy(state["genes"], state["order"], state["teams"])


class HierarchicalPopulation(TwoLevelPopulation, fixed_shapes=True):
    def __init__(self, settings: HierarchicalSANE, form: Form, rng: np.random.Generator) -> None:
        super().__init__(form, settings.hidden, rng)
        self.choices = self.noise = GeneratorSource(rng)
        labels = form.row_length(self.hidden)
        connections = settings.connections or max(12, math.ceil(1.5 * labels))
        check_genes(settings.neurons, connections, labels)
        check_array_size(settings.neurons * labels, "the population")
        elite = max(1, int(settings.neurons * settings.elite))
        breeding = BreedingParameters(
            teams=settings.teams + settings.random_teams,
            kept_teams=settings.teams,
            parent_teams=max(1, int(settings.teams * settings.team_elite)),
            elite=elite,
            matings=elite,
            label_percent=100 * settings.label_mutation_rate,
            weight_percent=100 * settings.mutation_rate,
            slot_per_mille=1000 * settings.team_mutation_rate,
            mutation_scale=settings.mutation_scale,
        )
        genes = sample_genes(self.noise, settings.neurons, connections, labels, settings.initial_scale)
        self.initialize_genes(genes, breeding)

    def propose(self) -> Networks:
        hierarchy = self.hierarchy
        hierarchy.refill_teams(self.breeding.kept_teams)
        return Networks._from_owned(self.form, *decode(hierarchy.genes, hierarchy.teams, hierarchy.labels))
