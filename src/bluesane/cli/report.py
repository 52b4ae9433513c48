"""The `bluesane report` command."""

import argparse
import io
import sys
from typing import TYPE_CHECKING

from bluesane.cli.output import (
    add_comparison_options,
    add_table_option,
    print_study,
    show_plain_warnings,
    to_strict_json,
)
from bluesane.errors import BluesaneError, format_resume_hint
from bluesane.reporting import FORMATS
from bluesane.reporting.renderers import render_csv
from bluesane.studies.loading import is_replication, load_study

if TYPE_CHECKING:
    from bluesane.replications.report import ReplicationReport


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="DIR|FILE.csv", help="saved studies, and other programs' results, to merge"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--format", type=str.lower, choices=FORMATS, default="text", help="default: text")
    formats.add_argument("--json", action="store_true", help="print the runs and the summary, as `compare` does")
    formats.add_argument("--cells", action="store_true", help="for a replication: each cell of its tables, as CSV")
    add_comparison_options(parser)
    add_table_option(parser)
    parser.add_argument(
        "--as-study", action="store_true", help="for a replication: a study's tables, instead of the paper's"
    )
    parser.epilog = (
        "A CSV file has a row for each run: algorithm, seed, and fitness, or solved with evaluations or steps."
    )


def execute(arguments: argparse.Namespace) -> int:
    with show_plain_warnings():
        report = _load_paper_report(arguments)
        options = {"baseline": arguments.baseline, "measure": arguments.measure}
        study = report.study if report else load_study(*arguments.sources, **options)
    if not study.runs:
        raise BluesaneError(f"no run has finished yet; {format_resume_hint(arguments.sources[0])}")
    if study.interrupted:
        print(f"bluesane: only {len(study.runs):,} of {study.planned:,} runs have finished", file=sys.stderr)
    if arguments.cells and not report:
        raise BluesaneError("--cells needs a replication's own tables; for a study's, use --format csv")
    if (arguments.cells or arguments.format != "text") and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # these formats are for files, so the locale does not apply
    if report and arguments.json:
        print(to_strict_json({"runs": study.runs, "summary": study.summary, "replication": report.cells}))
    elif report and arguments.cells:
        print(render_csv(report.cells))
    elif report:
        print(report.table(arguments.format))
        if arguments.full and arguments.format != "csv":
            print("", study.table(arguments.format, full=True), sep="\n")
    elif arguments.format == "text":
        print_study(study, as_json=arguments.json, full=arguments.full)
    else:
        print(study.table(arguments.format, full=arguments.full))
    return 0


def _load_paper_report(arguments: argparse.Namespace) -> ReplicationReport | None:
    """Return the paper's own report if every source is a replication, unless the options ask for other tests."""
    if arguments.as_study or arguments.baseline or arguments.measure or not all(map(is_replication, arguments.sources)):
        return None
    from bluesane.replications.saved import ReportUnavailableError, load_replication

    try:
        return load_replication(*arguments.sources)
    except ReportUnavailableError as error:
        print(f"bluesane: these are a study's tables, since {error}", file=sys.stderr)
        return None
