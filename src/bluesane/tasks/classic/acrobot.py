"""Acrobot-v1."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray
from bluesane.settings.fields import setting
from bluesane.tasks.classic.base import LARGE, SMALL, ClassicTask, define_start_bound
from bluesane.tasks.episodic import define_max_steps


@dataclass(frozen=True, kw_only=True)
class Acrobot(ClassicTask, self_contained=True):
    """Turn the elbow one way (0), not at all (1) or the other way (2), to raise the tip. Each step before costs 1."""

    max_steps: int = define_max_steps(500)
    start_low: tuple[float, ...] = define_start_bound(*[-0.1] * 4)
    start_high: tuple[float, ...] = define_start_bound(*[0.1] * 4)
    gravity: float = setting(9.8, "acceleration of gravity, m/s^2, downward", low=-LARGE, high=LARGE)
    upper_mass: float = setting(1.0, "mass of the link at the pivot, kg", low=SMALL, high=10)
    lower_mass: float = setting(1.0, "mass of the free link, kg", low=SMALL, high=10)
    torque: float = setting(1.0, "torque of the motor, N m", low=0, high=LARGE)
    goal_height: float = setting(1.0, "the height above the pivot that the tip must pass, m", low=-2, high=LARGE)

    dynamics_class = core.AcrobotDynamics
    reward_threshold = -100.0
    state_names = ("theta1", "theta2", "omega1", "omega2")

    def _get_observation_bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return (-1, -1, -1, -1, -4 * math.pi, -9 * math.pi), (1, 1, 1, 1, 4 * math.pi, 9 * math.pi)

    def _get_easiest_settings(self) -> dict[str, Any]:
        return {"goal_height": min(self.goal_height, -1.0)}

    def _sample_starts(self, seeds: list[int]) -> FloatArray:
        return super()._sample_starts(seeds).astype(np.float32).astype(np.float64)  # as in Gymnasium
