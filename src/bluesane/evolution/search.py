"""What a run searches with: a population, its blueprints' regulators, and the normalization of observations."""

from bluesane._util.checkpointable import State
from bluesane.blueprints.base import Trial
from bluesane.blueprints.starts import create_start_regulators
from bluesane.evaluation.evaluator import TaskEvaluator, resolve_episode_count
from bluesane.evolution.initialization import convert_to_population_form, create_population
from bluesane.evolution.normalization import ObservationNormalizer
from bluesane.evolution.plan import Plan
from bluesane.evolution.unlisted_state import UnlistedState
from bluesane.networks.batch import Networks
from bluesane.tasks.base import Task
from bluesane.tasks.episodic import make_episode_seeds

CALIBRATION_EPISODES = 3  # that show the scale of the observations, before the first generation
CALIBRATION_STEPS = 5  # too few for an unstable plant to diverge


class Search:
    """The next generation runs `episodes` of the `training_task` for each network.

    Without `allows_direct`, networks have no direct links.
    """

    def __init__(self, plan: Plan, seed: int, task: Task, *, allows_direct: bool = True) -> None:
        self.allows_direct = allows_direct
        self.population = create_population(plan, seed, allow_direct=allows_direct)
        self.regulators = [blueprint.start(plan.task, self.population) for blueprint in plan.blueprints]
        self.regulators += create_start_regulators(plan.task, self.population)
        self.normalizer = ObservationNormalizer(
            plan.task,
            always_centers=self.population.needs_centered_inputs,
            allows_bias=plan.algorithm.bias is not False,
        )
        self._update_training_task(task)
        self.unlisted_states = [UnlistedState(component) for component in (self.population, *self.regulators)]

    @property
    def max_evaluations(self) -> int:
        """The maximum cost of the next generation, with its blueprints' probes."""
        cost = self.population.size * self.episodes
        for regulator in self.regulators:
            cost += regulator.max_probes(self.training_task)
        return cost

    def initialize(self, task: Task, start: Networks | None, seed: int, evaluator: TaskEvaluator) -> None:
        """Calibrate the normalizer, and initialize the population around `start`, if there is one."""
        if self.normalizer.is_active:
            network = self.population.ask()[0] if start is None else start
            with evaluator.bypass_cluster():  # which would be sent another copy of the task
                self._calibrate(task, network, seed, evaluator, is_trained=start is not None)
            if sparse_count := self.normalizer.count_sparse_inputs():
                self.population.adapt_to_sparse_inputs(sparse_count)
        if start is not None:
            self.population.start_from(convert_to_population_form(self.population, self.normalizer.unfold(task, start)))
            for regulator in self.regulators:
                regulator.start_given()
            self._update_training_task(task)

    def score_generation(self, seed: int, evaluator: TaskEvaluator) -> Trial:
        return Trial(
            self.training_task,
            self.population.ask(),
            seed,
            evaluator.threads,
            scorer=evaluator,
            express=self.normalizer.fold,
            episodes=self.episodes,
        )

    def breed(self, trial: Trial) -> None:
        """Tell the population the generation's fitness, as the regulators reshape it."""
        fitness = trial.fitness
        for regulator in self.regulators:
            fitness = regulator.reshape(trial, fitness)
        self.population.tell(fitness)

    def apply_blueprints(self, trial: Trial, task: Task, *, is_last: bool) -> dict[str, float]:
        """Let the regulators respond to a generation that has bred, and return columns for the history."""
        columns = self.population.record()
        all_failed = trial.scores.fitness.item(trial.best_index) != trial.best
        for regulator in self.regulators:
            if not (is_last or all_failed):
                regulator.respond(trial)
            columns |= regulator.record()
        self.normalizer.update(trial.scores)
        self._update_training_task(task)
        if self.training_task is not trial.task:
            self.population.task_changed()
            for regulator in self.regulators:
                regulator.task_changed()
        elif all_failed or trial.task.relative:  # the next generation's scores do not compare with these
            self.population.task_changed()
        return columns

    def state(self) -> State:
        unlisted = [unlisted_state.state() for unlisted_state in self.unlisted_states]
        return ({"unlisted": unlisted} if any(unlisted) else {}) | {
            "allows_direct": self.allows_direct,
            "population": self.population.state(),
            "regulators": [regulator.state() for regulator in self.regulators],
            "standardiser": self.normalizer.state(),
        }

    def restore(self, state: State, task: Task) -> None:
        self.population.restore(state["population"])
        for regulator, saved in zip(self.regulators, state["regulators"], strict=True):
            regulator.restore(saved)
        self.normalizer.restore(state["standardiser"])
        for unlisted_state, saved in zip(self.unlisted_states, state.get("unlisted", ()), strict=False):
            unlisted_state.restore(saved)
        self._update_training_task(task)

    def _calibrate(
        self, task: Task, network: Networks, seed: int, evaluator: TaskEvaluator, *, is_trained: bool
    ) -> None:
        task = task._make_calibration_task(None if is_trained else CALIBRATION_STEPS)
        if task.relative:  # it cannot score one network
            scores = evaluator.score(task, Networks.joined([network] * self.population.size), seed, is_test=True)
        else:
            scores = evaluator.run_test(
                task, network, make_episode_seeds(seed, CALIBRATION_EPISODES if task.noisy else 1)
            )
        self.normalizer.calibrate(task, network.form, scores, is_trained=is_trained)

    def _update_training_task(self, task: Task) -> None:
        for regulator in self.regulators:
            task = regulator.task(task)
        self.training_task = task
        episodes = task.episodes
        for regulator in self.regulators:
            episodes = regulator.episodes(episodes)
        self.episodes = resolve_episode_count(task, episodes)
