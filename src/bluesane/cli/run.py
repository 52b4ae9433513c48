"""The `bluesane run` command."""

import argparse
import sys
from typing import Any

from bluesane.api import evolve
from bluesane.cli import options
from bluesane.cli.output import report_run, reserve_stdout, show_plain_warnings
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import LIMITS, Plan
from bluesane.registry.components import find_compiled_equivalent, get_task
from bluesane.registry.presets import apply_settings, choose_default_algorithm, make_plan
from bluesane.settings.fields import get_field_values
from bluesane.settings.parsing import parse_settings
from bluesane.studies.arms import unpack_choice


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", nargs="?", help=options.TASK_HELP)
    parser.add_argument(
        "-a",
        "--algorithm",
        dest="algorithms",
        action="append",
        metavar="NAME",
        help=f"{options.ALGORITHM_HELP} (default: blue-cma; bluesane on the papers' poles with velocities)",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="default: a random one, which is reported")
    parser.add_argument("--config", metavar="FILE.toml", help="read the task and settings; options override the file")
    parser.add_argument("--start", metavar="DIR|POLICY", help="start from a saved run's champion, or a policy file")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="evaluate each generation on this Dask scheduler")
    options.add_limit_options(parser)
    options.add_set_option(parser)
    options.add_output_options(parser)
    options.add_checkpoint_option(parser)


def execute(arguments: argparse.Namespace) -> int:
    with show_plain_warnings(), reserve_stdout(arguments.json):
        config = options.load_config(arguments, "task", "algorithms", "seed", "threads")
        label, plan = _build_plan(arguments, config)
        if compiled_name := find_compiled_equivalent(config["task"]):
            note = f"the task {compiled_name}, without gym:, is a compiled equivalent, and far faster"
            print(f"bluesane: note: {note}", file=sys.stderr)
        result = evolve(
            **get_field_values(plan) | {"start": arguments.start},
            seed=config.get("seed"),
            threads=config.get("threads"),
            scheduler=arguments.scheduler,
            out=arguments.out,
            overwrite=arguments.overwrite,
            checkpoint_seconds=arguments.checkpoint_seconds,
            progress=True,
        )
    return report_run(result, f"{label} on {config['task']}", arguments.out, plan.task, as_json=arguments.json)


def _build_plan(arguments: argparse.Namespace, config: dict[str, Any]) -> tuple[str, Plan]:
    """Return the algorithm's label and the plan."""
    if isinstance(config["task"], list):
        raise BluesaneError(f"a run has one task, got {config['task']}; `bluesane compare` takes more")
    task = get_task(config["task"])
    file_settings = config.get("settings", {})
    cli_settings = parse_settings(arguments.set)
    default = choose_default_algorithm(task, file_settings, cli_settings)
    choices = config.get("algorithms", [default])
    if len(choices) != 1 or config.get("vary"):
        raise BluesaneError("a run has one algorithm, which -a chooses, and no [vary]; `bluesane compare` takes more")
    label, algorithm, arm_settings = unpack_choice(choices[0], default)
    assert not isinstance(algorithm, Plan)
    return label, apply_settings(
        make_plan(task, algorithm),
        file_settings,
        {f"run.{name}": config[name] for name in (*LIMITS, "stop_when_solved") if name in config},
        arm_settings,
        cli_settings,
        {f"run.{name}": value for name in LIMITS if (value := getattr(arguments, name)) is not None},
    )
