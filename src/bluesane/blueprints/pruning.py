"""The review that pruning blueprints share: it scores the champion with some of its neurons masked."""

from typing import ClassVar

import numpy as np

from bluesane._util.arrays import BoolArray, FloatArray
from bluesane._util.fitness import compute_median
from bluesane._util.stagnation import StagnationTracker
from bluesane.blueprints.base import Regulator, Trial
from bluesane.networks.batch import Networks
from bluesane.tasks.base import Task

MAX_REVIEWED_NEURONS = 64  # keeps the cost of a review linear in the network's size


def make_masked_variants(champion: Networks, masks: BoolArray) -> Networks:
    """Return the unmasked `champion`, followed by one variant for each row of `masks`, which is [variant, slot]."""
    return champion.silenced(np.vstack([np.zeros(champion.hidden, bool), masks]))


def compute_max_loss(trial: Trial, tolerance: float) -> float:
    """Return the fitness that pruning may cost: `tolerance` times the best fitness's margin over the median."""
    return tolerance * (trial.best - compute_median(trial.fitness))


class PruningRegulator(StagnationTracker, Regulator):
    """The base of regulators that grow networks on stagnation, and prune them after a periodic review."""

    saved: ClassVar[tuple[str, ...]] = ("until_review",)
    until_review: int
    situation: Task | None

    def task_changed(self) -> None:
        self.reset()

    def record(self) -> dict[str, float]:
        return {"stagnation": self.stall_count}

    def _track_progress(self, trial: Trial, min_gain: float) -> None:
        # On a noisy task the best fitness is overestimated, and the mean is not.
        self.observe(trial.mean if trial.task.noisy else trial.best, min_gain, trial.task.goal)

    def _clear_stall_at_goal(self, trial: Trial) -> None:
        if trial.task.goal is not None and trial.best >= trial.task.goal:
            self.stall_count = 0

    def _is_review_due(self, task: Task) -> bool:
        # With relative fitness, variants of the champion would only be compared with each other.
        return self.until_review == 1 and not task.relative

    def _count_review_evaluations(self, task: Task, hidden: int) -> int:
        episodes = task.episodes + (self.situation.episodes if self.situation else 0)
        return (min(hidden, MAX_REVIEWED_NEURONS) + 1) * episodes

    def _measure_losses(
        self, trial: Trial, variants: Networks, repeat: int = 0
    ) -> tuple[FloatArray, FloatArray | None, float]:
        """Return each masked variant's fitness loss in training and in the new situation, and the overfitting gap."""
        fitness = trial.probe(trial.task, variants, repeat)
        if not self.situation:
            return fitness[0] - fitness[1:], None, 0.0
        held_out = trial.probe(self.situation, variants, repeat)
        return fitness[0] - fitness[1:], held_out[0] - held_out[1:], max(0.0, fitness[0] - held_out[0])
