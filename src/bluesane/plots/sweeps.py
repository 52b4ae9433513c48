"""The scores of many arms on one task: against one varied setting, against two, or ranked."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.plots import style
from bluesane.plots.charts import draw_heat_map
from bluesane.plots.style import BLACK, COLUMN_WIDTH, LOWER_BOUND_LABEL, SMALL_SIZE
from bluesane.reporting import COSTS
from bluesane.reporting.tables import Entries, get_score_name, sort_by_rank
from bluesane.settings.parsing import format_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_PANELS = 6


class Scores(NamedTuple):
    name: str
    intervals: FloatArray  # [arm, estimate | low | high]; NaN is unknown
    capped: Any  # [arm]
    is_cost: bool

    @classmethod
    def from_entries(cls, entries: Entries) -> Scores:
        """Return the costs if every entry is ranked by the same cost, and otherwise the mean fitness."""
        is_cost = any(all(entry["ranked_by"] == cost for entry in entries) for cost in COSTS)
        scores = [entry["score"] if is_cost else (entry["fitness"] or {}).get("mean", {}) for entry in entries]
        intervals = np.array([[score.get(key) for key in ("estimate", "low", "high")] for score in scores], np.float64)
        name = get_score_name(entries[0] if is_cost else {**entries[0], "ranked_by": "fitness"})
        return cls(name, intervals, np.array([is_cost and entry["capped"] for entry in entries]), is_cost)

    @property
    def is_log(self) -> bool:
        return _has_wide_range(self.intervals[:, 0])


def make_sweep_figure(entries: Entries) -> Callable[[], Figure] | None:
    """Return a factory of a line plot if one setting is varied, of a heat map if two are, and otherwise None."""
    keys = list(entries[0]["varied"])
    if any(list(entry["varied"]) != keys for entry in entries):
        return None
    keys = [key for key in keys if len(_list_values(entries, key)) > 1]
    if len(keys) == 2 and len({entry["base"] for entry in entries}) <= MAX_PANELS:
        return partial(draw_heat_maps, entries, *keys)
    return partial(draw_lines, entries, *keys) if len(keys) == 1 else None


def draw_lines(entries: Entries, key: str) -> Figure:
    from matplotlib.transforms import offset_copy

    scores = Scores.from_entries(entries)
    values = _list_values(entries, key)
    algorithms = _list_algorithms(entries)
    figure, (axes,) = style.create_figure(width=style.compute_width(algorithms), height=2.5 + 0.17 * len(algorithms))
    is_numeric = _is_numeric(values)
    positions = np.array(values if is_numeric else range(len(values)), np.float64)
    value_indices = np.array([values.index(entry["varied"][key]) for entry in entries])
    for number, (base, (color, linestyle)) in enumerate(zip(algorithms, style.iter_line_styles(), strict=False)):
        indices = [index for index in value_indices.argsort(kind="stable") if entries[index]["base"] == base]
        x = positions[value_indices[indices]]
        (estimate, low, high) = scores.intervals[indices].T
        capped = scores.capped[indices]
        axes.plot(x, estimate, linestyle, color=color, linewidth=1.4, marker="o", markersize=3.5, label=base)
        bars = axes.vlines(x, low, high, color=color, linewidth=1.1, alpha=0.7)
        shift = (number - (len(algorithms) - 1) / 2) * min(1.6, 8 / len(algorithms))  # points; separates the bars
        bars.set_transform(offset_copy(axes.transData, figure, shift, units="points"))
        style.draw_lower_bounds(axes, x[capped], estimate[capped], "^", color)
    if scores.capped.any():
        style.draw_lower_bounds(axes, [], [], "^", BLACK, LOWER_BOUND_LABEL)
    if is_numeric and _has_wide_range(positions, 10):
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    gaps = np.diff(np.log(positions) if axes.get_xscale() == "log" else positions)
    if not is_numeric or gaps.min() > gaps.sum() / 12:  # a label fits at every value
        style.set_tick_labels(axes, "x", positions, list(map(format_value, values)))
    style.set_value_scale(axes, "y", log=scores.is_log)
    style.set_labels(axes, key, scores.name.replace(" of the", "\nof the"), entries[0]["task"])
    style.add_legend(figure, axes)
    return figure


def draw_heat_maps(entries: Entries, *keys: str) -> Figure:
    """Draw a heat map for each algorithm, on a shared scale where darker is better. The best cell is outlined."""
    from matplotlib.colors import LogNorm, Normalize
    from matplotlib.patches import Rectangle

    row_key, column_key = sorted(keys, key=lambda key: -len(_list_values(entries, key)))  # a column is narrow
    scores = Scores.from_entries(entries)
    rows = _list_values(entries, row_key)
    columns = _list_values(entries, column_key)
    algorithms = _list_algorithms(entries)
    height = 0.7 + len(algorithms) * (0.75 + min(0.3 * len(rows), 1.2 + 0.13 * len(rows)))
    figure, grid = style.create_figure(len(algorithms), width=COLUMN_WIDTH * max(1, len(columns) / 7), height=height)
    finite = scores.intervals[:, 0][np.isfinite(scores.intervals[:, 0])]
    norm = (LogNorm if scores.is_log else Normalize)(*(finite.min(), finite.max()) if len(finite) else (0, 1))
    is_one_ranking = entries[0]["ranked_among"] == len(entries)
    for axes, base in zip(grid, algorithms, strict=True):
        values, texts = np.full((len(rows), len(columns)), np.nan), np.full((len(rows), len(columns)), "", object)
        for entry, (estimate, *_), capped in zip(entries, scores.intervals, scores.capped, strict=True):
            if entry["base"] == base:
                row, column = cell = rows.index(entry["varied"][row_key]), columns.index(entry["varied"][column_key])
                values[cell], texts[cell] = estimate, ">" * int(capped) + _format_compact(estimate)
                if is_one_ranking and entry is sort_by_rank(entries)[0]:
                    outline = Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color=style.ORANGE, lw=2, zorder=3)
                    axes.add_patch(outline).set_clip_on(False)
        image = draw_heat_map(axes, values, texts, norm, "Blues_r" if scores.is_cost else "Blues")
        style.set_tick_labels(axes, "x", range(len(columns)), list(map(format_value, columns)))
        style.set_tick_labels(axes, "y", range(len(rows)), list(map(format_value, rows)))
        style.set_labels(axes, column_key, row_key, f"{base} on {entries[0]['task']}")
    colorbar = figure.colorbar(image, ax=grid, location="bottom", aspect=25, pad=0.02, fraction=0.2 / height)
    colorbar.set_label(scores.name, fontsize=style.LABEL_SIZE)
    colorbar.ax.tick_params(which="both", labelsize=SMALL_SIZE)
    style.set_value_scale(colorbar.ax, "x", log=scores.is_log)
    return figure


def draw_ranking(entries: Entries) -> Figure:
    entries = sort_by_rank(entries)
    scores = Scores.from_entries(entries)
    labels = [entry["algorithm"] for entry in entries]
    rows = np.arange(len(entries))
    figure, (axes,) = style.create_figure(width=style.compute_width(labels, margin=2), height=1 + 0.17 * len(entries))
    estimate, low, high = scores.intervals.T
    axes.hlines(rows, low, high, color=style.BLUE, linewidth=1.3)
    axes.plot(estimate, rows, "o", color=style.BLUE, markersize=3.5)
    if scores.capped.any():
        style.draw_lower_bounds(axes, estimate[scores.capped], rows[scores.capped], ">", style.BLUE, LOWER_BOUND_LABEL)
        style.add_legend(figure, axes)
    style.set_tick_labels(axes, "y", rows, labels)
    axes.set_ylim(len(entries) - 0.5, -0.5)
    style.set_value_scale(axes, "x", log=scores.is_log)
    style.set_labels(axes, scores.name.replace(" of the", "\nof the"), title=entries[0]["task"])
    return figure


def _list_algorithms(entries: Entries) -> list[str]:
    return list(dict.fromkeys(entry["base"] for entry in entries))


def _list_values(entries: Entries, key: str) -> list[Any]:
    values = list(dict.fromkeys(entry["varied"][key] for entry in entries))
    return sorted(values) if _is_numeric(values) else values


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _has_wide_range(values: FloatArray, ratio: float = 20) -> bool:
    finite = values[np.isfinite(values)]
    return bool(len(finite) and finite.min() > 0 and finite.max() > ratio * finite.min())


def _format_compact(value: float) -> str:
    """Format `value` with three significant digits, so that it fits in a cell."""
    rounded = float(f"{value:.3g}")
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(rounded) < 1000 * size:
            return f"{rounded / size:g}{suffix}"
    return "?" if math.isnan(value) else f"{rounded:g}"
