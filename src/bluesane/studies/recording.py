"""Recording one episode of a controller, step by step."""

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bluesane._backend import core
from bluesane._util.limits import MAX_STEPS, MAX_TIME_STEP, MIN_TIME_STEP
from bluesane.errors import BluesaneError
from bluesane.networks.policy import Policy
from bluesane.networks.scaling import make_actor
from bluesane.registry.components import get_task
from bluesane.settings.validation import validate_value
from bluesane.studies.controllers import CallableController, Controller, find_controller
from bluesane.studies.trajectory import Trajectory, flatten_value, stack_values
from bluesane.tasks.base import Task
from bluesane.tasks.scaling import convert_policy, match_output_range
from bluesane.tasks.stepping import Stepper, open_stepper

if TYPE_CHECKING:
    from bluesane.tasks.gym.rollout import Episode

MAX_COLUMNS = 1000  # of an observation, an action or a state in a bounded recording; an image is left out


def record_episode(
    controller: Controller,
    task: Task | str,
    seed: int = 0,
    *,
    max_steps: int | None = None,
    time_step: float | None = None,
) -> Trajectory:
    """Run one episode, and record each step. A policy's return is the one that `evaluate` finds for the same seed.

    Args:
        controller: A policy, its file or a run's directory, or a callable as `evaluate` takes.
        task: A built-in task, a Gymnasium environment or a `CompiledTask`.
        seed: The episode's seed, such as one of an `Evaluation`'s `seeds`.
        max_steps: Ends the episode sooner than the task's own limit.
        time_step: The duration of a step in seconds. By default it is the task's, if the task states one.

    Returns:
        The observations, actions and rewards.

    Example:
        >>> trajectory = bs.record_episode(lambda observation: -observation[2], "Pendulum-v1", seed=3)
        >>> trajectory.observations.shape, trajectory.actions.shape, trajectory.rewards.shape
        ((200, 3), (200, 1), (200,))
    """
    seed = validate_value("seed", seed, int, 0)
    max_steps = validate_value("max_steps", max_steps, int | None, 1, MAX_STEPS)
    time_step = validate_time_step(time_step)
    found = find_controller(controller)
    task = task if isinstance(task, Task) else get_task(task)
    with open_stepper(task) as stepper:
        return TrajectoryRecorder(stepper, time_step).record(
            make_controller_actor(found, task, stepper), seed, max_steps
        )


def validate_time_step(time_step: float | None) -> float | None:
    validated: float | None = validate_value("time_step", time_step, float | None, MIN_TIME_STEP, MAX_TIME_STEP)
    return validated


def make_controller_actor(
    controller: Policy | Callable[..., Any], task: Task, stepper: Stepper
) -> Callable[[Any], Any]:
    """Return the function that selects the actions of one episode."""
    if not isinstance(controller, Policy):
        return start_callable_actor(CallableController(controller), stepper)
    # The kernel runs a policy in the task's scaling. Its own would round differently, which chaos amplifies.
    network = convert_policy(task, controller)
    is_reversed = (controller.output_map[0] < 0).any()  # which only the policy's own map can express
    maps = (task if is_reversed else match_output_range(task, controller)).policy_maps(network.form)
    activate = core.Activator(network.batch, 0, 1, maps.inputs, controller.output_map if is_reversed else maps.outputs)
    actor = make_actor(activate, maps.observation_space, maps.action_space, is_env=True)
    return lambda observation: actor(observation, stepper.action_mask)


def start_callable_actor(controller: CallableController, stepper: Stepper) -> Callable[[Any], Any]:
    """Start an episode of `controller`, and return the function that selects its actions."""
    controller.start_episode()
    return lambda observation: stepper.convert_action(controller.select_action(observation, stepper.action_mask))


class TrajectoryRecorder:
    """Wraps a stepper's environment for one episode, and keeps copies of what passes through it.

    Args:
        stepper: Runs the episode.
        time_step: Replaces the stepper's.
        max_cells: Bounds the recording. Later steps count only in the return, and very wide values are left out.
        on_state: Called on every state, with the step count and whether it is the last.
    """

    def __init__(
        self,
        stepper: Stepper,
        time_step: float | None = None,
        max_cells: float = math.inf,
        on_state: Callable[[int, bool], None] | None = None,
    ) -> None:
        self.stepper = stepper
        self.time_step = time_step or stepper.time_step
        self.on_state = on_state or (lambda step_count, is_last: None)
        self._max_cells = max_cells
        self._max_rows = math.inf
        self._omitted: set[str] = set()
        self._history: dict[str, list[Any]] = {name: [] for name in ("observation", "action", "state", "reward")}
        self._step_count = 0
        self._terminated = False

    def record(self, actor: Callable[[Any], Any], seed: int, max_steps: int | None) -> Trajectory:
        """Run the episode of `seed` for at most `max_steps`."""
        try:
            episode = self.stepper.run_episode(self, actor, seed, max_steps)
        except BluesaneError as error:
            raise BluesaneError(f"{error} (seed {seed}, after {self._step_count:,} steps)") from None
        self.on_state(episode.steps, True)
        return self._make_trajectory(episode, seed)

    def reset(self, *, seed: int) -> Any:
        result = self.stepper.env.reset(seed=seed)
        self._copy_current_values(result[0])
        return result

    def step(self, action: Any) -> Any:
        self.on_state(self._step_count, False)
        row = self._current | {"action": _copy_value(action)}  # before the environment can modify it
        observation, reward, self._terminated, _, _ = transition = self.stepper.env.step(action)
        if not self._step_count and self._max_cells < math.inf:
            self._set_table_limits(row)
        if self._step_count < self._max_rows:
            for name, value in (row | {"reward": copy.copy(reward)}).items():
                self._history[name].append(() if name in self._omitted else value)
        self._step_count += 1
        self._copy_current_values(observation)
        return transition

    def _copy_current_values(self, observation: Any) -> None:
        state = self.stepper.env.state.copy() if self.stepper.state_names else ()
        self._current = {"observation": _copy_value(observation), "state": state}

    def _set_table_limits(self, row: dict[str, Any]) -> None:
        sizes = {name: len(flatten_value(name, value)) for name, value in row.items()}
        self._omitted = {name for name, size in sizes.items() if size > MAX_COLUMNS}
        column_count = 3 + sum(size for size in sizes.values() if size <= MAX_COLUMNS)  # with step, reward and return
        self._max_rows = self._max_cells / column_count

    def _make_trajectory(self, episode: Episode, seed: int) -> Trajectory:
        history = self._history
        has_states = bool(self.stepper.state_names) and "state" not in self._omitted
        is_complete = len(history["reward"]) == episode.steps
        return Trajectory(
            observations=stack_values(history["observation"]),
            actions=stack_values(history["action"]),
            rewards=np.array([np.asarray(reward).item() for reward in history["reward"]], np.float64),
            states=np.array(history["state"]) if has_states else None,
            final_observation=self._current["observation"] if is_complete else None,
            final_state=self._current["state"] if has_states and is_complete else None,
            total_reward=episode.total_reward,
            step_count=episode.steps,
            terminated=bool(self._terminated),
            seed=seed,
            time_step=self.time_step,
            state_names=self.stepper.state_names if has_states else (),
        )


def _copy_value(value: Any) -> Any:
    return value.copy() if type(value) is np.ndarray else copy.deepcopy(value)  # deepcopy is slow on arrays
