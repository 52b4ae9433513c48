"""Learning curves over many runs, as estimates with pointwise 95% confidence bands."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.evolution.result import Generation, History
from bluesane.studies.design import ArmKey, ArmResults, Runs
from bluesane.studies.statistics import compute_median_rank, compute_proportion_interval

MIN_POINTS, MAX_POINTS = 20, 400  # of a curve
LOG_SCALE_RATIO = 50  # costs that differ by more than this get a logarithmic axis
MAX_VALUES = 400_000  # of one column over all runs, so that more runs get fewer points and no more memory


class Band(NamedTuple):
    x: FloatArray
    estimate: FloatArray
    low: FloatArray  # NaN where the runs are too few
    high: FloatArray


class Grid(NamedTuple):
    evaluations: FloatArray
    is_log: bool


def compute_median_band(x: FloatArray, runs: FloatArray) -> Band:
    """Return the median of runs[run, x], at each x where every run has a value."""
    known = ~np.isnan(runs).any(axis=0)
    ordered = np.sort(runs[:, known], axis=0)
    rank = compute_median_rank(len(runs))
    low, high = ordered[[rank - 1, -rank]] if rank else np.full((2, known.sum()), np.nan)
    return Band(x[known], np.median(ordered, axis=0), low, high)


def compute_solved_band(sample: ArmResults, cost: str, start: float, end: float) -> Band:
    """Return the percentage of runs that were solved within each cost, as a step function."""
    costs = sample.values[cost]
    times, counts = np.unique(costs[sample.solved], return_counts=True)
    solved = [0, *counts.cumsum(), counts.sum()]
    percentages = 100 * compute_proportion_interval(np.array(solved), sample.run_count)
    # Past its own limit, nothing is known of an arm that has unsolved runs.
    return Band(np.array([start, *times, end if sample.solved.all() else costs.max()]), *percentages.T)


def make_evaluation_grid(runs: Runs, study_size: int) -> Grid:
    """Return the evaluation counts at which to sample `runs`, in a study of `study_size` runs."""
    evaluations = [run["evaluations"] for run in runs]
    first = max(1, min(run["evaluations"] / max(run.get("generations", 1), 1) for run in runs))
    is_log = max(evaluations) > LOG_SCALE_RATIO * min(evaluations)
    points = min(max(MAX_VALUES // study_size, MIN_POINTS), MAX_POINTS)
    return Grid(np.unique((np.geomspace if is_log else np.linspace)(first, max(first, *evaluations), points)), is_log)


def compute_median_curves(
    histories: Iterable[tuple[ArmKey, Sequence[Generation]]], grids: Mapping[ArmKey, Grid], columns: Sequence[str]
) -> dict[tuple[ArmKey, str], Band]:
    """Return a band for each column of each arm in `grids`. A finished run keeps its last values, with stress 0."""
    points: dict[tuple[ArmKey, str], array[float]] = defaultdict(lambda: array("d"))
    for key, rows in histories:
        if key in grids and (history := History(rows)):
            grid = grids[key].evaluations
            evaluations = history.column("evaluations")
            latest = np.searchsorted(evaluations, grid, "right") - 1
            for column in filter(history[0].__contains__, columns):
                values = history.column(column)[latest]
                values[(latest < 0) | ~np.isfinite(values)] = np.nan
                if column == "stress":
                    values[grid > evaluations[-1]] = 0
                points[key, column].frombytes(values.tobytes())
    return {
        (key, column): compute_median_band(grid := grids[key].evaluations, np.reshape(values, (-1, len(grid))))
        for (key, column), values in points.items()
    }
