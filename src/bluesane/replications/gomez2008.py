"""The pole-balancing benchmarks of Gomez, Schmidhuber and Miikkulainen (JMLR 9, 2008, tables 1 to 4)."""

from functools import partial
from typing import NamedTuple

from bluesane.algorithms.base import Algorithm
from bluesane.algorithms.cma.population import CMA
from bluesane.algorithms.cosyne import CoSyNE
from bluesane.algorithms.esp import ESP
from bluesane.algorithms.hierarchical import HierarchicalSANE
from bluesane.algorithms.neat.population import NEAT
from bluesane.evolution.plan import Plan
from bluesane.plots.charts import draw_intervals
from bluesane.registry.components import get_task
from bluesane.registry.presets import make_plan
from bluesane.replications.replication import Replication
from bluesane.replications.report import ReportBuilder
from bluesane.studies.design import ArmKey, ArmResults
from bluesane.studies.statistics import Interval, compute_bounded_mean_interval

TITLE = "Gomez, Schmidhuber and Miikkulainen (2008): evaluations to balance poles"
BUDGET = 500_000  # above every published mean that is repeated here
# A population that balances but never passes the damping task's tests would cost more than all else together.
DAMPING_BUDGET = 100_000
TASKS = {
    "single-pole": "one pole",
    "single-pole-no-velocity": "one, no velocity",
    "double-pole": "two poles",
    "double-pole-no-velocity": "two, no velocity",
    "double-pole-damping": "two, damping",
}
# Mean evaluations over 50 runs, in the order of TASKS.
PUBLISHED = {
    "random weight guessing": (199, 8557, 474_329, 415_209, 1_232_296),
    "SANE": (302, 1212, 12_600, 262_700, 451_612),
    "ESP": (289, 589, 3800, 7374, 26_342),
    "NEAT": (743, 1523, 3600, None, 6929),
    "CoSyNE": (98, 127, 954, 1249, 3416),
    "CMA-ES": (283, None, 895, 3521, 6061),
}
# Heidrich-Meisner and Igel (Journal of Algorithms 64, 2009): the lowest published means that we know of.
RECORDS = {"no bias": (91, 192, 585, 860, 1141), "with a bias": (167, 3599, 1090, 2978, 3432)}
ALGORITHMS = {"SANE": HierarchicalSANE, "ESP": ESP, "NEAT": NEAT, "CoSyNE": CoSyNE, "CMA-ES": CMA}
AS_PUBLISHED, DEFAULT = FORMS = ("published form", "our default")
FASTEST = "blue-cma"
BIASES = {"no bias": False, "with a bias": True}
LOGISTIC_SCALE = 2.0  # JavaSANE's initial weight scale; our defaults suit tanh, and are too small for logistic units


def get_budget(task: str) -> int:
    return min(BUDGET, DAMPING_BUDGET) if task.endswith("damping") else BUDGET


def make_published_algorithm(method: str, task: str) -> Algorithm:
    """Return `method` at the paper's sizes for `task`. All but CoSyNE's networks are logistic, with a bias."""
    two_poles = task.startswith("double")
    needs_memory = get_task(task).needs_memory
    if method == "CoSyNE":  # its one neuron must be able to push both ways, so it is tanh
        return CoSyNE(
            hidden=1,
            networks=30 if two_poles else 20,
            initial_scale=10,
            children=0.5,
            mutation_rate=0.3,
            mutation_scale=0.3,
            patience=None,
        )
    algorithm: Algorithm = CMA(hidden=5, step_size=LOGISTIC_SCALE)  # one logistic neuron could push only one way
    if method == "NEAT":  # as in Stanley and Miikkulainen (2002)
        is_large = two_poles and needs_memory
        algorithm = NEAT(
            steepness=4.9,
            networks=1000 if is_large else 150,
            species=None,
            threshold=4 if is_large else 3,
            distance=(1, 1, 3 if is_large else 0.4),
            node_rate=0.03,
            link_rate=0.3 if is_large else 0.05,
            redraw_rate=0.1,
            initial_scale=LOGISTIC_SCALE,
            mutation_scale=LOGISTIC_SCALE / 2,
        )
    elif method == "SANE":
        neurons, teams, hidden = (200, 100, 7) if two_poles else (100, 50, 5)
        # Twice as many evaluations as neurons in a generation: those beyond the teams go to random ones.
        algorithm = HierarchicalSANE(
            neurons=neurons,
            teams=teams,
            random_teams=2 * neurons - teams,
            hidden=hidden,
            mutation_rate=0.1,
            initial_scale=LOGISTIC_SCALE,
            mutation_scale=LOGISTIC_SCALE / 2,
        )
    elif method == "ESP":
        subpopulation_size = (100 if needs_memory else 40) if two_poles else 20
        algorithm = ESP(
            hidden=5,
            subpopulation=subpopulation_size,
            trials=10,
            stagnation=5 if needs_memory else 10,
            mutation_rate=0.4,
            initial_scale=LOGISTIC_SCALE,
        )
    return algorithm.replace(activation="logistic", bias=True)


def _make_plans(study: Replication) -> dict[ArmKey, Plan]:
    arms = {}
    for task in TASKS:
        plan = partial(make_plan, task, max_evaluations=get_budget(task))
        for method, default in ALGORITHMS.items():
            for form, algorithm in zip(FORMS, (make_published_algorithm(method, task), default()), strict=True):
                arms[task, f"{method}, {form}"] = study.apply_overrides(plan(algorithm))
        for form, bias in BIASES.items():
            arms[task, f"{FASTEST}, {form}"] = study.apply_overrides(plan(FASTEST), {"bias": bias})
    # The paper has no figure for it, and it would take longer than all the other arms together.
    del arms["double-pole-no-velocity", f"NEAT, {AS_PUBLISHED}"]
    return arms


class Cost(NamedTuple):
    """The mean evaluations to solve a task. An unsolved run counts as its budget, which makes it a lower bound."""

    mean: Interval
    solved_count: int
    run_count: int

    @classmethod
    def from_results(cls, results: ArmResults, plan: Plan) -> Cost:
        costs = results.values["evaluations"]
        if not (plan.generations or plan.max_total_steps or plan.max_seconds):  # these limits can stop a run early
            costs = results.get_costs_to_solve("evaluations").clip(max=plan.budget)
        return cls(compute_bounded_mean_interval(costs), int(results.solved.sum()), results.run_count)

    @property
    def is_lower_bound(self) -> bool:
        return self.solved_count < self.run_count

    def __str__(self) -> str:
        mean = f"{self.mean.estimate:,.0f}"
        return f"> {mean} ({self.solved_count}/{self.run_count})" if self.is_lower_bound else mean


def replicate(study: Replication) -> ReportBuilder:
    arms = _make_plans(study)
    study.run_stage(arms)
    costs = {key: Cost.from_results(study.get_arm_results(key), plan) for key, plan in arms.items()}
    request = study.request
    budget, *_, damping_budget = (arms[task, f"SANE, {DEFAULT}"].budget for task in TASKS)

    def format_measured_row(arm: str) -> list[str]:
        return [arm, *(str(costs.get((task, arm), "-")) for task in TASKS)]

    def format_published_row(name: str, means: tuple[int | None, ...]) -> list[str]:
        return [name, *(f"{mean:,}" if mean else "-" for mean in means)]

    report = ReportBuilder(TITLE, study.notes)
    report.add_paragraph(
        f"Mean evaluations to solve each task, over {request.runs} runs from seed {request.seed}; the paper has 50. A "
        f"run stops at {budget:,}, or at {damping_budget:,} on the damping task. If any is unsolved it counts as that, "
        "so the mean is a lower bound, and the share solved follows it. Evaluations are counted to the solving "
        "network, or to the end of its generation where a test of the champion decides."
    )
    report.add_paragraph(
        "The *published form* has the paper's sizes, NEAT's settings of 2002, and 5 hidden neurons for CMA-ES. It is "
        f"logistic with a bias, and its first weights have a standard deviation of {LOGISTIC_SCALE:g}; but CoSyNE's "
        "one neuron is tanh with no bias. *Our default* is tanh with no bias, at this package's sizes. Both are "
        "recurrent when velocities are hidden. SANE is the two-level kind, and CMA-ES has no blueprints. Published "
        "simulators differ in their input scaling, which the paper does not give."
    )
    rows = []
    for method, means in PUBLISHED.items():
        rows.append(format_published_row(f"{method}, paper", means))
        rows += [format_measured_row(f"{method}, {form}") for form in FORMS if method in ALGORITHMS]
    report.add_table(
        f"Mean evaluations to solve: published, and over {request.runs} runs.", ["", *TASKS.values()], rows
    )
    _add_comparison(report, costs)
    if study.has_low_power(1):
        report.add_paragraph(f"With {request.runs} runs an arm, power is low: other seeds may give other ratios.")
    published = {f"{method}, {form}": PUBLISHED[method] for method in ALGORITHMS for form in FORMS}
    for label, means in (published | {f"{FASTEST}, {form}": means for form, means in RECORDS.items()}).items():
        for task, mean in zip(TASKS, means, strict=True):
            report.add_arm_values((task, label), published_mean=mean)
    report.add_heading("Against the records")
    report.add_paragraph(
        "The lowest published means that we know of are later: CMA-NeuroES, by Heidrich-Meisner and Igel (2009), each "
        "the best of a grid of settings. A bias makes these tasks harder, so each form is set beside its like. Their "
        "count on the damping task may leave out the test of 625 starts, as ours does."
    )
    rows = []
    for form, means in RECORDS.items():
        rows += [format_published_row(f"CMA-NeuroES, {form}", means), format_measured_row(f"{FASTEST}, {form}")]
    report.add_table("The lowest published mean evaluations to solve, beside ours.", ["", *TASKS.values()], rows)
    return report


def _add_comparison(report: ReportBuilder, costs: dict[ArmKey, Cost]) -> None:
    cells = {
        (method, task): mean
        for method in ALGORITHMS
        for task, mean in zip(TASKS, PUBLISHED[method], strict=True)
        if mean
    }
    by_form = {form: [costs[task, f"{method}, {form}"] for method, task in cells] for form in FORMS}
    rows = []
    for form, form_costs in by_form.items():
        pairs = zip(form_costs, cells.values(), strict=True)
        ratios = [(cost.mean.estimate / mean, cost.is_lower_bound) for cost, mean in pairs]
        slower = sum(ratio > 2 for ratio, _ in ratios)
        complete = [ratio for ratio, is_bound in ratios if not is_bound]
        faster, near = sum(ratio < 0.5 for ratio in complete), sum(0.5 <= ratio <= 2 for ratio in complete)
        rows.append([form, *map(str, (faster, near, slower, len(form_costs) - faster - near - slower))])
    report.add_paragraph(f"Our means against the {len(cells)} published ones. Unsolved runs can leave a case open.")
    caption = "The number of our means at each ratio to the published one."
    report.add_table(caption, ["", "under half", "within a factor of 2", "over twice", "open"], rows)
    series = {form: [cost.mean for cost in form_costs] for form, form_costs in by_form.items()}
    unsolved = {form: [cost.is_lower_bound for cost in form_costs] for form, form_costs in by_form.items()}
    names = [f"{method}: {TASKS[task]}" for method, task in cells]
    marks = {"paper": list(cells.values())}
    draw = partial(draw_intervals, names, series, "mean evaluations", marks, log=True, lower_bounds=unsolved)
    caption = "Mean evaluations to solve, with 95% intervals. An unsolved run counts as its budget."
    report.add_figure("evaluations", caption, draw)
