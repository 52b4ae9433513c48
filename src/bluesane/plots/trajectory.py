"""Recorded episodes as time series."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.plots.style import PAGE_WIDTH, add_legend, create_figure, iter_line_styles, set_labels, use_integer_ticks
from bluesane.studies.trajectory import Trajectory, flatten_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type MatplotlibFigure = Figure  # evaluated lazily, so that `inspect.signature` works without that import

MAX_PANELS = {"observation": 21, "action": 8}  # by default
MAX_PANEL_COUNT = 60
MAX_ROWS = 6  # before a further column of panels is added
PANEL_HEIGHT = 1.15  # inches
LABEL_WIDTH = 17  # characters that fit beside a panel
MAX_MAGNITUDE = 1e300  # the range of an axis must not overflow


def plot_trajectory(
    trajectory: Trajectory | Mapping[Any, Trajectory] | Sequence[Trajectory],
    columns: Sequence[str] | Mapping[str, str] | None = None,
) -> MatplotlibFigure:
    """Plot a recorded episode against time, with one panel for each quantity. This needs matplotlib.

    Args:
        trajectory: The result of `record_episode`. Those in a list, or in a dict by name, share the panels.
        columns: The columns to plot, such as `"observation.0"` or `"state.2"`, or a dict of their axis labels. By
            default they are the first 21 observations, the first 8 actions and the reward.

    Returns:
        A matplotlib figure, which `savefig` writes.
    """
    trajectories = _get_named_trajectories(trajectory)
    tables = {name: each.to_columns() for name, each in trajectories.items()}
    available = list(
        dict.fromkeys(key for table in tables.values() for key, values in table.items() if _is_numeric(values))
    )
    labels, omitted_count = _select_default_columns(available) if columns is None else (_get_column_labels(columns), 0)
    for key in labels.keys() - available:
        raise make_unknown_name_error("column", key, available)
    has_seconds = all(each.time_step for each in trajectories.values())
    column_count = min(-(-len(labels) // MAX_ROWS), 3)
    row_count = -(-len(labels) // column_count)
    figure, grid = create_figure(
        row_count, column_count, height=0.8 + PANEL_HEIGHT * row_count, width=PAGE_WIDTH, sharex=True
    )
    panels = [axes for column in range(column_count) for axes in grid[column::column_count]]  # in column-major order
    for axes in panels[len(labels) :]:
        axes.remove()
    for (name, each), (color, linestyle) in zip(trajectories.items(), iter_line_styles(), strict=False):
        times = np.arange(len(each.rewards) + 1) * ((has_seconds and each.time_step) or 1)
        series = _extend_columns(each, tables[name], labels)
        for axes, key in zip(panels, labels, strict=False):
            is_held = key.partition(".")[0] in ("action", "reward")  # constant during a step
            drawstyle = "steps-post" if is_held else "default"
            axes.plot(times, series[key], linestyle, label=name, color=color, linewidth=1.1, drawstyle=drawstyle)
    for index, (axes, label) in enumerate(zip(panels, labels.values(), strict=False)):
        is_bottom = index % row_count == row_count - 1 or index == len(labels) - 1
        set_labels(axes, ("time (s)" if has_seconds else "step") * is_bottom, textwrap.fill(label, LABEL_WIDTH))
        axes.tick_params(labelbottom=is_bottom)
        axes.yaxis.get_offset_text().set_fontsize("x-small")
        axes.margins(x=0)
    if not has_seconds:
        use_integer_ticks(panels[0], "x")
    figure.align_ylabels()
    if omitted_count:
        figure.suptitle(f"{omitted_count:,} more columns are not shown", fontsize="small")
    if not isinstance(trajectory, Trajectory):
        add_legend(figure, panels[0])
    return figure


def _get_named_trajectories(given: Any) -> dict[str, Trajectory]:
    if isinstance(given, Mapping):
        named = {str(name): each for name, each in given.items()}
    else:
        named = {
            str(number): each for number, each in enumerate(given if isinstance(given, list | tuple) else [given], 1)
        }
    if not named or not all(isinstance(each, Trajectory) for each in named.values()):
        raise BluesaneError(
            f"trajectory must be the result of record_episode, or a dict or list of them, got {given!r}"
        )
    return named


def _is_numeric(values: Any) -> bool:
    return bool(values.dtype.kind in "biuf")


def _select_default_columns(available: Sequence[str]) -> tuple[dict[str, str], int]:
    """Return the labels of the default columns, and the number of observations and actions that do not fit."""
    keys = []
    omitted_count = 0
    for prefix, max_count in MAX_PANELS.items():
        matches = [key for key in available if key.partition(".")[0] == prefix]
        keys += matches[:max_count]
        omitted_count += len(matches[max_count:])
    return _get_column_labels([*keys, "reward"]), omitted_count


def _get_column_labels(columns: Sequence[str] | Mapping[str, str]) -> dict[str, str]:
    keys = [columns] if isinstance(columns, str) else columns
    if not isinstance(keys, Mapping | list | tuple) or not 1 <= len(keys) <= MAX_PANEL_COUNT:
        raise BluesaneError(f"columns must be a list or a dict of 1 to {MAX_PANEL_COUNT} names, got {columns!r}")
    return {str(key): str(keys[key] if isinstance(keys, Mapping) else key) for key in keys}


def _extend_columns(trajectory: Trajectory, table: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, FloatArray]:
    """Return each column with one more value, for the end of the last step. A value that cannot be drawn is NaN."""
    final_values = flatten_value("observation", trajectory.final_observation)
    if trajectory.final_state is not None:
        final_values |= zip((f"state.{name}" for name in trajectory.state_names), trajectory.final_state, strict=True)
    series = {}
    for key in keys:
        values = table[key] if key in table and _is_numeric(table[key]) else np.full(len(trajectory.rewards), math.nan)
        if key == "return":  # it is known at the end of each step
            extended = np.append(0.0, values)
        else:
            extended = np.append(values.astype(np.float64), final_values.get(key, values[-1])).astype(np.float64)
        series[key] = np.where(np.abs(extended) <= MAX_MAGNITUDE, extended, math.nan)
    return series
