"""Identifying a task by its behaviour: the scores of fixed networks under a fixed seed.

Scores are [round, network]. Every round has the same seed, so rounds differ only by noise that ignores the seed.
"""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.deadline import current_deadline
from bluesane._util.fitness import impute_failed_fitness
from bluesane._util.output_log import discard_log
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.settings.fields import copy_with
from bluesane.tasks.base import Task, score_networks
from bluesane.tasks.scores import Scores

type ScoreRound = Callable[[], FloatArray | None]  # returns one round, or None if the task rejects the networks

# Saved studies hold probe scores, so a change to the networks or the seed is a change of format.
SEED = 1
HIDDEN = 3
WEIGHT_SCALES = (0.5, 1.0, 2.5)  # one for each network, from nearly linear to saturated

MIN_ROUNDS = 3  # that must agree before a task counts as repeatable
NOISY_ROUNDS = 16
MAX_STANDARD_ERRORS = 6
TOLERANCE = 1e-6  # relative; it allows for rounding in single precision


def needs_probe(task: Task) -> bool:
    """Return whether `task` runs user-defined code, and allows calls beyond those that evolution needs."""
    return not task.self_contained and task.traits.can_reevaluate


def make_probe_networks(task: Task) -> Networks:
    """Return networks that depend only on the task's sizes and on the form that it requires."""
    get_defaults = task.traits.get_algorithm_defaults
    defaults = {"bias": True, **(get_defaults(None) if get_defaults else {})}
    form = Form(task.n_inputs, task.n_outputs)._replace(**{k: v for k, v in defaults.items() if k in Form._fields})
    shape = len(WEIGHT_SCALES), form.dimension(HIDDEN)
    # NumPy guarantees the stream of a bit generator across versions, but not that of a distribution.
    uniform = np.random.PCG64(SEED).random_raw(shape) / 2.0**63 - 1
    return Networks.from_vectors(form, HIDDEN, uniform * np.array(WEIGHT_SCALES)[:, None])


def score_probe(task: Task, networks: Networks | None = None) -> FloatArray | None:
    """Return one round, from one episode of each network in this process, on `task` and then on its validation task.

    Returns None if the task raises, as one does that expects another form; then pass `networks` of its run's form.
    """
    networks = make_probe_networks(task) if networks is None else networks
    with current_deadline.set(math.inf), contextlib.suppress(Exception), discard_log():  # a run reports its own errors
        return np.hstack([_score_once(each, networks) for each in (task, task.traits.validation_task) if each])
    return None


def _score_once(task: Task, networks: Networks) -> FloatArray:
    if task.traits.reset_state is not None:
        task.traits.reset_state()
    # `episodic` imports this module through its workers, so its classes are recognized by their methods.
    measuring_class = next(cls for cls in type(task).__mro__ if "measure" in vars(cls))
    has_plain_episodes = "make_episode_seeds" in vars(measuring_class)
    if has_plain_episodes and hasattr(task, "run_in_process"):
        scores: Scores = task.run_in_process(networks, [SEED])
        return scores.fitness[None].copy()
    task = copy_with(task, jobs=1) if task.traits.uses_workers else task
    scores = task.run_episodes(networks, [SEED], 1) if has_plain_episodes else score_networks(task, networks, SEED, 1)
    return scores.fitness[None].copy()


def collect_rounds(
    score_round: ScoreRound, scores: FloatArray | None = None, noisy_rounds: int = NOISY_ROUNDS
) -> FloatArray | None:
    """Extend `scores` to the rounds that `is_same_behaviour` needs: a few, or `noisy_rounds` under noise."""
    while scores is None or len(scores) < (MIN_ROUNDS if is_repeatable(scores) else noisy_rounds):
        if (latest := score_round()) is None:
            return None
        scores = latest if scores is None else np.vstack([scores, latest])
    return scores


def verify_behaviour(score_expected: ScoreRound, score_actual: ScoreRound, expected: FloatArray) -> bool:
    """Return whether two live copies of a task behave equally. `expected` has earlier rounds of `score_expected`.

    It costs one call of `score_actual`, unless that round differs from `expected`.
    """
    actual = score_actual()
    if actual is None or is_close(expected[:1], actual):
        return actual is not None
    first = collect_rounds(score_expected, expected)
    second = collect_rounds(score_actual, actual)
    return first is not None and second is not None and is_same_behaviour(first, second)


def is_close(first: FloatArray, second: FloatArray, tolerance: float = TOLERANCE) -> bool:
    """Return whether these scores are equal up to rounding. They are broadcast against each other."""
    if first.shape[-1] != second.shape[-1]:
        return False
    finite = np.sort(np.abs(first[np.isfinite(first)]))
    typical = finite[(len(finite) - 1) // 2] if len(finite) else 0.0  # a score near zero may be a difference
    return bool(np.allclose(first, second, rtol=tolerance, atol=tolerance * typical + 1e-15))


def is_repeatable(scores: FloatArray) -> bool:
    return is_close(scores[:1], scores)


def is_same_behaviour(first: FloatArray, second: FloatArray, tolerance: float = TOLERANCE) -> bool:
    """Return whether two sets of rounds differ by no more than rounding and the noise that they show."""
    if first.shape[1] != second.shape[1]:
        return False
    if is_repeatable(first) and is_repeatable(second):
        return is_close(first[:1], second[:1], tolerance)
    both = impute_failed_fitness(np.vstack([first, second]).ravel()).reshape(-1, first.shape[1])
    samples = np.split(both / np.abs(both).max(), [len(first)])  # scaled, so that squares cannot overflow
    variance = np.max([sample.var(axis=0, ddof=1) for sample in samples if len(sample) > 1], axis=0)
    # One network's rounds may lack a rare outcome that another's show.
    error = np.sqrt(np.maximum(variance, variance.mean()) * (1 / len(first) + 1 / len(second)))
    difference = np.abs(samples[0].mean(axis=0) - samples[1].mean(axis=0))
    return bool((difference <= MAX_STANDARD_ERRORS * error + tolerance).all())
