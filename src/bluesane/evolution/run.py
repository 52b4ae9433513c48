"""The generation loop: seeds, termination and history."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np

from bluesane._util.checkpointable import State
from bluesane._util.fitness import compute_mean_and_error
from bluesane._util.limits import MAX_SEED
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import Regulator, Trial
from bluesane.errors import BluesaneError, BudgetExhaustedError
from bluesane.evaluation.budget import Budget
from bluesane.evaluation.evaluator import TaskEvaluator
from bluesane.evolution.champion import ChampionSelector
from bluesane.evolution.initialization import detect_ignored_direct_links
from bluesane.evolution.plan import Plan
from bluesane.evolution.racing import Candidate
from bluesane.evolution.result import Generation, History, Result
from bluesane.evolution.search import Search
from bluesane.evolution.task_checks import check_first_generation
from bluesane.networks.batch import Networks
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, get_episode_cost, get_validation_task, has_own_judge, validate_threads
from bluesane.tasks.episodic import SimulatedTask
from bluesane.tasks.scaling import convert_policy

FINAL_TEST_FRACTION = 0.06  # the most of a limit on steps or seconds that is reserved for a champion's final test


class Run:
    """A run that you advance yourself. Iterating over it yields each generation's row of the history.

    Args:
        plan: What to run, from `make_plan`.
        seed: Determines all the run's randomness. By default a random one.
        threads: The number of cores for a batch of episodes; by default all.
        scheduler: The address of a Dask scheduler, whose workers then run every episode.

    Example:
        >>> run = bs.Run(bs.make_plan("thesis", "esp"), seed=1)
        >>> for row in run:
        ...     if row["generation"] == 3:
        ...         break
        >>> run.result().generations
        3
    """

    def __init__(
        self, plan: Plan, seed: int | None = None, threads: int | None = None, *, scheduler: str | None = None
    ) -> None:
        if not isinstance(plan, Plan):
            raise BluesaneError(f"plan must be a Plan, as in Run(make_plan(task, algorithm)), got {plan!r}")
        self.plan = plan
        seed = int.from_bytes(os.urandom(4)) >> 1 if seed is None else seed
        self.seed: int = validate_value("seed", seed, int, 0, MAX_SEED)
        self.threads = validate_threads(threads)
        self.scheduler = validate_value("scheduler", scheduler, str | None)
        self.evaluator = TaskEvaluator(self.threads)
        self.budget = self.evaluator.budget
        self.selector = ChampionSelector(get_validation_task(plan.task), self.seed, self.evaluator)
        self.history = History()
        self.seconds = 0.0
        # The outcome if the run stops here. It is kept apart, so that a resumed run equals an uninterrupted one.
        self._outcome: State | None = None
        self._in_progress: Networks | Trial | None = None  # a generation, before and after it is scored
        self.last_trial: Trial | None = None  # its scores identify the task in a checkpoint
        self.search = self._create_search(allows_direct=True)
        plan.task.policy_maps(self.population.form)  # some mistakes show only here
        if (cost := self._count_max_evaluations()) > plan.budget:
            raise BluesaneError(f"one generation takes {cost:,} evaluations, but max_evaluations is {plan.budget:,}")

    @property
    def population(self) -> Population:
        """The algorithm's current population."""
        return self.search.population

    @property
    def regulators(self) -> list[Regulator]:
        """The mutable half of each blueprint."""
        return self.search.regulators

    @property
    def champion(self) -> Networks | None:
        """The best network so far."""
        return self.selector.network

    @property
    def fitness(self) -> float:
        """The champion's fitness."""
        return self.selector.champion.fitness if self.selector.champion else -math.inf

    @property
    def solved(self) -> bool:
        """Whether the champion solves the task."""
        return self.selector.solved

    @property
    def evaluations(self) -> int:
        """The number of episodes or calls so far that could influence the run."""
        return self.budget.evaluations

    @property
    def steps(self) -> int:
        """The number of simulator steps in `evaluations`."""
        return self.budget.steps

    @property
    def test_evaluations(self) -> int:
        """The number of episodes or calls so far that tested a champion or the task."""
        return self.budget.test_evaluations

    @property
    def test_steps(self) -> int:
        """The number of simulator steps in `test_evaluations`."""
        return self.budget.test_steps

    @property
    def out_of_evaluations(self) -> bool:
        """Whether another generation might exceed the limit on evaluations."""
        return self.budget.evaluations + self._count_max_evaluations() > self.plan.budget

    @property
    def finished(self) -> bool:
        """Whether it is solved, or at a limit. A generation that might exceed `max_evaluations` is not started."""
        return (
            (self.solved and self.plan.stop_when_solved)
            or len(self.history) >= (self.plan.generations or math.inf)
            or self.out_of_evaluations
            or self._is_finalized
        )

    def __iter__(self) -> Iterator[Generation]:
        deadline = time.perf_counter() - self.seconds + (self.plan.max_seconds or math.inf)
        self.budget.set_limits(self.plan.step_limit or math.inf, deadline)
        with self.evaluator.use_cluster(self.scheduler):
            while not self.finished:
                if self.budget.is_unlimited:
                    yield self._advance()
                elif self._is_far_from_limits():
                    with self.budget.suspend_limits():
                        row = self._advance()
                    yield row
                elif (limited_row := self._advance_within_limits()) is not None:
                    yield limited_row
            if not self._is_finalized:
                self._finalize(self._get_totals(), self.search.state)

    def result(self, *, interrupted: bool = False) -> Result:
        """Return the outcome so far. `interrupted` marks it as that of a run which was stopped."""
        totals = self._outcome["tally"] if self._outcome else self._get_totals()
        if totals["champion"] is None:
            raise BluesaneError("the run has not finished a generation yet")
        champion = Candidate.from_state(totals["champion"])
        error = compute_mean_and_error(champion.held_out)[1]
        return Result(
            solved=champion.solved,
            generations=len(self.history),
            fitness=champion.fitness,
            hidden=champion.network.hidden,
            seed=self.seed,
            interrupted=interrupted,
            policy=self.plan.task.policy(champion.network),
            history=History(self.history),
            fitness_error=error if error < math.inf else None,
            fitness_episodes=len(champion.held_out) if totals["found_noisy"] or self.selector.uses_held_out else None,
            **{name: totals[name] for name in (*Budget.saved, "seconds", "evaluations_to_solve")},
        )

    def recover_partial_result(self, error: BaseException) -> None:
        """After `error` has stopped a generation, keep the best of a first one, and test a noisy champion briefly."""
        if isinstance(error, BluesaneError) and not self.history:
            self.selector.discard_champion()  # the task was rejected, so its scores mean nothing
            return
        self._submit_partial_generation(at_limit=False)
        if isinstance(error, KeyboardInterrupt) and self.scheduler is None:
            self.selector.finalize_after_interrupt()

    def state(self) -> State:
        """Return all that is needed to resume, apart from the plan and the seed. Take it between generations."""
        return self._get_totals() | self.search.state() | {"ending": self._outcome, "history": list(self.history)}

    def restore(self, state: State) -> None:
        """Resume from a `state` of a run with the same plan and seed."""
        if state["ending"] is not None:  # restored only to validate it
            validate_value("limits", state["ending"]["limits"], list)
            self._restore_totals(state["ending"]["tally"])
        self._restore_totals(state)
        self._restore_search(state)
        if names := sorted(name for unlisted in self.search.unlisted_states for name in unlisted.lost_names):
            raise BluesaneError(
                f"the run cannot resume exactly, since {', '.join(names)} changed and could not be saved; "
                "keep that state as plain data in `saved`, or rebuild it in `restore`"
            )
        self.history = History(state["history"])
        self._outcome = state["ending"]

    def _create_search(self, *, allows_direct: bool) -> Search:
        return Search(self.plan, self.seed, self._target_task, allows_direct=allows_direct)

    def _restore_search(self, state: State) -> None:
        self.search = self._create_search(allows_direct=validate_value("allows_direct", state["allows_direct"], bool))
        self.search.restore(state, self._target_task)

    @property
    def _target_task(self) -> Task:
        """The plan's task, or its copy once that has been found noisy."""
        return self.selector.task if self.selector.original_task is self.plan.task else self.plan.task

    def _get_totals(self) -> State:
        """Return what the run has spent and found: all of its state except the search."""
        return self.budget.state() | self.selector.state() | {"seconds": self.seconds}

    def _restore_totals(self, state: State) -> None:
        self.budget.restore(state)
        self.selector.restore(state)
        self.seconds = validate_value("seconds", state["seconds"], float, 0)

    def _count_max_evaluations(self) -> int:
        """Return the maximum cost of the next generation."""
        search = self.search
        cost = search.max_evaluations + self.selector.count_max_evaluations(search.training_task, search.population)
        return cost + (self.selector.task.episodes if self.plan.start and not self.history else 0)

    def _advance(self) -> Generation:
        start_time = time.perf_counter()
        self._outcome = None
        try:
            return self._evolve_generation()
        finally:
            self.seconds += time.perf_counter() - start_time

    def _evolve_generation(self) -> Generation:
        generation = len(self.history) + 1
        # Distinct for each run and generation, from the population's stream, and from the tests' odd seeds.
        seed = (generation << 64 | self.seed) << 1
        if generation == 1:
            self._initialize(seed)
        population = self.search.population
        self._in_progress = population.ask()
        self._in_progress = trial = self.search.score_generation(seed, self.evaluator)
        if generation == 1:
            check_first_generation(self.plan, trial, self.selector.task)
        self.search.breed(trial)
        self.selector.update_champion(trial, population, generation)
        is_last = self.selector.solved and self.plan.stop_when_solved
        columns = self.search.apply_blueprints(trial, self._target_task, is_last=is_last)
        self._in_progress = None
        fitness = trial.scores.fitness
        row = {
            "generation": generation,
            "evaluations": self.budget.evaluations,
            "steps": self.budget.steps,
            "test_steps": self.budget.test_steps,
            "fitness": self.fitness,
            "best": fitness.item(trial.best_index),
            "mean": trial.mean if fitness is trial.fitness else -math.inf,
            "hidden": trial.networks.hidden,
            **columns,
        }
        self.history.append(row)
        self.last_trial = trial
        return row

    def _initialize(self, seed: int) -> None:
        """Do the work before the first generation that calls the task."""
        task = self.plan.task
        if task.traits.reset_state is not None:
            task.traits.reset_state()
        if detect_ignored_direct_links(task, self.population, self.evaluator):
            self.search = self._create_search(allows_direct=False)
        start = None if self.plan.start is None else convert_policy(task, self.plan.start)
        if start is not None:
            self.selector.submit_start(start, seed)
        self.search.initialize(task, start, seed | 1, self.evaluator)

    def _is_far_from_limits(self) -> bool:
        """Return whether the next generation cannot reach a limit, so that it needs no copy of the state."""
        if not (self.history and self._max_episode_steps):
            return False
        evaluations = self._count_max_evaluations() + self.selector.count_max_test_evaluations()
        return self.budget.can_afford(evaluations * self._max_episode_steps, self.seconds)

    @cached_property
    def _max_episode_steps(self) -> int | None:
        """A bound on every episode of the run, if all run in the kernel and its tests are the selector's own."""
        task = self.plan.task
        has_default_blueprints = all(
            blueprint.self_contained and blueprint == type(blueprint)() for blueprint in self.plan.blueprints
        )
        is_bounded = isinstance(task, SimulatedTask) and has_default_blueprints and not has_own_judge(task)
        return task.traits.max_episode_steps if is_bounded else None

    def _advance_within_limits(self) -> Generation | None:
        """A limit on steps or seconds can fall inside a generation. Then the run is finalized, and this is None."""
        totals = self._get_totals()
        search_state = self.search.state()
        try:
            with self._reserve_final_test():
                return self._advance()
        except BudgetExhaustedError:
            self._submit_partial_generation(at_limit=True)
            if self.champion is None:
                limits = f"max_total_steps={self.plan.step_limit}, max_seconds={self.plan.max_seconds}"
                raise BluesaneError(f"the limits are too small for one network's episodes, got {limits}") from None
        self._finalize(totals, lambda: search_state)
        self._restore_search(search_state)
        return None

    def _reserve_final_test(self) -> AbstractContextManager[None]:
        """Withhold what a champion's final test needs, since that must fit within the limits too."""
        selector = self.selector
        max_steps = self.plan.step_limit or 0
        max_seconds = self.plan.max_seconds or 0
        episode_cost = get_episode_cost(selector.task)
        if selector.uses_held_out and selector.champion:
            fraction = 2 * selector.task.test_episodes * episode_cost / max(self.evaluations, 1)  # of what is spent
            steps = int(min(FINAL_TEST_FRACTION * max_steps, fraction * self.steps))
            seconds = min(FINAL_TEST_FRACTION * max_seconds, fraction * self.seconds)
            return self.budget.reserve(steps=steps, seconds=seconds)
        if self.history or selector.can_report_scores(self.search.training_task):
            return self.budget.reserve()
        # The best network of the first generation must be scored once more.
        episode_steps = (selector.task.traits.max_episode_steps or 0) * episode_cost
        return self.budget.reserve(steps=min(episode_steps, max_steps / 2), seconds=FINAL_TEST_FRACTION * max_seconds)

    def _submit_partial_generation(self, *, at_limit: bool) -> None:
        generation, self._in_progress = self._in_progress, None
        networks = generation.networks if isinstance(generation, Trial) else generation
        scores = generation.scores if isinstance(generation, Trial) else self.evaluator.partial_scores
        if networks is not None and scores is not None and not np.isnan(scores.fitness).all():
            task = self.search.training_task
            self.selector.submit_partial_generation(
                networks, scores, task, self.search.normalizer.fold, at_limit=at_limit
            )

    @property
    def _is_finalized(self) -> bool:
        return self._outcome is not None and self._outcome["limits"] == self.plan.limits

    def _propose_alternatives(self, search_state: State) -> list[Networks]:
        """Return the next generation and the first, without advancing the run."""
        first, latest = (self._create_search(allows_direct=self.search.allows_direct) for _ in range(2))
        latest.restore(search_state, self._target_task)
        return [latest.normalizer.fold(self.selector.task, search.population.ask()) for search in (latest, first)]

    def _finalize(self, totals: State, get_search_state: Callable[[], State]) -> None:
        """Give the champion its final test, record the outcome, and return to `totals`."""
        start_time = time.perf_counter()
        cost_before = self.evaluations + self.test_evaluations
        self.selector.finalize(
            lambda: self._propose_alternatives(get_search_state()), stopped_at_solution=self.plan.stop_when_solved
        )
        if self.evaluations + self.test_evaluations > cost_before:
            self.seconds += time.perf_counter() - start_time
        self._outcome = {"limits": self.plan.limits, "tally": self._get_totals()}
        if count := self.budget.cut_episodes:
            warnings.warn(f"{count:,} episodes seemed endless, and were cut; max_steps sets where", stacklevel=3)
        self._restore_totals(totals)
