"""The `bluesane replicate` command."""

import argparse
import itertools
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bluesane.cli.figures import add_format_option
from bluesane.cli.options import add_output_options, add_set_option, add_worker_options
from bluesane.cli.output import finish_command, show_plain_warnings
from bluesane.errors import BluesaneError
from bluesane.replications.execution import replicate_paper, run_replication
from bluesane.replications.papers import PAPERS, read_request
from bluesane.replications.replication import Request
from bluesane.replications.report import ReplicationReport
from bluesane.settings.parsing import parse_settings
from bluesane.storage.layout import REPORT
from bluesane.storage.study_store import read_manifest
from bluesane.studies.session import WorkerOptions


def configure(parser: argparse.ArgumentParser) -> None:
    defaults = ", ".join(f"{paper.default_runs} for {name}" for name, paper in PAPERS.items())
    parser.add_argument("paper", type=str.lower, help=", ".join(PAPERS))
    parser.add_argument("--runs", type=int, metavar="N", help=f"runs of each arm (default: {defaults})")
    parser.add_argument("--seed", type=int, default=Request.seed, metavar="FIRST", help="default: %(default)s")
    parser.add_argument("--original", action="store_true", help="thesis: only the original study (default: 10 runs)")
    parser.add_argument(
        "--reading",
        action="append",
        default=[],
        metavar="NAME",
        help="thesis: only this reading; may be repeated. They are "
        "{figure1,javasane}-{velocity,blind}-{half,full,stock}, or `combinations` for those twelve; and "
        "threshold-10, short-step and best-so-far",
    )
    add_set_option(parser)
    add_output_options(parser)
    add_format_option(parser)
    parser.add_argument("--no-figures", action="store_true", help="write only the tables")
    add_worker_options(parser)
    parser.epilog = "Without --out, it writes to a new directory, replication-PAPER. `bluesane resume DIR` resumes it."


def execute(arguments: argparse.Namespace) -> int:
    directory = _find_unused_name(f"replication-{arguments.paper}") if arguments.out is None else arguments.out
    replicate = partial(
        replicate_paper,
        arguments.paper,
        runs=arguments.runs,
        seed=arguments.seed,
        settings=parse_settings(arguments.set),
        original=arguments.original,
        readings=arguments.reading,
        out=directory,
        overwrite=arguments.overwrite,
        figure_format=None if arguments.no_figures else arguments.format,
        **_get_worker_options(arguments),
    )
    return _run_and_print(replicate, Path(directory))


def resume_replication(arguments: argparse.Namespace) -> int:
    """Resume a saved replication, for `bluesane resume`."""
    if arguments.json or arguments.task:
        raise BluesaneError("a replication takes no --json or --task; `bluesane report --json` gives its runs")
    request = read_request(manifest := read_manifest(arguments.directory))
    assert request is not None
    directory = manifest.path.parent
    workers = _get_worker_options(arguments)
    resume = partial(run_replication, request, directory, resume=True, overwrite=False, workers=workers)
    return _run_and_print(resume, directory)


def _get_worker_options(arguments: argparse.Namespace) -> WorkerOptions:
    return WorkerOptions(jobs=arguments.jobs, scheduler=arguments.scheduler, progress=sys.stderr.isatty())


def _run_and_print(replicate: Callable[[], ReplicationReport], directory: Path) -> int:
    try:
        with show_plain_warnings():
            report = replicate()
    except KeyboardInterrupt as error:
        if getattr(error, "is_saved", False):
            return finish_command(True, str(directory))
        raise
    print(report.table("markdown"))
    print(f"wrote {directory / REPORT}", file=sys.stderr)
    return 0


def _find_unused_name(stem: str) -> str:
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(name for name in names if not Path(name).exists())
