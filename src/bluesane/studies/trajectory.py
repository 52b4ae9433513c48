"""A recorded episode, as arrays and as a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.atomic_io import PathLike
from bluesane.storage.csv_export import write_csv


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One episode, as `record_episode` returns it. Each array has a row for each step.

    For a Dict or Tuple space, `observations` or `actions` is a dict or a tuple of such arrays.

    Args:
        observations: What the controller observed before each step.
        actions: What the task received. A callable's action has been clipped to the task's bounds.
        rewards: The reward of each step.
        states: The simulator's state before each step, or None in a Gymnasium environment.
        final_observation: The observation after the last step.
        final_state: The state after the last step, or None.
        total_reward: The episode's return.
        step_count: The number of steps.
        terminated: Whether the task ended the episode before its time limit did.
        seed: The episode's seed.
        time_step: The duration of a step in seconds, or None if it is unknown.
        state_names: The name of each column of `states`.
    """

    observations: Any = field(repr=False)
    actions: Any = field(repr=False)
    rewards: FloatArray = field(repr=False)
    states: FloatArray | None = field(repr=False)
    final_observation: Any = field(repr=False)
    final_state: FloatArray | None = field(repr=False)
    total_reward: float
    step_count: int
    terminated: bool
    seed: int
    time_step: float | None
    state_names: tuple[str, ...] = field(repr=False)

    @property
    def times(self) -> FloatArray:
        """The time at which each step starts: in seconds, or in steps if `time_step` is unknown."""
        return np.arange(len(self.rewards), dtype=np.float64) * (self.time_step or 1)

    def to_columns(self) -> dict[str, Any]:
        """Return an array for each column of the CSV file, such as `observation.0`, as `pandas.DataFrame` takes."""
        columns: dict[str, Any] = {"step": np.arange(1, len(self.rewards) + 1)}
        columns |= split_columns("observation", self.observations) | split_columns("action", self.actions)
        columns |= {"reward": self.rewards, "return": self.rewards.cumsum()}
        if self.time_step:
            columns["time"] = np.array([float(f"{time:.15g}") for time in self.times.tolist()])  # 0.3, not 3 * 0.1
        if self.states is not None:
            columns |= {f"state.{name}": values for name, values in zip(self.state_names, self.states.T, strict=True)}
        return columns

    def save_csv(self, path: PathLike) -> None:
        """Write the CSV file `path`, with a row for each step."""
        write_csv(path, iter_rows(self))


def iter_rows(trajectory: Trajectory) -> Iterator[dict[str, Any]]:
    columns = trajectory.to_columns()
    for cells in zip(*(values.tolist() for values in columns.values()), strict=True):
        yield dict(zip(columns, cells, strict=True))


def stack_values(values: Sequence[Any]) -> Any:
    """Return the `values` of successive steps as an array, or as a dict or tuple of arrays if each is one."""
    first = values[0]
    if isinstance(first, Mapping):
        if all(isinstance(value, Mapping) and value.keys() == first.keys() for value in values):
            return {key: stack_values([value[key] for value in values]) for key in first}
    elif isinstance(first, tuple):
        if all(isinstance(value, tuple) and len(value) == len(first) for value in values):
            return tuple(map(stack_values, zip(*values, strict=True)))
    elif len({isinstance(value, str) for value in values}) == 1:  # NumPy would convert numbers to strings
        try:
            return np.array(values)
        except ValueError:  # the parts of a OneOf space differ in shape
            pass
    return np.fromiter(values, object, len(values))


def split_columns(name: str, values: Any) -> dict[str, Any]:
    """Return a vector for each number in the result of `stack_values`, keyed by its dotted path from `name`."""
    if isinstance(values, Mapping | tuple):
        parts: Any = values.items() if isinstance(values, Mapping) else enumerate(values)
    elif values.ndim > 1:
        parts = enumerate(values.swapaxes(0, 1))
    elif values.dtype == object:
        rows = [flatten_value(name, value) for value in values]
        paths = dict.fromkeys(path for row in rows for path in row)
        return {path: np.array([row.get(path) for row in rows], object) for path in paths}
    else:
        return {name: values}
    return {path: column for key, part in parts for path, column in split_columns(f"{name}.{key}", part).items()}


def flatten_value(name: str, value: Any) -> dict[str, Any]:
    """Return each number of one step's nested `value`, keyed by its dotted path from `name`."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if not isinstance(value, Mapping | tuple | list):
        return {name: value}
    parts = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {path: cell for key, part in parts for path, cell in flatten_value(f"{name}.{key}", part).items()}
