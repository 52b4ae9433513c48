"""The units in which a task observes and acts, and the conversion of a policy to them."""

import math
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.policy import Policy
from bluesane.networks.scaling import MIN_OUTPUT, Maps
from bluesane.tasks.base import Task, validate_networks

MAX_NUMBER = 1e300
SPACE_NAMES = ("observation_space", "action_space")


@runtime_checkable
class HasOutputRange(Protocol):
    def _copy_with_output_range(self, low: FloatArray, high: FloatArray) -> Task:
        """Return this task with networks' outputs spanning `low` .. `high`, as those of another task's policy do."""


@runtime_checkable
class HasPolicyConversion(Protocol):
    def convert_policy(self, policy: Policy) -> Networks:
        """Invert the task's `policy` method, where its `policy_maps` do not describe it."""


def convert_policy(task: Task, policy: Policy) -> Networks:
    """Return the network that computes on the task's inputs what `policy` computes on raw observations."""
    if isinstance(task, HasPolicyConversion):
        return task.convert_policy(policy)
    validate_networks(task, policy.network)
    maps = task.policy_maps(policy.network.form)
    check_same_spaces(policy, maps)
    if np.array_equal(maps.inputs, policy.input_map):
        return policy.network
    scale, offset = policy.input_map
    task_scale, task_offset = maps.inputs
    if np.any((task_scale == 0) & (scale != 0)):
        raise BluesaneError("the policy uses an input that the task hides, by an input_scale of 0")
    ratio = scale / np.where(task_scale == 0, 1, task_scale)
    return policy.network.behind(ratio, offset - task_offset * ratio)


def check_same_spaces(policy: Policy, maps: Maps) -> None:
    """Raise BluesaneError if the spaces of `policy` give its inputs or outputs another meaning than `maps` do."""
    for name in SPACE_NAMES:
        first, second = (getattr(owner, name) for owner in (policy, maps))
        if first and second and (difference := find_space_difference(first.to_data(), second.to_data(), name)):
            label, actual, expected = difference
            raise BluesaneError(f"the policy's {label} is {actual}, but the task's is {expected}")


def find_space_difference(
    first: Mapping[str, Any], second: Mapping[str, Any], name: str
) -> tuple[str, str, str] | None:
    """Return the name of the first difference between two serialized spaces, and its two values, or None."""
    if first["type"] != second["type"]:
        return name, f"of the type {first['type']}", second["type"]
    if first["type"] == "box" and math.prod(first["shape"]) == math.prod(second["shape"]):
        return None  # a network sees the same flat array
    for key in first:
        if key not in ("parts", "dtype") and first[key] != second.get(key):
            return f"{name}.{key}", repr(first[key]), repr(second.get(key))
    parts, other_parts = first.get("parts", ()), second.get("parts", ())
    if len(parts) != len(other_parts):
        return f"{name}'s length", str(len(parts)), str(len(other_parts))
    names = (f"{name}[{label!r}]" for label in first.get("keys", range(len(parts))))
    return next(filter(None, map(find_space_difference, parts, other_parts, names, strict=True)), None)


def match_output_range(task: Task, policy: Policy) -> Task:
    """Return the task with the policy's range of actions."""
    form = policy.network.form
    if np.array_equal(policy.output_map, task.policy_maps(form).outputs):
        return task
    scale, offset = policy.output_map
    if (scale < 0).any():
        raise BluesaneError(f"a policy's output_scale must not be negative to be evaluated, got {scale.min():g}")
    if not isinstance(task, HasOutputRange):
        raise BluesaneError(f"the policy's actions span another range than those of this {type(task).__name__}")
    return task._copy_with_output_range(offset + MIN_OUTPUT[form.activation] * scale, offset + scale)


def check_units(task: Task, prefix: str, low: tuple[float, ...], high: tuple[float, ...]) -> None:
    """Check the settings input_scale and input_offset, and PREFIX_low and PREFIX_high, given as `low` and `high`."""
    inputs = {name: getattr(task, name) for name in ("input_scale", "input_offset")}
    outputs = {f"{prefix}_low": low, f"{prefix}_high": high}
    for name, values in (inputs | outputs).items():
        size = task.n_inputs if name in inputs else task.n_outputs
        if len(values) not in (1, size):
            raise BluesaneError(f"{name} must be one number, or {size}, got {len(values)}")
        if not np.isfinite(values).all():
            raise BluesaneError(f"{name} must be finite, got {values}; is a column's standard deviation zero?")
    if np.greater(low, high).any():
        raise BluesaneError(f"{prefix}_low must not exceed {prefix}_high, got {low} and {high}")
