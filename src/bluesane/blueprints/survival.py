"""A blueprint against rewards that make the length of an episode matter more than what happens in it."""

import math
from dataclasses import dataclass

import numpy as np

from bluesane._util.arrays import BoolArray, FloatArray
from bluesane._util.checkpointable import State
from bluesane._util.fitness import compute_ranks, impute_failed_fitness
from bluesane._util.stagnation import MIN_GAIN, StagnationTracker
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import Blueprint, Regulator, Trial, restore_population
from bluesane.settings.fields import setting
from bluesane.tasks.base import Task

LONG_FRACTION = 0.2  # of the time limit, from which an episode shows the reward for merely continuing
RATED_FRACTION = 0.1  # of the longest episode; in a shorter one, the last step's reward distorts the rate
MIN_CORRELATION = 0.7  # of the ranks of return and length, at which the search is selecting for length
MIN_RATE_GAP = 0.2  # between the best rates and those of the best returns, relative to the baseline
ESCAPE_FACTOR = 1.5  # on the return of standing still
WITHDRAWAL_GENERATIONS = 20
MIN_COST_REDUCTION, COST_PATIENCE = 0.1, 8  # a fraction of the cost for each step, and the generations that it may take
CHECK_SLOWING = 25  # generations after which one more passes between checks for stress


@dataclass(frozen=True, kw_only=True)
class SurvivalBlueprint(Blueprint, self_contained=True):
    """Steers the search around two traps of episodic rewards. Its settings have the prefix `survival.`.

    One trap is to stand still and collect a reward for surviving. The other is to end the episode and escape a cost.

    **Stress.** A network's *rate* is its return for each step, and the *baseline* is the rate of the first long
    episodes. There is stress if a generation's returns follow the lengths of its episodes, although their rates differ.
    If the rates are all equal, as in pole balancing, the length is the task, and the blueprint does nothing.

    **Response.** The population is ranked by return, less the baseline for each step. So a step counts only if it is
    better than those of the first long episodes. Champions, and the history, always have the true return.

    **Withdrawal.** The baseline fades over 20 generations, once a quarter of the networks clearly beat the trap. It
    returns if they fall back. It also fades after `patience` generations without progress, and then for good.
    Ending early may be the goal itself. So if the cost of a step stops falling before it beats that, the blueprint
    withdraws at once and for good, and returns the population to its state before the response.

    It acts on Gymnasium and compiled tasks with a time limit. The history gains `baseline`, which is 0 without stress.
    """

    patience: int = setting(60, "generations without progress before it withdraws", low=1)

    key = "survival"

    def start(self, task: Task, population: Population) -> Regulator:
        return SurvivalRegulator(self, task, population)


class SurvivalRegulator(StagnationTracker, Regulator, fixed_shapes=True):
    saved = (
        "age",
        "long_count",
        "long_steps",
        "long_return",
        "baseline",
        "trap_return",
        "level_count",
        "is_fading",
        "is_done",
        "step_cost",
        "earlier_state",
    )

    def __init__(self, settings: SurvivalBlueprint, task: Task, population: Population) -> None:
        self.settings = settings
        self.population = population
        self.time_limit = task.traits.max_episode_steps or 0
        self.age = self.long_count = 0
        self.long_steps = self.long_return = 0.0
        self.baseline = 0.0
        self.trap_return = -math.inf  # a return above this has left the trap
        self.level_count = 0  # the response, from 0 to WITHDRAWAL_GENERATIONS
        self.is_fading = False
        self.is_done = not self.time_limit or task.relative
        self.step_cost = math.inf  # the record of long episodes, while the baseline is negative
        self.earlier_state: State = {}  # the population's, before such a response
        self._applied_baseline = 0.0
        self.reset()

    def reshape(self, trial: Trial, fitness: FloatArray) -> FloatArray:
        self._applied_baseline = 0.0
        if not self.level_count or (lengths := trial.lengths) is None:
            return fitness
        # A difficult start lowers every rate, and the search must not then prefer to fail sooner.
        is_positive = self.baseline > 0
        baseline = min(self.baseline, max(_compute_longest_rate(trial, lengths), 0)) if is_positive else self.baseline
        self._applied_baseline = baseline * self.level_count / WITHDRAWAL_GENERATIONS
        has_failed = trial.scores.fitness == -math.inf
        return impute_failed_fitness(np.where(has_failed, -math.inf, fitness - self._applied_baseline * lengths))

    def respond(self, trial: Trial) -> None:
        if self.is_fading:
            self.level_count -= 1
            self.is_fading = self.level_count > 0
            self.population.persevere()  # the ranking values drift, which is not stagnation
        elif self.level_count and self.baseline < 0:
            self._check_step_cost(trial)
        elif self.level_count:
            self._check_withdrawal(trial)
        elif not self.is_done and self._is_check_due() and self._has_stress(trial):
            self.level_count = WITHDRAWAL_GENERATIONS
            self.step_cost = math.inf
            self.earlier_state = self.population.state() if self.baseline < 0 else {}
            self.reset()
            self.population.task_changed()

    def task_changed(self) -> None:
        self.reset()

    def record(self) -> dict[str, float]:
        return {"baseline": self._applied_baseline}

    def _is_check_due(self) -> bool:
        """A check costs as much as a fast task's episodes, and a trap closes early if at all."""
        self.age += 1
        return self.age % (1 + self.age // CHECK_SLOWING) == 0

    def _has_stress(self, trial: Trial) -> bool:
        """Return whether the generation selects for length. If so, the baseline and the trap's return are set."""
        max_steps = trial.task.traits.max_episode_steps or self.time_limit
        if trial.scores.steps == len(trial.fitness) * trial.episodes * max_steps or (lengths := trial.lengths) is None:
            return False
        returns = trial.scores.fitness
        if returns is not trial.fitness:  # a failure says nothing of the rates
            returns, lengths = returns[returns > -math.inf], lengths[returns > -math.inf]
        is_rated = lengths >= RATED_FRACTION * lengths.max()
        baseline = self._estimate_baseline(returns, lengths, is_rated, max_steps)
        if trial.best * baseline <= 0:
            return False
        rates = returns / lengths
        top_count = max(len(returns) // 4, 1)
        selected_rate = rates[returns.argsort(kind="stable")[-top_count:]].mean()
        if np.sort(rates[is_rated])[-top_count:].mean() - selected_rate < MIN_RATE_GAP * abs(baseline):
            return False
        if 0 < (1 + MIN_RATE_GAP) * baseline * self.time_limit < _compute_upper_quartile(trial.fitness):
            return False  # it is already better than standing still
        if _compute_rank_correlation(returns, baseline * lengths) < MIN_CORRELATION:
            return False
        self.baseline = baseline
        self.trap_return = ESCAPE_FACTOR * baseline * self.time_limit if baseline > 0 else trial.best
        return True

    def _estimate_baseline(
        self, returns: FloatArray, lengths: FloatArray, is_rated: BoolArray, max_steps: int
    ) -> float:
        """Return the rate of the first long episodes, or 0 while it is unknown."""
        if self.baseline:
            return self.baseline
        if 2 * self.long_count < len(returns):
            is_long = lengths >= min(LONG_FRACTION * self.time_limit, max_steps)
            self.long_count += int(is_long.sum())
            self.long_steps += float(lengths[is_long].sum())
            self.long_return += float(returns[is_long].sum())
        if self.long_count:
            return self.long_return / self.long_steps
        # A search that escapes a cost will never run a long episode.
        return min(float(returns[is_rated].sum() / lengths[is_rated].sum()), 0)

    def _check_step_cost(self, trial: Trial) -> None:
        if (lengths := trial.lengths) is None:
            return
        cost = -_compute_longest_rate(trial, lengths)
        self.stall_count += 1
        if cost < (1 - MIN_COST_REDUCTION) * self.step_cost:
            self.step_cost = cost
            self.stall_count = 0
        # A truncated episode costs less than a complete one, so its return shows nothing.
        is_complete = trial.task.traits.max_episode_steps == self.time_limit
        self.is_fading = is_complete and _compute_upper_quartile(trial.fitness) > self.trap_return
        is_promising = -self.step_cost * self.time_limit > self.trap_return
        if self.stall_count >= (self.settings.patience if is_promising else COST_PATIENCE) and not self.is_fading:
            self.is_done = True
            self.level_count = 0
            if not is_promising:
                restore_population(self.population, self.earlier_state)
            self.population.task_changed()

    def _check_withdrawal(self, trial: Trial) -> None:
        self.observe(float(self.reshape(trial, trial.fitness).mean()), MIN_GAIN)
        self.is_done = self.stall_count >= self.settings.patience
        self.is_fading = self.is_done or _compute_upper_quartile(trial.fitness) > self.trap_return


def _compute_longest_rate(trial: Trial, lengths: FloatArray) -> float:
    """Return the best rate of the longest episodes."""
    return float(trial.fitness[lengths == lengths.max()].max() / lengths.max())


def _compute_upper_quartile(values: FloatArray) -> float:
    return float(np.sort(values)[3 * (len(values) - 1) // 4])


def _compute_rank_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return Spearman's correlation, or 0 if either array is constant."""
    x, y = (compute_ranks(values) - (len(values) + 1) / 2 for values in (first, second))
    scale = math.sqrt(np.square(x).sum() * np.square(y).sum())
    return float((x * y).sum()) / scale if scale else 0.0
