"""Breeding of es-sane's teams. A team is a row of neuron indices, with -1 in a vacant slot."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bluesane._util.arrays import IndexArray
from bluesane.algorithms._loops.teams import assemble_teams

VACANT = -1


def compute_draw_range(count: int, rate: float) -> float:
    """Return the bound of a uniform draw that is below `count` with probability `rate`, and is then an index."""
    return count / max(rate, 1e-100)


class Offspring(NamedTuple):
    teams: IndexArray  # as wide as the widest
    ages: IndexArray
    families: IndexArray  # the parent index of each next neuron; a new neuron has its own index


@dataclass(frozen=True, kw_only=True)
class TeamBreeder:
    """Keeps the elite teams, and replaces the others with their children.

    One member of a child is replaced by its offspring, or swapped; each other is replaced at a rate of 1 / size.
    Gaining and losing a member are equally likely, within the limits.

    The next neurons are the parents, one offspring of each, and then the offspring and new neurons that teams need.
    """

    rng: np.random.Generator
    count: int
    parents: int
    offspring: int
    crossover_rate: float
    swap_rate: float
    resize_rate: float
    max_team: int
    fixed_slots: bool  # recurrent weights name slots, so a member cannot move to close a gap

    def breed(self, elite: IndexArray, ages: IndexArray, replacements: IndexArray) -> Offspring:
        """Breed from the `elite`, sorted best first. `replacements` maps their members to parent neurons."""
        elite_count, width = elite.shape
        draws = self.rng.random((8 + width, self.count - elite_count))  # a column for each child
        np.minimum(draws[0], draws[1], out=draws[1])  # its first parent wins a tournament of two
        cut_range = compute_draw_range(width, self.crossover_rate)
        swap_range = compute_draw_range(2 * self.parents, self.swap_rate)
        rates = cut_range, swap_range, self.resize_rate
        sizes = self.max_team, self.parents, self.parents + self.offspring
        return Offspring(*assemble_teams(elite, ages, replacements, draws[1:], *rates, *sizes, self.fixed_slots))
