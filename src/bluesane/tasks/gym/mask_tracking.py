"""Reads an environment's action masks. Only environments that have masks, and short probes, use these wrappers."""

import contextlib
from typing import Any, Literal

import numpy as np

from bluesane._util.arrays import BoolArray
from bluesane.errors import BluesaneError, import_extra
from bluesane.networks.action_masks import MASK_KEY, MaskLayout, convert_flags, get_mask_layout
from bluesane.tasks.gym.spaces import translate_space

MASK_METHOD = "action_masks"
# Where a task reads its masks. With "undetected", a mask in `info` is an error; with "ignored", it has no effect.
type MaskMode = Literal["observation", "method", "info", "undetected", "ignored"]
OBEYED_MODES = ("observation", "method", "info")


def find_mask_mode(env: Any) -> MaskMode:
    """Return the first source of masks that `env` declares. `info` declares nothing, so it is the default."""
    space = env.observation_space
    if isinstance(space, import_extra("gymnasium.spaces", "gym").Dict) and MASK_KEY in space.spaces:
        return "observation"
    return "info" if _find_mask_method(env) is None else "method"


def _read_mask(mode: MaskMode, env: Any, observation: Any, info: Any) -> Any:
    """Return the current mask of `env`, whose latest result holds `observation` and `info`, or None."""
    if mode == "info":
        return info.get(MASK_KEY) if isinstance(info, dict) else None
    if mode == "method":
        return _find_mask_method(env)()
    return observation[MASK_KEY] if mode == "observation" else None


def check_no_mask(info: Any) -> None:
    if isinstance(info, dict) and info.get(MASK_KEY) is not None:
        raise BluesaneError(
            f"the environment's info has an {MASK_KEY}, but had none in its first steps; "
            "set action_masks=True to obey it, or action_masks=False to ignore it"
        )


def _find_mask_method(env: Any) -> Any:
    """Return the method of the outermost layer that has one. A wrapper does not forward attributes."""
    while not callable(method := getattr(env, MASK_METHOD, None)):
        if env is env.unwrapped or not hasattr(env, "env"):
            return None
        env = env.env
    return method


class MaskTracker:
    """Wraps an environment, and keeps its latest result so that `action_mask` can be read."""

    def __init__(self, env: Any, mode: MaskMode) -> None:
        self.env = env
        self.unwrapped = env.unwrapped
        self.mode = mode
        self._result: Any = None

    @property
    def action_mask(self) -> Any:
        return _read_mask(self.mode, self.env, self._result[0], self._result[-1])

    def reset(self, **options: Any) -> Any:
        self._result = self.env.reset(**options)
        return self._result

    def step(self, action: Any) -> Any:
        self._result = self.env.step(action)
        return self._result


class MaskEnforcer(MaskTracker):
    """Replaces a masked action by the first allowed one, for probes whose actions are random or constant."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, find_mask_mode(env))
        self.has_seen_mask = False
        self._layout: MaskLayout | None = None

    def step(self, action: Any) -> Any:
        # An invalid mask is reported by a run's episodes, so that a setting can still disable masks.
        with contextlib.suppress(Exception):
            if (mask := self.action_mask) is not None:
                self.has_seen_mask = True
                self._layout = self._layout or get_mask_layout(translate_space(self.env.action_space, "action").space)
                space = self._layout.space
                action = space.decode_action(self._layout.apply(space.encode([action])[0], self._layout.flatten(mask)))
        return super().step(action)


class VectorMaskEnforcer:
    """Wraps a vector environment, whose masks it keeps in `allowed[lane, flag]`, and replaces masked actions.

    A lane without an episode repeats an action, which the environment might reject.
    """

    def __init__(self, env: Any, mode: MaskMode, layout: MaskLayout) -> None:
        self.env = env
        self.unwrapped = env.unwrapped
        self.metadata = env.metadata
        self.mode = mode
        self.layout = layout
        self.allowed: BoolArray = np.ones((env.num_envs, layout.size), bool)

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        result = self.env.reset(seed=seed, **({"options": dict(options)} if options else {}))
        if not options and _read_mask(self.mode, self.env, *result) is None:
            raise BluesaneError(f"the vector environment gives no {MASK_KEY}; set vector=False")
        lanes = options["reset_mask"] if options else slice(None)
        self.allowed[lanes] = self._read_masks(*result)[lanes]
        return result

    def step(self, actions: Any) -> Any:
        space = self.layout.space
        result = self.env.step(space.decode(self.layout.apply(space.encode(actions), self.allowed)))
        self.allowed = self._read_masks(result[0], result[-1])
        return result

    def _read_masks(self, observations: Any, info: Any) -> BoolArray:
        masks = _read_mask(self.mode, self.env, observations, info)
        if masks is None:
            return np.ones_like(self.allowed)
        allowed = convert_flags(masks).reshape(self.allowed.shape).copy()
        if self.mode == "info" and f"_{MASK_KEY}" in info:  # marks the lanes whose info has the key
            allowed[~info[f"_{MASK_KEY}"]] = True
        return allowed
