"""The base class of the planar MuJoCo tasks. A subclass adds its robot, its settings, and its `Dynamics`."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray
from bluesane.settings.fields import setting, transient
from bluesane.tasks.base import TaskTraits
from bluesane.tasks.classic.base import LARGE, ClassicTask
from bluesane.tasks.planar.model import Robot, compile_robot

MAX_OBSERVED_SPEED = 10.0
MAX_NOISE_SCALE = 0.9  # a cart then starts clear of its limits, whose force InvertedDoublePendulum observes


def define_noise_scale(scale: float) -> float:
    """Return the setting `reset_noise_scale`, with the default `scale`."""
    return setting(scale, "scale of the noise in a start's positions and velocities", low=0, high=MAX_NOISE_SCALE)


def define_healthy_reward(reward: float) -> float:
    """Return the setting `healthy_reward`, with the default `reward`."""
    return setting(reward, "reward for each step that ends in a healthy state", low=-LARGE, high=LARGE)


def list_state_names(robot: Robot) -> tuple[str, ...]:
    """Return the names of the joints' positions, then of their velocities."""
    return tuple(joint.name + suffix for suffix in ("", "_dot") for joint in robot.joints)


@dataclass(frozen=True, kw_only=True)
class PlanarTask(ClassicTask):
    """A compiled equivalent of a planar MuJoCo environment of Gymnasium. A state is its `qpos`, then its `qvel`."""

    reset_noise_scale: float = define_noise_scale(0.1)
    start_low: tuple[float, ...] = field(default=(), init=False, repr=False)
    start_high: tuple[float, ...] = field(default=(), init=False, repr=False)

    robot: ClassVar[Robot]
    default_step_limit: ClassVar[int]
    has_normal_velocity_noise: ClassVar[bool] = False
    observation_dtype = "float64"

    @abstractmethod
    def _get_dynamics_arguments(self) -> dict[str, Any]:
        """Return the keywords of `dynamics_class`, except for the model."""

    def _define_traits(self) -> TaskTraits:
        return super()._define_traits()._replace(default_step_limit=self.default_step_limit)

    def _get_max_action(self) -> float:
        return self.robot.max_action

    def _get_observation_bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        rest = self._dynamics.observe(self._rest_state)
        radius = np.ones(len(rest))
        radius[len(self.robot.joints) - len(self.state_names) :] = MAX_OBSERVED_SPEED  # what follows the positions
        return tuple(rest - radius), tuple(rest + radius)

    def _validate_start_bounds(self) -> None:
        """There are none, since `reset_noise_scale` determines the starts."""

    def _sample_starts(self, seeds: list[int]) -> FloatArray:
        count = len(self.robot.joints)
        scale = self.reset_noise_scale
        starts = self._rest_state[None].repeat(len(seeds), axis=0)
        if not self.has_normal_velocity_noise:
            starts[:, : 2 * count] += core.sample_uniform(seeds, 2 * count, ((-scale, scale),) * 2 * count)
            return starts
        for start, rng in zip(starts, map(np.random.default_rng, seeds), strict=True):
            start[:count] += rng.uniform(-scale, scale, count)
            start[count : 2 * count] = scale * rng.standard_normal(count)
        return starts

    @transient
    def _rest_state(self) -> FloatArray:
        state = np.zeros(len(self.state_names))
        state[: len(self.robot.joints)] = [joint.rest_position for joint in self.robot.joints]
        return state

    @transient
    def _dynamics(self) -> core.Dynamics:
        return self.dynamics_class(model=compile_robot(self.robot), **self._get_dynamics_arguments())
