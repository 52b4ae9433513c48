"""The commands' output: warnings, and the final summary of a run or a study."""

import argparse
import contextlib
import json
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from bluesane.cli import EXIT_INTERRUPTED
from bluesane.errors import format_resume_hint
from bluesane.evolution.result import Result
from bluesane.networks.batch import Networks
from bluesane.tasks.base import Task, get_validation_task, is_solvable
from bluesane.tasks.cartpole.task import STANDARD_STEPS, STANDARD_TRACK_LIMIT, CartPole

if TYPE_CHECKING:
    from bluesane.studies.study import Study

MIN_ROBUST_STARTS = 400  # of the standard starts; `random_starts` usually holds more, even without velocities


@contextlib.contextmanager
def show_plain_warnings() -> Iterator[None]:
    """Show warnings without the line of source that raised them."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"bluesane: warning: {message}", file=sys.stderr)
        yield


@contextlib.contextmanager
def reserve_stdout(as_json: bool) -> Iterator[None]:
    """If `as_json`, redirect what a task prints, in this process or in a worker, to stderr."""
    if not as_json:
        yield
        return
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def to_strict_json(value: Any) -> str:
    """Serialize `value`, with null for infinities and NaN, which JSON lacks."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))


def report_run(result: Result, title: str, directory: str | None, task: Task | None, *, as_json: bool) -> int:
    """Print the summary of `result`, and return the exit status."""
    if as_json:
        print(to_strict_json(result.summary()))
        return finish_command(result.interrupted, directory)
    has_goal = task is None or is_solvable(get_validation_task(task))
    unsolved = "not solved within the limit" if has_goal else "ran to its limit, since the task has no goal"
    outcome = "solved" if result.solved else "interrupted" if result.interrupted else unsolved
    tests = f", and {result.test_evaluations:,} to test champions" if result.test_evaluations else ""
    generations = f"{result.generations:,} generation" + "s" * (result.generations != 1)
    steps = f" for {result.steps + result.test_steps:,} steps" if result.steps else ""
    balanced_count = task.standard_starts_held(result.policy.network) if isinstance(task, CartPole) else None
    fields = {
        "fitness": f"{result.fitness:,.6g}{_format_uncertainty(result)}",
        "other starts": balanced_count is not None and format_standard_starts(balanced_count),
        "hint": result.solved and _suggest_random_starts(task, balanced_count),
        "evaluations": f"{result.evaluations:,} in {generations}{tests}",
        "solved after": result.evaluations_to_solve and f"{result.evaluations_to_solve:,} evaluations",
        "cut": result.cut_episodes and format_cut_episodes(result.cut_episodes),
        "network": _describe_network(result.policy.network),
        "time": f"{result.seconds:.3f} s{steps}",
        "seed": str(result.seed),
        "saved in": directory,
    }
    print_fields(f"{title}: {outcome}", fields)
    return finish_command(result.interrupted, directory)


def print_fields(title: str, fields: Mapping[str, object]) -> None:
    """Print `title`, then each of the `fields` that is not empty."""
    print(title, *(f"  {name:<13}{text}" for name, text in fields.items() if text), sep="\n")


def format_standard_starts(balanced_count: int) -> str:
    return f"{balanced_count} of 625 are balanced for {STANDARD_STEPS:,} steps"


def _suggest_random_starts(task: Task | None, balanced_count: int | None) -> str | None:
    if not isinstance(task, CartPole) or balanced_count is None or balanced_count >= MIN_ROBUST_STARTS:
        return None
    if task.random_starts or task.track_limit < STANDARD_TRACK_LIMIT:  # standard starts may lie beyond a short track
        return None
    return "--set random_starts=true trains a policy that balances from more starts"


def format_cut_episodes(count: int) -> str:
    return f"{count:,} episodes seemed endless, and were cut (see max_steps)"


def _format_uncertainty(result: Result) -> str:
    if result.fitness_episodes is None:
        return ""
    if not result.fitness_episodes:
        return ", untested, and so probably overestimated"
    error = "" if result.fitness_error is None else f", with a standard error of {result.fitness_error:,.2g}"
    return f" over {result.fitness_episodes:,} fresh episodes{error}"


def _describe_network(network: Networks) -> str:
    form = network.form
    sizes = "-".join(str(size) for size in (form.n_inputs, network.hidden, form.n_outputs) if size)
    links = [] if not form.direct else ["with direct links" if network.hidden else "no hidden layer"]
    bias = f"{'with' if form.bias else 'no'} bias"
    topology = "recurrent" if form.recurrent else "feed-forward"
    return ", ".join([sizes + " cascade" * form.cascade, form.activation, *links, bias, topology])


def add_comparison_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--baseline",
        metavar="ARM",
        help="test each arm against this one, or `best`, or `all` (default: all for up to 5 arms, and best for more)",
    )
    parser.add_argument(
        "--measure",
        type=str.lower,
        choices=("best", "last"),
        help="the fitness and size of the champion (best, the default), or of the last generation's best (last)",
    )


def add_table_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--full", action="store_true", help="also show medians, steps, seconds and every test")


def report_study(study: Study, *, as_json: bool, directory: str | None, full: bool = False) -> int:
    # If the runs are saved, Ctrl-C should not wait for their statistics.
    with_tables = not (study.interrupted and directory)
    print_study(study, as_json=as_json, full=full, directory=directory, with_tables=with_tables)
    return finish_command(study.interrupted, directory)


def print_study(
    study: Study, *, as_json: bool, full: bool, directory: str | None = None, with_tables: bool = True
) -> None:
    if as_json:
        print(to_strict_json({"runs": study.runs, "summary": study.summary}))
        return
    if with_tables:
        print(study.table(full=full))
    seeds = [run["seed"] for run in study.runs]
    count = f"{len(study.runs):,} of {study.planned:,}" if study.interrupted else f"{study.planned:,}"
    saved = "" if directory is None else f", saved in {directory}"
    hint = ". --full shows more." if with_tables and not full else ""
    print(f"{count} runs, seeds {min(seeds)} to {max(seeds)}{saved}{hint}")


def finish_command(interrupted: bool, directory: str | None) -> int:
    """Return the exit status. After an interrupt, print how to resume from `directory`."""
    if interrupted and directory is not None:
        print(f"bluesane: interrupted; {format_resume_hint(directory)}", file=sys.stderr)
    return EXIT_INTERRUPTED if interrupted else 0
