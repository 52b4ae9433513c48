"""A domain file as an ordinary task, for any algorithm."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from bluesane._backend import MAX_THREADS
from bluesane._util.output_log import get_log_path
from bluesane.algorithms.hierarchical import MAX_LABELS
from bluesane.errors import BluesaneError, log_warning, mark_user_errors
from bluesane.javasane._net import Net
from bluesane.javasane.algorithm import get_algorithm_settings
from bluesane.javasane.config import Config, find_config_file
from bluesane.javasane.domains import BatchContext, Domain, decode_generation
from bluesane.javasane.loading import make_domain, resolve_job_count
from bluesane.javasane.networks import LabeledNetworks, validate_form
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.policy import Policy
from bluesane.networks.scaling import Maps
from bluesane.settings.fields import setting
from bluesane.settings.parsing import parse_settings
from bluesane.tasks.base import Task, TaskTraits
from bluesane.tasks.episodic import MAX_EPISODES
from bluesane.tasks.scores import Scores

if TYPE_CHECKING:
    from bluesane.javasane.java.domain import JavaDomain
    from bluesane.tasks.remote_evaluation import RemoteEvaluator

FORM_SETTINGS = {"activation": "logistic", "bias": False, "recurrent": False, "direct": False, "layered": True}
_SIZE_SETTINGS = ("num_inputs", "num_outputs", "num_attempts")
MAX_TEST_FRACTION = 0.25  # a domain may take many seconds for one evaluation
_checked_sources: set[tuple[str, ...]] = set()  # the digests of the domains whose Sane_NN this process has checked


@dataclass
class RunContext:
    """What a domain knows of the run in progress. A pickled copy has the log of the process that sent it."""

    inherited_log_path: Path | None = None
    generation: int = 0  # the latest, which also applies to the tests that follow it
    worker_tasks: dict[Path | None, Task] = field(default_factory=dict)  # by log; each has its own static state

    @property
    def log_path(self) -> Path | None:
        return get_log_path() or self.inherited_log_path

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.log_path,)


@dataclass(frozen=True, kw_only=True)
class DomainTask(Task):
    """A domain file as a task. Fitness is the sum of `num_attempts` evaluations.

    It depends only on a network's weights: each network starts from the zero state, with connections in label order.
    """

    path: str
    num_inputs: int | None = setting(
        None, "inputs of a network; by default as in the Config.java beside the domain", low=1, high=MAX_LABELS
    )
    num_outputs: int | None = setting(
        None, "outputs of a network; by default as in Config.java", low=1, high=MAX_LABELS
    )
    num_attempts: int | None = setting(
        None, "evaluations summed for a network; by default as in Config.java", low=1, high=MAX_EPISODES
    )
    constants: tuple[str, ...] = setting((), "changes to user-defined constants in Config.java, as HANDS=50,SEATS=2")
    goal: float | None = setting(None, "the fitness that solves the task")
    noisy: bool | None = setting(None, "whether fitness is random; by default a run detects it")  # type: ignore[assignment]
    test_episodes: int | None = setting(  # type: ignore[assignment]
        None,
        "held-out scores in a noisy champion's final test; by default 100, or fewer in a short run",
        low=1,
        high=MAX_EPISODES,
    )
    jobs: int = setting(1, "worker processes, for slow domains; -1 is one for each core", low=-1, high=MAX_THREADS)
    domain: Domain = field(init=False, compare=False, repr=False)
    run_context: RunContext = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        resolve_job_count(self.jobs)
        self._set_derived(noisy=bool(self.noisy), test_episodes=self.test_episodes or Task.test_episodes)
        self._set_derived(run_context=RunContext())
        sizes = {name.upper(): value for name in _SIZE_SETTINGS if (value := getattr(self, name)) is not None}
        constants = parse_settings(self.constants) | sizes
        domain = self._make_domain(config_file=find_config_file(self.path), constants=constants)
        self._set_derived(domain=domain, n_inputs=domain.n_inputs, n_outputs=domain.n_outputs, episodes=domain.episodes)
        self._set_derived(num_inputs=self.n_inputs, num_outputs=self.n_outputs, num_attempts=self.episodes)

    def _make_domain(self, **options: Any) -> Domain:
        raise NotImplementedError

    def _define_traits(self) -> TaskTraits:
        traits = super()._define_traits()
        return traits._replace(
            receives_batch=False,
            uses_workers=True,
            is_noise_declared="noisy" not in self._unset_fields,
            max_test_fraction=MAX_TEST_FRACTION if "test_episodes" in self._unset_fields else None,
            get_algorithm_defaults=partial(_get_algorithm_defaults, self.domain.config),
        )

    def policy_maps(self, form: Form) -> Maps:
        validate_form(form)
        return super().policy_maps(form)

    def measure(self, networks: Networks, seed: int, threads: int | None) -> Scores:
        batch = self._label_networks(networks, seed)
        if resolve_job_count(self.jobs) == 1:
            return self._score_in_process(batch, seed)
        from bluesane.tasks.remote_evaluation import keep_replicas

        scores = (
            self._run_on_workers(lambda workers, task: workers.score(task, batch, seed)) if len(batch) > 1 else None
        )
        if scores is not None:
            return scores
        with keep_replicas():
            return self._score_in_process(batch, seed)

    def _score_in_process(self, batch: LabeledNetworks, seed: int) -> Scores:
        context = BatchContext(
            seed,
            self.domain.zero_state,
            shares_random_numbers=True,
            carries_state=False,
            generation=batch.generation,
            log_path=self.run_context.log_path,
        )
        try:
            with mark_user_errors():
                return Scores(self.domain.score_batch(batch, context).fitness)
        except SystemExit as system_exit:
            raise BluesaneError(
                f"the domain tried to exit, with the status {system_exit.code or 0}; "
                "to stop at a fitness, give the task a goal instead"
            ) from None

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        if len(seeds) > 1 and resolve_job_count(self.jobs) > 1:
            batch = self._label_networks(networks, 0)
            if (
                scores := self._run_on_workers(lambda workers, task: workers.run_episodes(task, batch, seeds))
            ) is not None:
                return scores
        return super().run_episodes(networks, seeds, threads)

    def _label_networks(self, networks: Networks, seed: int) -> LabeledNetworks:
        """Convert `networks`, and give them their generation, unless a caller in another process has done so."""
        if isinstance(networks, LabeledNetworks) and networks.generation is not None:
            return networks
        if (generation := decode_generation(seed)) is not None:
            self.run_context.generation = generation
        batch = LabeledNetworks.from_networks(networks)
        batch.generation = self.run_context.generation
        return batch

    def _run_on_workers(self, score: Callable[[RemoteEvaluator, Task], Scores]) -> Scores | None:
        """Return `score(workers, task)`, or None if the domain must run in this process."""
        from bluesane.tasks.remote_evaluation import score_on_local_workers

        return score_on_local_workers(self, resolve_job_count(self.jobs), lambda workers: score(workers, self))


def _get_algorithm_defaults(config: Config | None, preset: str | None) -> Mapping[str, Any]:
    return FORM_SETTINGS | (get_algorithm_settings(config or Config()) if preset == "JavaSANE" else {})


@dataclass(frozen=True, kw_only=True)
class PythonDomainTask(DomainTask):
    evaluate_net: Callable[[Net], float]
    evaluate_new_situation: Callable[[Net], float] | None = None

    def _make_domain(self, **options: Any) -> Domain:
        return make_domain(self.evaluate_net, **options)

    def new_situation(self) -> Self | None:
        function = self.evaluate_new_situation
        return None if function is None else self.replace(evaluate_net=function, evaluate_new_situation=None)


@dataclass(frozen=True, kw_only=True)
class JavaDomainTask(DomainTask):
    classpath: str | None = setting(None, "libraries, and classes already built; by default $CLASSPATH")
    if TYPE_CHECKING:
        domain: JavaDomain = field(init=False)

    def _make_domain(self, **options: Any) -> Domain:
        domain = make_domain(self.path, classpath=self.classpath, **options)
        if self.classpath is not None:  # so that a saved run finds them from any working directory
            entries = map(os.path.expanduser, filter(None, self.classpath.split(os.pathsep)))
            self._set_derived(classpath=os.pathsep.join(map(os.path.abspath, entries)))
        return domain

    def _define_traits(self) -> TaskTraits:
        traits = super()._define_traits()
        return traits._replace(source_digests=self.domain.program.sources.digests, reset_state=self._reset_state)

    def _run_on_workers(self, score: Callable[[RemoteEvaluator, Task], Scores]) -> Scores | None:
        """Workers receive the sources themselves, so no evaluations are spent on verifying their copies."""
        from bluesane.parallel.worker_process import can_start_workers
        from bluesane.tasks.remote_evaluation import RemoteEvaluator, use_local_workers

        if not can_start_workers():
            return None
        self.domain.prepare()
        task = self.run_context.worker_tasks.setdefault(self.run_context.log_path, copy.copy(self))
        with use_local_workers(resolve_job_count(self.jobs), may_fork=self.domain.may_fork) as workers:
            return score(RemoteEvaluator(workers.pool, should_verify=False), task)

    def _reset_state(self) -> None:
        self.domain.program.reset_state()
        self.run_context.worker_tasks.clear()
        self.run_context.generation = 0

    def policy(self, network: Networks) -> Policy:
        """Return `network` as a policy. Warn once if that differs from what the user's Sane_NN computes."""
        policy = super().policy(network)
        if (digests := tuple(self.domain.program.sources.digests.values())) not in _checked_sources:
            _checked_sources.add(digests)
            try:
                self.domain.check_arithmetic(LabeledNetworks.from_networks(network)[0].genes)
            except BluesaneError as error:
                log_warning(f"{error}; use this run's networks only in Java, through `bluesane export DIR FILE.bin`")
        return policy
