"""Translation of Gymnasium's spaces into bluesane's, with the range of each encoded number."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from bluesane._util.arrays import BoolArray, FloatArray
from bluesane.errors import BluesaneError, import_extra
from bluesane.networks import spaces

MAX_RANGE = 1e5  # a wider range stands for "no bound", as the largest float32 often does
INPUT_RADIUS = 2  # inputs that fill -2 .. 2 have a variance near 1
ROUNDING_MARGIN = 0.499  # gives the smallest and largest integers an equal fraction of an output's range


class BoundedSpace(NamedTuple):
    space: spaces.Space
    low: FloatArray
    high: FloatArray

    @property
    def is_bounded(self) -> Any:
        return self.high / 2 - self.low / 2 <= MAX_RANGE / 2


class _UnsupportedSpaceError(Exception):
    """Its arguments are the space, and the subscripts that lead to it."""


def read_space(env: Any, role: str) -> BoundedSpace:
    """Translate the "observation" or "action" space of `env`, by `role`."""
    space = getattr(env, f"{role}_space", None)
    if not isinstance(space, import_extra("gymnasium.spaces", "gym").Space):
        raise BluesaneError(f"the environment's {role}_space must be one of gymnasium.spaces, got {space!r}")
    return translate_space(space, role)


def translate_space(space: Any, role: str) -> BoundedSpace:
    """Translate an "observation" or "action" space, by `role`. One-hot values range over -1 .. 1, so 0 stays 0."""
    try:
        return _translate(space, role)
    except _UnsupportedSpaceError as error:
        member, path = error.args
        description = f"{'an empty' if getattr(member, 'spaces', None) in ((), {}) else 'a'} {type(member).__name__}"
        raise BluesaneError(
            f"{role}_space{path} is {description}, which is not supported; "
            f"wrap the environment in gymnasium.wrappers.{_suggest_wrapper(space, role)}"
        ) from None


def is_supported(space: Any, role: str) -> bool:
    try:
        _translate(space, role)
    except _UnsupportedSpaceError:
        return False
    return True


def _suggest_wrapper(space: Any, role: str) -> str:
    """Return the call of a wrapper that can replace an unsupported `space`."""
    gym = import_extra("gymnasium.spaces", "gym")
    if role == "action":
        return "TransformAction(env, func, action_space), with a Box, Discrete, MultiDiscrete or MultiBinary space"
    with contextlib.suppress(NotImplementedError, ValueError):  # a custom space may have registered how to flatten it
        if isinstance(gym.flatten_space(space), gym.Box):
            return "FlattenObservation(env)"
    transform = "TransformObservation(env, func, observation_space), with a Box space"
    keys: list[Any] = []
    if isinstance(space, gym.Dict):
        keys = [key for key, member in space.items() if isinstance(key, str) and is_supported(member, role)]
    elif isinstance(space, gym.Tuple):
        keys = [index for index, member in enumerate(space) if is_supported(member, role)]
    return f"FilterObservation(env, {keys}) to keep only those entries, or in {transform}" if keys else transform


def _translate(space: Any, role: str, path: str = "") -> BoundedSpace:
    gym = import_extra("gymnasium.spaces", "gym")
    is_observation = role == "observation"
    if isinstance(space, gym.Box):
        low, high = (np.array(bound, np.float64).ravel() for bound in (space.low, space.high))
        margin = 0 if is_observation or space.dtype.kind == "f" else ROUNDING_MARGIN
        return BoundedSpace(spaces.Box(space.shape, space.dtype.name), low - margin, high + margin)
    if isinstance(space, gym.MultiBinary):
        return _make_uniform_range(spaces.MultiBinary(space.shape), 0 if is_observation else -1, 1)
    if isinstance(space, gym.Discrete):
        return _make_uniform_range(spaces.Discrete(space.n, space.start), -1, 1)
    if isinstance(space, gym.MultiDiscrete):
        choices = tuple(map(spaces.Discrete, space.nvec.ravel(), space.start.ravel(), strict=True))
        return _make_uniform_range(spaces.MultiDiscrete(choices, space.shape, space.dtype.name), -1, 1)
    if isinstance(space, gym.Text) and is_observation:
        characters = "".join(sorted(space.character_set))
        return _make_uniform_range(spaces.Text(characters, space.max_length), 0, len(characters))
    if isinstance(space, gym.Dict) and space.spaces:
        keys = tuple(sorted(space.spaces, key=str))  # equal spaces may order them differently
        parts, low, high = _translate_members({key: space[key] for key in keys}, role, path)
        return BoundedSpace(spaces.Dict(parts, keys), low, high)
    if isinstance(space, gym.Tuple) and space.spaces:
        parts, low, high = _translate_members(dict(enumerate(space.spaces)), role, path)
        return BoundedSpace(spaces.Tuple(parts), low, high)
    if isinstance(space, gym.OneOf) and is_observation:
        parts, low, high = _translate_members(dict(enumerate(space.spaces)), role, path)
        ones = np.ones(len(parts))
        return BoundedSpace(
            spaces.OneOf(parts), np.append(-ones, np.minimum(low, 0)), np.append(ones, np.maximum(high, 0))
        )
    raise _UnsupportedSpaceError(space, path)


def is_tabular(space: spaces.Space) -> bool:
    return all(map(is_tabular, space.parts)) if isinstance(space, spaces.Tuple) else not isinstance(space, spaces.Box)


def has_ambiguous_bounds(actions: BoundedSpace) -> bool:
    """Return whether a bound is too large to be a useful action, but too small to clearly mean "unbounded"."""
    sizes = np.abs([actions.low, actions.high])
    return bool(np.any((sizes > MAX_RANGE) & (sizes <= MAX_RANGE**2) & ~actions.is_bounded))


def compute_action_range(actions: BoundedSpace, reach: float) -> tuple[FloatArray, FloatArray]:
    """Limit an action whose bound is missing or huge to `reach` from 0, or to twice that from its other bound."""
    low, high = actions.low, actions.high
    no_low, no_high = ~actions.is_bounded & (low < -MAX_RANGE), ~actions.is_bounded & (high > MAX_RANGE)
    low = np.where(no_low, np.maximum(low, np.minimum(-reach, high - 2 * reach)), low)
    return low, np.where(no_high, np.minimum(high, np.maximum(reach, low + 2 * reach)), high)


def find_continuous_inputs(space: spaces.Space) -> BoolArray:
    """Return a mask of the inputs that come from a Box. One-hot inputs keep their scale, however rare they are."""
    if isinstance(space, spaces.Tuple) and not isinstance(space, spaces.OneOf):
        return np.concatenate([find_continuous_inputs(part) for part in space.parts])
    return np.full(space.size, isinstance(space, spaces.Box))


def compute_input_map(observations: BoundedSpace, samples: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the scale and offset that map bounded observations onto -2 .. 2, and `samples` of the others near it."""
    is_bounded = observations.is_bounded
    low, high = np.where(is_bounded, observations.low, -1), np.where(is_bounded, observations.high, 1)
    center, radius = (low + high) / 2, (high - low) / 2
    if len(samples):
        mean, deviation = samples.mean(axis=0), samples.std(axis=0)
        middle = np.where(abs(mean) > 2 * deviation, mean, 0)  # 0 often has a meaning, so it stays if it can
        spread = 2 * np.sqrt(deviation**2 + (mean - middle) ** 2)
        spread = np.where(spread > 1e-9 * abs(mean), spread, np.maximum(abs(mean), 1))
        # Rounded, so that the last bits of an environment's arithmetic change nothing.
        spread = 2 ** np.round(np.log2(spread))
        center = np.where(is_bounded, center, np.round(2 * middle / spread) * spread / 2)
        radius = np.where(is_bounded, radius, spread)
    scale = INPUT_RADIUS / np.where(radius > 0, radius, 1)
    return scale, 0 - center * scale


def _make_uniform_range(space: spaces.Space, low: float, high: float) -> BoundedSpace:
    return BoundedSpace(space, np.full(space.size, low, np.float64), np.full(space.size, high, np.float64))


def _translate_members(
    members: dict[Any, Any], role: str, path: str
) -> tuple[tuple[spaces.Space, ...], FloatArray, FloatArray]:
    translated = (_translate(member, role, f"{path}[{key!r}]") for key, member in members.items())
    parts, lows, highs = zip(*translated, strict=True)
    parts = tuple(map(_match_dtype, parts, members.values(), strict=True)) if role == "action" else parts
    return parts, np.concatenate(lows), np.concatenate(highs)


def _match_dtype(part: spaces.Space, member: Any) -> spaces.Space:
    """Within another space, a choice is a NumPy number, which Gymnasium rejects unless its dtype matches."""
    if isinstance(part, spaces.Discrete) and member.dtype != np.int64:
        return spaces.MultiDiscrete((part,), (), member.dtype.name)
    return part
