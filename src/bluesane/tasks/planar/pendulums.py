"""InvertedPendulum-v5 and InvertedDoublePendulum-v5."""

import math
from dataclasses import dataclass
from typing import Any

from bluesane._backend import core
from bluesane.tasks.planar import robots
from bluesane.tasks.planar.base import PlanarTask, define_healthy_reward, define_noise_scale, list_state_names

MAX_ANGLE = 0.2


@dataclass(frozen=True, kw_only=True)
class InvertedPendulum(PlanarTask, self_contained=True):
    """Push a cart with an action from -3 to 3. Each step that leaves its pole within 0.2 rad has reward 1."""

    reset_noise_scale: float = define_noise_scale(0.01)

    robot = robots.INVERTED_PENDULUM
    state_names = list_state_names(robot)
    dynamics_class = core.LocomotionDynamics
    reward_threshold = 950.0
    default_step_limit = 2_000_000

    def _get_dynamics_arguments(self) -> dict[str, Any]:
        limits = math.inf, math.nextafter(MAX_ANGLE, 1), math.inf, math.inf  # the kernel's bounds are exclusive
        bounds = [(-limit, limit) for limit in limits]
        return {"healthy_reward": 1.0, "terminate_when_unhealthy": True, "healthy_bounds": bounds}


@dataclass(frozen=True, kw_only=True)
class InvertedDoublePendulum(PlanarTask, self_contained=True):
    """Push a cart with an action from -1 to 1, to keep the tip of its jointed pole above 1 m, central and still."""

    healthy_reward: float = define_healthy_reward(10.0)

    robot = robots.INVERTED_DOUBLE_PENDULUM
    state_names = (*list_state_names(robot), "limit_force")
    dynamics_class = core.DoublePendulumDynamics
    reward_threshold = 9100.0
    default_step_limit = 2_000_000
    has_normal_velocity_noise = True

    def _get_dynamics_arguments(self) -> dict[str, Any]:
        tip = self.robot.links[-1].capsules[0].end
        return {"healthy_reward": self.healthy_reward, "tip": (tip.real, tip.imag)}
