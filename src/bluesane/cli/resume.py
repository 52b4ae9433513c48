"""The `bluesane resume` command."""

import argparse
from typing import TYPE_CHECKING

from bluesane.api import resume
from bluesane.cli import options
from bluesane.cli.output import add_table_option, report_run, report_study, reserve_stdout, show_plain_warnings
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import LIMITS
from bluesane.evolution.result import Result
from bluesane.storage.layout import is_study
from bluesane.storage.run_store import load_run
from bluesane.storage.study_store import read_manifest

if TYPE_CHECKING:
    from bluesane.studies.study import Study


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", metavar="DIR", help="the --out directory of `run`, `compare` or `replicate`; new limits are totals"
    )
    parser.add_argument("--task", help="the new location of the task's code, as module:attribute or FILE.py")
    parser.add_argument("-a", "--algorithm", help="the new location of a run's algorithm, as FILE.py[:attribute]")
    options.add_trust_option(parser)
    options.add_limit_options(parser)
    options.add_checkpoint_option(parser)
    options.add_worker_options(parser)
    add_table_option(parser)


def execute(arguments: argparse.Namespace) -> int:
    if is_study(arguments.directory):
        if any(getattr(arguments, name) is not None for name in LIMITS):
            raise BluesaneError("a study keeps its limits, to keep runs comparable; start another with `compare`")
        if arguments.algorithm:
            raise BluesaneError("--algorithm is for a run; resume a study where its arms' relative paths are valid")
        if "replication" in (manifest := read_manifest(arguments.directory)).options:
            from bluesane.cli.replicate import resume_replication

            manifest.check_replication_settings(arguments.trust)
            return resume_replication(arguments)
    with show_plain_warnings(), reserve_stdout(arguments.json):
        result = _resume_study(arguments) if is_study(arguments.directory) else _resume_run(arguments)
    if not isinstance(result, Result):
        return report_study(result, as_json=arguments.json, directory=arguments.directory, full=arguments.full)
    cart = None if arguments.json else load_run(arguments.directory).rebuild_cart_pole()
    return report_run(result, arguments.directory, arguments.directory, cart, as_json=arguments.json)


def _resume_run(arguments: argparse.Namespace) -> Result:
    if arguments.jobs is not None:
        raise BluesaneError(f"--jobs is for a study, and {arguments.directory} holds none")
    return resume(
        arguments.directory,
        **{name: getattr(arguments, name) for name in LIMITS},
        scheduler=arguments.scheduler,
        threads=arguments.threads,
        checkpoint_seconds=arguments.checkpoint_seconds,
        trust=arguments.trust,
        task=arguments.task,
        algorithm=arguments.algorithm,
        progress=True,
    )


def _resume_study(arguments: argparse.Namespace) -> Study:
    from bluesane.studies.compare import resume_study

    return resume_study(
        arguments.directory,
        task=arguments.task,
        trust=arguments.trust,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
        threads=arguments.threads,
        progress=True,
    )
