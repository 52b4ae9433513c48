"""Pendulum-v1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bluesane._backend import core
from bluesane.settings.fields import setting
from bluesane.tasks.classic.base import LARGE, SMALL, ClassicTask, define_start_bound
from bluesane.tasks.episodic import define_max_steps


@dataclass(frozen=True, kw_only=True)
class Pendulum(ClassicTask, self_contained=True):
    """Set a torque, to swing a rod up and hold it. A step costs angle^2 + 0.1 speed^2 + 0.001 torque^2."""

    max_steps: int = define_max_steps(200)
    start_low: tuple[float, ...] = define_start_bound(-math.pi, -1.0)
    start_high: tuple[float, ...] = define_start_bound(math.pi, 1.0)
    gravity: float = setting(10.0, "acceleration of gravity, m/s^2, downward", low=-LARGE, high=LARGE)
    mass: float = setting(1.0, "mass of the rod, kg", low=SMALL, high=LARGE)
    length: float = setting(1.0, "length of the rod, m", low=SMALL, high=LARGE)
    max_torque: float = setting(2.0, "the maximum torque, N m", low=0, high=LARGE)
    max_speed: float = setting(8.0, "the rod's maximum speed, rad/s", low=SMALL, high=LARGE)
    time_step: float = setting(0.05, "length of a step, s", low=SMALL, high=1)

    dynamics_class = core.PendulumDynamics
    reward_threshold = -250.0  # Gymnasium has none; a policy above this swings up from almost every start
    state_names = ("theta", "theta_dot")

    def _get_observation_bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return (-1, -1, -self.max_speed), (1, 1, self.max_speed)

    def _get_max_action(self) -> float:
        return self.max_torque

    def _get_easiest_settings(self) -> dict[str, Any]:
        return {"start_low": np.divide(self.start_low, 10), "start_high": np.divide(self.start_high, 10)}
