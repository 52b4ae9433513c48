"""Detecting a changed task by scoring saved networks again. Saving needs no call: it keeps scores that a run has."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.formats import report_read_errors
from bluesane.errors import BluesaneError
from bluesane.evaluation.evaluator import TaskEvaluator
from bluesane.evolution.racing import Candidate
from bluesane.evolution.run import Run
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.validation import validate_value
from bluesane.storage.task_change_detection import CHANGE_REMEDY, has_same_arithmetic
from bluesane.storage.trust import has_library_environment
from bluesane.tasks import probe
from bluesane.tasks.base import Task, get_validation_task, has_own_judge, score_networks, validate_networks
from bluesane.tasks.episodic import MAX_EPISODES

Sample = dict[str, Any]  # a few networks of one generation, with their seed and their scores on the training task

SAMPLE_QUANTILES = (0.2, 0.5, 0.9)  # not the extremes, which are the most likely to be noise
CONFIRMATION_ROUNDS = 10  # that must agree before a difference counts as exact
NOISY_ROUNDS = 5  # that estimate noise
REPEAT_COUNT = 20  # evaluations of a champion whose first score differs from the saved one
RELATIVE_TOLERANCE = 1e-5  # a batch in single precision rounds differently from one network
FOREIGN_TOLERANCE = 1e-3  # for scores from another kernel, Python or NumPy


def take_sample(run: Run) -> Sample | None:
    """Return a sample of the latest generation, if it was scored on the plan's task."""
    trial = run.last_trial
    task = run.plan.task
    if trial is None or not _can_rescore(task):
        return None
    if trial.task is not task and not (trial.task is run.selector.task and run.selector.original_task is task):
        return None
    order = np.argsort(trial.scores.fitness, kind="stable")
    indices = [int(order[int(quantile * len(order))]) for quantile in SAMPLE_QUANTILES]
    networks = trial.scored_networks[indices]
    content = {"form": list(networks.form), "hidden": networks.hidden, "vectors": networks.vectors}
    scores = {"fitness": trial.scores.fitness[indices], "has_steps": trial.scores.steps > 0}
    return content | scores | {"seed": trial.seed, "episodes": trial.episodes}


def check_run_scores(run: Run, checkpoint: Mapping[str, Any], path: Path) -> None:
    """Raise BluesaneError if the task of the restored `run` does not give the scores in its `checkpoint`."""
    task = run.plan.task
    if run.history and run.selector.champion is not None and has_same_arithmetic(checkpoint["environment"]):
        result = run.result()
        if not _check_episodes(get_validation_task(task), run.selector.champion):
            check_champion_score(task, result.policy.network, result.summary())
    check_sample(task, checkpoint, path)


def check_sample(task: Task, checkpoint: Mapping[str, Any], path: Path) -> None:
    """Raise BluesaneError if `task` does not give the scores in the sample of the `checkpoint` at `path`."""
    if (sample := checkpoint.get("sample")) is None or not _can_rescore(task):
        return
    with report_read_errors(path):
        networks = Networks.from_vectors(Form(*sample["form"]), sample["hidden"], sample["vectors"])
        validate_networks(task, networks)
        saved = np.array(sample["fitness"], np.float64).reshape(len(networks))
        seed = validate_value("seed", sample["seed"], int, 0)
        episodes = validate_value("episodes", sample["episodes"], int, 1, MAX_EPISODES)
        is_exact = has_same_arithmetic(checkpoint["environment"])
        if sample["has_steps"] and not is_exact:  # a simulator may amplify a rounding error without bound
            return

    def score_round(index: int) -> FloatArray:
        # A batch's noise may depend on a network's index in it, so only new seeds show its size.
        round_seed = seed + index * task.traits.receives_batch
        return TaskEvaluator(1).score(task, networks, round_seed, episodes=episodes).fitness.copy()

    tolerance = RELATIVE_TOLERANCE if is_exact else FOREIGN_TOLERANCE
    if (rounds := _collect_differing_rounds(saved, score_round, tolerance, NOISY_ROUNDS)) is None:
        return
    if not probe.is_same_behaviour(saved[None], rounds, tolerance):
        raise _make_change_error(saved, rounds.mean(axis=0))


def _check_episodes(task: Task, champion: Candidate) -> bool:
    """Repeat a noisy champion's episodes by their seeds. Return whether they show that the task is unchanged."""
    count = len(SAMPLE_QUANTILES)
    seeds = (champion.held_out_seeds + champion.seeds)[:count]
    saved = np.array((champion.held_out + champion.returns)[:count])
    if len(seeds) < 2 or not _can_rescore(task) or task.traits.receives_batch:
        return False

    def score_round(index: int) -> FloatArray:
        return np.array(task.run_episodes(champion.network, seeds, 1).get_returns()[0])

    rounds = _collect_differing_rounds(saved, score_round, RELATIVE_TOLERANCE, noisy_rounds=2)
    if rounds is not None and probe.is_repeatable(rounds):
        raise _make_change_error(saved, rounds[0])
    return rounds is None and len(set(saved)) > 1


def _collect_differing_rounds(
    saved: FloatArray, score_round: Callable[[int], FloatArray], tolerance: float, noisy_rounds: int
) -> FloatArray | None:
    """Return new rounds, or None if most of the `saved` scores recur. One that does not may be a rare outcome."""
    first = score_round(0)
    pairs = zip(saved[:, None], first[:, None], strict=True)
    if 2 * sum(probe.is_close(expected, actual, tolerance) for expected, actual in pairs) >= len(saved):
        return None
    rounds = first[None]
    while len(rounds) < (CONFIRMATION_ROUNDS if probe.is_repeatable(rounds) else noisy_rounds):
        rounds = np.vstack([rounds, score_round(len(rounds))])
    return rounds


def check_champion_score(task: Task, champion: Networks, summary: Mapping[str, Any]) -> None:
    """Raise BluesaneError if `champion` no longer has the fitness in its run's `summary` on `task`."""
    task = get_validation_task(task)
    fitness = summary["fitness"]
    error = summary.get("fitness_error")
    if not _can_rescore(task) or task.traits.has_own_test or has_own_judge(task) or has_library_environment(task):
        return
    if not math.isfinite(fitness) or (task.noisy and error is None):
        return

    def compute_score(seed: int) -> float:
        return float(score_networks(task, champion, seed, 1).fitness[0])

    scores = [compute_score(0)]
    if math.isclose(scores[0], fitness, rel_tol=RELATIVE_TOLERANCE):
        return
    scores += map(compute_score, range(1, REPEAT_COUNT))
    if min(scores) == max(scores):
        mean, deviation = scores[0], 0.0
    elif error is None or not np.isfinite(scores).all():
        return  # the saved fitness has no standard error to compare with
    else:
        mean, deviation = float(np.mean(scores)), float(np.std(scores, ddof=1))
    # Either sample may lack a rare outcome that the other has.
    saved_error = max(error or 0.0, deviation / math.sqrt(summary.get("fitness_episodes") or 1))
    combined_error = math.hypot(saved_error, deviation / math.sqrt(REPEAT_COUNT))
    tolerance = probe.MAX_STANDARD_ERRORS * combined_error + 1e-12
    if not math.isclose(mean, fitness, rel_tol=RELATIVE_TOLERANCE, abs_tol=tolerance):
        raise _make_change_error(np.array([fitness]), np.array([mean]))


def _can_rescore(task: Task) -> bool:
    return probe.needs_probe(task) and not task.relative


def _make_change_error(saved: FloatArray, current: FloatArray) -> BluesaneError:
    index = int(np.isclose(saved, current, rtol=RELATIVE_TOLERANCE, atol=0).argmin())
    return BluesaneError(
        f"the task has changed: a saved network that scored {saved[index]:.6g} now scores {current[index]:.6g}, "
        + CHANGE_REMEDY
    )
