"""MountainCar-v0 and MountainCarContinuous-v0."""

from dataclasses import dataclass
from typing import Any

from bluesane._backend import core
from bluesane.settings.fields import setting
from bluesane.tasks.classic.base import LARGE, ClassicTask, define_start_bound
from bluesane.tasks.episodic import define_max_steps

LEFT, RIGHT, MAX_SPEED = -1.2, 0.6, 0.07


def _define_force(force: float) -> float:
    return setting(force, "the speed that the engine adds in a step", low=0, high=1)


def _define_goal_position(position: float) -> float:
    return setting(position, "position of the flag; the valley's floor is at -0.52", low=LEFT, high=LARGE)


@dataclass(frozen=True, kw_only=True)
class MountainCar(ClassicTask, self_contained=True):
    """Drive left (0), coast (1) or drive right (2), to reach the flag. Each step costs 1."""

    max_steps: int = define_max_steps(200)
    start_low: tuple[float, ...] = define_start_bound(-0.6, 0.0)
    start_high: tuple[float, ...] = define_start_bound(-0.4, 0.0)
    force: float = _define_force(0.001)
    gravity: float = setting(0.0025, "the speed that the steepest slope removes in a step", low=0, high=1)
    goal_position: float = _define_goal_position(0.5)
    goal_velocity: float = setting(0.0, "the minimum speed at which passing the flag counts", low=-1, high=1)

    dynamics_class = core.MountainCarDynamics
    reward_threshold = -110.0
    state_names = ("position", "velocity")

    def _get_observation_bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        return (LEFT, -MAX_SPEED), (RIGHT, MAX_SPEED)

    def _get_easiest_settings(self) -> dict[str, Any]:
        return {"goal_position": min(self.goal_position, -0.2)}


@dataclass(frozen=True, kw_only=True)
class ContinuousMountainCar(MountainCar, self_contained=True):
    """Set a throttle from -1 to 1. The flag earns 100, and each step costs its fuel."""

    max_steps: int = define_max_steps(999)
    force: float = _define_force(0.0015)
    goal_position: float = _define_goal_position(0.45)
    fuel_cost: float = setting(0.1, "a step costs this times the throttle's square", low=0, high=LARGE)

    dynamics_class = core.ContinuousMountainCarDynamics
    reward_threshold = 90.0
