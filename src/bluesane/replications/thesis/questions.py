"""The open questions of section VIII.4 of Lowell's thesis, each answered by an experiment on the cart-poles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.algorithms.base import Algorithm, Population
from bluesane.algorithms.flat import FlatPopulation
from bluesane.blueprints.base import Regulator, Trial
from bluesane.blueprints.size import SizeBlueprint, SizeRegulator
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import Result
from bluesane.networks.form import Form
from bluesane.plots.charts import draw_intervals
from bluesane.registry.presets import make_plan
from bluesane.replications.replication import Replication
from bluesane.replications.report import ReportBuilder, format_interval, format_p_value
from bluesane.reporting import LOW_POWER_MARK
from bluesane.storage.study_rows import Row
from bluesane.studies import statistics
from bluesane.studies.arms import Arm
from bluesane.tasks.base import Task

TITLE = "Lowell's open questions: which blueprints help, and what else can they regulate?"
BUDGET = 30_000
SINGLE, DOUBLE, BLIND = "single-pole", "double-pole", "double-pole-no-velocity"
FIXED_SIZES = (1, 2, 3, 5, 10, 40)
START_SIZES = (1, 5, 40)
GUESS_COUNT, GUESS_SCALE = 50, 4.0  # networks in a generation, and the standard deviation of their weights
BEST_FIXED = "the best fixed size"
PUBLISHED = "bluesane, as published"


@dataclass(frozen=True, kw_only=True)
class MeanSizeBlueprint(SizeBlueprint, self_contained=True):
    """The thesis's blueprint with another test of underfitting: a fall in the mean fitness, which is less noisy."""

    def start(self, task: Task, population: Population) -> Regulator:
        return MeanSizeRegulator(self, task, population)


class MeanSizeRegulator(SizeRegulator):
    def _get_training_fitness(self, trial: Trial) -> float:
        return trial.mean


@dataclass(frozen=True, kw_only=True)
class RandomGuessing(Algorithm, self_contained=True):
    """The control for any search: independent random networks."""

    def populate(self, form: Form, rng: np.random.Generator) -> Population:
        return Guesses(form, self.hidden, rng)


class Guesses(FlatPopulation):
    size = GUESS_COUNT

    def begin(self) -> None:
        pass

    def sample(self) -> FloatArray:
        return self.rng.normal(0, GUESS_SCALE, (GUESS_COUNT, self.dimension))

    def update(self, vectors: FloatArray, fitness: FloatArray) -> None:
        pass


@dataclass(frozen=True)
class Question:
    """`arms` maps a label to an algorithm, its settings and its blueprints. They are tested against `baseline`."""

    name: str
    text: str
    tasks: tuple[str, ...]
    baseline: str
    arms: Mapping[str, tuple[Algorithm | str, Mapping[str, Any], list[Any] | None]]


FIXED_ARMS = {f"sane, fixed at {size}": ("sane", {"hidden": size}, None) for size in FIXED_SIZES}
SANE = "sane, fixed at 5"
QUESTIONS = [
    Question("sizes", "How much does SANE depend on its size?", (DOUBLE, BLIND), SANE, FIXED_ARMS),
    Question(
        "stress",
        "Do other thresholds, tests of fit or behaviours do better than the published stress?",
        (DOUBLE, BLIND),
        PUBLISHED,
        {
            PUBLISHED: ("bluesane", {}, None),
            "thresholds of 100 steps": ("bluesane", {"grow_threshold": 100, "shrink_threshold": 100}, None),
            "a fall in the mean fitness": ("sane", {}, [MeanSizeBlueprint()]),
            "stagnation (growth)": ("sane+growth", {}, None),
            "redundancy": ("sane+redundancy", {"hidden": 5}, None),
            SANE: FIXED_ARMS[SANE],
        },
    ),
    Question(
        "starts",
        "Can a blueprint replace the choice of a size?",
        (DOUBLE, BLIND),
        BEST_FIXED,
        {f"redundancy, from {size}": ("sane+redundancy", {"hidden": size}, None) for size in START_SIZES},
    ),
    Question(
        "eusane",
        "Is EuSANE several times faster than SANE, and does a blueprint help it?",
        (DOUBLE, BLIND),
        SANE,
        {
            SANE: FIXED_ARMS[SANE],
            "sane with eusane's sizes": ("sane", {"neurons": 60, "teams": 30, "mutation_rate": 0.4}, None),
            "eusane": ("eusane", {}, None),
            "blue-eusane": ("blue-eusane", {}, None),
        },
    ),
    Question(
        "eant",
        "Does a search over complete structures beat the best size of SANE?",
        (DOUBLE, BLIND),
        BEST_FIXED,
        {"neat": ("neat", {}, None), "eant": ("eant", {}, None)},
    ),
    Question(
        "no-evolution",
        "Can blueprints build a controller with no genetic algorithm?",
        (SINGLE, DOUBLE),
        "blueprint-only",
        {
            "blueprint-only": ("blueprint-only", {}, None),
            "the same at a fixed size": ("blueprint-only", {}, []),
            "a plain hill climber": ("blueprint-only", {"adaptation": 1, "algorithm.patience": BUDGET}, []),
            "random guessing": (RandomGuessing(hidden=1), {}, None),
            SANE: FIXED_ARMS[SANE],
        },
    ),
]


def replicate(study: Replication) -> ReportBuilder:
    plans: dict[tuple[str, str], Plan] = {}
    for question in QUESTIONS:
        for task in question.tasks:
            for label, (algorithm, settings, blueprints) in question.arms.items():
                plan = make_plan(task, algorithm, blueprints=blueprints, max_evaluations=BUDGET)
                plans[task, label] = study.apply_overrides(plan, settings)
    study.run_stage(plans, columns=_count_falls)
    report = ReportBuilder(TITLE, study.notes)
    report.add_paragraph(
        f"Each arm has {study.request.runs} runs, from seed {study.request.seed}. An unsolved run counts as what it "
        "spent, so a mean marked > is a lower bound. Intervals are 95%. Each question's arms are tested against its "
        "baseline by the log-rank test on evaluations, with Holm's correction. The best fixed size is chosen on these "
        "same runs, which favors it."
    )
    for question in QUESTIONS:
        _add_question(report, study, question)
        if question.name == "stress":
            _add_diagnosis(report, study)
    return report


def _count_falls(arm: Arm, result: Result) -> Row:
    """Count the generations whose best fitness fell, and those of them whose mean fitness rose."""
    best_changes, mean_changes = (np.diff(result.history.column(name)) for name in ("best", "mean"))
    falls = best_changes < 0
    return {"falls": int(falls.sum()), "falls_with_rising_mean": int((falls & (mean_changes > 0)).sum())}


def _get_costs(study: Replication, task: str, label: str) -> tuple[FloatArray, Any]:
    if label == BEST_FIXED:
        label = _find_best_fixed(study, task)
    results = study.get_arm_results((task, label))
    return results.values["evaluations"], results.solved


def _find_best_fixed(study: Replication, task: str) -> str:
    return min(FIXED_ARMS, key=lambda label: float(_get_costs(study, task, label)[0].mean()))


def _add_question(report: ReportBuilder, study: Replication, question: Question) -> None:
    labels = list(dict.fromkeys([question.baseline, *question.arms]))
    costs = {(task, label): _get_costs(study, task, label) for task in question.tasks for label in labels}
    tests = {
        (task, label): statistics.run_log_rank_test(*costs[task, label], *costs[task, question.baseline])
        for task, label in costs
        if label != question.baseline
    }
    p_values = dict(zip(tests, statistics.adjust_holm([test.p for test in tests.values()]), strict=True))
    verdicts = {
        key: ("better" if test.z > 0 else "worse") if p_values[key] < statistics.ALPHA else "no difference shown"
        for key, test in tests.items()
    }
    means = {key: statistics.compute_bounded_mean_interval(evaluations) for key, (evaluations, _) in costs.items()}
    for key, p in p_values.items():  # an arm may be tested in several questions
        report.add_arm_values(study.resolve_key(key), **{f"replication_p_{question.name}": float(p)})
    report.add_heading(question.text)
    report.add_paragraph(" ".join(_describe_verdicts(question, task, labels[1:], verdicts) for task in question.tasks))
    power_mark = LOW_POWER_MARK * study.has_low_power(len(tests))
    if power_mark:
        report.add_paragraph(f"With {study.request.runs} runs an arm, the power of these {len(tests)} tests is low.")
    rows = []
    for (task, label), (_, solved) in costs.items():
        arm = _find_best_fixed(study, task) if label == BEST_FIXED else label
        rows.append(
            [
                task,
                f"{label}: {arm}" if label == BEST_FIXED else label,
                verdicts.get((task, label), "baseline"),
                f"{solved.sum()}/{len(solved)}",
                "> " * (not solved.all()) + format_interval(means[task, label], ",.0f"),
                f"{study.get_column((task, arm), 'hidden').mean():.1f}",
                format_p_value(p_values[task, label]) if (task, label) in tests else "",
            ]
        )
    header = ["task", "arm", "verdict", "solved", "mean evaluations", "hidden", "p"]
    report.add_table(question.text + power_mark, header, rows, text_columns=3)
    series = {task: [means[task, label] for label in labels] for task in question.tasks}
    bounds = {task: [not costs[task, label][1].all() for label in labels] for task in question.tasks}
    draw = partial(draw_intervals, labels, series, "mean evaluations to solve", {}, log=True, lower_bounds=bounds)
    report.add_figure(question.name, question.text, draw)


def _describe_verdicts(
    question: Question, task: str, labels: Sequence[str], verdicts: Mapping[tuple[str, str], str]
) -> str:
    groups = {
        verdict: "; ".join(label for label in labels if verdicts[task, label] == verdict) or "none"
        for verdict in ("better", "worse")
    }
    return f"On `{task}`, better than {question.baseline}: {groups['better']}. Worse: {groups['worse']}."


def _add_diagnosis(report: ReportBuilder, study: Replication) -> None:
    falls, noise_falls, generations = (
        study.get_column((BLIND, SANE), column) for column in ("falls", "falls_with_rising_mean", "generations")
    )
    sizes = study.get_column((BLIND, PUBLISHED), "last_hidden")
    report.add_paragraph(
        f"The published rule reads a fall in the best fitness as underfitting. On `{BLIND}`, at a fixed size, the best "
        f"fitness falls in {falls.sum() / max((generations - 1).sum(), 1):.0%} of generations, and in "
        f"{noise_falls.sum() / max(falls.sum(), 1):.0%} of those the mean fitness rises. Under the published rule, the "
        f"layer ends at a median of {np.median(sizes):.0f} neurons, and at most {sizes.max():.0f}."
    )
