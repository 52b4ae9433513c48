"""The interface of a task, and the traits by which a run adapts to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from bluesane._backend import MAX_THREADS
from bluesane._util.arrays import BoolArray, FloatArray
from bluesane._util.fitness import validate_fitness
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.policy import Policy
from bluesane.networks.scaling import Maps, make_linear_map
from bluesane.settings.fields import NamedSettings, transient
from bluesane.settings.validation import validate_value
from bluesane.tasks.scores import Scores, Verdict, concatenate_scores


class TaskTraits(NamedTuple):
    """What a task declares about itself, as its `traits`. The defaults describe a user-defined `measure`.

    Args:
        max_episode_steps: The maximum steps in one episode, if known. Limits and `shortened` rely on it.
        default_step_limit: The `max_total_steps` of a run that sets no limit, in place of the task's `default_budget`.
        is_user_defined: Whether fitness comes from code outside this package, so that a run checks it for noise.
        receives_batch: Whether that code is given `Networks`, and so may compare them or read their weights.
        may_return_loss: Whether that code may have been written so that lower is better.
        can_reevaluate: Whether a run may make calls beyond those that evolution needs.
        is_noise_declared: Whether `noisy` was stated. If not, a solution is scored many more times, to confirm it.
        max_test_fraction: A bound on the races and the final test, as a fraction of the run's own evaluations.
        has_own_test: Whether `judge` runs test episodes, which then replace the run's races.
        judges_every_candidate: Whether a candidate may pass that test although its fitness is below the champion's.
        has_separate_episodes: Whether a seed of `run_episodes` costs one evaluation, and not `episodes` of them.
        min_episodes: The number of episodes to which a blueprint may reduce a fitness; by default `episodes`.
        can_defer_episodes: Whether its episodes can share the kernel's lanes with those of a study's other runs.
        uses_workers: Whether it distributes episodes over `jobs` processes. A worker's copy gets `jobs=1`.
        normalized_inputs: A mask of the inputs that a run normalizes, from the `moments` of the task's scores.
        has_unit_inputs: Whether those inputs should be left as they are while their size is near 1.
        validation_task: The task on which champions are chosen and reported, if it is not this one.
        source_digests: The digests of its code in other languages, by file. The named file's key is empty.
        get_algorithm_defaults: Returns defaults for an algorithm's settings, given a preset's class name or None.
        reset_state: Clears what an earlier run has left. It is called before a run's first evaluation.
    """

    max_episode_steps: int | None = None
    default_step_limit: int | None = None
    is_user_defined: bool = True
    receives_batch: bool = True
    may_return_loss: bool = True
    can_reevaluate: bool = True
    is_noise_declared: bool = False
    max_test_fraction: float | None = None
    has_own_test: bool = False
    judges_every_candidate: bool = False
    has_separate_episodes: bool = False
    min_episodes: int | None = None
    can_defer_episodes: bool = False
    uses_workers: bool = False
    normalized_inputs: BoolArray | None = None
    has_unit_inputs: bool = False
    validation_task: Task | None = None
    source_digests: Mapping[str, str] = MappingProxyType({})
    get_algorithm_defaults: Callable[[str | None], Mapping[str, Any]] | None = None
    reset_state: Callable[[], None] | None = None


class EpisodeMeter(Protocol):
    """What `Task.judge` needs of a run's `Meter`."""

    threads: int | None

    def spend(
        self,
        play: Callable[[slice], Scores],
        count: int,
        episodes: int,
        longest: int | None,
        *,
        is_test: bool,
        axis: int,
    ) -> Scores: ...


class Task(NamedSettings, ABC):
    """The base class of problems for networks. Higher fitness is better.

    A subclass provides `n_inputs`, `n_outputs` and `measure`, and overrides whatever else differs.

    Attributes:
        n_inputs: The number of a network's inputs.
        n_outputs: The number of its outputs.
        goal: The fitness that solves the task. With None, a run continues to its limit.
        symmetric: Whether mirroring the inputs should mirror the outputs, so that networks need no bias.
        needs_memory: Whether the inputs hide part of the state, so that networks should be recurrent.
        noisy: Whether fitness depends on the seed.
        episodes: The number of evaluations that one network's fitness costs.
        test_episodes: The number of held-out measurements in a noisy champion's test.
        default_budget: The number of evaluations in a run that sets no limit.
        relative: Whether a network's fitness depends on the others in its batch, as in self-play.
    """

    n_inputs: int
    n_outputs: int
    goal: float | None = None
    symmetric: bool = False
    needs_memory: bool = False
    noisy: bool = False
    episodes: int = 1
    test_episodes: int = 100
    default_budget: int = 100_000
    relative: bool = False

    @transient
    def traits(self) -> TaskTraits:
        """The `TaskTraits` by which a run adapts to this task. A subclass may set its own as a class attribute."""
        return self._define_traits()

    def _define_traits(self) -> TaskTraits:
        """A subclass of a built-in task stays built-in, unless it defines its own `measure`."""
        classes = map(vars, type(self).__mro__)
        is_builtin = next(cls for cls in classes if cls.get("self_contained") or "measure" in cls).get(
            "self_contained", False
        )
        sets_noisy = any("noisy" in vars(owner) for owner in (self, *type(self).__mro__) if owner is not Task)
        return TaskTraits(
            is_user_defined=not is_builtin,
            receives_batch=not is_builtin,
            may_return_loss=not is_builtin,
            is_noise_declared=is_builtin or (sets_noisy and "noisy" not in self._unset_fields),
        )

    @abstractmethod
    def measure(self, networks: Networks, seed: int, threads: int | None) -> Scores:
        """Score a batch of networks. A subclass provides this.

        Args:
            networks: A batch that fits the task, such as a complete generation.
            seed: Determines the conditions, which all the networks must share. It can exceed 64 bits, which
                `numpy.random.default_rng` accepts.
            threads: The number of cores that it may use, or None for all.

        Returns:
            `Scores`, with a fitness for each network.
        """

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        """Measure each of the `networks` once under each of the `seeds`, as `returns`. It may use `threads` cores."""
        columns = [score_networks(self, networks, seed, threads) for seed in seeds]
        return concatenate_scores([scores._replace(returns=scores.fitness[:, None]) for scores in columns], axis=1)

    def evaluate(self, networks: Networks, threads: int | None = None, seed: int = 0) -> FloatArray:
        """Score networks outside any run.

        Args:
            networks: A batch with the task's numbers of inputs and outputs.
            threads: The number of cores to use; by default all.
            seed: Determines the conditions, if the task is noisy.

        Returns:
            The fitness of each network.
        """
        validate_networks(self, networks)
        return score_networks(self, networks, validate_value("seed", seed, int, 0), validate_threads(threads)).fitness

    def judge(self, champion: Networks, fitness: float, seed: int, meter: EpisodeMeter) -> Verdict:
        """Decide whether a candidate for champion solves the task. By default it must reach the `goal`.

        Args:
            champion: The candidate, as a batch of one.
            fitness: Its score in its generation.
            seed: Determines the conditions of a test.
            meter: The run's `Meter`. A test must run its episodes through it, so that they are counted.

        Returns:
            A `Verdict`, with the fitness to report and whether it solves the task.
        """
        return Verdict(fitness, self.goal is not None and bool(fitness >= self.goal))

    def policy(self, network: Networks) -> Policy:
        """Return a batch of one `network` as a `Policy`, with this task's input scaling and action decoding."""
        validate_networks(self, network)
        return Policy.from_maps(network, self.policy_maps(network.form))

    def policy_maps(self, form: Form) -> Maps:
        """Return how observations reach networks of this `form`, and how their outputs become actions."""
        return Maps(make_linear_map(1, 0, self.n_inputs), make_linear_map(1, 0, self.n_outputs))

    def shortened(self, steps: int) -> Task | None:
        """Return this task with no goal and episodes truncated at `steps`, if a short episode predicts a long one."""
        return None

    def _make_calibration_task(self, steps: int | None) -> Task:
        """Return a variant whose scores have the moments of the first `steps` observations, or with None of all."""
        return (steps and self.shortened(steps)) or self

    def new_situation(self) -> Task | None:
        """Return a variant on which to detect overfitting, if the task has one."""
        return None

    def easier(self, difficulty: float) -> Task | None:
        """Return this task at a `difficulty` from 0 (easy) to 1 (itself), or None if it has no easier variant."""
        return None


def score_networks(task: Task, networks: Networks, seed: int, threads: int | None) -> Scores:
    """Call the task's `measure`, and validate what it returns."""
    networks.reset()
    scores = task.measure(networks, seed, threads)
    if not isinstance(scores, Scores):
        raise BluesaneError(f"measure must return bluesane.Scores(fitness), got {type(scores).__name__}")
    fitness = validate_fitness(scores.fitness, len(networks))
    if fitness is scores.fitness and type(scores.steps) is int:
        return scores
    return Scores(fitness, int(scores.steps), *scores[2:])


def get_validation_task(task: Task) -> Task:
    """Return the task on which champions are chosen and reported."""
    return task.traits.validation_task or task


def get_episode_cost(task: Task) -> int:
    """Return the evaluations that `run_episodes` spends for each network and seed."""
    return 1 if task.traits.has_separate_episodes else task.episodes


def has_own_judge(task: Task) -> bool:
    return any("judge" in vars(base) for base in type(task).__mro__ if base is not Task)


def is_solvable(task: Task) -> bool:
    return task.goal is not None or has_own_judge(task)


def validate_task(task: Task) -> None:
    """Reject a subclass that omits, or mistypes, an attribute that a run relies on."""
    for name in ("n_inputs", "n_outputs", "episodes", "test_episodes", "default_budget"):
        if not hasattr(task, name):
            raise BluesaneError(f"the task {type(task).__name__} must set {name}")
        validate_value(name, getattr(task, name), int, 1)
    validate_value("goal", task.goal, float | None)


def validate_networks(task: Task, networks: Networks) -> None:
    """Reject `networks` whose numbers of inputs and outputs are not the task's."""
    if not isinstance(networks, Networks):
        raise BluesaneError(f"networks must be of type Networks, got {type(networks).__name__}")
    if networks.form[:2] != (task.n_inputs, task.n_outputs):
        raise BluesaneError(
            f"the task has {task.n_inputs} inputs and {task.n_outputs} outputs, "
            f"but the networks have {networks.form.n_inputs} and {networks.form.n_outputs}"
        )


def validate_threads(threads: int | None) -> int | None:
    return None if threads is None else int(validate_value("threads", threads, int, 1, MAX_THREADS))
