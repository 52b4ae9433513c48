"""The JavaSANE program's operations: evolve a plan and write its files, or test the saved networks."""

import errno
import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from bluesane._util.atomic_io import PathLike, commit_pending_on_exit, open_to_append, write_atomically, write_in_place
from bluesane._util.fitness import to_finite_fitness
from bluesane._util.limits import MAX_SEED
from bluesane.algorithms.hierarchical import Genes
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.evolution.run import Run
from bluesane.javasane.algorithm import JavaPopulation
from bluesane.javasane.config import MAX_INT, Config, format_float
from bluesane.javasane.domains import BatchContext, Domain, Progress
from bluesane.javasane.files import LOOK, encode_genes, read_matching_neurons, read_neurons
from bluesane.javasane.loading import DomainLike, get_default_config, make_domain
from bluesane.javasane.networks import LabeledNetworks, convert_to_genes, pad_genes
from bluesane.networks.form import Form
from bluesane.networks.policy import Policy
from bluesane.settings.validation import validate_value
from bluesane.tasks.scaling import convert_policy

BEST_NAME = "{:03}best.bin"
MAX_BEST_FILES = 1000
CHAMPION_TRIALS = 50
SAVE_INTERVAL_SECONDS = 5.0  # JavaSANE rewrites POPFILE in nearly every generation, which is most of its time


def start(plan: Plan, seed: int) -> Run:
    """Start a run of a JavaSANE plan.

    Args:
        plan: A plan from `javasane.make_plan`.
        seed: JavaSANE's SEED, which may be negative.

    Returns:
        The run, for `evolve` or `create`. Iterating over it writes no file.
    """
    return Run(plan, seed & MAX_SEED)


def create(run: Run, popfile: PathLike) -> None:
    """Write the population from which a run starts.

    Args:
        run: A new run, from `start`.
        popfile: The file to write.
    """
    write_atomically(popfile, encode_genes(_get_population(run).neurons))


def _get_population(run: Run) -> JavaPopulation:
    if not isinstance(run.population, JavaPopulation):
        raise BluesaneError("the run's plan must come from javasane.make_plan")
    return run.population


def evolve(run: Run, popfile: PathLike, folder: PathLike = ".") -> None:
    """Run all remaining generations, and write JavaSANE's files.

    Ctrl-C, or a domain that exits, saves the population first. After an error, a POPFILE that exists is unchanged.

    Args:
        run: A run from `start`.
        popfile: The file for the population.
        folder: The directory for `look` and the best networks.

    Example:
        >>> run = javasane.start(javasane.make_plan("stock", generations=3), seed=1)
        >>> javasane.evolve(run, "pop")
        >>> javasane.read_neurons("pop").shape
        (1000, 24)
    """
    population = _get_population(run)
    _check_writable(Path(popfile))
    population.popfile = os.fspath(popfile)
    popfile = Path(popfile).absolute()  # a domain may change the working directory
    directory = Path(folder).absolute()
    neurons = population.neurons
    next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
    progress = run.plan.task.progress if isinstance(run.plan.task, Domain) else Progress()
    progress.label = f"cycle {len(run.history)}"
    popfile_commit = commit_pending_on_exit(popfile.parent) if popfile.parent != directory else nullcontext()
    with commit_pending_on_exit(directory), popfile_commit:
        try:
            for generation, _ in enumerate(run, len(run.history)):
                neurons = population.neurons
                progress.label = f"cycle {generation + 1}"
                best_name = BEST_NAME.format(generation % MAX_BEST_FILES)
                write_in_place(f"{directory}/{best_name}", encode_genes(population.best_network))
                if generation % population.config.SAVE_CYCLE != 1:
                    top_credit = ", ".join(map(format_float, population.top_credits))
                    _append_text(f"{directory}/{LOOK}", f"cycle: {generation} top 5: {top_credit}\n")
                if time.monotonic() >= next_save_time:
                    write_atomically(popfile, encode_genes(neurons), may_defer=True)
                    next_save_time = time.monotonic() + SAVE_INTERVAL_SECONDS
        except BaseException as error:
            if run.history and (isinstance(error, KeyboardInterrupt | SystemExit) or not os.path.exists(popfile)):
                write_atomically(popfile, encode_genes(neurons), may_defer=True)
            raise
        write_atomically(popfile, encode_genes(neurons), may_defer=True)


def find_overwritten_file(popfile: PathLike, *, is_training: bool) -> Path | None:
    """Return an existing file that creating `popfile`, or training it in the working directory, would change."""
    paths = [Path(popfile), *([Path(LOOK), *sorted(Path().glob("[0-9][0-9][0-9]best.bin"))] if is_training else [])]
    return next(filter(Path.is_file, paths), None)


def _check_writable(popfile: Path) -> None:
    """Fail before the run starts, since its population would otherwise be lost at the end."""
    directory = popfile.resolve().parent
    for has_failed, code in [
        (popfile.is_dir(), errno.EISDIR),
        (not directory.is_dir(), errno.ENOENT),
        (not os.access(directory, os.W_OK), errno.EACCES),
    ]:
        if has_failed:
            raise OSError(code, os.strerror(code), os.fspath(popfile))


def _append_text(path: str, text: str) -> None:
    with open_to_append(path) as file:
        file.write(text.encode())


def search_champion(
    domain: DomainLike = "stock",
    config: Config | None = None,
    folder: PathLike = ".",
    *,
    any_size: bool = False,
    trials: int = CHAMPION_TRIALS,
) -> tuple[Path, float]:
    """Test every best network in a directory, and append to report.txt and analyze.out.

    Args:
        domain: A domain, or anything that `make_domain` takes.
        config: JavaSANE's settings; by default the domain's own.
        folder: The directory of the `NNNbest.bin` files.
        any_size: Whether to accept networks that a blueprint has resized.
        trials: The number of evaluations of each network. JavaSANE has it in Sane.java.

    Returns:
        The best network's file, and its mean fitness.
    """
    trials = validate_value("trials", trials, int, 1, MAX_INT)
    config = config or get_default_config(domain)
    directory = Path(folder).absolute()
    task = make_domain(domain, config).replace(episodes=trials)
    paths = {index: path for index in range(MAX_BEST_FILES) if (path := Path(folder, BEST_NAME.format(index))).exists()}
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "no such file, nor any up to 999best.bin", Path(folder, "000best.bin"))
    count_setting = None if any_size else "NUM_HIDDEN"
    label_count = task.n_inputs + task.n_outputs
    networks = {index: read_matching_neurons(path, config, label_count, count_setting) for index, path in paths.items()}
    best_index, best_total = 0, -math.inf
    with commit_pending_on_exit(directory):
        for index, total in _iter_total_fitness(task, networks):
            if total > best_total:
                best_index, best_total = index, total
            mean = float(np.float32(best_total) / np.float32(trials))
            _append_text(f"{directory}/report.txt", f"{index}\t{format_float(mean)}\n")
        _append_text(f"{directory}/analyze.out", f"{MAX_BEST_FILES}\t{format_float(mean)}\n")
    return paths[best_index], mean


def _iter_total_fitness(task: Domain, networks: Mapping[int, Genes]) -> Iterator[tuple[int, float]]:
    """Yield each index and total fitness. All networks share one network object and one seed."""
    form = Form(task.n_inputs, task.n_outputs, "logistic")
    state = task.zero_state
    done_count = 0
    task.progress.label = "champion search"
    with task.progress.track(len(networks)) as report:
        for hidden, group in itertools.groupby(networks, lambda index: len(networks[index])):
            same_size = list(group)
            for first in range(0, len(same_size), task.batch_size):
                indices = same_size[first : first + task.batch_size]
                genes = np.concatenate([networks[index] for index in indices])
                batch = LabeledNetworks.from_genes(form, genes, hidden)
                report_batch = report and partial(_report_with_offset, report, done_count)
                context = BatchContext(
                    0, state, done_count, shares_random_numbers=True, report_progress=report_batch, generation=0
                )
                fitness, state, _ = task.score_batch(batch, context)
                for index, total in zip(indices, fitness, strict=True):
                    yield index, float(to_finite_fitness([total], 1)[0])
                done_count += len(indices)


def _report_with_offset(report: Callable[[int], None], offset: int, done_count: int) -> None:
    report(offset + done_count)


def evaluate(path: PathLike, domain: DomainLike = "stock", config: Config | None = None, seed: int = 0) -> float:
    """Score a saved network, as evolution does.

    Args:
        path: Its `NNNbest.bin`.
        domain: A domain, or anything that `make_domain` takes.
        config: JavaSANE's settings; by default the domain's own.
        seed: The seed of `net.random()`.

    Returns:
        The sum of NUM_ATTEMPTS evaluations.
    """
    task = make_domain(domain, config)
    return float(to_finite_fitness(task.evaluate(_read_network(path, task), seed=seed), 1)[0])


def load_policy(path: PathLike, domain: DomainLike | None = None, config: Config | None = None) -> Policy:
    """Read a saved network. Its file does not say how many inputs it has, so the domain or the settings must.

    Args:
        path: Its `NNNbest.bin`.
        domain: The domain that it is for. With a pole domain, the policy takes the raw state and gives the force.
        config: JavaSANE's settings; by default the domain's own.

    Returns:
        A policy. It computes in float64, so it agrees with `sigout` to about six digits. A Java domain whose
        `Sane_NN` computes other outputs is an error.
    """
    task = make_domain(_return_zero if domain is None else domain, config)
    network = _read_network(path, task)
    task.check_arithmetic(network.genes)
    return task.policy(network)


def save_policy(
    path: PathLike,
    policy: Policy,
    domain: DomainLike | None = None,
    config: Config | None = None,
    *,
    exact: bool = False,
) -> dict[str, int]:
    """Write a policy as one of JavaSANE's best files.

    Args:
        path: The file to write.
        policy: A policy with no recurrent weights or direct links, and no bias unless the domain has a constant input.
        domain: The domain whose inputs the network is to take; by default it takes the policy's raw observations.
        config: A smaller network is padded to its NUM_HIDDEN and GENE_SIZE.
        exact: Whether to reject a network that JavaSANE could not load with `config` unchanged.

    Returns:
        The settings with which JavaSANE can load the file.
    """
    config = config or get_default_config(_return_zero if domain is None else domain)
    form = policy.network.form
    policy_config = config.replace(NUM_INPUTS=form.n_inputs, NUM_OUTPUTS=form.n_outputs)
    task = make_domain(_return_zero, policy_config) if domain is None else make_domain(domain, config)
    genes = pad_genes(convert_to_genes(convert_policy(task, policy)), config.NUM_HIDDEN, config.GENE_SIZE)
    sizes = {"NUM_INPUTS": task.n_inputs, "NUM_OUTPUTS": task.n_outputs}
    shape = {"NUM_HIDDEN": len(genes), "GENE_SIZE": genes.shape[1]}
    for name, value in (sizes | shape if domain is None else shape).items():  # a domain has checked its own sizes
        if exact and value != getattr(config, name):
            raise BluesaneError(f"the network needs {name} = {value}, but config has {getattr(config, name)}")
    task.check_arithmetic(genes)
    write_atomically(path, encode_genes(genes))
    return sizes | shape


def _return_zero(net: object) -> float:
    """Serve as the `evaluate_net` of a domain that is used only for its sizes."""
    return 0.0


def _read_network(path: PathLike, task: Domain) -> LabeledNetworks:
    genes = read_neurons(path, task.n_inputs + task.n_outputs)
    return LabeledNetworks.from_genes(Form(task.n_inputs, task.n_outputs, "logistic"), genes, len(genes))
