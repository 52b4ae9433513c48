"""Speciation: the assignment of genomes to species, and the allocation of offspring among them."""

import math
from operator import mul
from typing import NamedTuple

import numpy as np

from bluesane._util.arrays import IndexArray
from bluesane._util.checkpointable import State, validate_array
from bluesane.algorithms._loops.genomes import assign_species
from bluesane.algorithms._loops.selection import sample_representatives
from bluesane.algorithms.neat.genomes import Genomes
from bluesane.settings.validation import validate_value

SMALL_GENOME = 20  # links; between smaller genomes, the count of unmatched links is not normalized
THRESHOLD_STEP = 1.15  # the factor by which the threshold moves toward the target number of species
THRESHOLD_RANGE = 1e-6, 1e6  # between which it moves


class Compatibility(NamedTuple):
    """The coefficients c1, c2 and c3 of the paper's equation 1."""

    excess: float
    disjoint: float
    weight: float


class Species:
    """The living species, oldest first. Each has a representative, a record, and the generations since that.

    Species are few, so their values are in lists, on which Python is faster than NumPy.
    """

    def __init__(
        self, compatibility: Compatibility, threshold: float, target_count: int | None, representatives: Genomes
    ) -> None:
        self.compatibility = compatibility
        self.threshold = threshold
        self.target_count = target_count
        self.representatives = representatives
        self.reset()

    def __len__(self) -> int:
        return len(self.representatives)

    def reset(self) -> None:
        self.records, self.stall_counts = [-math.inf] * len(self), [0] * len(self)
        self.best, self.global_stall_count = -math.inf, 0

    def assign(self, genomes: Genomes, rng: np.random.Generator) -> IndexArray:
        """Return each genome's species: the first whose representative is within the threshold, or else a new one."""
        members = assign_species(genomes, self.representatives, self.compatibility, SMALL_GENOME, self.threshold)
        old_count = len(self.records)
        alive, rows = sample_representatives(rng, members, old_count + len(members))
        self.records = [self.records[index] if index < old_count else -math.inf for index in alive]
        self.stall_counts = [self.stall_counts[index] if index < old_count else 0 for index in alive]
        self.representatives = genomes.take(rows)
        if self.target_count is not None:
            moved = self.threshold * THRESHOLD_STEP ** min(max(len(alive) - self.target_count, -1), 1)
            self.threshold = min(max(moved, THRESHOLD_RANGE[0]), THRESHOLD_RANGE[1])
        return members

    def allocate_offspring(
        self, sizes: list[int], maxima: list[float], means: list[float], patience: int, max_global_stall: int
    ) -> list[int]:
        """Return each species' offspring count, given its size, its best fitness, and its mean above the worst."""
        histories = zip(maxima, self.records, self.stall_counts, strict=True)
        self.stall_counts = [0 if best > record else stall_count + 1 for best, record, stall_count in histories]
        self.records = list(map(max, self.records, maxima, strict=True))
        ranked = sorted(range(len(maxima)), key=maxima.__getitem__, reverse=True)
        self.global_stall_count = 0 if maxima[ranked[0]] > self.best else self.global_stall_count + 1
        self.best = max(self.best, maxima[ranked[0]])
        breeds = [stall_count < patience for stall_count in self.stall_counts]
        if self.global_stall_count >= max_global_stall:
            breeds, self.global_stall_count = [False] * len(breeds), 0
            for species in ranked[:2]:
                breeds[species], self.stall_counts[species] = True, 0
        breeds[ranked[0]] = True  # or all might die out
        weights = list(map(mul, means, breeds, strict=True))
        return _apportion(weights if any(weights) else list(map(mul, sizes, breeds, strict=True)), sum(sizes))

    def state(self) -> State:
        arrays = {"records": np.array(self.records), "stalled": np.array(self.stall_counts, np.intp)}
        numbers = {"threshold": self.threshold, "best": self.best, "stalled_together": self.global_stall_count}
        return numbers | arrays | {"representatives": self.representatives.state()}

    def restore(self, state: State) -> None:
        self.threshold = validate_value("threshold", state["threshold"], float, THRESHOLD_RANGE[0])
        self.best = validate_value("best", state["best"], float)
        self.global_stall_count = validate_value("stalled_together", state["stalled_together"], int, 0)
        count = len(state["records"])
        self.records = validate_array("records", state["records"], 0.0, (count,)).tolist()
        self.stall_counts = validate_array("stalled", state["stalled"], 0, (count,)).tolist()
        self.representatives = Genomes.from_state(state["representatives"], count)


def _apportion(weights: list[float], total: int) -> list[int]:
    """Return integers in proportion to `weights` that sum to `total`, by the largest remainder method."""
    factor = total / float(np.add.reduce(weights))  # the rounding of this sum decides between equal remainders
    counts = [int(weight * factor) for weight in weights]
    remainders = [weight * factor % 1 for weight in weights]
    for index in sorted(range(len(weights)), key=remainders.__getitem__, reverse=True)[: total - sum(counts)]:
        counts[index] += 1
    return counts
