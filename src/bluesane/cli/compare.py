"""The `bluesane compare` command."""

import argparse

from bluesane.cli import options, output
from bluesane.errors import BluesaneError, PoolUnavailableError
from bluesane.evolution.plan import LIMITS
from bluesane.settings.parsing import get_setting_name, parse_settings
from bluesane.studies.compare import DEFAULT_RUNS, FIRST_SEED, compare, repeat_study
from bluesane.studies.study import Study

DESIGN_OPTIONS = ("algorithms", "runs", "seed", "baseline", "measure", *LIMITS)
WORKER_OPTIONS = ("jobs", "scheduler", "threads")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="*", metavar="TASK", help=f"one or more: {options.TASK_HELP}")
    parser.add_argument(
        "-a",
        "--algorithm",
        dest="algorithms",
        action="append",
        metavar="NAME[:KEY=VALUE,...]",
        help=f"{options.ALGORITHM_HELP}, with optional settings; give one -a for each",
    )
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=A,B,...", help="sweep a setting")
    parser.add_argument("--runs", type=options.parse_count, metavar="N", help=f"runs per arm (default: {DEFAULT_RUNS})")
    parser.add_argument("--seed", type=int, metavar="FIRST", help=f"the first run's seed (default: {FIRST_SEED})")
    parser.add_argument("--config", metavar="FILE", help="a study in TOML, or the manifest.json of one to repeat")
    output.add_comparison_options(parser)
    output.add_table_option(parser)
    options.add_limit_options(parser)
    options.add_set_option(parser)
    options.add_worker_options(parser)
    options.add_output_options(parser)
    options.add_trust_option(parser)


def execute(arguments: argparse.Namespace) -> int:
    arguments.task = arguments.task[0] if len(arguments.task) == 1 else arguments.task or None
    try:
        with output.show_plain_warnings(), output.reserve_stdout(arguments.json):
            is_manifest = (arguments.config or "").lower().endswith(".json")
            study = _repeat_manifest(arguments) if is_manifest else _run_study(arguments)
    except PoolUnavailableError as error:
        # Without --out, the finished runs would be lost.
        if arguments.out is None and (partial_study := getattr(error, "study", None)) and partial_study.runs:
            output.report_study(partial_study, as_json=arguments.json, directory=None, full=arguments.full)
        raise
    return output.report_study(study, as_json=arguments.json, directory=arguments.out, full=arguments.full)


def _run_study(arguments: argparse.Namespace) -> Study:
    config = options.load_config(arguments, "task", *DESIGN_OPTIONS, *WORKER_OPTIONS)
    settings, vary = (parse_settings(texts) for texts in (arguments.set, arguments.vary))
    # A command-line setting replaces the file's setting of that name, in any of the file's tables.
    overridden = set(map(get_setting_name, (*settings, *vary)))
    for name in overridden & {*LIMITS, "stop_when_solved"}:
        if getattr(arguments, name, None) is None:
            config.pop(name, None)
    for table, overrides in (("settings", settings), ("vary", vary)):
        kept = {key: value for key, value in config.get(table, {}).items() if get_setting_name(key) not in overridden}
        config[table] = kept | overrides
    return compare(**config, out=arguments.out, overwrite=arguments.overwrite, progress=True)


def _repeat_manifest(arguments: argparse.Namespace) -> Study:
    if arguments.set or arguments.vary or any(getattr(arguments, name) is not None for name in DESIGN_OPTIONS):
        raise BluesaneError("a manifest repeats its study unchanged, so it takes no algorithms, seeds or settings")
    if isinstance(arguments.task, list):
        raise BluesaneError(f"a manifest takes at most one task, the new path of its task's code, got {arguments.task}")
    return repeat_study(
        arguments.config,
        task=arguments.task,
        trust=arguments.trust,
        out=arguments.out,
        overwrite=arguments.overwrite,
        progress=True,
        **{name: getattr(arguments, name) for name in WORKER_OPTIONS},
    )
