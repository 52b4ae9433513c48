"""Rezaee's self-adaptive SANE on a pole with random starts. The paper has two figures and no numbers."""

from functools import partial

import numpy as np

from bluesane.algorithms.es_sane.population import ESSANE
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import Result
from bluesane.plots.charts import draw_curves
from bluesane.plots.episode import draw_states, make_cart_episode
from bluesane.replications.replication import Replication
from bluesane.replications.report import LOW_POWER_NOTE, ReportBuilder, format_interval, format_p_value
from bluesane.reporting import LOW_POWER_MARK
from bluesane.storage.study_rows import Row
from bluesane.storage.study_store import load_champion
from bluesane.studies import statistics
from bluesane.studies.arms import Arm
from bluesane.studies.recording import record_episode
from bluesane.tasks.cartpole.variants import RandomStartCartPole

TITLE = "Rezaee: does SANE evolve a network's weights and architecture together?"
BUDGET = 100_000
CURVE_GENERATIONS = 40
EPISODE_STEPS = 500
ARMS = ("the paper's method", "without age", "without the size penalty", "our default form")
PAPER, NO_AGE, NO_PENALTY, DEFAULT = ARMS
UNTIL_SOLVED, PAST_SOLVED = "random-start-pole", "random-start-pole, going on after solving"  # the study's tasks
CURVE_ARMS = [(PAST_SOLVED, PAPER), (PAST_SOLVED, DEFAULT)]


def replicate(study: Replication) -> ReportBuilder:
    default = Plan(task=RandomStartCartPole(), algorithm=ESSANE(), max_evaluations=BUDGET)
    paper = default.replace(algorithm=ESSANE(activation="logistic", bias=True))
    arms = {PAPER: (paper, {}), NO_AGE: (paper, {"beta": 0}), NO_PENALTY: (paper, {"alpha": 0}), DEFAULT: (default, {})}
    limits = {"max_evaluations": None, "generations": CURVE_GENERATIONS, "stop_when_solved": False}
    plans = {(UNTIL_SOLVED, arm): study.apply_overrides(*definition) for arm, definition in arms.items()}
    plans |= {(task, arm): study.apply_overrides(arms[arm][0], limits) for task, arm in CURVE_ARMS}
    study.run_stage(plans, histories=CURVE_ARMS, columns=_count_connections)

    task = plans[UNTIL_SOLVED, PAPER].task
    request = study.request
    assert isinstance(task, RandomStartCartPole)
    report = ReportBuilder(TITLE, study.notes)
    report.add_paragraph(
        f"One pole from random starts, on a track of ±{task.track_limit} m. The paper gives no numbers, so there is no "
        f"published value to match. A run is solved when its champion lasts {task.test_steps:,} steps from "
        f"{task.test_share:.0%} of {task.test_starts} fresh starts. The paper's networks have a bias and are taken as "
        f"logistic; our default form is tanh with no bias. Each arm has {request.runs} runs, from seed {request.seed}."
    )
    _add_claims(report, study)
    _add_figures(report, study, task)
    return report


def _count_connections(arm: Arm, result: Result) -> Row:
    return {"connections": int(np.count_nonzero(result.policy.network.rows))}


def _add_claims(report: ReportBuilder, study: Replication) -> None:
    results = {arm: study.get_arm_results((UNTIL_SOLVED, arm)) for arm in ARMS}
    costs = {arm: (results[arm].values["evaluations"], results[arm].solved) for arm in ARMS}
    age = statistics.run_log_rank_test(*costs[PAPER], *costs[NO_AGE])
    connections = [study.get_column((UNTIL_SOLVED, arm), "connections") for arm in (PAPER, NO_PENALTY)]
    penalty = statistics.run_rank_test(*connections)
    age_p, penalty_p = statistics.adjust_holm([age.p, penalty.p])
    for arm, test, p in ((NO_AGE, "log-rank", age_p), (NO_PENALTY, "rank", penalty_p)):
        report.add_arm_values((UNTIL_SOLVED, arm), replication_test=test, replication_p=float(p))
    solved = costs[PAPER][1]
    claims = {
        "It balances the pole from random starts": (
            solved.mean() > 0.5,
            f"{solved.sum()} of {len(solved)} runs solve it",
        ),
        "The size penalty gives smaller networks": (
            penalty_p < statistics.ALPHA and penalty.effect < 0.5,
            f"rank test on connections, p {format_p_value(penalty_p)}",
        ),
        "Age helps the search": (
            age_p < statistics.ALPHA and age.z > 0,
            f"log-rank test on evaluations, p {format_p_value(age_p)}",
        ),
    }
    is_low_power = study.has_low_power(2)
    rows = [
        [claim, ("supported" if is_met else "not supported") + LOW_POWER_MARK * is_low_power, test]
        for claim, (is_met, test) in claims.items()
    ]
    report.add_table("The paper's claims.", ["claim", "verdict", "evidence"], rows, text_columns=3)
    if is_low_power:
        report.add_paragraph(LOW_POWER_NOTE.format(len(solved)))
    report.add_paragraph(
        "The two p-values have Holm's correction. Below, an unsolved run counts as what it spent, which is at most "
        f"{study.get_plan((UNTIL_SOLVED, PAPER)).budget:,} evaluations. Intervals are 95%, and sizes are the "
        "champions' means."
    )
    rows = []
    for arm, (evaluations, solved) in costs.items():
        mean = format_interval(statistics.compute_bounded_mean_interval(evaluations), ",.0f")
        sizes = [f"{study.get_column((UNTIL_SOLVED, arm), size).mean():.1f}" for size in ("hidden", "connections")]
        rows.append([arm, f"{solved.sum()}/{len(solved)}", mean, *sizes])
    caption = "Each arm's cost to solve, with a 95% interval, and its champions' mean size."
    report.add_table(caption, ["", "solved", "mean evaluations", "hidden neurons", "connections"], rows)


def _add_figures(report: ReportBuilder, study: Replication, task: RandomStartCartPole) -> None:
    best, mean = ({key[1]: study.load_curves(key, column) for key in CURVE_ARMS} for column in ("best", "mean"))
    report.add_paragraph(f"The median run's best fitness by generation, in steps out of {task.max_steps:,}:")
    generation_count = min(runs.shape[1] for runs in best.values())
    generations = [number for number in (1, 2, 5, 10, 20, CURVE_GENERATIONS) if number <= generation_count]
    rows = [[arm, *(f"{np.median(runs[:, number - 1]):,.0f}" for number in generations)] for arm, runs in best.items()]
    report.add_table("The median best fitness by generation.", ["generation", *map(str, generations)], rows)
    report.add_figure(
        "figure-3",
        "Figure 3: fitness by generation, in runs that go on after solving; medians with 95% confidence bands.",
        partial(draw_curves, {"best fitness (steps)": best, "mean fitness (steps)": mean}),
    )
    example_run = max(study.get_rows((UNTIL_SOLVED, PAPER)), key=lambda row: row["solved"])
    description = "to solve the task" if example_run["solved"] else "run"
    champion = load_champion(study.get_directory(example_run["seed"]), PAPER, example_run["seed"], UNTIL_SOLVED)
    trajectory = record_episode(champion, task.replace(max_steps=EPISODE_STEPS), study.request.seed)
    report.add_figure(
        "figure-4",
        f"Figure 4: the champion of seed {example_run['seed']}, the first {description}, from a random start.",
        partial(draw_states, make_cart_episode(task, trajectory)),
    )
