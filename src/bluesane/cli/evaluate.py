"""The `bluesane evaluate` command."""

import argparse
import dataclasses
from typing import Any

from bluesane.cli import options, output
from bluesane.cli.policy_arguments import add_controller_arguments, apply_task_settings, load_selection
from bluesane.reporting.renderers import render_report
from bluesane.settings.parsing import parse_settings
from bluesane.studies.arms import expand_variants
from bluesane.studies.evaluation import DEFAULT_EPISODES, evaluate
from bluesane.studies.evaluation_results import Evaluation, EvaluationRow, build_evaluation_report, get_task_name

SHOWN_WORST_COUNT = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add_controller_arguments(parser)
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=A,B,...", help="sweep a task's setting")
    parser.add_argument(
        "--episodes", type=options.parse_count, default=DEFAULT_EPISODES, metavar="N", help="default: %(default)s"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seeds the episodes (default: %(default)s)")
    parser.add_argument("--threads", type=int, metavar="N", help="cores to use (default: all)")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def execute(arguments: argparse.Namespace) -> int:
    variants = expand_variants(parse_settings(arguments.vary))
    is_single = len(arguments.sources) == 1 and not arguments.vary
    rows: list[EvaluationRow] = []
    with output.show_plain_warnings(), output.reserve_stdout(arguments.json):
        controllers, task, _ = load_selection(arguments, detect_change=True)
        tasks = [apply_task_settings(task, variant) if variant else task for variant in variants]  # validated first
        for variant, varied_task in zip(variants, tasks, strict=True):
            scores = evaluate(controllers, varied_task, arguments.episodes, arguments.seed, threads=arguments.threads)
            rows += [EvaluationRow(variant, name, score) for name, score in scores.items()]
    task_name = get_task_name(task)
    if arguments.json:
        entries = [{"controller": name, "varied": variant} | _to_data(score) for variant, name, score in rows]
        print(output.to_strict_json(_to_data(rows[0].score) if is_single else {"evaluations": entries}))
    elif is_single:
        _print_score(f"{rows[0].controller} on {task_name}", rows[0].score)
    else:
        print(render_report(build_evaluation_report(task_name, rows), "text").lstrip())
    return 0


def _to_data(score: Evaluation) -> dict[str, Any]:
    return dataclasses.asdict(score) | {
        "returns": score.returns.tolist(),
        "difference": score.difference and score.difference._asdict(),
        "worst_episodes": [episode._asdict() for episode in score.worst_episodes],
    }


def _print_score(title: str, score: Evaluation) -> None:
    has_interval = bool(score.returns.min() < score.returns.max())
    score_range = f", from {score.returns.min():,.6g} to {score.returns.max():,.6g}"
    worst_episodes = [f"{total:,.6g} (seed {seed})" for seed, total in score.worst_episodes[:SHOWN_WORST_COUNT]]
    fields = {
        "mean": f"{score.mean:,.6g}",
        "95% interval": has_interval and f"{score.low:,.6g} to {score.high:,.6g}",
        "episodes": f"{score.episodes:,}"
        + (score_range if has_interval else ", all with that score" * (score.episodes > 1)),
        "worst": has_interval and ", ".join(worst_episodes),
        "cut": score.cut_episodes and output.format_cut_episodes(score.cut_episodes),
        "other starts": score.standard_starts is not None and output.format_standard_starts(score.standard_starts),
    }
    output.print_fields(title, fields)
