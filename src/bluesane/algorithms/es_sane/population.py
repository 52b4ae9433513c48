"""Rezaee's SANE: an evolution strategy sets weights and connections, and teams evolve their size."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bluesane._util._fitness_loops import argsort_descending
from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.limits import MAX_HIDDEN, MAX_POPULATION, check_array_size
from bluesane.algorithms._loops.genes import cross_and_flip, inherit_genes, mask_weights
from bluesane.algorithms._loops.operators import compute_top_credit
from bluesane.algorithms._loops.teams import decode_teams, find_best, find_replacements, gather_used_rows, rescale
from bluesane.algorithms.base import Algorithm, Nominee, Population, perturb_copies, sample_copy_teams
from bluesane.algorithms.es_sane.self_adaptation import MAX_STEP, MIN_STEP, SelfAdaptation
from bluesane.algorithms.es_sane.teams import VACANT, TeamBreeder, compute_draw_range
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting

CREDITED_TEAMS = 5
NEW_NEURON_STEP_FACTOR = 0.2  # on initial_step, for a new member's output weights, so that it does little harm
# The first axis of the genes. Each of the two vectors that evolve has its step sizes at its index + 2.
WEIGHTS, PROBABILITIES, WEIGHT_STEPS, PROBABILITY_STEPS = range(4)
RANGES = (-math.inf, math.inf), (0.0, 1.0)  # of weights, and of probabilities


@dataclass(frozen=True, kw_only=True)
class ESSANE(Algorithm, self_contained=True):
    """Rezaee's SANE, with self-adaptive mutation and evolved connections. Its name is `es-sane`.

    Each neuron has weights, and a probability for each connection, from which its mask is drawn in every generation.
    Both evolve by log-normal self-adaptation. A neuron's fitness is the mean of its five best teams. Teams gain and
    lose neurons, and their fitness is::

        performance - alpha * complexity + beta * youth
        complexity = connections + (inputs + outputs) * neurons

    Performance and complexity are scaled to 0 .. 1 within the generation. Youth falls from 1 to 0 after a team changes
    size. Of two equally fit champions a run keeps the simpler, so `stop_when_solved=False` keeps pruning a solution.

    In the history, `hidden` and `connections` are of the simplest of a generation's best networks, where a bias counts
    as a connection. `mean_neurons` and `mean_connections` are over all its networks, and `step_size` is the geometric
    mean over the parents' weights.
    """

    hidden: int = setting(1, "hidden neurons of each team, at the start", low=1, high=MAX_HIDDEN)
    teams: int = setting(100, "networks in a generation", low=2, high=MAX_POPULATION)
    neurons: int = setting(30, "neurons that survive a generation (mu)", low=1, high=MAX_POPULATION)
    offspring: int = setting(120, "new neurons in a generation (lambda)", low=1, high=MAX_POPULATION)
    selection: Literal["plus", "comma"] = setting(
        "plus", "under plus, parents compete with their offspring; under comma, no parent survives"
    )
    alpha: float = setting(
        0.05, "the weight of complexity in a team's fitness; lower it if networks stay too small", low=0, high=1e6
    )
    beta: float = setting(
        0.025, "the weight of youth: the bonus of a team whose size has just changed", low=0, high=1e6
    )
    maturity: int = setting(10, "generations over which the bonus for youth fades", low=1, high=10**9)
    self_adaptation: bool = setting(True, "false keeps every step size at its first value")
    initial_scale: float = setting(1.0, "standard deviation of the first weights", low=0, high=1e6)
    initial_step: float = setting(0.5, "first step size of a weight", low=MIN_STEP, high=MAX_STEP)
    min_step: float = setting(
        0.01, "no step size of a weight adapts to below this; lower it for a precise fit", low=MIN_STEP, high=MAX_STEP
    )
    connectivity: float = setting(1.0, "first probability of a connection", low=0, high=1)
    connection_step: float = setting(0.02, "first step size of a connection's probability", low=MIN_STEP, high=MAX_STEP)
    flip_rate: float = setting(0.1, "rate at which one of an offspring's probabilities p becomes 1 - p", low=0, high=1)
    crossover_rate: float = setting(0.2, "crossover probability of a new team or probability vector", low=0, high=1)
    swap_rate: float = setting(0.1, "probability that a new team swaps a member for any neuron", low=0, high=1)
    resize_rate: float = setting(0.3, "probability that a new team tries to gain or lose a neuron", low=0, high=1)
    max_team: int = setting(20, "a team of this size gains no neuron by mutation", low=1, high=MAX_HIDDEN)
    elite: float = setting(0.2, "fraction of the teams that survive and breed", low=0, high=0.5)
    normalise: Literal["range", "rank"] = setting(
        "range", "performance is put on 0 .. 1 by its range, or by rank if a few scores are extreme"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.offspring < self.neurons:
            raise BluesaneError(f"offspring must be at least neurons ({self.neurons}), got {self.offspring}")

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return ESSANEPopulation(self, form, rng)

    def compute_team_fitness(self, performance: FloatArray, complexity: IndexArray, ages: IndexArray) -> FloatArray:
        """Return the paper's equation 2 for teams with this `performance` and `complexity`, and these `ages`."""
        if self.normalise == "rank":
            performance = np.sort(performance).searchsorted(performance).astype(np.float64)
        youth = np.maximum(self.maturity - ages, 0).astype(np.float64) * (self.beta / self.maturity)
        scaled_performance = rescale(np.ascontiguousarray(performance, np.float64), 1.0)
        return scaled_performance - rescale(complexity.astype(np.float64), self.alpha) + youth


def compute_complexity[Count: (int, IndexArray)](form: Form, neurons: Count, connections: Count) -> Count:
    """Return the paper's equation 3, without the constant that normalization removes."""
    return connections + (form.n_inputs + form.n_outputs) * neurons


def _compute_network_complexity(network: Networks) -> int:
    """Return the complexity of a `network` that has no padding."""
    return compute_complexity(network.form, network.hidden, int(np.count_nonzero(network.neurons)))


def trim_padding(networks: Networks, index: int = 0) -> Networks:
    """Return the network at `index`, without the vacant slots that pad it to its batch's hidden size."""
    form = networks.form
    # A member with every connection masked is removed too, unless another has a recurrent weight from it.
    rows = gather_used_rows(networks.neurons, networks.teams[index], form.feedback_column(0), form.recurrent)
    return Networks.from_rows(form, rows)


def mutate_connections(
    rng: np.random.Generator, probabilities: FloatArray, parents: int, crossover_rate: float, flip_rate: float
) -> None:
    """Cross and mutate the connection probabilities of every neuron after the first `parents`, in place.

    Crossover takes the tail of a random parent's vector, and mutation turns a probability p into 1 - p.
    """
    count, length = probabilities.shape
    draws = rng.random((3, count - parents))
    cut_range, flip_range = compute_draw_range(length, crossover_rate), compute_draw_range(length, flip_rate)
    cross_and_flip(probabilities, parents, draws, cut_range, flip_range)


class ESSANEPopulation(Population, fixed_shapes=True):
    """`genes` is [component, neuron, row]: the parents, then their offspring. `families` gives each neuron's parent.

    `hidden` is the width of the table of teams. Smaller teams have vacant slots, which become neurons of zeros.
    """

    saved = ("genes", "families", "teams", "ages")

    def __init__(self, settings: ESSANE, form: Form, rng: np.random.Generator) -> None:
        super().__init__(form, settings.hidden, rng)
        self.settings = settings
        self.check_room(max(self.hidden, settings.max_team))
        defaults = [0, settings.connectivity, settings.initial_step, settings.connection_step]
        self._default_genes = np.array(defaults).reshape(4, 1)
        min_steps = settings.min_step, MIN_STEP
        self._adaptation = SelfAdaptation(rng, min_steps, RANGES, frozen=not settings.self_adaptation)
        self._breeder = TeamBreeder(
            rng=rng,
            count=settings.teams,
            parents=settings.neurons,
            offspring=settings.offspring,
            crossover_rate=settings.crossover_rate,
            swap_rate=settings.swap_rate,
            resize_rate=settings.resize_rate,
            max_team=settings.max_team,
            fixed_slots=form.recurrent,
        )
        count = settings.neurons + settings.offspring
        weights = self.random_neurons(count, settings.initial_scale)
        self.genes = np.empty((4, *weights.shape))
        self.genes[:], self.genes[WEIGHTS] = self._default_genes[:, None], weights
        self.families = np.arange(count)
        self.teams = rng.integers(count, size=(settings.teams, self.hidden), dtype=np.intp)
        self.ages = np.zeros(settings.teams, np.intp)
        self._columns: dict[str, float] = {}

    @property
    def size(self) -> int:
        return self.settings.teams

    def propose(self) -> Networks:
        form, genes = self.form, self.genes
        masked = mask_weights(self.rng, genes[WEIGHTS], genes[PROBABILITIES])
        rows, teams, self._counts = decode_teams(masked, self.teams, form.feedback_column(0), form.recurrent)
        self._complexity = compute_complexity(form, self._counts[0], self._counts[1])
        return Networks._from_owned(form, rows, teams)

    def nominate(self, networks: Networks, fitness: FloatArray, champion: Networks | None) -> Nominee:
        # The simplest of the best may lack a link that only the champion's test needs, so either extreme is drawn.
        if self.settings.alpha:
            scores = np.ascontiguousarray(fitness, np.float64)
            chosen = find_best(scores, self._complexity, smallest=self.rng.random() < 0.5)
        else:
            chosen = int(fitness.argmax())
        network = trim_padding(networks, chosen)
        simpler = champion is not None and _compute_network_complexity(network) < _compute_network_complexity(champion)
        return Nominee(network, float(fitness[chosen]), simpler and self.settings.alpha > 0)

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        settings = self.settings
        self._update_columns(fitness)
        team_fitness = settings.compute_team_fitness(fitness, self._complexity, self.ages)
        survivors = self._select_neurons(team_fitness)
        elite = argsort_descending(team_fitness)[: max(round(settings.elite * self.size), 1)]
        replacements = find_replacements(self.rng, survivors, self.families)
        self.teams, self.ages, self.families = self._breeder.breed(
            self.teams.take(elite, axis=0), self.ages[elite], replacements
        )
        self._breed_neurons(survivors)
        if self.hidden < self.teams.shape[1]:
            self._append_gene_slot()
        while self.hidden > self.teams.shape[1]:
            self._remove_gene_slot(self.hidden - 1)

    def _select_neurons(self, team_fitness: FloatArray) -> IndexArray:
        settings = self.settings
        credits = compute_top_credit(self.teams, team_fitness, self.genes.shape[1], CREDITED_TEAMS)
        first = settings.neurons if settings.selection == "comma" else 0
        return first + argsort_descending(credits[first:])[: settings.neurons]

    def _breed_neurons(self, survivors: IndexArray) -> None:
        settings, parents = self.settings, len(survivors)
        self.genes = genes = self._inherit_genes(survivors, self.families)
        mutate_connections(self.rng, genes[PROBABILITIES], parents, settings.crossover_rate, settings.flip_rate)
        self._adaptation.mutate(genes[:WEIGHT_STEPS, parents:], genes[WEIGHT_STEPS:, parents:])

    def _update_columns(self, performance: FloatArray) -> None:
        best = find_best(performance, self._complexity, smallest=True)
        neurons, connections = self._counts.tolist()
        steps = self.genes[WEIGHT_STEPS, : self.settings.neurons]
        self._columns = {
            "hidden": neurons[best],
            "connections": connections[best],
            "mean_neurons": sum(neurons) / self.size,
            "mean_connections": sum(connections) / self.size,
            "step_size": math.exp(np.add.reduce(np.log(steps).ravel()) / steps.size),
        }

    def record(self) -> dict[str, float]:
        return dict(self._columns)

    def start_from(self, network: Networks) -> None:
        weights, hidden = self.genes[WEIGHTS], self.hidden
        if hidden > len(weights):
            raise BluesaneError(f"neurons + offspring must be at least {hidden} to fit start, got {len(weights)}")
        weights[:] = perturb_copies(self.rng, np.resize(network.rows[0], weights.shape), hidden)
        self.genes[PROBABILITIES] = np.where(np.resize(network.rows[0], weights.shape) != 0, 1.0, 0.5)
        self.genes[WEIGHT_STEPS] *= NEW_NEURON_STEP_FACTOR
        self.teams = sample_copy_teams(self.rng, self.size, hidden, len(weights))

    def add_neuron(self, *, silent: bool) -> None:
        self.check_room(self.hidden + 1)
        self._append_gene_slot()
        count = self.genes.shape[1]
        if silent:
            new_neuron = self._inherit_genes(np.empty(0, np.intp), np.zeros(1, np.intp))
            new_neuron[WEIGHTS, :, self.form.recurrent_block] = 0
            self.genes = np.concatenate([self.genes, new_neuron], axis=1)
            self.families = np.append(self.families, count)
            members = np.full(self.size, count, np.intp)
        else:
            members = self.rng.integers(count, size=self.size, dtype=np.intp)
        self.teams = np.column_stack([self.teams, members])
        self.ages[:] = 0

    def remove_neuron(self, slot: int) -> None:
        if slot >= self.hidden:  # breeding has already emptied it in every team
            return
        removed = self.teams[:, slot]
        self.teams = np.delete(self.teams, slot, axis=1)
        emptied = (self.teams == VACANT).all(axis=1)
        self.teams[emptied, 0] = removed[emptied]
        self.ages[(removed != VACANT) & ~emptied] = 0
        self._remove_gene_slot(slot)

    def _inherit_genes(self, survivors: IndexArray, families: IndexArray) -> FloatArray:
        """Return the genes of each neuron's parent in `survivors`. One without a parent is a new, silent neuron."""
        settings, outputs = self.settings, self.form.output_block
        defaults = self._default_genes.repeat(self.genes.shape[2], axis=1)
        defaults[WEIGHT_STEPS, outputs] = NEW_NEURON_STEP_FACTOR * settings.initial_step
        genes, parentless = inherit_genes(self.genes, survivors, families, defaults)
        if len(parentless):
            weights = self.random_neurons(len(parentless), settings.initial_scale)
            weights[:, outputs] = 0
            genes[WEIGHTS][parentless] = weights
        return genes

    def _append_gene_slot(self) -> None:
        self.genes = self.with_feedback_from_new_slot(self.genes, self._default_genes)
        self.hidden += 1

    def _remove_gene_slot(self, slot: int) -> None:
        self.genes = self.without_feedback_from(self.genes, slot)
        self.hidden -= 1

    def check_room(self, hidden: int) -> None:
        settings, length = self.settings, self.form.row_length(hidden)
        check_array_size(4 * (settings.neurons + settings.offspring) * length, "the population")
        check_array_size(settings.teams * hidden * length, "a generation's networks")
