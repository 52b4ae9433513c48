"""The thesis's arms under each reading, and the measurements of their runs."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane.algorithms.sane import SANE
from bluesane.blueprints.size import RandomSizeBlueprint, SizeBlueprint
from bluesane.errors import make_unknown_name_error
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import Result
from bluesane.javasane.algorithm import JavaSANE
from bluesane.javasane.domains import PoleDomain
from bluesane.javasane.loading import make_domain
from bluesane.registry.components import TASKS
from bluesane.replications.replication import Replication
from bluesane.settings.validation import validate_value
from bluesane.storage.study_rows import Row
from bluesane.studies.arms import Arm, prefix_errors_with_arm
from bluesane.tasks.base import Task
from bluesane.tasks.cartpole.task import CartPole

GENERATIONS = 200
HIDDEN = 12
THESIS_RUNS = 10
LARGER_HIDDEN = 20  # midway between the thesis's final sizes of 13 and 28
MAX_HIDDEN = 200  # the thesis sets no limit; a team cannot outgrow the population
# The simulator's own limit. A run stops there, or a successful population would cost as much as all the rest.
MAX_STEPS = 1000

BASELINE, EXPERIMENT_1, EXPERIMENT_2 = ORIGINAL_ARMS = ("SANE", "experiment 1", "experiment 2")
EXPERIMENTS = (EXPERIMENT_1, EXPERIMENT_2)
LARGER, RANDOM = CONTROLS = (f"fixed {LARGER_HIDDEN}", "random")
# The thesis's two "pole lengths" for the task and for each experiment's new situation.
LENGTHS = {BASELINE: (0.07, 0.05), EXPERIMENT_1: (0.1, 0.04), EXPERIMENT_2: (0.06, 0.06)}


class Published(NamedTuple):
    minimum: float
    mean: float
    maximum: float
    hidden: str


FINAL_SIZES = (13, 28)  # the minimum and maximum, in experiment 2
PUBLISHED = {
    BASELINE: Published(23, 33.9, 57, "12"),
    EXPERIMENT_1: Published(40, 46.7, 67, "not given"),
    EXPERIMENT_2: Published(26, 38.5, 67, "{} to {}".format(*FINAL_SIZES)),
}
PUBLISHED_GAINS = {arm: 100 * (PUBLISHED[arm].mean / PUBLISHED[BASELINE].mean - 1) for arm in EXPERIMENTS}


class Reading(NamedTuple):
    """One interpretation of the details that the thesis leaves ambiguous."""

    engine: str  # "figure1" or "javasane"
    velocities: bool
    lengths: str  # "half", "full" or "stock"
    variant: str = ""  # one of VARIANTS, which modify AS_WRITTEN

    @property
    def name(self) -> str:
        return self.variant or f"{self.engine}-{'velocity' if self.velocities else 'blind'}-{self.lengths}"

    @property
    def thresholds(self) -> dict[str, float]:
        return dict.fromkeys(("grow_threshold", "shrink_threshold"), 10.0) if self.variant == "threshold-10" else {}

    @property
    def column(self) -> str:
        """The column of a run's row that the thesis is assumed to report."""
        return "fitness" if self.variant == "best-so-far" else "last_best"

    def make_task(self) -> CartPole:
        """Return the cart-pole with velocities, which a plan may hide."""
        task = TASKS["esp-java"].make().replace(max_steps=MAX_STEPS, **self.get_pole_settings(BASELINE))
        assert isinstance(task, CartPole)
        return task.replace(time_step=task.time_step / 2) if self.variant == "short-step" else task

    def get_pole_settings(self, arm: str) -> dict[str, Any]:
        """Return the task's settings for `BASELINE`, or those of the new situation for an experiment."""
        first, second = LENGTHS[arm]
        settings: dict[str, dict[str, Any]] = {
            "half": {"half_lengths": (first, second)},
            "full": {"half_lengths": (first / 2, second / 2)},
            # The simulator's start angle is 0.07 and its short pole 0.05: the first number may be that angle.
            "stock": {"half_lengths": (0.5, second), "start_angle": first},
        }
        return settings[self.lengths]


COMBINATIONS = [
    Reading(engine, velocities, lengths)
    for engine in ("figure1", "javasane")
    for lengths in ("half", "full", "stock")
    for velocities in (True, False)
]
AS_WRITTEN = Reading("figure1", True, "half")
# The programs that the thesis names, with their defaults: the simulator hides velocities unless told otherwise.
AS_SHIPPED = Reading("javasane", False, "half")
VARIANTS = {
    "threshold-10": "has both thresholds at 10, which was chosen to fit the thesis's final sizes",
    "short-step": "makes a step 0.01 s, as its table 1 says, where its simulator takes 0.02 s",
    "best-so-far": "reports a run's best network, which was chosen to fit a run whose fitness, it says, moved once",
}
READINGS = [*COMBINATIONS, *(AS_WRITTEN._replace(variant=name) for name in VARIANTS)]


def choose_readings(names: Sequence[str]) -> tuple[list[Reading], list[Reading]]:
    """Return the readings to run, and those that also get figures and sweeps. Empty `names` selects all."""
    main = [AS_WRITTEN, AS_SHIPPED]
    groups = {reading.name: ([reading], [reading]) for reading in READINGS} | {"combinations": (COMBINATIONS, main)}
    for name in names:
        if name not in groups:
            raise make_unknown_name_error("reading", name, groups)
    run, plotted = zip(*[groups[name] for name in names] or [(READINGS, main)], strict=True)
    return list(dict.fromkeys(itertools.chain(*run))), list(dict.fromkeys(itertools.chain(*plotted)))


THRESHOLDS = (0, 2, 5, math.inf)  # in steps; infinity turns a signal off
THRESHOLD_ARMS = {f"thresholds {grow:g} {shrink:g}": (grow, shrink) for grow in THRESHOLDS for shrink in THRESHOLDS}
del THRESHOLD_ARMS["thresholds inf inf"]  # which is SANE
FIXED_SIZE_ARMS = {f"fixed {size}": size for size in (3, 6, LARGER_HIDDEN, 40)}
# Other values of settings that the thesis does not give.
OTHER_BASELINES: dict[str, dict[str, Any]] = {
    "1,000 neurons and 100 teams, as in JavaSANE": {"neurons": 1000, "teams": 100},
    "a mutation rate of 0.02": {"mutation_rate": 0.02},
    "a force of only -10 or 10 N": {"least_force": 10},
}
UNSEEN_LENGTHS = (0.9, 1, 1.1)  # factors on each pole
UNSEEN_ANGLES = (-1, 0.5, 0.75, 1.25)  # factors on the start angle
UNSEEN_POSITIONS = (-0.5, 0, 0.5)  # meters

# Every setting is explicit, so that the package's defaults can change without changing the replication.
FIGURE_1 = SANE(
    hidden=HIDDEN,
    activation="logistic",
    bias=True,
    recurrent=False,
    credit="sum",
    neurons=200,
    teams=200,
    trials=1,
    initial_scale=1.0,
    mutation_rate=0.1,
    mutation_scale=0.3,
)

Case = tuple[Reading, str]  # a reading and an arm's label


class Experiments:
    """Runs the thesis's arms and reads their results. Each reading is one task of the study."""

    def __init__(self, study: Replication) -> None:
        self.study = study
        self.run_count = study.request.runs
        # If true, JavaSANE's episodes use its original arithmetic.
        self.exact = validate_value("exact", study.get_option("exact", False), bool)

    def run_original(self, readings: Sequence[Reading]) -> None:
        """Run only SANE and the two experiments."""
        self._run_stage(self._make_original_plans(readings), readings)

    def run_all(self, readings: Sequence[Reading], main: Sequence[Reading], further: Sequence[Reading]) -> None:
        """Also run the controls, the sweeps of `main`, and the other baselines if there are `further` readings."""
        plans = self._make_original_plans([*readings, *further])
        plans |= {(reading, LARGER): self._make_plan(reading, hidden=LARGER_HIDDEN) for reading in readings}
        if further:
            plans |= {(AS_WRITTEN, arm): self._make_plan(AS_WRITTEN, **OTHER_BASELINES[arm]) for arm in OTHER_BASELINES}
        sizes = FIXED_SIZE_ARMS.items()
        sweeps = {(reading, arm): self._make_plan(reading, hidden=size) for reading in main for arm, size in sizes}
        for reading, (arm, (grow, shrink)) in itertools.product(main, THRESHOLD_ARMS.items()):
            sweeps[reading, arm] = self._make_plan(reading, EXPERIMENT_1, grow_threshold=grow, shrink_threshold=shrink)
        # JavaSANE's runs cost more, so its sweeps get fewer runs.
        slow_cases = [case for case in sweeps if case not in plans and case[0].engine == "javasane"]
        slow_run_count = max(self.run_count // 4, min(self.run_count, THESIS_RUNS))
        self._run_stage(plans | sweeps, main, dict.fromkeys(slow_cases, slow_run_count))
        self._run_stage({(reading, RANDOM): self._make_random_plan(reading) for reading in readings})

    def get_plan(self, reading: Reading, arm: str = BASELINE) -> Plan:
        return self.study.get_plan((reading.name, arm))

    def get_values(self, reading: Reading, arm: str, column: str | None = None) -> FloatArray:
        """Return `column` for each run; by default, the fitness that `reading` reports."""
        values = self.study.get_column((reading.name, arm), column := column or reading.column)
        # JavaSANE's simulator scores a full episode one higher.
        max_steps = get_cart_pole(self.get_plan(reading)).max_steps
        return values.clip(max=max_steps) if column in ("fitness", "last_best") else values

    def get_mean(self, reading: Reading, arm: str, column: str | None = None) -> float:
        return float(self.get_values(reading, arm, column).mean())

    def load_hidden_sizes(self, reading: Reading) -> FloatArray:
        """Return the hidden sizes of experiment 2, as [run, generation]."""
        return self.study.load_curves((reading.name, EXPERIMENT_2), "hidden")

    def compute_signal_rate(self, reading: Reading, arm: str, signal: str) -> float:
        """Return the fraction of generations in which `signal`, "underfit" or "overfit", passed its threshold."""
        generation_count = self.get_values(reading, arm, "generations").sum()
        return float(self.get_values(reading, arm, signal).sum() / max(generation_count, 1))

    def _make_original_plans(self, readings: Sequence[Reading]) -> dict[Case, Plan]:
        plans = {}
        for reading in readings:
            plans[reading, BASELINE] = self._make_plan(reading)
            plans |= {(reading, arm): self._make_plan(reading, arm, **reading.thresholds) for arm in EXPERIMENTS}
        return plans

    def _make_random_plan(self, reading: Reading) -> Plan:
        """Return a control that resizes at random, as often as experiment 1 did and within the same limits."""
        (size,) = self.get_plan(reading, EXPERIMENT_1).blueprints
        assert isinstance(size, SizeBlueprint)
        grow, shrink = (self.compute_signal_rate(reading, EXPERIMENT_1, signal) for signal in ("underfit", "overfit"))
        limits: dict[str, Any] = {"min_hidden": size.min_hidden, "max_hidden": size.max_hidden}
        control = RandomSizeBlueprint(grow_rate=grow, shrink_rate=min(shrink, 1 - grow), **limits)
        return self.get_plan(reading).replace(blueprints=(control,))

    def _make_plan(self, reading: Reading, experiment: str | None = None, **settings: Any) -> Plan:
        """Build a plan. The user's settings apply before the cart-pole becomes a JavaSANE domain or a new situation."""
        is_java = reading.engine == "javasane"
        blueprints = (SizeBlueprint(max_hidden=MAX_HIDDEN, grow_threshold=0, shrink_threshold=0),) if experiment else ()
        algorithm = JavaSANE(hidden=HIDDEN) if is_java else FIGURE_1
        plan = Plan(task=reading.make_task(), algorithm=algorithm, blueprints=blueprints, generations=GENERATIONS)
        with prefix_errors_with_arm(reading.name, None):
            plan = self.study.apply_overrides(plan, settings)

        def adapt_task(cart: Task) -> Task:
            if is_java:
                return make_domain(cart, velocities=reading.velocities).replace(exact=self.exact)
            return cart if reading.velocities else cart.replace(velocities=False)

        if experiment:
            situation = adapt_task(plan.task.replace(**reading.get_pole_settings(experiment)))
            plan = plan.replace(blueprints=[plan.blueprints[0].replace(new_situation=situation)])
        return plan.replace(task=adapt_task(plan.task))

    def _run_stage(
        self, plans: Mapping[Case, Plan], plotted: Sequence[Reading] = (), fewer_runs: Mapping[Case, int] | None = None
    ) -> None:
        self.study.run_stage(
            {(reading.name, arm): plan for (reading, arm), plan in plans.items()},
            fewer_runs={(reading.name, arm): runs for (reading, arm), runs in (fewer_runs or {}).items()},
            histories=[(reading.name, EXPERIMENT_2) for reading in plotted],
            columns=_compute_columns,
            measure="last",
        )


def get_cart_pole(plan: Plan) -> CartPole:
    """Return the cart-pole on which the policy of `plan` is evaluated."""
    task = plan.task.cart if isinstance(plan.task, PoleDomain) else plan.task
    assert isinstance(task, CartPole)
    return task


def _compute_columns(arm: Arm, result: Result) -> Row:
    """Return the report's extra columns, computed from the history and the champion of `result`."""
    row: Row = {}
    for blueprint in arm.plan.blueprints:
        if isinstance(blueprint, SizeBlueprint):
            stress = np.array([generation["stress"] for generation in result.history])
            row["underfit"] = int(np.sum(stress < -blueprint.grow_threshold))
            row["overfit"] = int(np.sum(stress > blueprint.shrink_threshold))
    if arm.label in (*ORIGINAL_ARMS, LARGER):
        best, champions, sizes = (
            np.diff([entry[name] for entry in result.history]) for name in ("best", "fitness", "hidden")
        )
        events = {"last_best_changes": best, "fitness_changes": champions, "added": sizes > 0, "removed": sizes < 0}
        row |= {name: int(np.count_nonzero(changes)) for name, changes in events.items()}
        champion = result.policy.network
        cart = get_cart_pole(arm.plan)
        starts, tasks = _make_held_out_cases(cart)
        row["unseen_lengths"] = float(np.mean([task.measure(champion, 0, 1).fitness for task in tasks]))
        row["unseen_starts"] = float(cart.survival(champion, starts, threads=1).mean())
    return row


@cache
def _make_held_out_cases(cart: CartPole) -> tuple[FloatArray, list[CartPole]]:
    """Return held-out initial states, and tasks with pole lengths that neither `cart` nor a new situation has."""
    starts = np.array(
        [(x, 0, factor * cart.start_angle, 0, 0, 0) for factor in UNSEEN_ANGLES for x in UNSEEN_POSITIONS]
    )
    factors = [scale for scale in itertools.product(UNSEEN_LENGTHS, repeat=len(cart.half_lengths)) if set(scale) != {1}]
    tasks = [cart.replace(half_lengths=np.multiply(cart.half_lengths, scale)) for scale in factors]
    return starts[:, : cart.state_size], tasks
