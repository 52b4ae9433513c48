"""The figures of any result, in memory or saved."""

import os
from base64 import b64encode
from functools import partial
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bluesane._util.atomic_io import PathLike
from bluesane._util.formats import report_read_errors
from bluesane.errors import BluesaneError, format_resume_hint, import_extra
from bluesane.evolution.result import History, Result
from bluesane.networks.policy import Policy
from bluesane.plots.saved import FigureFactories, draw_look, make_run_figures
from bluesane.plots.study import make_study_figures
from bluesane.plots.style import render_for_notebook
from bluesane.replications.report import ReplicationReport, get_figure_factories
from bluesane.storage import layout
from bluesane.storage.run_store import SavedRun, load_run
from bluesane.studies.design import Measure
from bluesane.studies.loading import is_replication, load_study
from bluesane.studies.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Figures(dict[str, "Figure"]):
    """Figures by name, all of which a notebook displays."""

    def _repr_html_(self) -> str:
        images = []
        for name, figure in self.items():
            data, size = render_for_notebook(figure)
            source = f"data:image/png;base64,{b64encode(data).decode()}"
            images.append(f'<img alt="{escape(name)}" title="{escape(name)}" width="{size["width"]}" src="{source}"/>')
        return "\n".join(images)


class PlotSource(NamedTuple):
    directory: Path | None  # None for merged studies
    data_file: Path  # that read errors name
    factories: FigureFactories

    def draw_figure(self, name: str) -> Figure:
        with report_read_errors(self.data_file):
            return self.factories[name]()


def plot_results(
    source: Result | History | Policy | SavedRun | Study | ReplicationReport | PathLike,
) -> "dict[str, Figure]":  # noqa: UP037  # quoted, since `inspect.signature` evaluates it
    """Draw the figures of a run, a study or a replication. It needs matplotlib, and writes no file.

    Args:
        source: What `evolve`, `compare` or `replicate_paper` returned or saved: the object, or its directory.
            A `History` gives only the curves, and a `Policy` only the network.

    Returns:
        Matplotlib figures by name, such as "fitness" and "network". A notebook displays the dict, or any one of them.

    Example:
        >>> figures = bs.plot_results(bs.evolve("single-pole", "esp", seed=1))
        >>> list(figures)
        ['fitness', 'hidden', 'network']
        >>> figures["fitness"].savefig("fitness.pdf")
    """
    import_extra("matplotlib", "plot")
    if isinstance(source, str | os.PathLike):
        if not is_replication(source):
            saved = load_plot_source([Path(source)])
            return Figures({name: saved.draw_figure(name) for name in saved.factories})
        from bluesane.replications.saved import load_replication

        source = load_replication(source)
    if not (factories := _make_factories(source)):
        raise BluesaneError(f"source has nothing to draw, got an empty {type(source).__name__}")
    return Figures({name: draw() for name, draw in factories.items()})


def _make_factories(source: object) -> FigureFactories:
    match source:
        case Result():
            return make_run_figures(source.history, source.policy)
        case SavedRun():
            return make_run_figures(source.history, source.policy, source.rebuild_cart_pole())
        case History():
            return make_run_figures(source, None)
        case Policy():
            return make_run_figures(History(), source)
        case Study():
            return make_study_figures(source, source.histories)
        case ReplicationReport():
            return get_figure_factories(source)
    expected = "a Result, History, Policy, SavedRun, Study, ReplicationReport or directory"
    raise BluesaneError(f"source must be {expected}, got a value of type {type(source).__name__}")


def load_plot_source(paths: list[Path], baseline: str | None = None, measure: Measure | None = None) -> PlotSource:
    """Open one directory of any type, or merge several studies and CSV files."""
    first_path, *other_paths = paths
    is_results_csv = first_path.suffix.lower() == ".csv" and not layout.contains_run(first_path.parent)
    if other_paths or is_results_csv or layout.is_study(first_path):
        source = _load_study_source(paths, baseline, measure)
    elif baseline or measure:
        raise BluesaneError(f"--baseline and --measure are for a study, and {first_path} holds none")
    else:
        source = _load_look_source(first_path) or _load_run_source(first_path)
    if not source.factories:
        raise BluesaneError(f"{first_path} has no generations to draw")
    return source


def _load_study_source(paths: list[Path], baseline: str | None, measure: Measure | None) -> PlotSource:
    first_path, *other_paths = paths
    is_single_study = layout.is_study(first_path) and not other_paths
    directory = layout.find_results_directory(first_path, layout.MANIFEST) if is_single_study else None
    study = load_study(*[directory] if directory else paths, baseline=baseline, measure=measure)
    if not study.runs:
        raise BluesaneError(f"{first_path} has no finished run yet; {format_resume_hint(first_path)}")
    data_file = (directory or first_path) / layout.GENERATIONS_JOURNAL
    with report_read_errors(data_file):
        return PlotSource(directory, data_file, _make_factories(study))


def _load_look_source(path: Path) -> PlotSource | None:
    from bluesane.javasane.files import LOOK, read_look

    look_path = path if path.name == LOOK and path.is_file() else path / LOOK
    if not look_path.is_file() or (path / layout.RESULT).exists():
        return None
    runs = read_look(look_path)
    return PlotSource(look_path.parent, look_path, {"fitness": partial(draw_look, runs)} if runs else {})


def _load_run_source(path: Path) -> PlotSource:
    run = load_run(path)
    return PlotSource(run.folder, run.folder / layout.HISTORY_JOURNAL, _make_factories(run))
