"""Selecting a run's champion, and deciding whether it solves the task."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bluesane._util._fitness_loops import argsort_descending
from bluesane._util.arrays import FloatArray
from bluesane._util.checkpointable import Checkpointable, State
from bluesane.algorithms.base import Population
from bluesane.blueprints.base import NetworkTransform, Trial
from bluesane.errors import BudgetExhaustedError
from bluesane.evaluation.evaluator import TaskEvaluator
from bluesane.evolution.racing import MAX_SAMPLE_FACTOR, Candidate, Race, compute_mean_difference
from bluesane.evolution.task_checks import CHECK_COUNT, CHECKED_GENERATIONS, detect_noise, is_checkable
from bluesane.networks.batch import Networks
from bluesane.settings.fields import copy_with
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, get_episode_cost
from bluesane.tasks.scores import Scores

NOMINEE_INTERVAL = 5  # generations between scores of an unscored nominee
EARLY_GENERATIONS = 50  # in which a task with no goal scores it every time, since a short run would lose by a delay
INTERRUPT_TEST_SECONDS = 0.5  # for a noisy champion's test, after Ctrl-C
CONFIRMATION_COUNT = 88  # evaluations; all miss a penalty of probability 0.1 in one run of 10,000
ALTERNATIVE_COUNT = 8  # from each generation, spread over its ranks
MIN_REMAINING_EPISODES = 20  # for a last race, on a task that bounds its tests
MAX_TESTS_IN_GENERATION = 6 * MAX_SAMPLE_FACTOR  # in test_episodes: two races, each with two tests of a solution
_CANDIDATE_KEYS = ("champion", "waiting", "reserve")  # the stored keys of champion, pending and fallback


class Submission(NamedTuple):
    """A network that is submitted as champion."""

    network: Networks
    seed: int
    score: float | None = None  # on the selector's task, if it has been scored there
    wins_ties: bool = False
    is_near_miss: bool = False


class ChampionSelector(Checkpointable):
    """The only writer of the champion. It selects on `task`, whichever task a generation trains on.

    Its `strategy` compares a submission with the champion, and changes when the task is found to be noisy.
    """

    saved = ("found_noisy", "evaluations_to_solve")

    def __init__(self, task: Task, seed: int, evaluator: TaskEvaluator) -> None:
        self.original_task = task
        self.seed = seed
        self.evaluator = evaluator
        self.race = Race(seed, evaluator)
        self.found_noisy = False
        self.evaluations_to_solve: int | None = None
        self.champion: Candidate | None = None
        self.pending: Candidate | None = None  # the latest nominee, if the budget did not allow its race
        self.fallback: Candidate | None = None  # the earlier champion with the most episodes and no failure
        self._choose_strategy()

    @property
    def network(self) -> Networks | None:
        return None if self.champion is None else self.champion.network

    @property
    def solved(self) -> bool:
        return self.champion is not None and self.champion.solved

    def count_max_evaluations(self, training_task: Task, population: Population) -> int:
        """Return the most that `update_champion` adds to the run's evaluations."""
        is_unscored = training_task is not self.task or population.nominates_unscored
        return self.task.episodes * (is_unscored and self.strategy is _DETERMINISTIC)

    def count_max_test_evaluations(self) -> int:
        """Return a bound on a generation's tests and on the final one, unless the task has its own `judge`."""
        race_count = MAX_TESTS_IN_GENERATION * self.task.test_episodes * get_episode_cost(self.task)
        return race_count + 3 * CONFIRMATION_COUNT * self.task.episodes

    def update_champion(self, trial: Trial, population: Population, generation: int) -> None:
        """Submit the best network of a generation, and whatever else its population nominates."""
        is_target_task = trial.task is self.task
        if is_target_task and generation in CHECKED_GENERATIONS and is_checkable(self.task):
            self._check_noise(trial.scored_networks, trial.scores.fitness, trial.seed)
        if is_target_task and self.strategy is not _RACING:
            self._submit_scored_generation(trial, population, generation)
        elif not self.champion or self.strategy is _RACING or self._is_nominee_due(population, generation):
            # The generation's own scores are overestimates, or are of another task.
            network, _, wins_ties = population.nominate(trial.networks, trial.fitness, self.network)
            self._submit(Submission(trial.express(self.task, network), trial.seed, wins_ties=wins_ties))
            if generation in CHECKED_GENERATIONS:
                self._check_champion_noise(trial.seed)
        self._record_solution()

    def submit_start(self, network: Networks, seed: int) -> None:
        self._submit(Submission(network, seed))
        if self.strategy is _RACING and self.champion and not self.solved:
            self.race.ensure_min_sample(self.task, self.champion)
        self._record_solution()

    def submit_partial_generation(
        self, networks: Networks, scores: Scores, training_task: Task, transform: NetworkTransform, *, at_limit: bool
    ) -> None:
        """Keep the best of a generation that was stopped. The task is called again only `at_limit`."""
        seed = self.seed << 1
        is_target_task = training_task is self.task
        with contextlib.suppress(BudgetExhaustedError):
            if at_limit and self.can_report_scores(training_task) and not training_task.relative:
                self._submit_best(networks, scores, transform, seed)
            elif self.champion is None:
                index = int(np.nanargmax(scores.fitness))
                network = transform(self.task, networks[index])
                # A score on an easier or shorter task says nothing of the target task.
                self.champion = Candidate(network, float(scores.fitness[index]) if is_target_task else -math.inf)
                if at_limit and not (is_target_task or self.uses_held_out):
                    self._submit(Submission(network, seed))
        if at_limit:
            self._record_solution()

    def can_report_scores(self, training_task: Task) -> bool:
        """Return whether the scores of a generation on `training_task` need no further test."""
        return training_task is self.task and not (training_task.noisy or training_task.traits.has_own_test)

    def discard_champion(self) -> None:
        self.champion = None

    def finalize(self, propose_alternatives: Callable[[], list[Networks]], *, stopped_at_solution: bool) -> None:
        """At the end of a run, race the pending nominee, and give the champion its complete test.

        If an episode of that test fails, and one of the fallback's too, `propose_alternatives` gives more to try.
        """
        with contextlib.suppress(BudgetExhaustedError):
            if not self.solved:
                self._check_champion_noise(self.seed << 1)
            elif not (stopped_at_solution or self.task.traits.is_noise_declared):  # it may not be the first solution
                self._confirm_solution(self.seed << 1)
        if (
            self.pending
            and not self.solved
            and self.race.count_remaining_test_episodes(self.task) >= MIN_REMAINING_EPISODES
        ):
            with self.evaluator.budget.reserve(0.5):  # for the test that is reported
                self._run_final_race(Candidate(self.pending.network))
        if self.champion and self.uses_held_out:
            with contextlib.suppress(BudgetExhaustedError):
                self.race.run_final_test(self.task, self.champion)
                if self._try_fallback():
                    self.race.run_final_test(self.task, self.champion)
                if self.champion.has_failed and not self.solved:
                    self._promote_alternative(propose_alternatives())

    def finalize_after_interrupt(self) -> None:
        """Give a noisy champion as much of its test as fits in `INTERRUPT_TEST_SECONDS`."""
        budget = self.evaluator.budget
        if self.champion and self.uses_held_out and budget.episode_seconds < INTERRUPT_TEST_SECONDS:
            with budget.set_timeout(INTERRUPT_TEST_SECONDS), contextlib.suppress(Exception, KeyboardInterrupt):
                self.race.run_final_test(self.task, self.champion)

    def state(self) -> State:
        candidates = zip(_CANDIDATE_KEYS, (self.champion, self.pending, self.fallback), strict=True)
        return super().state() | self.race.state() | {key: each and each.state() for key, each in candidates}

    def restore(self, state: State) -> None:
        for key, value_type in [("found_noisy", bool), ("evaluations_to_solve", int | None), ("draws", int)]:
            validate_value(key, state[key], value_type)
        super().restore(state)
        self.race.restore(state)
        self._choose_strategy()
        self.champion, self.pending, self.fallback = (
            state[key] and Candidate.from_state(state[key]) for key in _CANDIDATE_KEYS
        )

    def _choose_strategy(self) -> None:
        self.task = task = copy_with(self.original_task, noisy=True) if self.found_noisy else self.original_task
        # Whether the reported fitness comes from episodes that had no part in selecting the champion.
        self.uses_held_out = task.noisy and task.traits.can_reevaluate and not task.relative
        self.strategy: SelectionStrategy = _RELATIVE if task.relative else _DETERMINISTIC
        if self.uses_held_out and not task.traits.has_own_test:
            self.strategy = _RACING

    def _submit(self, submission: Submission) -> None:
        self.strategy.submit(self, submission)

    def _submit_scored_generation(self, trial: Trial, population: Population, generation: int) -> None:
        task = self.task
        fitness = trial.scores.fitness
        best = float(fitness[trial.best_index])
        is_unscored = population.nominates_unscored
        needs_nominee = is_unscored and not task.relative and self._is_nominee_due(population, generation)
        may_win_tie = population.has_own_nominee and not is_unscored
        if not (needs_nominee or self.strategy.can_beat_champion(self, best, wins_ties=may_win_tie)):
            return
        network, score, wins_ties = population.nominate(trial.networks, trial.fitness, self.network)
        if score is None or trial.scores.near_misses is not None:
            self._submit_best(trial.networks, trial.scores, trial.express, trial.seed)
        else:  # trial.best may be the value imputed for a failure
            actual_score = best if score == trial.best else score
            self._submit(Submission(trial.express(task, network), trial.seed, actual_score, wins_ties))
        is_new_solution = self.solved and self.evaluations_to_solve is None
        if is_new_solution and task.goal is not None and self.can_report_scores(task):
            later_count = len(fitness) - 1 - int(((fitness >= task.goal) & ~trial.scores.get_near_misses()).argmax())
            self.evaluations_to_solve = self.evaluator.budget.evaluations - later_count * trial.episodes
        if score is None and needs_nominee and not self.solved:
            self._submit(Submission(trial.express(task, network), trial.seed, wins_ties=wins_ties))

    def _submit_best(self, networks: Networks, scores: Scores, transform: NetworkTransform, seed: int) -> None:
        """Submit the first of the best networks. A near miss ranks after the others of equal fitness."""
        best = float(np.fmax.reduce(scores.fitness))  # NaN marks a network that was not scored
        if self.strategy.can_beat_champion(self, best):
            near_misses = scores.get_near_misses()
            (ties,) = (scores.fitness == best).nonzero()
            index = int(ties[near_misses[ties].argmin()])
            network = transform(self.task, networks[index])
            self._submit(Submission(network, seed, best, is_near_miss=bool(near_misses[index])))

    def _is_nominee_due(self, population: Population, generation: int) -> bool:
        is_early = self.task.goal is None and generation < EARLY_GENERATIONS
        return not population.nominates_unscored or is_early or generation % NOMINEE_INTERVAL == 0

    def _record_solution(self) -> None:
        if self.solved and self.evaluations_to_solve is None:
            self.evaluations_to_solve = self.evaluator.budget.evaluations

    def _promote_by_score(self, candidate: Candidate, seed: int) -> None:
        is_first_solution = candidate.solved and not self.solved
        self.champion = candidate
        if self.uses_held_out:
            self.race.ensure_min_held_out(self.task, candidate)
        elif is_first_solution:
            candidate.solved = False  # a limit or Ctrl-C may stop the confirmation
            self._confirm_solution(seed)
            candidate.solved = True  # if the task proved noisy, a new candidate has replaced this one

    def _confirm_solution(self, seed: int) -> None:
        """Score the champion again until noise shows, since a noisy function often repeats a score."""
        budget = self.evaluator.budget
        target = CHECK_COUNT * self.task.episodes  # the checks that later generations would have made
        if not self.task.traits.is_noise_declared:
            target = max(target, budget.test_evaluations + CONFIRMATION_COUNT)
        for repeat in range(CONFIRMATION_COUNT if is_checkable(self.task) else 0):
            self._check_champion_noise(seed + 2 * repeat)
            if budget.test_evaluations >= target or self.task.noisy:
                break

    def _promote_alternative(self, batches: list[Networks]) -> None:
        """Promote the best of a sample that passes the test. A search can drift to networks that seldom fail."""
        candidates = []
        for networks in batches:
            fitness = self.evaluator.score(self.task, networks, self.seed << 1 | 1, is_test=True).fitness
            ranking = [index for index in argsort_descending(fitness).tolist() if fitness[index] > -math.inf]
            ranks = np.linspace(0, len(ranking) - 1, min(len(ranking), ALTERNATIVE_COUNT), dtype=int)
            candidates += [Candidate(networks[ranking[rank]], float(fitness[ranking[rank]])) for rank in ranks]
        for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
            self.race.run_final_test(self.task, candidate, stop_at_failure=True)
            if not candidate.has_failed:
                self.champion = candidate
                return

    def _schedule_race(self, challenger: Candidate, *, wins_ties: bool) -> None:
        self.pending = challenger
        if self.champion is None or self.race.is_affordable:
            self._run_race(challenger, wins_ties=wins_ties)

    def _run_race(self, challenger: Candidate, *, wins_ties: bool = False) -> None:
        task = self.task
        race = self.race
        if self.champion is None:
            self.champion = challenger
        race.reevaluate(task, self.champion)
        if self.champion is not challenger and race.is_better(task, challenger, self.champion, wins_ties=wins_ties):
            if self.champion.solved:  # only another solution replaces it
                race.test_solution(task, challenger)
            if challenger.solved or not self.champion.solved:
                self._promote_by_race(challenger)
        self.pending = None
        race.test_solution(task, self.champion)
        race.ensure_min_held_out(task, self.champion)
        self._try_fallback()

    def _run_final_race(self, challenger: Candidate) -> None:
        try:
            self._run_race(challenger)
            self._record_solution()
        except BudgetExhaustedError:
            is_undecided = self.pending is not None and len(challenger.returns) > 1
            if is_undecided and self.champion and compute_mean_difference(challenger, self.champion)[0] > 0:
                self._promote_by_race(challenger)

    def _promote_by_race(self, challenger: Candidate) -> None:
        previous, self.champion = self.champion, challenger
        min_episode_count = self.fallback.episode_count if self.fallback else 0
        if previous and not previous.has_failed and previous.episode_count >= min_episode_count:
            self.fallback = previous

    def _try_fallback(self) -> bool:
        """A network that seldom fails can win on a few episodes. Once it has failed, an earlier champion is better."""
        if not (self.fallback and self.champion and self.champion.has_failed and not self.solved):
            return False
        self.champion, self.fallback = self.fallback, None
        return True

    def _check_champion_noise(self, seed: int) -> None:
        if self.champion and not self.task.noisy and is_checkable(self.task):
            self._check_noise(self.champion.network, np.array([self.champion.score]), seed)
            if self.strategy is _RACING:
                self._run_race(self.champion)

    def _check_noise(self, networks: Networks, fitness: FloatArray, seed: int) -> None:
        if detect_noise(self.task, networks, fitness, seed, self.evaluator) and not self.task.noisy:
            self.found_noisy = True
            self.evaluations_to_solve = None
            self.champion = self.champion and Candidate(self.champion.network, self.champion.score)
            self._choose_strategy()


class SelectionStrategy(ABC):
    """How a selector compares a submission with its champion. A strategy has no state."""

    def can_beat_champion(self, selector: ChampionSelector, score: float, *, wins_ties: bool = False) -> bool:
        """Return False if `score` alone rules a network out."""
        return True

    @abstractmethod
    def submit(self, selector: ChampionSelector, submission: Submission) -> None:
        """Have the selector promote the submission, if it is better than the champion."""


class DeterministicSelection(SelectionStrategy):
    """Compares the verdicts of the task's `judge`. A noisy task with its own test is selected in this way too."""

    def can_beat_champion(self, selector: ChampionSelector, score: float, *, wins_ties: bool = False) -> bool:
        champion = selector.champion
        task = selector.task
        if champion is None or score > champion.score or (wins_ties and score == champion.score):
            return True
        meets_goal = task.goal is not None and score >= task.goal
        return not champion.solved and (meets_goal or task.traits.judges_every_candidate)

    def submit(self, selector: ChampionSelector, submission: Submission) -> None:
        network, seed, score, wins_ties, is_near_miss = submission
        if score is None:
            scores = selector.evaluator.score(selector.task, network, seed)
            score = float(scores.fitness[0])
            is_near_miss = scores.near_misses is not None
        if not self.can_beat_champion(selector, score, wins_ties=wins_ties):
            return
        fitness, solved = selector.task.judge(network, score, seed | 1, selector.evaluator)
        solved &= not is_near_miss
        record = None if selector.champion is None else (selector.champion.solved, selector.champion.score)
        if record is None or (solved, fitness) > record or (wins_ties and (solved, fitness) == record):
            selector._promote_by_score(Candidate(network, fitness, solved), seed)


class RelativeSelection(SelectionStrategy):
    """Takes the latest submission, since scores of different generations do not compare."""

    def submit(self, selector: ChampionSelector, submission: Submission) -> None:
        network, seed, score, _, is_near_miss = submission
        score = -math.inf if score is None else score  # a network cannot be scored alone
        fitness, solved = selector.task.judge(network, score, seed | 1, selector.evaluator)
        selector._promote_by_score(Candidate(network, fitness, solved and not is_near_miss), seed)


class RacingSelection(SelectionStrategy):
    """Ignores a generation's scores, which overestimate its best, and races the submission against the champion."""

    def submit(self, selector: ChampionSelector, submission: Submission) -> None:
        selector._schedule_race(Candidate(submission.network), wins_ties=submission.wins_ties)


_DETERMINISTIC = DeterministicSelection()
_RELATIVE = RelativeSelection()
_RACING = RacingSelection()
