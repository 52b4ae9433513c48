import numpy as np
import pytest

import bluesane as bs

POINTS = np.linspace(-2, 2, 21)[:, None]


def make_fitting_task(targets, **settings):
    return bs.FunctionTask(lambda network: -np.square(network(POINTS) - targets).mean(), 1, 1, **settings)


class ScriptedTask(bs.Task):
    """Every network of a generation gets the same score, from a function of the generation's number."""

    n_inputs = n_outputs = 1

    def __init__(self, score, **traits):
        vars(self).update(score=score, **traits)

    def measure(self, networks, seed, threads):
        return bs.Scores(np.full(len(networks), self.score(seed >> 65 & 0xFFFF), float))


def run_hidden_sizes(task, blueprint, generations, algorithm=None):
    algorithm = algorithm or bs.ESP(hidden=2, subpopulation=4, trials=1)
    result = bs.evolve(task, algorithm, blueprints=[blueprint], seed=0, generations=generations, stop_when_solved=False)
    return result.history.column("hidden")


def prune_once(task, network, **settings):
    """Return the input weights of the neurons of `network` that remain after one review."""
    population = bs.CMA(hidden=network.hidden, bias=False).start(1, 1, seed=0)
    population.distribution.mean = network.rows.ravel()
    regulator = bs.GrowthBlueprint(review_every=1, **settings).start(task, population)
    reserved = regulator.max_probes(task)
    trial = bs.Trial(task, network, 0, 1)
    regulator.respond(trial)
    assert trial.evaluations - task.episodes <= reserved
    return population.distribution.mean[::2].tolist()


def make_network(*neurons):
    return bs.Networks.from_rows(bs.Form(1, 1), np.array([neurons], float))


def test_growth_ignores_noise_unlike_size_blueprint():
    noise = np.random.default_rng(0).normal(0, 3, 101)
    task = ScriptedTask(lambda generation: generation + noise[generation])
    assert run_hidden_sizes(task, bs.SizeBlueprint(), 100)[-1] > 20
    assert run_hidden_sizes(task, bs.GrowthBlueprint(min_hidden=2), 100).max() == 2


def test_stagnation_adds_neurons_up_to_max_hidden():
    hidden = run_hidden_sizes(
        ScriptedTask(lambda _: 0), bs.GrowthBlueprint(patience=5, review_every=99, min_hidden=2, max_hidden=4), 30
    )
    assert hidden.tolist() == [2] * 5 + [3] * 5 + [4] * 20


def test_unused_neurons_do_not_accumulate():
    assert run_hidden_sizes(ScriptedTask(lambda _: 0), bs.GrowthBlueprint(), 500).max() == 2


def test_growth_stops_when_goal_is_reached():
    assert run_hidden_sizes(ScriptedTask(lambda _: 1, goal=1), bs.GrowthBlueprint(min_hidden=2), 50).max() == 2


def test_growth_keeps_four_neurons_when_task_is_noisy():
    hidden = run_hidden_sizes(ScriptedTask(lambda _: 0, noisy=True), bs.GrowthBlueprint(), 100)
    assert set(hidden[:15]) == {2}
    assert hidden[15:].min() == 4


def run_forms(task, generations, **settings):
    run = bs.Run(bs.make_plan(task, "blue-cma", settings=settings, generations=generations), 0, 1)
    return [(run.population.form.bias, run.population.hidden) for _ in run]


@pytest.mark.parametrize(
    ("traits", "settings", "grown"),
    [
        ({}, {}, (True, 1)),
        ({"noisy": True}, {}, (True, 4)),
        ({}, {"bias": False}, (False, 1)),
        ({}, {"max_hidden": 0}, (True, 0)),
    ],
)
def test_linear_network_grows_within_ten_stagnant_generations(traits, settings, grown):
    forms = run_forms(bs.FunctionTask(lambda network: 0, 3, 1, **traits), 10, **settings)
    assert (forms[0], forms[-1]) == ((False, 0), grown)


def test_growth_is_later_and_unbiased_when_task_is_symmetric():
    forms = run_forms(bs.FunctionTask(lambda network: 0, 3, 1, symmetric=True), 30)
    assert (forms[20], forms[-1]) == ((False, 0), (False, 1))


def test_pruning_restores_linear_network():
    forms = run_forms(bs.FunctionTask(lambda network: 0, 3, 1), 25, review_every=3)
    assert forms.index((True, 1)) < forms.index((True, 0))


def test_pruning_removes_only_unused_neurons():
    task = make_fitting_task(make_network((1, 0.5), (3, -0.4)).network()(POINTS))
    network = make_network((7, 0), (1, 0.5), (0, 9), (3, -0.4))
    assert prune_once(task, network) == [1, 3]
    assert len(prune_once(task, network, min_hidden=3)) == 3


def test_pruning_keeps_one_of_two_duplicates():
    task = bs.FunctionTask(lambda network: float(network([1.0])[0] > 0.5), 1, 1)
    assert len(prune_once(task, make_network((2, 1), (2, 1)))) == 1


def test_pruning_removes_overfitting_neuron_only_with_new_situation():
    network = make_network((1, 0.5), (9, 0.05))
    clean = make_network((1, 0.5)).network()(POINTS)
    # Training data with an artifact that the second neuron has learnt, and that new data has negated.
    artifact = network.network()(POINTS) - clean
    training = make_fitting_task(clean + artifact)
    validation = make_fitting_task(clean - artifact)
    assert prune_once(training, network) == [1, 9]
    assert prune_once(training, network, new_situation=validation) == [1]


def test_pruning_keeps_neuron_that_some_episodes_need():
    def fitness(network, seed):
        return network([1.0])[0] if seed % 3 == 0 else 0.0

    task = bs.FunctionTask(fitness, 1, 1, noisy=True)
    assert prune_once(task, make_network((1, 0.5), (5, 0), (2, 0.5)), min_hidden=1) == [1, 2]


@pytest.mark.parametrize("hidden", [0, 1, 60])
def test_blue_cma_finds_size_that_fits_curve(hidden):
    task = make_fitting_task(0.7 * np.sin(2.5 * POINTS), goal=-0.005)
    result = bs.evolve(task, "blue-cma", settings={"hidden": hidden}, seed=0, max_evaluations=10_000)
    assert result.solved
    assert (2 if hidden else 1) <= result.hidden <= 30  # direct links do the work of one neuron


def test_growth_preserves_precise_fit():
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    targets = np.array([[0], [0.8], [0.8], [0]])
    task = bs.FunctionTask(lambda network: -np.square(network(corners) - targets).mean(), 2, 1, goal=-1e-6)
    assert bs.evolve(task, "blue-cma", seed=0, max_evaluations=10_000).solved


def test_errors_name_invalid_settings():
    with pytest.raises(bs.BluesaneError, match="min_hidden"):
        bs.GrowthBlueprint(min_hidden=5, max_hidden=4)
    with pytest.raises(bs.BluesaneError, match="new situation has 4 inputs"):
        bs.evolve("double-pole", "blue-cma", settings={"growth.new_situation": "single-pole"})
