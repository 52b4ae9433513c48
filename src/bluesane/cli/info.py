"""The `bluesane info` command."""

import argparse
import json

from bluesane._backend import VARIANTS, get_default_thread_count
from bluesane._util.provenance import get_provenance


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    fields = get_provenance() | {"variants": " ".join(VARIANTS), "threads": get_default_thread_count()}
    print(json.dumps(fields) if arguments.json else "\n".join(f"{name:<10}{value}" for name, value in fields.items()))
    return 0
