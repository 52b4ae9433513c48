"""The cart-poles as Gymnasium environments. Importing this module registers them, as `bluesane/DoublePole-v0`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError, import_extra
from bluesane.tasks.cartpole.environment import CartPoleEnvironment
from bluesane.tasks.cartpole.presets import CART_POLES
from bluesane.tasks.cartpole.task import CartPole
from bluesane.tasks.cartpole.variants import RandomStartCartPole

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = import_extra("gymnasium", "gym")


class CartPoleEnv(gymnasium.Env[FloatArray, FloatArray]):
    """Observations are in SI units, the action is a force in N, and an episode's rewards add up to the task's fitness.

    `settings` change the task. `reset(options={"state": ...})` starts from a chosen state.
    """

    def __init__(self, task: CartPole | str = "double-pole", render_mode: None = None, **settings: Any) -> None:
        cart = CART_POLES[task.lower()][1]() if isinstance(task, str) and task.lower() in CART_POLES else task
        if not isinstance(cart, CartPole):
            raise BluesaneError(f"task {task!r} is not a cart-pole task; choose from {', '.join(CART_POLES)}")
        if render_mode is not None:
            raise BluesaneError(f"render_mode must be None, got {render_mode!r}; `bluesane play` renders a policy")
        self.task = cart.replace(**settings)
        self.metadata = {"render_modes": [], "deterministic": not self.task.noisy}
        limits = [self.task.track_limit, *[self.task.angle_limit] * len(self.task.half_lengths)]
        self._bounds = self.task.observe(np.ravel([(2 * limit, np.inf) for limit in limits]))
        self.observation_space = gymnasium.spaces.Box(-self._bounds, self._bounds, dtype=np.float64)
        self.action_space = gymnasium.spaces.Box(-self.task.max_force, self.task.max_force, (1,), np.float64)
        self._environment = CartPoleEnvironment(self.task)

    @property
    def state(self) -> FloatArray:
        """The cart-pole's current state."""
        return self._environment.state

    @state.setter
    def state(self, state: FloatArray) -> None:
        self._environment.state = state

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[FloatArray, dict[str, Any]]:
        super().reset(seed=seed)
        self._environment.reset(seed=int(self.np_random.integers(2**63)))
        if options and "state" in options:
            self.state = np.array(self.task.replace(start=options["state"]).start)
        return self._observe(), {}

    def step(self, action: FloatArray) -> tuple[FloatArray, float, bool, bool, dict[str, Any]]:
        _, reward, terminated, truncated, info = self._environment.step(np.asarray(action))
        return self._observe(), reward, terminated, truncated, info

    def _observe(self) -> FloatArray:
        # Only the last observation of an episode can be out of bounds.
        return np.minimum(np.maximum(self.task.observe(self.state), -self._bounds), self._bounds)


def get_environment_id(task_name: str) -> str:
    return f"bluesane/{task_name.title().replace('-', '')}-v0"


for _name, (_, _make_task) in CART_POLES.items():
    _task = _make_task()
    _fraction = _task.test_share if isinstance(_task, RandomStartCartPole) else 1
    gymnasium.register(
        get_environment_id(_name),
        f"{__name__}:CartPoleEnv",
        reward_threshold=_task.goal and _fraction * _task.goal,
        max_episode_steps=_task.max_steps,
        kwargs={"task": _name},
    )
