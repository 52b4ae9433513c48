"""CartPole-v1."""

import math
from dataclasses import dataclass

from bluesane._backend import core
from bluesane.settings.fields import setting
from bluesane.tasks.classic.base import LARGE, SMALL, ClassicTask, define_start_bound
from bluesane.tasks.episodic import define_max_steps

MAX_LIMIT = 1e4


@dataclass(frozen=True, kw_only=True)
class ClassicCartPole(ClassicTask, self_contained=True):
    """Push a cart left (0) or right (1) to keep its pole up. Each step has reward 1."""

    max_steps: int = define_max_steps(500)
    start_low: tuple[float, ...] = define_start_bound(*[-0.05] * 4)
    start_high: tuple[float, ...] = define_start_bound(*[0.05] * 4)
    gravity: float = setting(9.8, "acceleration of gravity, m/s^2, downward", low=-LARGE, high=LARGE)
    cart_mass: float = setting(1.0, "mass of the cart, kg", low=SMALL, high=LARGE)
    pole_mass: float = setting(0.1, "mass of the pole, kg", low=SMALL, high=LARGE)
    half_length: float = setting(0.5, "half the length of the pole, m", low=SMALL, high=LARGE)
    force: float = setting(10.0, "force of a push, N", low=0, high=LARGE)
    time_step: float = setting(0.02, "length of a step, s", low=SMALL, high=1)
    track_limit: float = setting(2.4, "the cart fails this far from the centre, m", low=SMALL, high=MAX_LIMIT)
    angle_limit: float = setting(math.radians(12), "the pole fails beyond this angle, rad", low=SMALL, high=MAX_LIMIT)

    dynamics_class = core.CartPoleDynamics
    reward_threshold = 475.0
    state_names = ("x", "x_dot", "theta", "theta_dot")

    def _get_observation_bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        high = (2 * self.track_limit, 1.0, 2 * self.angle_limit, 2.0)
        return tuple(-value for value in high), high
