"""Eugenic SANE: our reading of Polani and Miikkulainen (2000), whose paper could not be found."""

from dataclasses import dataclass

import numpy as np

from bluesane._util._fitness_loops import argsort_descending
from bluesane._util.arrays import FloatArray, IndexArray
from bluesane._util.checkpointable import State, validate_array
from bluesane._util.limits import MAX_POPULATION, check_array_size
from bluesane.algorithms._loops.archive import compute_slot_effects, sample_linked_members
from bluesane.algorithms._loops.operators import compute_top_credit, sample_teams
from bluesane.algorithms.base import Population, sample_copy_teams
from bluesane.algorithms.sane import SANE, SANEPopulation
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import setting

UNKNOWN = -1  # in an archived team: a neuron that has been replaced, or a slot that is newer than the team
MAX_CONSULTED = 256  # archived teams, the best ones, so that a generation's cost is linear in its size
RANK_POWER = 4  # an archived team's merit is this power of its rank, so that the best teams count most


@dataclass(frozen=True, kw_only=True)
class EuSANE(SANE, self_contained=True):
    """SANE whose teams are built from an archive of which neurons did well together. Its name is `eusane`.

    A team is built one slot at a time, starting with the slot whose neurons differ most in merit. A slot's neuron is
    drawn in proportion to the merit of the archived teams that had it there. Those that also had the neurons chosen so
    far count `linkage` times as much. Neurons breed as in `SANE`.

    Example:
        >>> bs.evolve("single-pole", bs.EuSANE(), seed=1).solved
        True
    """

    neurons: int = setting(60, "neurons in the population", low=4, high=MAX_POPULATION)
    teams: int = setting(30, "the minimum number of networks in a generation", low=1, high=MAX_POPULATION)
    mutation_rate: float = setting(0.4, "probability that a child's weight mutates", low=0, high=1)
    archive: int = setting(3, "generations whose teams are remembered", low=1, high=1000)
    linkage: float = setting(4.0, "the factor on an archived team for each neuron that it shares", low=1, high=1000)
    exploration: float = setting(0.3, "probability that a slot takes one of the newest neurons", low=0, high=1)

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return EuSANEPopulation(self, form, rng)


class EuSANEPopulation(SANEPopulation):
    saved = ("archived_teams", "archived_fitness")
    settings: EuSANE
    archived_teams: IndexArray  # [team, slot], the oldest first
    archived_fitness: FloatArray

    def __init__(self, settings: EuSANE, form: Form, rng: np.random.Generator) -> None:
        super().__init__(settings, form, rng)
        self.task_changed()

    def check_room(self, hidden: int) -> None:
        super().check_room(hidden)
        check_array_size(self.settings.archive * self.settings.teams * hidden, "the archive")

    def propose(self) -> Networks:
        teams = sample_teams(self.rng, self.settings.neurons, self.size, self.hidden)
        if len(self.archived_teams):
            self._choose_neurons(teams)
        return Networks.from_teams(self.form, self.neurons, teams)

    def learn(self, networks: Networks, fitness: FloatArray) -> None:
        count = self.settings.neurons
        capacity = self.settings.archive * len(fitness)
        teams = np.concatenate([self.archived_teams, networks.teams])[-capacity:]
        self.archived_fitness = np.concatenate([self.archived_fitness, fitness])[-capacity:]
        # A neuron's credit is the merit of its best team.
        order = self._breed(compute_top_credit(teams, self._compute_merits(), count, 1))
        survivor_count = count - count // 4
        new_indices = np.full(count + 1, UNKNOWN)  # the last element is that of UNKNOWN
        new_indices[order[:survivor_count]] = np.arange(survivor_count)
        self.archived_teams = new_indices.take(teams)

    def start_from(self, network: Networks) -> None:
        super().start_from(network)
        self.archived_teams = sample_copy_teams(self.rng, self.size, self.hidden, self.settings.neurons)
        self.archived_fitness = np.full(self.size, -np.inf)

    def task_changed(self) -> None:
        self.archived_teams = np.empty((0, self.hidden), np.intp)
        self.archived_fitness = np.empty(0)

    def add_neuron(self, *, silent: bool) -> None:
        super().add_neuron(silent=silent)
        self.archived_teams = np.insert(self.archived_teams, self.hidden - 1, UNKNOWN, axis=1)

    def remove_neuron(self, slot: int) -> None:
        super().remove_neuron(slot)
        self.archived_teams = np.delete(self.archived_teams, slot, axis=1)

    def restore(self, state: State) -> None:
        super().restore(state)
        count = len(self.archived_fitness)
        validate_array("neurons", self.neurons, 0.0, (self.settings.neurons, self.form.row_length(self.hidden)))
        validate_array("archived_teams", self.archived_teams, UNKNOWN, (count, self.hidden))
        validate_array("archived_fitness", self.archived_fitness, 0.0, (count,))

    def _compute_merits(self) -> FloatArray:
        """Ranks make the search independent of the fitness's offset and scale."""
        ranks = np.sort(self.archived_fitness).searchsorted(self.archived_fitness, side="right")
        return np.asarray((ranks / len(ranks)) ** RANK_POWER)

    def _choose_neurons(self, teams: IndexArray) -> None:
        """Replace the random neurons of `teams`, which is [team, slot], by those that the archive favors."""
        settings = self.settings
        archived, merits = self.archived_teams, self._compute_merits()
        if len(archived) > MAX_CONSULTED:
            consulted = np.sort(self.archived_fitness.argsort(kind="stable")[-MAX_CONSULTED:])
            archived, merits = archived[consulted], merits[consulted]
        children = settings.neurons - 1 - self.rng.integers(settings.neurons // 4, size=teams.shape)
        children[self.rng.random(teams.shape) >= settings.exploration] = UNKNOWN
        slots = argsort_descending(compute_slot_effects(archived, merits, settings.neurons))
        draws = self.rng.random((self.hidden, len(teams)))
        sample_linked_members(teams, children, archived.T.copy(), merits, slots, draws, settings.linkage)
