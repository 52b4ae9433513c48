"""The figures of a run."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.evolution.result import History
from bluesane.networks.policy import Policy
from bluesane.plots import style
from bluesane.plots.network import draw_network
from bluesane.plots.style import BLACK, BLUE, GRAY, ORANGE, add_legend, create_figure, iter_line_styles, set_labels
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.task import CartPole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type FigureFactories = dict[str, Callable[[], Figure]]

STATE_LABELS = ("$x$", r"$\dot x$", r"$\theta_1$", r"$\dot\theta_1$", r"$\theta_2$", r"$\dot\theta_2$")
# The history's columns that show a blueprint's stress or its response, with their labels.
SIGNAL_LABELS = {"stress": "stress", "stagnation": "generations stalled", "difficulty": "difficulty"}
MAX_LOOK_RUNS = 6


def make_run_figures(history: History, policy: Policy | None, task: Task | None = None) -> FigureFactories:
    """Return a factory for each figure, by name. `task`, if given, labels the network's inputs."""
    history = History(row for row in history if "fitness" in row)  # a lost generation's row has only its number
    factories: FigureFactories = {}
    if history:
        factories["fitness"] = partial(draw_fitness, history)
        factories["hidden"] = partial(draw_columns, history, {"hidden": "hidden neurons"})
    if policy is not None:
        inputs: Sequence[str] = ()
        if isinstance(task, CartPole) and task.n_inputs == policy.network.form.n_inputs:
            inputs = STATE_LABELS[: task.state_size : 1 if task.velocities else 2]
        factories["network"] = partial(draw_network, policy.network, inputs, ["force"] if inputs else ())
    signals = {column: name for column, name in SIGNAL_LABELS.items() if all(column in row for row in history)}
    return factories | ({"stress": partial(draw_columns, history, signals)} if history and signals else {})


def draw_fitness(history: History) -> Figure:
    figure, (axes,) = create_figure(width=5.5, height=3.2)
    for column, name, color, width in (
        ("mean", "generation's mean", GRAY, 1),
        ("best", "generation's best", BLUE, 1),
        ("fitness", "champion", ORANGE, 1.6),
    ):
        marker = "o" if len(history) == 1 else ""
        values = _get_finite_column(history, column)
        axes.plot(history.column("generation"), values, marker=marker, color=color, lw=width, label=name)
    set_labels(axes, "generation", "fitness")
    style.use_integer_ticks(axes, "x")
    style.set_fitness_scale(axes)
    add_legend(figure, axes)
    return figure


def draw_look(runs: Sequence[FloatArray]) -> Figure:
    """Draw the last `runs` of JavaSANE's `look` file: the best neuron's fitness, and a band down to the fifth."""
    shown = list(enumerate(runs, 1))[-MAX_LOOK_RUNS:]
    figure, (axes,) = create_figure(width=5.5, height=3.2)
    for (number, run), (color, linestyle) in zip(shown, iter_line_styles(), strict=False):
        cycle, best, *_, fifth = np.where(np.isfinite(run), run, np.nan).T
        name = f"run {number}" if len(runs) > 1 else "best neuron"
        axes.fill_between(cycle, fifth, best, color=color, alpha=0.18, linewidth=0)
        axes.plot(cycle, best, linestyle, color=color, linewidth=1.4, label=name, marker="o" if len(run) == 1 else "")
    set_labels(axes, "cycle", "neuron's fitness", "the best neuron, and the range of the best five")
    style.use_integer_ticks(axes, "x")
    style.set_fitness_scale(axes)
    add_legend(figure, axes)
    return figure


def _get_finite_column(history: History, column: str) -> FloatArray:
    """Return `column`, with NaN for failed evaluations, so that the line has a gap."""
    values = history.column(column)
    return np.where(np.isfinite(values), values, np.nan)


def draw_columns(history: History, names: Mapping[str, str]) -> Figure:
    """Draw a panel for each column of `history` in `names`, which maps columns to axis labels."""
    figure, grid = create_figure(len(names), width=5.5, height=0.8 + 1.7 * len(names), sharex=True)
    generations = history.column("generation")
    edges = np.append(generations - 0.5, generations[-1] + 0.5)
    for axes, (column, name) in zip(grid, names.items(), strict=True):
        values = history.column(column)
        if column == "stress":
            axes.fill_between(edges, np.append(values.clip(max=0), 0), step="post", color=BLUE, label="underfitting")
            axes.fill_between(edges, np.append(values.clip(min=0), 0), step="post", color=ORANGE, label="overfitting")
            axes.axhline(0, color=BLACK, linewidth=1.1)
            add_legend(figure, axes)
        else:
            axes.plot(edges, np.append(values, values[-1]), drawstyle="steps-post", color=BLUE, linewidth=1.4)
            axes.set_ylim(0, 1.08 * values.max() or 1)
        if column in ("hidden", "stagnation"):
            style.use_integer_ticks(axes, "y")
        set_labels(axes, "generation" * (axes is grid[-1]), name)
        style.use_integer_ticks(axes, "x")
    return figure
