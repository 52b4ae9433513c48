"""Generic charts, drawn from arrays of numbers."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bluesane._util.arrays import FloatArray
from bluesane.plots import style
from bluesane.plots.style import BLACK, SMALL_SIZE, add_legend, create_figure, iter_line_styles, set_labels
from bluesane.studies.curves import compute_median_band

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

Estimate = tuple[float, float, float]  # an estimate and its interval


def draw_curves(quantities: Mapping[str, Mapping[str, FloatArray]]) -> Figure:
    """Draw a panel for each quantity, with the median and 95% confidence band of each series' [run, generation]."""
    figure, grid = create_figure(1, len(quantities), height=2.7)
    for axes, (quantity, series) in zip(grid, quantities.items(), strict=True):
        for (name, runs), line_style in zip(series.items(), iter_line_styles(), strict=False):
            style.draw_band(axes, compute_median_band(np.arange(1.0, runs.shape[1] + 1), runs), name, *line_style)
        set_labels(axes, "generation", quantity)
        style.use_integer_ticks(axes, "x")
        style.set_fitness_scale(axes)
    add_legend(figure, grid[0])
    return figure


def draw_intervals(
    rows: Sequence[str],
    series: Mapping[str, Sequence[Estimate]],
    quantity: str,
    marks: Mapping[str, ArrayLike],
    *,
    log: bool = False,
    lower_bounds: Mapping[str, Sequence[bool]] | None = None,
) -> Figure:
    """Draw each series' interval in each of `rows`. A scalar in `marks` is one line; an array is a tick per row."""
    figure, (axes,) = create_figure(height=1.0 + len(rows) * (0.1 + 0.07 * len(series)))
    positions = np.arange(len(rows))
    shifts = (np.arange(len(series)) - (len(series) - 1) / 2) * 0.6 / len(series)
    for (name, estimates), shift, color, marker in zip(series.items(), shifts, style.COLORS, "osD^v<>", strict=False):
        estimate, low, high = np.array(estimates).T
        is_finite = np.isfinite(high - low)
        axes.hlines((positions + shift)[is_finite], low[is_finite], high[is_finite], color=color, linewidth=1.3)
        is_bound = np.array(lower_bounds[name]) if lower_bounds else np.zeros(len(rows), bool)
        axes.plot(estimate[~is_bound], (positions + shift)[~is_bound], marker, color=color, markersize=3.5, label=name)
        style.draw_lower_bounds(axes, estimate[is_bound], (positions + shift)[is_bound], ">", color)
    if lower_bounds and any(map(any, lower_bounds.values())):
        style.draw_lower_bounds(axes, [], [], ">", BLACK, style.LOWER_BOUND_LABEL)
    for (name, values), color in zip(marks.items(), style.COLORS, strict=False):
        if np.ndim(values):
            axes.vlines(np.asarray(values), positions - 0.4, positions + 0.4, color=BLACK, linewidth=1.5, label=name)
        else:
            axes.axvline(np.asarray(values).item(), color=color, linestyle="--", linewidth=1, label=name)
    if log:
        style.set_count_scale(axes, log=True)
    else:
        axes.axvline(0, color=BLACK, linewidth=0.8)
    axes.set_yticks(positions, rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    set_labels(axes, quantity)
    add_legend(figure, axes)
    return figure


def draw_grouped_bars(axes: Axes, groups: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    """Draw a bar for each of `series` in each of `groups`, labeled with its value."""
    width = 0.84 / len(series)
    for index, ((name, values), color) in enumerate(zip(series.items(), style.COLORS, strict=False)):
        positions = np.arange(len(groups)) + (index - (len(series) - 1) / 2) * width
        bars = axes.bar(positions, values, width * 0.94, color=color, label=name)
        labels = [f"{round(float(value), 1 if value < 100 else 0):,g}" for value in values]
        axes.bar_label(bars, labels, fontsize=SMALL_SIZE - 1.5, padding=1)
    axes.set_xticks(range(len(groups)), groups)
    axes.margins(y=0.1)


def draw_heat_map(axes: Axes, values: FloatArray, texts: Any, norm: Normalize, colormap: str) -> AxesImage:
    """Draw `values` as colored cells labeled with texts[row][column], with the first row at the bottom."""
    image = axes.imshow(values, cmap=colormap, norm=norm, origin="lower", aspect="auto")
    lightness = image.to_rgba(values)[..., :3] @ (0.3, 0.6, 0.1)
    for (row, column), value in np.ndenumerate(values):
        color = "white" if np.isfinite(value) and lightness[row, column] < 0.5 else BLACK
        axes.text(column, row, texts[row][column], ha="center", va="center", size=SMALL_SIZE, color=color)
    axes.grid(visible=False)
    return image
