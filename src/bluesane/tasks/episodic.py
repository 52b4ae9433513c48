"""Tasks whose fitness is the mean of seeded episodes."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from bluesane._backend import MAX_THREADS, SimulatorSpec, core, get_default_thread_count
from bluesane._util.arrays import FloatArray
from bluesane._util.fitness import MAX_FITNESS
from bluesane._util.limits import MAX_STEPS, check_array_size
from bluesane.errors import BluesaneError, mark_user_errors
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.scaling import Maps
from bluesane.parallel.episode_batching import dispatch_rollout
from bluesane.settings.fields import copy_with, setting, transient
from bluesane.tasks.base import Task, TaskTraits
from bluesane.tasks.scores import Scores, make_episode_scores, record_partial_scores

MAX_EPISODES = 10**6
SHORTENED_CACHE_SIZE = 64
NOISY_EPISODES = 2  # per fitness, in a simulator whose episodes differ


def make_episode_seeds(seed: int, count: int) -> list[int]:
    """Return `numpy.random.SeedSequence(seed).generate_state(count)`, in a fraction of NumPy's time."""
    return core.generate_seeds(seed, count)


def make_rollout_scores(rollout: core.Rollout) -> Scores:
    """Return the scores of a finished rollout, with the kernel's means where it has them, which take less time."""
    if (fitness := rollout.compute_means(MAX_FITNESS)) is None:
        return make_episode_scores(rollout.scores, rollout.steps, rollout.moments)
    return Scores(fitness, rollout.steps, rollout.scores, rollout.moments)


def define_max_steps(steps: int) -> int:
    """Return the setting `max_steps`, with the default `steps`."""
    return setting(steps, "steps in a full episode", low=1, high=MAX_STEPS)


@dataclass(frozen=True, kw_only=True)
class EpisodicTask(Task):
    """Fitness is the mean return of a few episodes, whose seeds a generation's networks share."""

    needs_memory: bool = setting(False, "whether the inputs hide state, so that networks should be recurrent")
    symmetric: bool = setting(False, "whether mirrored inputs should mirror the outputs, so that no bias is needed")
    noisy: bool = setting(False, "whether fitness is random; a run also detects this")
    episodes: int = setting(1, "episodes averaged in one network's fitness", low=1, high=MAX_EPISODES)
    test_episodes: int = setting(100, "held-out episodes in a noisy champion's final test", low=1, high=MAX_EPISODES)

    @abstractmethod
    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        """Run one episode for each of the `networks` and `seeds`, on at most `threads` threads."""

    def _define_traits(self) -> TaskTraits:
        is_default = self.episodes == NOISY_EPISODES and "episodes" in self._unset_fields
        traits = super()._define_traits()
        traits = traits._replace(is_noise_declared=True)  # a simulator's noise comes from its seed
        return traits._replace(receives_batch=False, has_separate_episodes=True, min_episodes=1 if is_default else None)

    def policy_maps(self, form: Form) -> Maps:
        if (maps := self._maps_cache.get(form.activation)) is None:  # a run calls this in each generation
            maps = self._maps_cache[form.activation] = self._define_maps(form)
            maps.inputs.flags.writeable = maps.outputs.flags.writeable = False
        return maps

    def _define_maps(self, form: Form) -> Maps:
        """Return the `policy_maps`, which may depend only on the activation of `form`."""
        return super().policy_maps(form)

    @transient
    def _maps_cache(self) -> dict[str, Maps]:
        return {}

    def make_episode_seeds(self, seed: int, count: int | None = None) -> list[int]:
        """Return the 32-bit episode seeds for a generation's `seed`: `count` of them, or by default `episodes`."""
        return make_episode_seeds(seed, count or self.episodes)

    def measure(self, networks: Networks, seed: int, threads: int | None) -> Scores:
        if not len(networks):
            return Scores(np.empty(0))
        check_array_size(len(networks) * self.episodes, "these episodes")
        return self.run_episodes(networks, self.make_episode_seeds(seed), threads)


@dataclass(frozen=True, kw_only=True)
class SimulatedTask(EpisodicTask):
    """The base class of tasks that run in the kernel: users' compiled simulators, and the classic tasks."""

    goal: float | None = setting(None, "the mean return that solves the task")
    max_steps: int = define_max_steps(1000)
    standardise: bool = setting(True, "whether a run rescales observations by their measured statistics")

    def _define_traits(self) -> TaskTraits:
        normalized_inputs = np.ones(self.n_inputs, bool) if self.standardise else None
        traits = super()._define_traits()
        return traits._replace(max_episode_steps=self.max_steps, normalized_inputs=normalized_inputs)

    def shortened(self, steps: int) -> Task | None:
        steps = min(steps, self.max_steps)
        tasks = self._shortened_tasks
        if (task := tasks.get(steps)) is None:
            task = copy_with(self, max_steps=steps, goal=None, loaded_from=None)
            if len(tasks) < SHORTENED_CACHE_SIZE:
                tasks[steps] = task
        return task

    @abstractmethod
    def _define_simulator(self, form: Form) -> SimulatorSpec:
        """Return the simulator for networks of this `form`. It may depend only on the form's activation."""

    def _simulate(
        self, networks: Networks, starts: FloatArray, threads: int | None, step_seconds: float = 0.0
    ) -> core.Rollout:
        """Run each of the `networks` from each of the `starts`, and return the finished rollout."""
        form = networks.form
        check_array_size(len(networks.teams) * len(starts) * 3 * form.n_inputs, "the moments of these episodes")
        if (simulator := self._simulators.get(form.activation)) is None:
            simulator = self._simulators[form.activation] = self._define_simulator(form)
        rollout = core.Rollout(networks.batch, starts, self.max_steps, True, step_seconds)
        try:
            dispatch_rollout(rollout, simulator, threads)
        except KeyboardInterrupt as interrupt:
            record_partial_scores(interrupt, [Scores(rollout.scores.mean(axis=1))])
            raise
        return rollout

    @transient
    def _simulators(self) -> dict[str, SimulatorSpec]:
        return {}

    @transient
    def _shortened_tasks(self) -> dict[int, Task]:
        """The runs of a study request the same lengths, and so share those tasks' caches."""
        return {}


@dataclass(frozen=True, kw_only=True)
class PythonTask(EpisodicTask):
    """The base class of tasks that hold the GIL, and so run in parallel only on worker processes."""

    jobs: int | None = setting(1, "worker processes, for slow tasks; -1 is one for each core", low=-1, high=MAX_THREADS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.jobs == 0:
            raise BluesaneError("jobs must be at least 1, or -1 for all cores, got 0")

    @abstractmethod
    def run_in_process(self, networks: Networks, seeds: list[int]) -> Scores:
        """Run one episode for each of the `networks` and `seeds`, in this process."""

    def _define_traits(self) -> TaskTraits:
        return super()._define_traits()._replace(uses_workers=True)

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        jobs = get_default_thread_count() if self.jobs == -1 else self.jobs or 1
        if jobs > 1:
            return self.run_on_workers(jobs, networks, seeds)
        with mark_user_errors():
            return self.run_in_process(networks, seeds)

    def run_on_workers(self, jobs: int, networks: Networks, seeds: list[int]) -> Scores:
        """Distribute `run_in_process` for these `networks` and `seeds` over `jobs` workers, if they give its scores."""
        from bluesane.tasks.remote_evaluation import keep_replicas, score_on_local_workers

        if len(networks) * len(seeds) > 1 and not (self.traits.receives_batch and len(networks) == 2):
            scores = score_on_local_workers(self, jobs, lambda workers: workers.run_episodes(self, networks, seeds))
            if scores is not None:
                return scores
        with keep_replicas(), mark_user_errors():
            return self.run_in_process(networks, seeds)
