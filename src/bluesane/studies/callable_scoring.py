"""The returns of a user's callable controller, on the episodes on which the kernel scores a policy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.fitness import MAX_FITNESS, validate_fitness
from bluesane.errors import BluesaneError, mark_user_errors
from bluesane.studies.controllers import CallableController
from bluesane.studies.recording import start_callable_actor
from bluesane.tasks.base import Task
from bluesane.tasks.function import FunctionTask
from bluesane.tasks.stepping import open_stepper

SCORING_METHODS = ("measure", "run_episodes", "run_in_process")

type EpisodeFunction = Callable[[int], tuple[float, bool]]  # from a seed to its return, and whether it seemed endless


def score_callable(
    source: Callable[..., Any], task: Task, seeds: list[int], is_task_deterministic: bool
) -> tuple[FloatArray, int, bool]:
    """Return the returns, the number of truncated episodes, and whether the first episode stands for all of them."""
    controller = CallableController(source)
    with _open_episodes(controller, task) as run_episode:
        results = [_run_checked(run_episode, seeds[0])]
        is_deterministic = is_task_deterministic and not controller.detect_randomness()
        if not is_deterministic:
            results += [_run_checked(run_episode, seed) for seed in seeds[1:]]
        if len(seeds) > 1 and not (is_task_deterministic or controller.can_reset):
            controller.detect_randomness()
    returns, truncations = zip(*results, strict=True)
    return np.array(returns), sum(truncations), is_deterministic


def _run_checked(run_episode: EpisodeFunction, seed: int) -> tuple[float, bool]:
    try:
        total_reward, is_truncated = run_episode(seed)
    except BluesaneError as error:
        raise BluesaneError(f"{error} (seed {seed})") from None
    if not (abs(total_reward) <= MAX_FITNESS or total_reward == -np.inf):
        raise BluesaneError(
            f"the return of seed {seed} is {total_reward}; it must be within {MAX_FITNESS:g}, or minus infinity"
        )
    return total_reward, is_truncated


@contextmanager
def _open_episodes(controller: CallableController, task: Task) -> Iterator[EpisodeFunction]:
    for cls in type(task).__mro__:
        if not cls.__module__.startswith("bluesane.") and (names := vars(cls).keys() & SCORING_METHODS):
            raise BluesaneError(f"{cls.__name__} defines {min(names)}, which scores only networks; pass a policy")
    if isinstance(task, FunctionTask):
        with mark_user_errors():
            yield lambda seed: (_call_fitness(task, controller, seed), False)
        return
    with open_stepper(task) as stepper:

        def run_episode(seed: int) -> tuple[float, bool]:
            episode = stepper.run_episode(stepper.env, start_callable_actor(controller, stepper), seed, None)
            return episode.total_reward, not (episode.ended or task.traits.max_episode_steps)

        yield run_episode


class _NetworkAdapter:
    """Gives a controller the interface of the network that a fitness function receives."""

    def __init__(self, controller: CallableController, output_count: int) -> None:
        self.reset = controller.start_episode
        self._controller = controller
        self._output_count = output_count

    def __call__(self, inputs: Any) -> FloatArray:
        inputs = np.array(inputs, np.float64)
        if inputs.ndim > 1:
            return np.array([self(row) for row in inputs])
        outputs = self._controller.select_action(inputs)
        if outputs is None or np.size(outputs) != self._output_count:
            raise BluesaneError(f"the controller must return n_outputs ({self._output_count}) numbers, got {outputs!r}")
        return np.array(outputs, np.float64).ravel()


def _call_fitness(task: FunctionTask, controller: CallableController, seed: int) -> float:
    if task.batch:
        raise BluesaneError("with batch=True the fitness function takes Networks, so it cannot score a callable")
    controller.start_episode()
    fitness = task.fitness(_NetworkAdapter(controller, task.n_outputs), **{"seed": seed} if task._takes_seed else {})
    return float(validate_fitness(np.ravel(fitness), 1)[0])
