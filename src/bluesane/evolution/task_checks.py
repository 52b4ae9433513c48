"""Checks on a user's task that cost a few more evaluations: whether it is noisy, relative, or returns a loss."""

import math
import warnings

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray
from bluesane._util.fitness import compute_mean_and_error, compute_median, impute_failed_fitness
from bluesane.blueprints.base import Trial
from bluesane.errors import BluesaneError
from bluesane.evaluation.evaluator import TaskEvaluator
from bluesane.evolution.plan import Plan
from bluesane.networks.batch import Networks
from bluesane.tasks.base import Task

CHECKED_GENERATIONS = (1, 4, 16, 64)
CHECK_COUNT = 10  # scores: two in each of those generations, and two of the champion
RELATIVE_TOLERANCE = 1e-6  # float32 arithmetic may round differently in a batch of another size
REPEAT_COUNT = 4  # before scores are taken to depend on the rest of their batch
LOSS_FRACTION = 0.9  # of random networks above the goal, from which the task is rejected
LOSS_SAMPLE_SIZE = 8  # networks, and episodes of each, that confirm a loss on a noisy task


def is_checkable(task: Task) -> bool:
    return task.traits.can_reevaluate and not task.relative and task.traits.is_user_defined


def detect_noise(task: Task, networks: Networks, fitness: FloatArray, seed: int, evaluator: TaskEvaluator) -> bool:
    """Score the best and the worst network again under a new seed, since noise is largest at the extremes.

    Raises an error if scores depend on the rest of the batch.
    """
    extremes = [int(fitness.argmax()), len(fitness) - 1 - int(fitness[::-1].argmin())]
    may_be_relative = task.traits.receives_batch and extremes[0] != extremes[1]
    if task.noisy and not may_be_relative:
        return True

    def score_again(indices: list[int]) -> FloatArray:
        return evaluator.score(task, networks[indices], seed | 1, is_test=True).fitness

    def is_different(first: ArrayLike, second: ArrayLike) -> bool:
        return not np.allclose(first, second, rtol=RELATIVE_TOLERANCE, atol=tolerance if tolerance < 1e290 else 0)

    pair = score_again(extremes)
    tolerance = float(np.abs(impute_failed_fitness(fitness)).max()) * RELATIVE_TOLERANCE if may_be_relative else 0.0
    if may_be_relative:
        best = int(pair.argmax())
        copies = [extremes[best]] * 2
        copy_scores = score_again(copies)
        if is_different(pair[best], copy_scores[best]):  # at the same index, since noise may depend on the index
            # A relative fitness always gives one score beside a copy, and never that score beside the other network.
            repeats = ((score_again(extremes)[best], score_again(copies)) for _ in range(REPEAT_COUNT))
            if all(
                is_different(mixed, copy_scores[best]) and not is_different(same, copy_scores)
                for mixed, same in repeats
            ):
                raise BluesaneError(
                    "a network's fitness depends on the others in its batch, as in self-play; "
                    "if that is intended, give the task relative=True"
                )
            return True
    return task.noisy or is_different(pair, fitness[extremes])


def check_first_generation(plan: Plan, trial: Trial, selection_task: Task) -> None:
    """Reject the mistakes that only scores can show. Champions are selected on `selection_task`."""
    task = trial.task
    fitness = trial.scores.fitness
    if plan.max_total_steps and not trial.scores.steps:
        raise BluesaneError("the task counts no steps, so max_total_steps cannot limit it; use max_evaluations")
    has_validation = plan.task.traits.validation_task is not None
    if task is plan.task and has_validation and is_checkable(task):
        detect_noise(task, trial.scored_networks, fitness, trial.seed, trial.scorer)
    if task.traits.may_return_loss and plan.start is None and task.goal == plan.task.goal and not task.relative:
        _check_direction(task, trial, fitness, can_reject=plan.stop_when_solved)
        if has_validation and selection_task.goal is not None and selection_task.traits.can_reevaluate:
            networks = trial.express(selection_task, trial.networks)
            fitness = trial.scorer.score(selection_task, networks, trial.seed, is_test=True).fitness
            _check_direction(selection_task, trial, fitness, can_reject=plan.stop_when_solved)


def _check_direction(task: Task, trial: Trial, fitness: FloatArray, *, can_reject: bool) -> None:
    """Random networks that already meet the goal suggest that the task returns a loss."""
    goal = math.inf if task.goal is None else task.goal
    if compute_median(impute_failed_fitness(fitness)) <= goal:
        return
    if task.noisy and task.traits.can_reevaluate:  # a generation's networks share their noise
        sample = trial.scored_networks[:LOSS_SAMPLE_SIZE]
        seeds = range(trial.seed + 1, trial.seed + 2 * LOSS_SAMPLE_SIZE, 2)
        scores = [trial.scorer.score(task, sample, seed, is_test=True) for seed in seeds]
        returns = np.array([impute_failed_fitness(each.fitness) for each in scores])
        fitness = returns.mean(axis=0)
        if np.median([mean - 3 * error for mean, error in map(compute_mean_and_error, returns.T)]) <= goal:
            return
    message = (
        f"random networks already meet the goal of {goal:g}, with a median fitness of {np.median(fitness):.4g}. "
        "Higher is better: if the function returns a loss, negate it and the goal"
    )
    if can_reject and goal >= 0 and np.mean(fitness > goal) >= LOSS_FRACTION and fitness.min() < fitness.max():
        raise BluesaneError(f"{message}. Otherwise give a harder goal, or none")
    warnings.warn(message, stacklevel=2)
