"""A size blueprint that grows on real stagnation, and prunes neurons that contribute nothing or that overfit."""

import math
from dataclasses import dataclass

import numpy as np

from bluesane._util.limits import MAX_HIDDEN
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import Blueprint, Regulator, Trial, check_hidden_range, resolve_new_situation
from bluesane.blueprints.pruning import MAX_REVIEWED_NEURONS, PruningRegulator, compute_max_loss, make_masked_variants
from bluesane.settings.fields import setting
from bluesane.tasks.base import Task

EARLY_REVIEW_INTERVAL = 3  # generations to the first review, and to the next after one that removed several neurons
REFERENCE_HIDDEN = 5  # above this size, the delay before growth is proportional to the size
REFERENCE_WEIGHTS = 16  # a linear network with this many weights waits `patience`; it waits less with fewer
MAX_DELAY_FACTOR = 2  # on `patience`, for a large linear network and for later growth on a noisy task
SYMMETRIC_DELAY_FACTOR = 1.6  # for a linear network on a symmetric task
NOISY_HIDDEN = 4  # noise hides what one more neuron gains, so on a noisy task growth jumps to this size
NOISY_EPISODES = 8  # on a noisy task, a neuron must be redundant in this many


@dataclass(frozen=True, kw_only=True)
class GrowthBlueprint(Blueprint, self_contained=True):
    """Adds neurons when the search stagnates, and removes redundant ones. Its settings have the prefix `growth.`.

    **Growth.** Progress is a new record of a running mean of the best fitness, by `least_gain` of all gained so far, or
    of five times the gap to the goal if that is less. Without progress a neuron is added, with a bias if the network
    may have one. Both start at zero, so nothing learnt is lost. A linear network waits `patience` times
    sqrt(weights / 16), and at most twice `patience`; on a symmetric task, 1.6 times `patience`. Above five neurons, the
    wait grows in line with their number.

    **Pruning.** A review scores the champion with each neuron masked, and then with more and more of the least useful
    masked together. It removes the largest such set that costs at most `tolerance`. The first review is in
    generation 3. It looks at the 64 neurons with the weakest outputs, and costs two evaluations for each.

    **Overfitting.** With a new situation, a review costs three evaluations a neuron, and pruning must do no harm there
    either. If the champion does better in training than there, pruning may give up half of that gap.

    **Noise.** On a noisy task, progress is that of a generation's mean fitness. The first stagnation grows the network
    to `min_hidden`, and later growth waits twice as long. A neuron must be redundant in each of 8 episodes.

    The history gains `stagnation`, the generations without progress.
    """

    patience: int = setting(15, "generations without progress before a neuron is added", low=1)
    least_gain: float = setting(0.01, "progress is a gain of this fraction of the total gain", low=0, high=1)
    review_every: int = setting(15, "generations between reviews for neurons to remove", low=1)
    tolerance: float = setting(
        0.03, "pruning may cost this fraction of the champion's margin over the median", low=0, high=1
    )
    min_hidden: int | None = setting(
        None,
        "the size that pruning stops at and growth jumps to; by default the minimum that works, or 4 on a noisy task",
        low=0,
        high=MAX_HIDDEN,
    )
    max_hidden: int = setting(50, "no neuron is added at this size", low=0, high=MAX_HIDDEN)
    new_situation: Task | None = setting(None, "the task that shows overfitting; by default the task's own variant")

    key = "growth"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_hidden_range(self.min_hidden or 0, self.max_hidden)

    def start(self, task: Task, population: Population) -> Regulator:
        return GrowthRegulator(self, task, population)


class GrowthRegulator(PruningRegulator, fixed_shapes=True):
    def __init__(self, settings: GrowthBlueprint, task: Task, population: Population) -> None:
        self.settings = settings
        self.population = population
        self.resizer = population.resizer()
        self.situation = resolve_new_situation(task, settings.new_situation)
        self.until_review = self._early_interval = min(EARLY_REVIEW_INTERVAL, settings.review_every)
        self.reset()

    def max_probes(self, task: Task) -> int:
        if not self._is_review_due(task):
            return 0
        hidden = self.population.hidden
        ranking_cost = min(hidden, MAX_REVIEWED_NEURONS) * (self.situation or task).episodes
        return ranking_cost + self._count_repeats(task) * self._count_review_evaluations(task, hidden)

    def respond(self, trial: Trial) -> None:
        settings, population = self.settings, self.population
        self._track_progress(trial, settings.least_gain)
        # If another blueprint has just resized the population, the champion's slots are no longer its slots.
        if self._is_review_due(trial.task) and trial.networks.hidden == population.hidden:
            prunable = self._find_prunable_slots(trial)
            for slot in sorted(prunable, reverse=True):
                self.resizer.remove_neuron(slot)
            self.until_review = self._early_interval if len(prunable) > 1 else settings.review_every
        else:
            self.until_review = max(1, self.until_review - 1)
        self._clear_stall_at_goal(trial)
        if self.stall_count >= settings.patience * self._compute_delay_factor(trial.task):
            self._grow(trial.task)

    def _compute_delay_factor(self, task: Task) -> float:
        """Return the factor on `patience`. A larger network needs more generations to converge."""
        hidden = self.population.hidden
        if not hidden and task.symmetric:  # a balance near zero is nearly linear, and neurons only disturb its search
            return SYMMETRIC_DELAY_FACTOR
        if not hidden:
            return min(math.sqrt(self.population.form.dimension(0) / REFERENCE_WEIGHTS), MAX_DELAY_FACTOR)
        return max(MAX_DELAY_FACTOR if task.noisy and hidden >= NOISY_HIDDEN else 1, hidden / REFERENCE_HIDDEN)

    def _grow(self, task: Task) -> None:
        settings, population = self.settings, self.population
        max_hidden = min(settings.max_hidden, population.max_hidden)
        target_size = min(max(population.hidden + 1, self._get_min_hidden(task)), max_hidden)
        if target_size <= population.hidden and not population.awaits_bias:
            return
        if population.awaits_bias:
            population.add_bias()
        population.check_room(target_size)
        for _ in range(target_size - population.hidden):
            self.resizer.add_neuron(silent=True)
        self.until_review, self.stall_count = settings.review_every, 0

    def _get_min_hidden(self, task: Task) -> int:
        requested = self.settings.min_hidden
        return max(NOISY_HIDDEN * task.noisy if requested is None else requested, self.population.min_hidden)

    def _is_review_due(self, task: Task) -> bool:
        return super()._is_review_due(task) and self.population.hidden > self._get_min_hidden(task)

    def _find_prunable_slots(self, trial: Trial) -> list[int]:
        """Rank the champion's neurons by masking each alone, and return the longest prefix that can be masked."""
        champion, ranking_task = trial.champion, self.situation or trial.task
        reviewed = np.abs(champion.output_weights[0]).sum(axis=1).argsort(kind="stable")[:MAX_REVIEWED_NEURONS]
        single_masks = reviewed[:, None] == np.arange(champion.hidden)
        order = (-trial.probe(ranking_task, champion.silenced(single_masks))).argsort(kind="stable")
        order = order[: champion.hidden - self._get_min_hidden(trial.task)]
        masks = np.logical_or.accumulate(single_masks[order])
        variants = make_masked_variants(champion, masks)
        repeats = self._count_repeats(trial.task)
        max_loss = compute_max_loss(trial, self.settings.tolerance) / repeats
        is_prunable = np.ones(len(masks), bool)
        for repeat in range(repeats):
            loss, held_out_loss, overfit = self._measure_losses(trial, variants, repeat)
            if held_out_loss is not None:
                is_prunable &= held_out_loss <= max_loss
            # Fitness that does not carry over to the new situation is overfitting, and pruning may cost half of it.
            is_prunable &= loss <= max_loss + overfit / 2
            if not is_prunable.any():
                return []
        return [int(slot) for slot in np.flatnonzero(masks[is_prunable][-1])]

    def _count_repeats(self, task: Task) -> int:
        """Return how often to repeat a review. One noisy episode may not use a neuron that others need."""
        return -(-NOISY_EPISODES // task.episodes) if task.noisy else 1


@dataclass(frozen=True, kw_only=True)
class RedundancyBlueprint(GrowthBlueprint, self_contained=True):
    """`GrowthBlueprint`, paced for symbiotic algorithms. Its settings have the prefix `redundancy.`.

    Their generations have hundreds of networks, so it reviews the champion from the first generation on, and often.
    Symbiosis needs several neurons in a team, so a network below `min_hidden` grows at once.

    Example:
        >>> bs.evolve("single-pole", "sane+redundancy", settings={"hidden": 1}, seed=1).solved
        True
    """

    review_every: int = setting(2, "generations between reviews for neurons to remove", low=1)
    tolerance: float = setting(
        0.1, "pruning may cost this fraction of the champion's margin over the median", low=0, high=1
    )
    min_hidden: int | None = setting(3, "the size that pruning stops at and growth jumps to", low=0, high=MAX_HIDDEN)

    key = "redundancy"

    def start(self, task: Task, population: Population) -> Regulator:
        return RedundancyRegulator(self, task, population)


class RedundancyRegulator(GrowthRegulator, fixed_shapes=True):
    def __init__(self, settings: RedundancyBlueprint, task: Task, population: Population) -> None:
        super().__init__(settings, task, population)
        self.until_review = self._early_interval = 1

    def _compute_delay_factor(self, task: Task) -> float:
        return 0 if self.population.hidden < self._get_min_hidden(task) else super()._compute_delay_factor(task)
