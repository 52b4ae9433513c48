"""A blueprint for algorithms that evolve topologies: stress sets the rates at which structure is gained and lost."""

from dataclasses import dataclass

import numpy as np

from bluesane._util.stagnation import MIN_GAIN
from bluesane.algorithms.base import Population, Restructurable
from bluesane.blueprints.base import Blueprint, Regulator, Trial, resolve_new_situation
from bluesane.blueprints.pruning import MAX_REVIEWED_NEURONS, PruningRegulator, compute_max_loss, make_masked_variants
from bluesane.errors import BluesaneError
from bluesane.settings.fields import setting
from bluesane.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class StructureBlueprint(Blueprint, self_contained=True):
    """Sets the rates at which `NEAT` gains and loses structure. Its settings have the prefix `structure.`.

    **Growth.** The rates of new nodes and links rise with each generation of stagnation, which is measured as in
    `GrowthBlueprint`.

    **Pruning.** A review scores the champion with each node masked. A node is prunable if losing it costs at most
    `tolerance`, or gains more than that in the new situation. Until the next review, each child may lose a node and a
    link, and the smaller of two equally fit genomes ranks first. A review costs one evaluation a node and one more, or
    twice that with a new situation.

    The history gains `stagnation`, and `surplus`, the fraction of prunable nodes.
    """

    patience: int = setting(10, "generations without progress at which growth is fastest", low=1)
    calm_growth: float = setting(0.5, "the factor on the rates of growth during progress", low=0, high=1e6)
    stressed_growth: float = setting(
        5.0, "the factor on the rates of growth after `patience` stagnant generations", low=0, high=1e6
    )
    pruning: float = setting(
        0.2, "a child's probability of losing a node, and a link, if every node is prunable", low=0, high=1
    )
    review_every: int = setting(5, "generations between reviews for prunable nodes", low=1)
    tolerance: float = setting(
        0.03, "a prunable node is worth at most this fraction of the champion's margin over the median", low=0, high=1
    )
    new_situation: Task | None = setting(None, "the task that shows overfitting; by default the task's own variant")

    key = "structure"

    def start(self, task: Task, population: Population) -> Regulator:
        return StructureRegulator(self, task, population)


class StructureRegulator(PruningRegulator, fixed_shapes=True):
    saved = ("prunable_fraction",)
    stored_keys = {"prunable_fraction": "surplus"}  # noqa: RUF012

    def __init__(self, settings: StructureBlueprint, task: Task, population: Population) -> None:
        if not isinstance(population, Restructurable):
            raise BluesaneError(
                f"{type(population).__name__} has no rates of structural mutation for StructureBlueprint to set; "
                "use neat, or GrowthBlueprint"
            )
        self.settings, self.population = settings, population
        self.situation = resolve_new_situation(task, settings.new_situation)
        self.until_review, self.prunable_fraction = settings.review_every, 0.0
        self.reset()

    def max_probes(self, task: Task) -> int:
        return self._count_review_evaluations(task, self.population.hidden) if self._is_review_due(task) else 0

    def respond(self, trial: Trial) -> None:
        settings = self.settings
        self._track_progress(trial, MIN_GAIN)
        self._clear_stall_at_goal(trial)
        if self._is_review_due(trial.task):
            self.prunable_fraction = self._measure_prunable_fraction(trial)
        self.until_review = self.until_review - 1 or settings.review_every
        stress = min(1.0, self.stall_count / settings.patience)
        growth = settings.calm_growth + stress * (settings.stressed_growth - settings.calm_growth)
        self.population.set_rates(growth, settings.pruning * self.prunable_fraction)

    def record(self) -> dict[str, float]:
        return super().record() | {"surplus": self.prunable_fraction}

    def _is_review_due(self, task: Task) -> bool:
        return super()._is_review_due(task) and self.settings.pruning > 0

    def _measure_prunable_fraction(self, trial: Trial) -> float:
        """Return the fraction of the champion's nodes that add no fitness, or that reduce it in the new situation."""
        champion = trial.champion.trimmed()
        if champion.hidden <= self.population.min_hidden:
            return 0.0
        masks = np.eye(min(champion.hidden, MAX_REVIEWED_NEURONS), champion.hidden, dtype=bool)
        max_loss = compute_max_loss(trial, self.settings.tolerance)
        loss, held_out_loss, _ = self._measure_losses(trial, make_masked_variants(champion, masks))
        is_prunable = loss <= max_loss
        if held_out_loss is not None:
            is_prunable |= held_out_loss < -max_loss
        return float(is_prunable.mean())
