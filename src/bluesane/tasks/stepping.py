"""Running the episodes of any episodic task step by step, for controllers that the kernel cannot run or record."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.limits import MAX_STEPS
from bluesane.errors import BluesaneError, mark_user_errors
from bluesane.networks.spaces import Box, Discrete, Space
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.environment import CartPoleEnvironment
from bluesane.tasks.cartpole.task import STATE_NAMES, CartPole
from bluesane.tasks.classic.base import ClassicTask
from bluesane.tasks.classic.environment import ClassicEnvironment
from bluesane.tasks.compiled.environment import CompiledEnvironment
from bluesane.tasks.compiled.task import CompiledTask
from bluesane.tasks.gym import rollout
from bluesane.tasks.gym.task import GymTask
from bluesane.tasks.planar.base import PlanarTask

type Bounds = tuple[ArrayLike, ArrayLike]


class Stepper:
    """Runs episodes in `env`, which has Gymnasium's `reset` and `step`.

    Args:
        env: The environment. If there are `state_names`, its `state` has a value for each.
        max_steps: The length of a full episode.
        action_space: The space of its actions.
        action_bounds: The minimum and the maximum action, if that space is a Box.
        time_step: The duration of a step in seconds, if it is known.
        state_names: The names of the state's values.
    """

    def __init__(
        self,
        env: Any,
        max_steps: int,
        action_space: Space,
        action_bounds: Bounds,
        time_step: float | None = None,
        state_names: Sequence[str] = (),
    ) -> None:
        self.env = env
        self.max_steps = max_steps
        self.action_space = action_space
        self.action_bounds = action_bounds
        self.time_step = time_step
        self.state_names = tuple(state_names)

    @property
    def action_mask(self) -> Any:
        """The mask of the actions that are allowed in the current state, or None."""
        return None

    def run_episode(self, env: Any, actor: Callable[[Any], Any], seed: int, max_steps: int | None) -> rollout.Episode:
        """Run the episode of `seed` in `env`, which is this stepper's or a wrapper of it, for at most `max_steps`."""
        return rollout.run_episode(env, actor, seed, min(self.max_steps, max_steps or MAX_STEPS))

    def convert_action(self, action: Any) -> Any:
        """Validate a controller's `action`, and clip it to the task's bounds as an actuator would."""
        space = self.action_space
        if isinstance(space, Discrete):
            return _convert_choice(action, space)
        if not isinstance(space, Box):
            return action
        try:
            values = np.asarray(action)
            is_valid = (
                values.dtype.kind in "biuf" and values.size == space.size and not np.count_nonzero(values != values)
            )
        except ValueError:  # a ragged sequence
            is_valid = False
        if not is_valid:
            expected = "one number" if space.size == 1 else f"{space.size} numbers"
            raise BluesaneError(f"the controller must return {expected}, other than NaN, got {action!r}")
        low, high = self.action_bounds
        clipped = np.minimum(np.maximum(values.reshape(space.shape), low), high)
        if not space.dtype.startswith("f"):
            return np.asarray(np.rint(clipped), space.dtype)
        # As in a user's own loop, an array of doubles reaches a float32 environment unrounded.
        return np.asarray(clipped, np.float64 if getattr(action, "dtype", None) == np.float64 else space.dtype)


class _GymStepper(Stepper):
    def __init__(self, task: GymTask, env: Any) -> None:
        bounds = getattr(env.action_space, "low", 0), getattr(env.action_space, "high", 0)
        time_step = getattr(env.unwrapped, "dt", None)  # the attribute of Gymnasium's own environments
        is_known = isinstance(time_step, numbers.Real) and 0 < float(time_step) < math.inf
        time_step = float(time_step) if is_known else None  # type: ignore[arg-type]
        super().__init__(task.track_action_masks(env), task.step_limit, task.action_space, bounds, time_step)
        self.task = task

    @property
    def action_mask(self) -> Any:
        return self.env.action_mask

    def run_episode(self, env: Any, actor: Callable[[Any], Any], seed: int, max_steps: int | None) -> rollout.Episode:
        steps = min(self.max_steps, max_steps or MAX_STEPS)
        rejects_masks = self.env.mode == "undetected"
        if self.task.time_limit:
            return rollout.run_episode(env, actor, seed, steps, rejects_masks=rejects_masks)
        limit = self.task._limit_probe.latest_limit._replace(steps=steps)  # `step_limit` has run the probe
        space = self.task.observation_space
        return rollout.run_unbounded_episode(env, actor, seed, limit, space, rejects_masks=rejects_masks)


def _convert_choice(action: Any, space: Discrete) -> int:
    choice = action[0] if isinstance(action, list | tuple) and len(action) == 1 else action
    choice = choice.item() if isinstance(choice, np.ndarray | np.generic) and choice.size == 1 else choice
    last = space.start + space.n - 1
    if not (isinstance(choice, int | float) and space.start <= choice <= last and choice == int(choice)):
        raise BluesaneError(f"the controller must return an integer from {space.start} to {last}, got {action!r}")
    return int(choice)


def check_steppable(task: Task) -> None:
    """Reject a `task` whose episodes cannot be run step by step."""
    if not isinstance(task, CartPole | ClassicTask | CompiledTask | GymTask):
        raise BluesaneError(
            f"a {type(task).__name__} has no steps to run one at a time; "
            "use a built-in task, a Gymnasium environment or a CompiledTask"
        )


@contextmanager
def open_stepper(task: Task, env: Any = None) -> Iterator[Stepper]:
    """Yield a stepper for `task`. `env` replaces the environment of a GymTask, as one that renders does."""
    check_steppable(task)
    with mark_user_errors():
        if isinstance(task, GymTask):
            with rollout.ENV_LOCK:
                yield _GymStepper(task, task._env_handle.env if env is None else env)
        else:
            yield _make_simulator_stepper(task)


def _make_simulator_stepper(task: Any) -> Stepper:
    if isinstance(task, CartPole):
        bounds: Bounds = -task.max_force, task.max_force
        names: Sequence[str] = STATE_NAMES[: task.state_size]
        return Stepper(CartPoleEnvironment(task), task.max_steps, Box((1,)), bounds, 2 * task.time_step, names)
    if isinstance(task, CompiledTask):
        space = Discrete(task.n_outputs) if task.discrete else Box((task.n_outputs,))
        bounds = np.array(task.action_low), np.array(task.action_high)
        names = [str(index) for index in range(task.state_size)]
        return Stepper(CompiledEnvironment(task), task.max_steps, space, bounds, task.time_step, names)
    time_step = getattr(task, "time_step", None)
    if isinstance(task, PlanarTask):
        time_step = task.robot.time_step * task.robot.frame_skip
    env = ClassicEnvironment(task)
    return Stepper(env, task.max_steps, task.action_space, task._action_range, time_step, task.state_names)
