"""Hopper-v5, Walker2d-v5, HalfCheetah-v5 and Swimmer-v5."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError
from bluesane.settings.fields import setting
from bluesane.tasks.classic.base import LARGE
from bluesane.tasks.planar import robots
from bluesane.tasks.planar.base import (
    MAX_OBSERVED_SPEED,
    PlanarTask,
    define_healthy_reward,
    define_noise_scale,
    list_state_names,
)


def _define_ctrl_cost_weight(weight: float) -> float:
    return setting(weight, "a step costs this times the sum of the actions' squares", low=0, high=LARGE)


def _define_healthy_range(quantity: str, low: float, high: float) -> tuple[float, ...]:
    return setting((low, high), f"the bounds, in a healthy state, of {quantity}")


@dataclass(frozen=True, kw_only=True)
class LocomotionTask(PlanarTask):
    """A robot that is rewarded for its forward speed, less a cost for its actions."""

    forward_reward_weight: float = setting(1.0, "reward for each m/s of forward speed", low=-LARGE, high=LARGE)
    ctrl_cost_weight: float = _define_ctrl_cost_weight(1e-3)
    exclude_current_positions_from_observation: bool = setting(True, "whether the distance traveled is hidden")

    dynamics_class = core.LocomotionDynamics

    def _get_dynamics_arguments(self) -> dict[str, Any]:
        hidden_count = 1 if self.robot.has_floor else 2  # a height is always observed
        return {
            "forward_reward_weight": self.forward_reward_weight,
            "ctrl_cost_weight": self.ctrl_cost_weight,
            "first_observed": hidden_count * self.exclude_current_positions_from_observation,
        }


@dataclass(frozen=True, kw_only=True)
class HalfCheetah(LocomotionTask, self_contained=True):
    """Set six torques from -1 to 1, to make a two-legged cat run."""

    ctrl_cost_weight: float = _define_ctrl_cost_weight(0.1)

    robot = robots.HALF_CHEETAH
    state_names = list_state_names(robot)
    reward_threshold = 4800.0
    default_step_limit = 3_000_000
    has_normal_velocity_noise = True


@dataclass(frozen=True, kw_only=True)
class Swimmer(LocomotionTask, self_contained=True):
    """Set two torques from -1 to 1, to make three links swim through a viscous fluid."""

    ctrl_cost_weight: float = _define_ctrl_cost_weight(1e-4)

    robot = robots.SWIMMER
    state_names = list_state_names(robot)
    reward_threshold = 360.0
    default_step_limit = 2_000_000


@dataclass(frozen=True, kw_only=True)
class UprightTask(LocomotionTask):
    """A robot that is also rewarded for staying healthy, which means upright."""

    reset_noise_scale: float = define_noise_scale(5e-3)
    healthy_reward: float = define_healthy_reward(1.0)
    terminate_when_unhealthy: bool = setting(True, "whether an unhealthy state ends the episode")
    healthy_z_range: tuple[float, ...] = _define_healthy_range("the torso's height, m", 0.8, 2.0)
    healthy_angle_range: tuple[float, ...] = _define_healthy_range("the torso's angle, rad", -1.0, 1.0)

    def _get_range(self, name: str) -> tuple[float, ...]:
        bounds: tuple[float, ...] = getattr(self, name)
        if len(bounds) != 2 or not bounds[0] < bounds[1]:
            raise BluesaneError(f"{name} must be a minimum and a larger maximum, got {bounds}")
        return bounds

    def _get_healthy_bounds(self) -> FloatArray:
        """Return the exclusive bounds of a healthy state, as [value, 2]."""
        bounds = np.tile([-math.inf, math.inf], (len(self.state_names), 1))
        bounds[1:3] = self._get_range("healthy_z_range"), self._get_range("healthy_angle_range")
        return bounds

    def _get_dynamics_arguments(self) -> dict[str, Any]:
        return super()._get_dynamics_arguments() | {
            "healthy_reward": self.healthy_reward,
            "terminate_when_unhealthy": self.terminate_when_unhealthy,
            "healthy_bounds": self._get_healthy_bounds(),
            "max_observed_speed": MAX_OBSERVED_SPEED,
        }


@dataclass(frozen=True, kw_only=True)
class Walker2d(UprightTask, self_contained=True):
    """Set six torques from -1 to 1, to make two legs walk."""

    robot = robots.WALKER
    state_names = list_state_names(robot)
    reward_threshold = None
    default_step_limit = 3_000_000


@dataclass(frozen=True, kw_only=True)
class Hopper(UprightTask, self_contained=True):
    """Set three torques from -1 to 1, to make one leg hop."""

    healthy_z_range: tuple[float, ...] = _define_healthy_range("the torso's height, m", 0.7, math.inf)
    healthy_angle_range: tuple[float, ...] = _define_healthy_range("the torso's angle, rad", -0.2, 0.2)
    healthy_state_range: tuple[float, ...] = _define_healthy_range("every angle and velocity", -100.0, 100.0)

    robot = robots.HOPPER
    state_names = list_state_names(robot)
    reward_threshold = 3800.0
    default_step_limit = 5_000_000

    def _get_healthy_bounds(self) -> FloatArray:
        bounds = super()._get_healthy_bounds()
        low, high = self._get_range("healthy_state_range")
        bounds[2:] = bounds[2:].clip(low, high)
        return bounds
