"""Scoring policies and other controllers on held-out episodes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import Any, overload

import numpy as np

from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.policy import Policy
from bluesane.registry.components import get_task
from bluesane.settings.validation import validate_value
from bluesane.studies.controllers import Controller, find_controller, make_controller_names
from bluesane.studies.evaluation_results import Evaluation, Evaluations, get_task_name
from bluesane.studies.statistics import compute_mean_interval
from bluesane.tasks.base import Task, get_validation_task, validate_task, validate_threads
from bluesane.tasks.cartpole.task import CartPole
from bluesane.tasks.episodic import MAX_EPISODES, SimulatedTask, make_episode_seeds
from bluesane.tasks.scaling import convert_policy, match_output_range
from bluesane.tasks.scores import Scores

DEFAULT_EPISODES = 100
BATCH_SIZE = 256  # episodes at a time


@overload
def evaluate(
    policy: Controller, task: Task | str, episodes: int = ..., seed: int = ..., *, threads: int | None = ...
) -> Evaluation: ...
@overload
def evaluate[Key](
    policy: Mapping[Key, Controller],
    task: Task | str,
    episodes: int = ...,
    seed: int = ...,
    *,
    threads: int | None = ...,
) -> dict[Key, Evaluation]: ...
@overload
def evaluate(
    policy: list[Controller] | tuple[Controller, ...],
    task: Task | str,
    episodes: int = ...,
    seed: int = ...,
    *,
    threads: int | None = ...,
) -> list[Evaluation]: ...
def evaluate(
    policy: Any, task: Task | str, episodes: int = DEFAULT_EPISODES, seed: int = 0, *, threads: int | None = None
) -> Any:
    """Run a controller, or several, on episodes that no training run has used.

    A policy keeps its saved scaling and action range. Any other callable takes a raw observation, and its action is
    clipped to the task's bounds. If it has state, it needs a `reset()` method, which is called before each episode.
    A class, or a function without arguments, is called to make a controller for each episode.

    Args:
        policy: A policy, its file, a run's directory, or a callable. The controllers of a dict or a list run on the
            same episodes, and the first is the baseline of the others.
        task: A policy's own task, or any other with the same inputs and outputs.
        episodes: The number of episodes to run.
        seed: The seed from which the episodes' seeds are derived.
        threads: The cores on which a policy runs; by default all.

    Returns:
        The mean return, its interval, and each episode's return. For a dict or a list, a dict or a list of those.
        That dict prints as a table.

    Example:
        >>> policy = bs.evolve("CartPole-v1", seed=1).policy
        >>> score = bs.evaluate(policy, "CartPole-v1", episodes=50)
        >>> score.episodes, score.low <= score.mean <= score.high
        (50, True)
        >>> scores = bs.evaluate({"tilt": lambda observation: observation[2] > 0, "evolved": policy}, "CartPole-v1")
        >>> scores["evolved"].difference.low > 0
        True
    """
    is_collection = isinstance(policy, Mapping | list | tuple) and not callable(policy)
    sources = list(policy.values() if isinstance(policy, Mapping) else policy) if is_collection else [policy]
    if not sources:
        raise BluesaneError(f"policy must hold at least one controller, got {policy!r}")
    controllers = [find_controller(source) for source in sources]
    task = task if isinstance(task, Task) else get_task(task)
    episodes = validate_value("episodes", episodes, int, 1, MAX_EPISODES)
    threads = validate_threads(threads)
    validate_task(task)
    task = get_validation_task(task)
    if task.relative:
        raise BluesaneError("a relative fitness compares networks, so it cannot score one policy alone")
    seeds = make_episode_seeds(validate_value("seed", seed, int, 0), episodes)
    if not is_collection:
        return _evaluate_controller(controllers[0], task, seeds, threads)
    names = list(policy) if isinstance(policy, Mapping) else make_controller_names(sources)
    scores = _evaluate_paired(names, controllers, task, seeds, threads)
    if not isinstance(policy, Mapping):
        return scores
    evaluations = Evaluations(zip(names, scores, strict=True))
    evaluations.task_name = get_task_name(task)
    return evaluations


def _evaluate_paired(
    names: Sequence[Any], controllers: Sequence[Callable[..., Any]], task: Task, seeds: list[int], threads: int | None
) -> list[Evaluation]:
    scores: list[Evaluation] = []
    for name, controller in zip(names, controllers, strict=True):
        try:
            score = _evaluate_controller(controller, task, seeds, threads)
        except BluesaneError as error:
            raise BluesaneError(f"{name}: {error}") from None
        scores.append(replace(score, difference=score.compare_with(scores[0])) if scores else score)
    return scores


def _evaluate_controller(
    controller: Callable[..., Any], task: Task, seeds: list[int], threads: int | None
) -> Evaluation:
    is_deterministic = not (task.traits.is_user_defined or task.noisy)
    balanced_count = None
    if isinstance(controller, Policy):
        network = convert_policy(task, controller)
        task = match_output_range(task, controller)
        chunks = batched(seeds[:1] if is_deterministic else seeds, BATCH_SIZE, strict=False)
        batches = [_run_batch(task, network, list(chunk), threads) for chunk in chunks]
        returns = np.concatenate([batch.get_returns().ravel() for batch in batches])
        cut_count = sum(batch.cut for batch in batches)
        balanced_count = task.standard_starts_held(network, threads) if isinstance(task, CartPole) else None
    else:
        from bluesane.studies.callable_scoring import score_callable  # it imports every type of task

        returns, cut_count, is_deterministic = score_callable(controller, task, seeds, is_deterministic)
    mean = float(returns.mean())
    low, high = (mean, mean) if is_deterministic or mean == -math.inf else compute_mean_interval(returns)[1:]
    # A user's `run_episodes` may give several returns for each seed.
    episode_seeds = seeds[:1] if is_deterministic else seeds
    episode_seeds = np.repeat(episode_seeds, -(-len(returns) // len(episode_seeds)))[: len(returns)].tolist()
    return Evaluation(mean, low, high, len(returns), cut_count, balanced_count, returns, tuple(episode_seeds))


def _run_batch(task: Task, network: Networks, seeds: list[int], threads: int | None) -> Scores:
    """Run the episodes of `seeds`. If a simulator in the kernel fails, the error names a seed that repeats it."""
    try:
        return task.run_episodes(network, seeds, threads)
    except BluesaneError:
        for seed in seeds if isinstance(task, SimulatedTask) else ():
            try:
                task.run_episodes(network, [seed], 1)
            except BluesaneError as error:
                raise BluesaneError(f"{error} (seed {seed})") from None
        raise
