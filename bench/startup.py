"""Whole-process times of the commands, beside another version's. Usage: python bench/startup.py OTHER_PYTHON"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import measure_process_seconds

# Each version has its own RESULTS directory. These commands fill it, and are not timed.
SETUP_COMMANDS = [
    "run double-pole --seed 1000 --out RESULTS/run",
    "compare single-pole -a sane -a esp --runs 6 --jobs 1 --out RESULTS/study",
]
DEFAULT_RUN = "run double-pole --seed 1000"
DEFAULT_COMPARE = "compare double-pole -a sane -a esp"
OTHER_COMMANDS = [
    "run Pendulum-v1 --seed 1000 --generations 1",
    "resume RESULTS/run",
    "report RESULTS/study",
    "evaluate RESULTS/run",
    "export RESULTS/run RESULTS/exported.json --overwrite",
    "javasane RESULTS/population{} 0 1 --domain thesis",
    "play --help",  # the start-up alone: matplotlib takes most of the time of these commands
    "plot --help",
    "replicate --help",
    "list",
    "info",
]
RUN_ROUND_FACTOR = 3  # the default run is short, so it gets more rounds


def make_command(python, command, results_directory):
    return [python, "-m", "bluesane", *(part.replace("RESULTS", results_directory) for part in command.split())]


def print_row(pythons, command, round_count, label="", **options):
    commands = {version: make_command(python, command, version) for version, python in pythons.items()}
    seconds = measure_process_seconds(commands, round_count, **options)
    current, other = seconds["current"], seconds["other"]
    print(f"| `{command}`{label} | {current:.3f} | {other:.3f} | {current / other:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other_python", help="the path of the Python that has the other version")
    parser.add_argument("--rounds", type=int, default=3, help="timings of each command (default: %(default)s)")
    arguments = parser.parse_args()
    pythons = {"current": sys.executable, "other": str(Path(arguments.other_python).absolute())}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or a source checkout is compiled by every process
    with tempfile.TemporaryDirectory() as directory:
        for version, python in pythons.items():
            for command in SETUP_COMMANDS:
                subprocess.run(make_command(python, command, version), cwd=directory, check=True, capture_output=True)
        print("| median seconds | this version | other version | ratio |\n|---|--:|--:|--:|")
        print_row(pythons, DEFAULT_RUN, RUN_ROUND_FACTOR * arguments.rounds, cwd=directory)
        print_row(pythons, DEFAULT_COMPARE, arguments.rounds, cwd=directory)
        if hasattr(os, "sched_setaffinity"):
            pin_to_core = partial(os.sched_setaffinity, 0, [min(os.sched_getaffinity(0))])
            print_row(pythons, DEFAULT_COMPARE, arguments.rounds, ", one core", cwd=directory, preexec_fn=pin_to_core)
        for command in OTHER_COMMANDS:
            print_row(pythons, command, arguments.rounds, cwd=directory)


if __name__ == "__main__":
    main()
