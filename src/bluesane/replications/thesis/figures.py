"""The thesis's figures 5 to 12, and the sweep of its thresholds."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.plots import style
from bluesane.plots.charts import draw_grouped_bars, draw_heat_map
from bluesane.replications.thesis import arms
from bluesane.replications.thesis.arms import Experiments, Reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_fitness_bars(results: Experiments, reading: Reading, counts: list[int]) -> Figure:
    """Draw figures 5 to 10. The thesis's figures 7 and 10 also repeat the mean and the maximum."""
    figure, grid = style.create_figure(2, 3, height=4.3, sharey=True)
    groups = ["thesis", *(f"{count} runs" for count in counts)]
    measures: dict[str, Callable[[FloatArray], float]] = {"mean": np.mean, "maximum": np.max, "minimum": np.min}
    cells = [(arm, measure) for arm in arms.EXPERIMENTS for measure in measures]
    for number, (axes, (experiment, measure)) in enumerate(zip(grid, cells, strict=True), 5):
        series = {
            name: [
                getattr(arms.PUBLISHED[arm], measure),
                *(measures[measure](results.get_values(reading, arm)[:count]) for count in counts),
            ]
            for name, arm in (("SANE", arms.BASELINE), ("BlueSANE", experiment))
        }
        draw_grouped_bars(axes, groups, series)
        title = f"Fig. {number}: {experiment}, {measure}"
        style.set_labels(axes, y="fitness (steps)" * (measure == "mean"), title=title)
    if grid[0].get_ylim()[1] > 300:  # a run that balanced would flatten every other bar
        grid[0].set_yscale("log")
        grid[0].set_ylim(10, 2000)
    style.add_legend(figure, grid[0])
    return figure


def draw_hidden_sizes(results: Experiments, reading: Reading, counts: list[int]) -> Figure:
    """Draw figures 11 and 12."""
    figure, (means, ranges) = style.create_figure(1, 2, height=2.9, sharey=True)
    sizes = results.load_hidden_sizes(reading)
    generations = np.arange(1, sizes.shape[1] + 1)
    for count, color in zip(counts, (style.BLUE, style.GREEN), strict=False):
        subset = sizes[:count]
        means.plot(generations, subset.mean(axis=0), color=color, linewidth=1.4)
        ranges.plot(generations, subset.mean(axis=0), color=color, linewidth=1.4, label=f"{count} runs")
        for bound in (subset.min(axis=0), subset.max(axis=0)):
            ranges.plot(generations, bound, color=color, linewidth=0.7)
        ranges.fill_between(generations, subset.min(axis=0), subset.max(axis=0), color=color, alpha=0.12, linewidth=0)
    ranges.plot([generations[-1] + 4] * 2, arms.FINAL_SIZES, "_-", color=style.BLACK, label="the thesis's final sizes")
    initial_size = results.get_plan(reading).algorithm.hidden or 0
    for axes in (means, ranges):
        axes.axhline(initial_size, color=style.ORANGE, linestyle="--", linewidth=1, label="SANE")
        axes.set_ylim(bottom=0)
        style.use_integer_ticks(axes, "x")
    style.set_labels(means, "generation", "hidden neurons", "Fig. 11: mean")
    style.set_labels(ranges, "generation", title="Fig. 12: minimum, mean and maximum")
    style.add_legend(figure, ranges)
    return figure


def draw_threshold_gains(gains: Mapping[Reading, FloatArray], max_gain: float) -> Figure:
    """Draw each reading's gains[grow threshold, shrink threshold], with colors that saturate at `max_gain`."""
    from matplotlib.colors import Normalize

    columns, rows = min(len(gains), 2), -(-len(gains) // 2)
    figure, grid = style.create_figure(rows, columns, height=2.6 * rows, width=3.5 * columns)
    for axes in grid[len(gains) :]:
        axes.remove()
    ticks = [f"{threshold:g}" if np.isfinite(threshold) else "off" for threshold in arms.THRESHOLDS]
    for axes, (reading, values) in zip(grid, gains.items(), strict=False):
        texts = [[f"{gain:+.1f}%" for gain in row] for row in values]
        draw_heat_map(axes, values, texts, Normalize(-max_gain, max_gain), "RdBu")
        axes.set_xticks(range(len(ticks)), ticks)
        axes.set_yticks(range(len(ticks)), ticks)
        style.set_labels(axes, "threshold to remove a neuron (steps)", "threshold to add one (steps)", reading.name)
    return figure
