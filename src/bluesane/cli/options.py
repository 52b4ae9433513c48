"""The options that the evolving commands share."""

import argparse
from typing import Any

from bluesane.api import CHECKPOINT_SECONDS
from bluesane.errors import BluesaneError
from bluesane.settings.parsing import parse_value

TASK_HELP = "a name from `bluesane list`, gym:ID, module:attribute, FILE.py or Domain.java"
ALGORITHM_HELP = "a name from `bluesane list`, NAME+BLUEPRINT, or FILE.py:attribute"


def add_limit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--generations", type=parse_count, metavar="N", help="stop after this many generations")
    parser.add_argument("--max-evaluations", type=parse_count, metavar="N", help="maximum evaluations")
    parser.add_argument("--max-total-steps", type=parse_count, metavar="N", help="maximum steps, tests included")
    parser.add_argument("--max-seconds", type=float, metavar="S", help="maximum time of each run")
    parser.add_argument("--threads", type=int, metavar="N", help="cores for a batch of episodes (default: all cores)")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def add_set_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting; `bluesane list NAME` shows them",
    )


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", help="a new directory for the results")
    parser.add_argument("--overwrite", action="store_true", help="replace the results in the directory")


def add_checkpoint_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint-seconds",
        type=float,
        default=CHECKPOINT_SECONDS,
        metavar="S",
        help="minimum time between checkpoints; 0 saves every generation (default: %(default)g)",
    )


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", type=int, metavar="N", help="worker processes (default: all cores, or 1 for user-defined code)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="send the runs to this Dask scheduler")


def add_trust_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trust", action="store_true", help="run the code named by a directory from elsewhere")


def parse_count(text: str) -> Any:
    """Parse a count written as 50000, 50_000, 50,000 or 5e4."""
    head, *groups = text.split(",")
    return parse_value(head + "".join(groups) if all(len(group) == 3 for group in groups) else text)


def load_config(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the contents of --config, overridden by those options in `names` that were given."""
    config: dict[str, Any] = {}
    if arguments.config is not None:
        from bluesane.settings.toml import read_config

        config = read_config(arguments.config)
    config |= {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if "task" not in config:
        raise BluesaneError("name a task, such as double-pole; `bluesane list` shows them")
    return config
