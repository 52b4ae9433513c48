"""The figures of a study, each as wide as a journal's column."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bluesane.evolution.result import Generation
from bluesane.plots import style, sweeps
from bluesane.plots.saved import FigureFactories
from bluesane.reporting.tables import Entries, sort_by_rank
from bluesane.storage.study_rows import Row
from bluesane.studies.curves import (
    LOG_SCALE_RATIO,
    Band,
    compute_median_curves,
    compute_solved_band,
    make_evaluation_grid,
)
from bluesane.studies.design import find_common_cost, group_results_by_task
from bluesane.studies.study import Study
from bluesane.studies.summary import MAX_ARMS_FOR_ALL_PAIRS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CURVES = 5  # more bands than this hide each other
# For each measure and figure, the history's column and its name.
SHARED_CURVES = {"hidden": ("hidden", "hidden neurons"), "stress": ("stress", "stress")}
CURVES = {
    "best": {"fitness": ("fitness", "champion's fitness"), **SHARED_CURVES},
    "last": {"fitness": ("best", "generation's best fitness"), **SHARED_CURVES},
}


def make_study_figures(study: Study, histories: Iterable[tuple[Row, Sequence[Generation]]]) -> FigureFactories:
    """Return factories by figure name, with a task suffix if there are several tasks. `histories` is iterated once."""
    arm_results = group_results_by_task(study.runs, study.design)
    curve_columns = CURVES[study.design.measure]
    entries = {task: [entry for entry in study.summary if entry["task"] == task] for task in arm_results}
    shown = {task: _select_arms(arms) for task, arms in entries.items()}
    grids = {}
    for task, labels in shown.items():
        runs = [run for run in study.runs if run["task"] == task and run["algorithm"] in labels]
        if runs_with_cost := [run for run in runs if run.get("evaluations") is not None]:
            grids[task] = make_evaluation_grid(runs_with_cost, len(study.runs))
    curves = compute_median_curves(
        (((row["task"].casefold(), row["algorithm"]), history) for row, history in histories),
        {(task.casefold(), label): grid for task, grid in grids.items() for label in shown[task]},
        [column for column, _ in curve_columns.values()],
    )
    factories: FigureFactories = {}
    for (task, labels), suffix in zip(shown.items(), _make_suffixes(list(shown)), strict=True):
        note = f"\nbest, middle and worst of {len(entries[task])} arms" * (len(labels) < len(entries[task]))
        draw = partial(draw_bands, arms=labels, task=task, note=note, log=task in grids and grids[task].is_log)
        task_factories: FigureFactories = {}
        for name, (column, quantity) in curve_columns.items():
            keys = {label: ((task.casefold(), label), column) for label in labels}
            if bands := {label: curves[key] for label, key in keys.items() if key in curves}:
                task_factories[name] = partial(draw, bands, f"{quantity} (median)")
        cost = find_common_cost(arm_results[task]) or "evaluations"
        arms_with_cost = [arm for arm in arm_results[task] if arm.label in labels and cost in arm.known_costs]
        if any(arm.solved.any() for arm in arms_with_cost):
            costs = np.concatenate([arm.values[cost] for arm in arms_with_cost])
            is_log = bool(costs.max() > LOG_SCALE_RATIO * costs.min())
            start = max(1, costs.min()) * is_log
            bands = {arm.label: compute_solved_band(arm, cost, start, costs.max()) for arm in arms_with_cost}
            task_factories["solved"] = partial(draw, bands, "runs solved (%)", cost=cost, log=is_log, steps=True)
        if sweep := sweeps.make_sweep_figure(entries[task]):
            task_factories["sweep"] = sweep
        elif len(entries[task]) > MAX_ARMS_FOR_ALL_PAIRS or not task_factories:
            task_factories["ranking"] = partial(sweeps.draw_ranking, entries[task])
        factories |= {name + suffix: factory for name, factory in task_factories.items()}
    return factories


def _select_arms(entries: Entries) -> list[str]:
    """Return all arms' labels, or above `MAX_CURVES` those of the best, median, worst and baseline arms."""
    ranked = [entry["algorithm"] for entry in sort_by_rank(entries)]
    references = {entry["standing"]["against"] for entry in entries if entry["standing"]}
    chosen = {ranked[0], ranked[len(ranked) // 2], ranked[-1], *(references if len(references) == 1 else ())}
    return [entry["algorithm"] for entry in entries if entry["algorithm"] in chosen or len(entries) <= MAX_CURVES]


def _make_suffixes(tasks: Sequence[str]) -> list[str]:
    """Return a unique file name suffix for each of `tasks`."""
    slugs = [re.sub(r"[^\w]+", "-", task, flags=re.ASCII).strip("-")[-60:] for task in tasks]
    if len({name.lower() for name in slugs}) < len(slugs):
        slugs = [f"{number}-{name}" for number, name in enumerate(slugs, 1)]
    return [f"-{name}" for name in slugs] if len(tasks) > 1 else [""]


def draw_bands(
    bands: Mapping[str, Band],
    quantity: str,
    *,
    arms: Sequence[str],
    task: str,
    note: str,
    log: bool,
    cost: str = "evaluations",
    steps: bool = False,
) -> Figure:
    """Draw `bands` against `cost`. Each of `arms` has the same color in every figure."""
    figure, (axes,) = style.create_figure(width=style.compute_width(arms), height=2.5 + 0.17 * len(bands))
    for arm, line_style in zip(arms, style.iter_line_styles(), strict=False):
        if arm in bands:
            style.draw_band(axes, bands[arm], arm, *line_style, steps=steps)
    has_bands = any(np.isfinite(band.low).any() for band in bands.values())
    style.set_labels(axes, cost, quantity, (task or "the runs") + ", with 95% bands" * has_bands + note)
    if steps:
        axes.set_ylim(-2, 102)
    elif "fitness" in quantity:
        style.set_fitness_scale(axes)
    elif "hidden" in quantity:
        style.use_integer_ticks(axes, "y")
    style.set_count_scale(axes, log=log)
    style.add_legend(figure, axes)
    return figure
