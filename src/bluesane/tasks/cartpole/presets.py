"""The published cart-poles, by name."""

import math
from collections.abc import Callable
from functools import partial

from bluesane.tasks.cartpole.task import CartPole


def _make_damped_task() -> CartPole:
    from bluesane.tasks.cartpole.variants import DampedCartPole  # a lazy import shortens start-up

    return DampedCartPole()


def _make_random_start_task() -> CartPole:
    from bluesane.tasks.cartpole.variants import RandomStartCartPole

    return RandomStartCartPole()


_make_single_pole = partial(CartPole, half_lengths=(0.5,), angle_limit=math.radians(12))
_make_esp_java = partial(CartPole, start_angle=0.07, angle_limit=0.628329, cart_friction=0.0, least_force=0.0)

CART_POLES: dict[str, tuple[str, Callable[[], CartPole]]] = {  # a summary, and a factory
    "single-pole": ("one pole", _make_single_pole),
    "single-pole-no-velocity": ("one pole, velocities hidden", partial(_make_single_pole, velocities=False)),
    "double-pole": ("two poles", CartPole),
    "double-pole-no-velocity": ("two poles, velocities hidden", partial(CartPole, velocities=False)),
    "double-pole-damping": ("two poles, velocities hidden, Gruau's fitness and tests", _make_damped_task),
    "esp-java": ("the two poles of the ESP-Java simulator, 1,000 steps", partial(_make_esp_java, max_steps=1000)),
    "thesis": (
        "esp-java with the short poles of Lowell's thesis",
        partial(_make_esp_java, half_lengths=(0.07, 0.05), new_half_lengths=(0.1, 0.04)),
    ),
    "random-start-pole": ("Rezaee's pole, from random starts on a short track", _make_random_start_task),
}
