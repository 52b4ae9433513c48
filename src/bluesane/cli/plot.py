"""The `bluesane plot` command."""

import argparse
import contextlib
from pathlib import Path

from bluesane.cli.figures import add_figure_options, prepare_output_paths
from bluesane.cli.output import add_comparison_options, show_plain_warnings
from bluesane.errors import import_extra
from bluesane.plots.style import save_figure
from bluesane.plotting import load_plot_source
from bluesane.replications.report import get_figure_factories
from bluesane.studies.loading import is_replication


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directories",
        nargs="+",
        metavar="DIR",
        type=Path,
        help="the --out directory of `run` or `compare`, or JavaSANE's; or studies and CSV files, as for `report`",
    )
    add_comparison_options(parser)
    add_figure_options(parser)


def execute(arguments: argparse.Namespace) -> int:
    import_extra("matplotlib", "plot")
    with show_plain_warnings():  # such as a missing glyph
        source = load_plot_source(arguments.directories, arguments.baseline, arguments.measure)
        if all(map(is_replication, arguments.directories)):
            from bluesane.replications.saved import ReportUnavailableError, load_replication

            with contextlib.suppress(ReportUnavailableError):  # the figures of its arms can still be drawn
                source.factories.update(get_figure_factories(load_replication(*arguments.directories)))
        file_names = [f"{name}.{arguments.format}" for name in source.factories]
        with prepare_output_paths(arguments, file_names, source.directory) as paths:
            for name, path in zip(source.factories, paths, strict=True):
                print(save_figure(source.draw_figure(name), path))
    return 0
