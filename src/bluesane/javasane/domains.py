"""JavaSANE's domains: tasks that score networks with its float32 arithmetic, one network after another."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.limits import check_array_size
from bluesane._util.output_log import redirect_to_log
from bluesane.algorithms.hierarchical import Genes
from bluesane.errors import BluesaneError
from bluesane.javasane._java import JavaRandom
from bluesane.javasane._net import Evaluator, FunctionEvaluator, Net, PoleEvaluator, StockEvaluator
from bluesane.javasane.config import MAX_INT, Config
from bluesane.javasane.networks import LabeledNetworks
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.policy import Policy
from bluesane.settings.fields import transient
from bluesane.tasks.base import Task, TaskTraits, validate_networks
from bluesane.tasks.cartpole.task import CartPole
from bluesane.tasks.scaling import convert_policy
from bluesane.tasks.scores import Scores

PROGRESS_DELAY_SECONDS = 1.0
CONSTANT_INPUT = 0.5
_PRIME = 2**61 - 1
_STRIDE = 0x9E3779B97F4A7C15


@dataclass
class Progress:
    """A progress bar that the copies of a domain share. The domain's caller sets `label`."""

    is_shown: bool = False
    label: str = ""

    @contextmanager
    def track(self, total: int) -> Iterator[Callable[[int], None] | None]:
        """Yield a callback that takes how many of `total` networks are done, or None if no bar is shown."""
        if not self.is_shown:
            yield None
            return
        show_time = time.monotonic() + PROGRESS_DELAY_SECONDS
        bar = None

        def report(done_count: int) -> None:
            nonlocal bar
            if bar is not None:
                bar.update(done_count - bar.n)
            elif time.monotonic() >= show_time:
                from bluesane._util.progress_bar import ProgressBar

                bar = ProgressBar(
                    desc=self.label, total=total, initial=done_count, unit="network", leave=False, miniters=0
                )
                stack.enter_context(bar)

        with ExitStack() as stack:
            yield report


class BatchContext(NamedTuple):
    """The conditions of a batch of networks, which are evaluated sequentially in one network object.

    Args:
        seed: The seed of `net.random()`.
        initial_state: The first network's `input`, `sigout`, `sum` and `winner`, as one vector.
        first_index: The first network's index in its generation.
        shares_random_numbers: Whether every network draws the same random numbers.
        carries_state: Whether a network starts from the previous one's final state, instead of `initial_state`.
        report_progress: Called periodically with the number of networks that are done.
        generation: The value of `Sane.generation`. None leaves it unchanged.
        popfile: The value of `Sane.savefile`. None leaves it unchanged.
        is_parallel: Whether other processes evaluate other chunks of the same sequence.
        log_path: The file for what the domain prints. None is the standard streams.
    """

    seed: int
    initial_state: FloatArray
    first_index: int = 0
    shares_random_numbers: bool = False
    carries_state: bool = True
    report_progress: Callable[[int], None] | None = None
    generation: int | None = None
    popfile: str | None = None
    is_parallel: bool = False
    log_path: Path | None = None


def decode_generation(seed: int) -> int | None:
    """Return the generation, counted from 0, to which `Run` gave this `seed`. Return None for the seed of a test."""
    generation = (seed >> 65) - 1
    return generation if 0 <= generation <= MAX_INT else None


class BatchResult(NamedTuple):
    fitness: FloatArray
    final_state: FloatArray  # after the last network
    steps: int = 0


@dataclass(frozen=True, kw_only=True)
class Domain(Task):
    """A task that scores networks in JavaSANE's arithmetic, as returned by `make_domain`.

    Args:
        n_inputs: The value of NUM_INPUTS.
        n_outputs: The value of NUM_OUTPUTS.
        episodes: NUM_ATTEMPTS, the evaluations that are summed for a network.
        config: The settings that it was made with.
        progress: The progress bar of a slow generation.
    """

    n_inputs: int
    n_outputs: int
    episodes: int = 1
    config: Config | None = field(default=None, compare=False, repr=False)
    progress: Progress = field(default_factory=Progress, compare=False, repr=False)

    def _define_traits(self) -> TaskTraits:
        # JavaSANE tests no champion, and a domain may keep state.
        return super()._define_traits()._replace(can_reevaluate=False)

    @abstractmethod
    def score_batch(self, networks: LabeledNetworks, context: BatchContext) -> BatchResult:
        """Score each of the `networks` as the float32 sum of its evaluations, under the given `context`."""

    def prepare(self) -> None:
        """Do the setup that every worker process would otherwise repeat."""

    def check_arithmetic(self, genes: Genes) -> None:
        """Raise if this domain's network of these `genes` computes other outputs than JavaSANE's."""

    @property
    def may_fork(self) -> bool:
        """Whether workers can be forked, because none of the domain's code has run in this process."""
        return False

    @property
    def batch_size(self) -> int:
        """The number of networks per batch, for callers that need each score as early as possible."""
        return 1

    @property
    def zero_state(self) -> FloatArray:
        """The state of a new network object."""
        return np.zeros(self.n_inputs + 2 * self.n_outputs + 1)

    def measure(self, networks: Networks, seed: int, threads: int | None) -> Scores:
        if not isinstance(networks, LabeledNetworks):
            raise BluesaneError("a JavaSANE domain scores only JavaSANE's networks; see javasane.make_plan")
        check_array_size(networks.hidden * networks.genes.shape[1], "one network")
        with self.progress.track(len(networks)) as report:
            popfile = networks.generation_state.popfile if networks.generation_state else None
            context = BatchContext(
                seed, self.zero_state, report_progress=report, generation=decode_generation(seed), popfile=popfile
            )
            fitness, _, steps = self.score_batch(networks, context)
        return Scores(fitness, steps)

    def _run_evaluator(self, evaluator: Evaluator, networks: LabeledNetworks, random: JavaRandom) -> FloatArray:
        shape = self.n_inputs, self.n_outputs
        return evaluator.score(networks.genes, networks.members, *shape, self.episodes, random.next_double)


def hash_seed(seed: int) -> int:
    """Java's generator reads only a seed's low 48 bits, and its first draws are similar for nearby seeds."""
    return pow(3, seed + 2**40, _PRIME)


@dataclass(frozen=True, kw_only=True)
class NativeDomain(Domain):
    """A domain in compiled code, which reads no state of earlier networks."""

    @abstractmethod
    def make_evaluator(self, seed: int) -> Evaluator: ...

    def score_batch(self, networks: LabeledNetworks, context: BatchContext) -> BatchResult:
        evaluator = self.make_evaluator(context.seed)
        fitness = self._run_evaluator(evaluator, networks, JavaRandom(hash_seed(context.seed)))
        return BatchResult(fitness, context.initial_state, evaluator.steps)


@dataclass(frozen=True, kw_only=True)
class StockDomain(NativeDomain):
    """JavaSANE's example domain, in which a network adds two random numbers."""

    noisy = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_inputs < 2:
            raise BluesaneError(f"the stock domain needs two inputs, but NUM_INPUTS is {self.n_inputs}")

    def make_evaluator(self, seed: int) -> Evaluator:
        return StockEvaluator()


@dataclass(frozen=True, kw_only=True)
class FunctionDomain(Domain):
    evaluate_net: Callable[[Net], float]
    evaluate_new_situation: Callable[[Net], float] | None = None

    def score_batch(self, networks: LabeledNetworks, context: BatchContext) -> BatchResult:
        hashed_seed = hash_seed(context.seed)
        random = JavaRandom(0)

        def start_network(index: int) -> None:
            # Each network has its own random stream, so that its score is the same in any process.
            stream_index = 0 if context.shares_random_numbers else context.first_index + index
            random.state = JavaRandom(hashed_seed * pow(_STRIDE, stream_index, _PRIME) % _PRIME).state
            if context.report_progress:
                context.report_progress(index)

        evaluator = FunctionEvaluator(self.evaluate_net, context.initial_state, context.carries_state, start_network)
        with redirect_to_log(context.log_path):
            return BatchResult(self._run_evaluator(evaluator, networks, random), evaluator.get_final_state())

    def new_situation(self) -> Self | None:
        function = self.evaluate_new_situation
        return None if function is None else self.replace(evaluate_net=function, evaluate_new_situation=None)


@lru_cache(maxsize=256)
def _fold_input_scales(form: Form, hidden: int, has_velocities: bool) -> tuple[Form, FloatArray]:
    """Return the form in which a pole domain's constant input is a bias, and the factor on each weight of a neuron."""
    scales = np.append(np.ones(form.n_inputs - 1), CONSTANT_INPUT)
    scales[1:-1:2] = has_velocities
    return form.with_constant_as_bias(np.ones(form.row_length(hidden)), scales)


@dataclass(frozen=True, kw_only=True)
class PoleDomain(NativeDomain, self_contained=True):
    """A cart-pole as ESP-Java runs it: a last input is constant, and a network that never fails scores one extra."""

    cart: CartPole
    velocities: bool = True  # otherwise their inputs are 0
    exact: bool = True  # False uses the kernel's lanes, which are faster and differ only in rounding

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cart.noisy or self.cart.damping:
            raise BluesaneError("JavaSANE's pole domain needs a CartPole with one start state and no damping")
        self._set_derived(goal=(self.cart.max_steps + 1.0) * self.episodes)

    def measure(self, networks: Networks, seed: int, threads: int | None) -> Scores:
        if self.exact:
            return super().measure(networks, seed, threads)
        cart = self._fully_observed_cart
        form, scales = _fold_input_scales(networks.form, networks.hidden, self.velocities and self.cart.velocities)
        if isinstance(networks, LabeledNetworks):
            neurons, teams = networks.decode_weights(scales)
        else:
            neurons, teams = networks.neurons * scales, networks.teams
        scores = cart.measure(Networks._from_owned(form, neurons, teams), seed, threads)
        fitness = scores.fitness
        if scores.steps >= cart.max_steps:  # or else every network has failed
            fitness = fitness + ((fitness == cart.max_steps) & ~scores.get_near_misses())
        return Scores(fitness if self.episodes == 1 else fitness * self.episodes, scores.steps * self.episodes)

    @transient
    def _fully_observed_cart(self) -> CartPole:
        return self.cart.replace(velocities=True)

    def make_evaluator(self, seed: int) -> Evaluator:
        return PoleEvaluator(self.cart, self.velocities and self.cart.velocities, self._fitness_cache)

    @transient
    def _fitness_cache(self) -> dict[object, int]:
        return {}

    def new_situation(self) -> Self:
        return self.replace(cart=self.cart.new_situation())

    def policy(self, network: Networks) -> Policy:
        """Return a policy that takes the cart-pole's observation. The constant input becomes a bias."""
        validate_networks(self, network)
        weights = network.input_weights[..., :-1]
        bias = network.input_weights[..., -1] * CONSTANT_INPUT
        weights[..., 1::2] *= self.velocities
        return self.cart.policy(Networks(self.cart.observe(weights), network.output_weights, "logistic", bias=bias))

    def convert_policy(self, policy: Policy) -> Networks:
        """Invert `policy`: a bias becomes the weight of the constant input."""
        network = convert_policy(self.cart, policy)
        if network.form.recurrent or network.form.direct or network.form.cascade:
            return network  # the caller rejects these forms
        weights = np.zeros((1, network.hidden, self.n_inputs))
        weights[..., : -1 : 1 if self.cart.velocities else 2] = network.input_weights
        if network.bias is not None:
            weights[..., -1] = network.bias / CONSTANT_INPUT
        return Networks(weights, network.output_weights, network.form.activation)
