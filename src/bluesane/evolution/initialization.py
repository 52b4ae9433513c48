"""Creating a run's first population, in a form that suits its task and any policy that it starts from."""

import dataclasses
from typing import Any

import numpy as np

from bluesane.algorithms.base import Algorithm, Population
from bluesane.errors import BluesaneError, BudgetExhaustedError
from bluesane.evaluation.evaluator import TaskEvaluator
from bluesane.evolution.plan import Plan
from bluesane.networks.access_tracking import AccessTrackedNetworks
from bluesane.networks.batch import Networks
from bluesane.networks.policy import Policy
from bluesane.settings.fields import is_default
from bluesane.tasks.base import Task
from bluesane.tasks.scaling import convert_policy


def create_population(plan: Plan, seed: int, *, allow_direct: bool = True) -> Population:
    task = plan.task
    algorithm = plan.algorithm
    start = None if plan.start is None else _convert_start(task, plan.start)
    if start is not None:
        is_centered = task.traits.normalized_inputs is not None and not task.symmetric
        algorithm = _adapt_to_start(algorithm, start, is_centered=is_centered)
    options = {} if allow_direct else {"allow_direct": False}
    population = algorithm.start(
        task.n_inputs, task.n_outputs, seed=seed, symmetric=task.symmetric, needs_memory=task.needs_memory, **options
    )
    population.is_noisy = task.noisy
    if (is_normalized := task.traits.normalized_inputs) is not None and not is_normalized.all():
        population.adapt_to_sparse_inputs(int(np.count_nonzero(~is_normalized)))
    if start is not None:
        try:
            start.embedded(population.form, population.hidden)
        except BluesaneError as error:
            raise BluesaneError(f"cannot start {type(algorithm).__name__} from this policy; {error}") from None
    return population


def _convert_start(task: Task, policy: Policy) -> Networks:
    try:
        network = convert_policy(task, policy)
        if not np.allclose(policy.output_map, task.policy_maps(network.form).outputs, atol=0):
            raise BluesaneError("its outputs span another range than the task's")
        return network
    except BluesaneError as error:
        raise BluesaneError(f"cannot start from this policy: {error}") from None


def _adapt_to_start(algorithm: Algorithm, start: Networks, *, is_centered: bool) -> Algorithm:
    """Settings that were left at their defaults follow the start."""
    form = start.form
    values: dict[str, Any] = {
        "bias": form.bias or is_centered or None,  # centering shifts the inputs, which a bias compensates for
        "recurrent": form.recurrent or None,
        "direct": form.direct,
        "activation": form.activation,
        "hidden": start.hidden or None,
    }
    fields = [field for field in dataclasses.fields(algorithm) if values.get(field.name) is not None]
    return algorithm.replace(**{field.name: values[field.name] for field in fields if is_default(algorithm, field)})


def convert_to_population_form(population: Population, network: Networks) -> Networks:
    """Return `network` in the population's form and size, without any bias that only normalization added."""
    if network.form.bias and not population.form.bias:
        form = network.form._replace(bias=False)
        indices = form.sources(network.hidden, network.form, network.hidden)
        network = Networks.from_vectors(form, network.hidden, network.vectors[:, indices])
    return network.embedded(population.form, population.hidden)


def detect_ignored_direct_links(task: Task, population: Population, evaluator: TaskEvaluator) -> bool:
    """Return whether the task computes its networks' outputs itself, from the arrays of the hidden layer alone."""
    if not (population.form.direct and task.traits.receives_batch and task.traits.can_reevaluate):
        return False
    form = population.form._replace(bias=True)
    hidden = max(population.hidden, 1)
    count = population.size if task.relative else 2
    vectors = np.random.default_rng(0).normal(0, 0.5, (count, form.dimension(hidden)))
    probe = AccessTrackedNetworks.from_networks(Networks.from_vectors(form, hidden, vectors))
    try:
        evaluator.score(task, probe, 1, is_test=True)
    except Exception as error:
        # Code that reads the weights may expect another form than this. Any other failure would stop the run too.
        if isinstance(error, BudgetExhaustedError) or not probe.accessed_arrays:
            raise
    return probe.has_ignored_direct_links
