import math

import numpy as np
import pytest
from scipy import stats

import bluesane as bs
from bluesane.algorithms._loops.operators import compute_top_credit
from bluesane.algorithms._loops.teams import assemble_teams, decode_teams, find_replacements
from bluesane.algorithms.es_sane.population import (
    PROBABILITIES,
    PROBABILITY_STEPS,
    WEIGHT_STEPS,
    WEIGHTS,
    compute_complexity,
    mutate_connections,
    trim_padding,
)
from bluesane.algorithms.es_sane.self_adaptation import MAX_STEP, MIN_STEP, SelfAdaptation
from bluesane.algorithms.es_sane.teams import TeamBreeder


def advance(population, rng, generations=1):
    for _ in range(generations):
        population.tell(rng.random(len(population.ask())))


def make_task_with_irrelevant_inputs():
    inputs = np.random.default_rng(0).uniform(-1, 1, (32, 6))
    targets = np.sign(2 * inputs[:, 0] - inputs[:, 1])

    def compute_accuracy(networks):
        hidden = np.tanh(networks.input_weights @ inputs.T + networks.bias[..., None])
        return (np.sign((hidden * networks.output_weights).sum(axis=1)) == targets).mean(axis=1)

    return bs.FunctionTask(compute_accuracy, 6, 1, goal=1.0, batch=True)


@pytest.mark.parametrize("length", [4, 25])
def test_self_adaptation_follows_equation_1(rng, length):
    values = np.ones((20_000, length))
    steps = np.full((20_000, length), 0.01)
    SelfAdaptation(rng, [MIN_STEP], [(-math.inf, math.inf)]).mutate(values[None], steps[None])
    shared = 1 / (2 * length)
    individual = 1 / (2 * math.sqrt(length))
    logs = np.log(steps / 0.01)
    covariance = np.cov(logs.T)
    assert logs.mean() == pytest.approx(0, abs=0.01)
    assert covariance.diagonal().mean() == pytest.approx(shared + individual, rel=0.03)
    assert covariance[np.triu_indices(length, 1)].mean() == pytest.approx(shared, rel=0.05)
    assert stats.kstest(((values - 1) / steps).ravel(), "norm").pvalue > 0.001  # the new steps, not the old


def test_self_adaptation_clamps_steps_and_values_of_each_group(rng):
    values = np.zeros((2, 51, 3))
    steps = np.ones((2, 51, 3))
    for _ in range(500):
        SelfAdaptation(rng, [0.1, 0.2], [(-1, 2), (0, 1)]).mutate(values, steps)
    assert [(group.min(), group.max()) for group in steps] == [(0.1, MAX_STEP), (0.2, MAX_STEP)]
    assert [(group.min(), group.max()) for group in values] == [(-1, 2), (0, 1)]


def test_credit_is_mean_of_five_best_teams(rng):
    for _ in range(100):
        neurons, count, width = rng.integers(1, 25, 3)
        teams = rng.integers(-1, neurons, (count, width))
        fitness = rng.integers(-9, 9, count).astype(float)
        best = [np.sort(fitness[(teams == neuron).any(axis=1)])[-5:] for neuron in range(neurons)]
        assert compute_top_credit(teams, fitness, neurons, 5).tolist() == [
            b.mean() if b.size else -math.inf for b in best
        ]


def test_team_fitness_follows_equations_2_and_3():
    complexity = compute_complexity(bs.Form(4, 1), np.array([1, 3, 2]), np.array([5, 15, 5]))
    assert complexity.tolist() == [10, 30, 15]
    settings = bs.ESSANE(alpha=0.4, beta=0.1, maturity=4)
    performance = np.array([-5.0, 15, 0])
    ages = np.array([9, 0, 3])
    assert settings.compute_team_fitness(performance, complexity, ages) == pytest.approx(
        [0, 1 - 0.4 + 0.1, 0.25 - 0.1 + 0.025]
    )
    by_rank = settings.replace(normalise="rank").compute_team_fitness(performance, complexity, ages)
    assert by_rank == pytest.approx([0, 0.7, 0.5 - 0.1 + 0.025])


def test_complexity_penalty_is_at_most_alpha(rng):
    performance = np.array([0, 1, *rng.random(1000)])
    complexity = rng.choice([10, 500, 1000], 1002)
    fitness = bs.ESSANE(alpha=0.2).compute_team_fitness(performance, complexity, np.zeros(1002, int))
    sacrificed = np.subtract.outer(performance, performance)[np.less.outer(fitness, fitness)]
    assert 0.19 < sacrificed.max() <= 0.2


def test_masks_follow_connection_probabilities():
    population = bs.ESSANE(teams=2000, offspring=2000).start(3, 1, seed=0)
    population.genes[PROBABILITIES] = [0, 0.2, 0.5, 0.9, 1]
    first = population.propose().rows[:, 0]
    second = population.propose().rows[:, 0]
    assert (first != 0).mean(axis=0) == pytest.approx([0, 0.2, 0.5, 0.9, 1], abs=0.04)
    assert first.tolist() != second.tolist()


def test_mutate_connections_crosses_and_flips_probabilities(rng):
    parents = [[0.1] * 6, [0.3] * 6]
    crossed, flipped = (np.array(parents + [[0.75] * 6] * 200) for _ in range(2))
    mutate_connections(rng, crossed, 2, 1.0, 0.0)
    mutate_connections(rng, flipped, 2, 0.0, 1.0)
    assert crossed[:2].tolist() == flipped[:2].tolist() == parents
    tails = {(0.75,) * cut + (probability,) * (6 - cut) for cut in range(6) for probability in (0.1, 0.3)}
    assert {tuple(child) for child in crossed[2:]} == tails
    assert np.sort(flipped[2:]).tolist() == [[0.25] + [0.75] * 5] * 200


@pytest.mark.parametrize("adapts", [True, False])
def test_step_sizes_adapt_only_when_enabled(rng, adapts):
    population = bs.ESSANE(self_adaptation=adapts, flip_rate=0, resize_rate=0).start(3, 1, seed=0)
    advance(population, rng, 20)
    genes = population.genes
    assert 0 <= genes[PROBABILITIES].min() < genes[PROBABILITIES].max() <= 1
    assert [len(np.unique(genes[component])) > 1 for component in (WEIGHT_STEPS, PROBABILITY_STEPS)] == [adapts] * 2


@pytest.mark.parametrize(("selection", "parents_survive"), [("plus", True), ("comma", False)])
def test_parents_survive_only_when_selection_is_plus(rng, selection, parents_survive):
    population = bs.ESSANE(selection=selection).start(3, 1, seed=0)
    advance(population, rng)
    before = population.genes[WEIGHTS].copy()
    advance(population, rng)
    origins = [(before == survivor).all(axis=1).argmax() for survivor in population.genes[WEIGHTS, :30]]
    assert np.array_equal(before[origins], population.genes[WEIGHTS, :30])
    assert (min(origins) < 30) == parents_survive


def test_find_replacements_selects_best_surviving_relative(rng):
    assert find_replacements(rng, np.array([4, 1, 2]), np.array([0, 1, 0, 1, 0, 1])).tolist() == [0, 1, 2, 1, 0, 1]


@pytest.mark.parametrize("fixed_slots", [False, True])
def test_team_resize_changes_one_slot_and_resets_age(rng, fixed_slots):
    rates = {"crossover_rate": 0.5, "swap_rate": 0.0, "resize_rate": 0.5, "fixed_slots": fixed_slots}
    for size, max_team, expected in [(3, 9, {2, 3, 4}), (1, 9, {1, 2}), (3, 3, {2, 3})]:
        elite = np.arange(size, dtype=np.intp)[None]
        replacements = np.arange(5, dtype=np.intp)
        breeder = TeamBreeder(rng=rng, count=100, parents=5, offspring=400, max_team=max_team, **rates)
        teams, ages, families = breeder.breed(elite, np.array([7]), replacements)
        sizes = (teams >= 0).sum(axis=1)
        assert set(sizes) == expected
        assert teams.shape[1] == max(expected)
        assert ages.tolist() == np.where(sizes == size, 8, 0).tolist()
        assert teams[0, :size].tolist() == elite[0].tolist()
        assert (families[teams[sizes == size, :size]] == elite).all()
        assert np.bincount(teams[teams >= 5]).max() == 1  # there were enough offspring for each team to have its own


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
@pytest.mark.parametrize("recurrent", [False, True])
def test_trim_padding_preserves_outputs(rng, activation, recurrent):
    population = bs.ESSANE(hidden=4, activation=activation, recurrent=recurrent).start(2, 1, seed=0)
    neurons = rng.normal(size=(5, population.form.row_length(4)))
    form = population.form
    rows, teams, counts = decode_teams(neurons, np.array([[-1, 3, -1, 0]], np.intp), form.feedback_column(0), recurrent)
    expected = neurons[[3, 0]][:, [0, 1, 2, 4, 6, 7]] if recurrent else neurons[[3, 0]]
    padded = bs.Networks.from_teams(form, rows, teams)
    trimmed = trim_padding(padded)
    assert trimmed.rows[0].tolist() == expected.tolist()
    assert counts.ravel().tolist() == [2, expected.size]
    wide = padded.network()
    narrow = trimmed.network()
    for inputs in rng.normal(size=(5, 2)):
        assert wide(inputs) == narrow(inputs)


def test_compiled_loops_reject_out_of_range_indices(rng):
    for call in [
        lambda: decode_teams(np.ones((2, 3)), np.array([[2]], np.intp), 1, False),
        lambda: decode_teams(np.ones((2, 3)), np.array([[0, 0, 0]], np.intp), 1, True),
        lambda: compute_top_credit(np.array([[-2]], np.intp), np.ones(1), 2, 5),
        lambda: assemble_teams(
            np.array([[0]]), np.array([0]), np.array([0]), np.zeros((8, 1)), 1, 1, 0, 9, 3, 5, False
        ),
    ]:
        with pytest.raises(ValueError, match=r"no neuron|cannot hold"):
            call()


def test_settings_reject_fewer_offspring_than_neurons():
    with pytest.raises(bs.BluesaneError, match=r"offspring .* at least neurons"):
        bs.ESSANE(neurons=50, offspring=40)


def test_history_records_raw_performance_and_structure():
    result = bs.evolve("double-pole", "es-sane", seed=0)
    first = result.history[0]
    last = result.history[-1]
    assert (first["mean_neurons"], first["mean_connections"], first["step_size"]) == (1, 7, pytest.approx(0.5))
    assert last["best"] == result.fitness == 100_000
    assert 0 < last["connections"] <= np.count_nonzero(result.policy.network.rows)
    assert last["mean_neurons"] > 1
    assert last["step_size"] != first["step_size"]


def test_history_records_simplest_best_and_nominee_alternates(rng):
    population = bs.ESSANE(hidden=3, connectivity=0.9).start(3, 1, seed=0)
    was_simplest = set()
    for _ in range(20):
        rows = population.ask().rows
        teams = population.ask().teams
        neurons = np.count_nonzero(teams, axis=1)
        connections = np.count_nonzero(rows, axis=(1, 2))
        best = np.flatnonzero(fitness := rng.integers(2, size=len(rows)))
        nominee = population.nominate(population.ask(), fitness.astype(float), None).network
        population.tell(fitness)
        record = population.record()
        complexity = (connections + 4 * neurons)[best]
        assert record["connections"] + 4 * record["hidden"] == complexity.min()
        assert record["mean_connections"] == connections.mean()
        extremes = [rows[team][rows[team] != 0].tolist() for team in best[[complexity.argmin(), complexity.argmax()]]]
        was_simplest.add(extremes.index(nominee.rows[nominee.rows != 0].tolist()) == 0)
    assert was_simplest == {True, False}


@pytest.mark.parametrize(("task", "budget"), [("random-start-pole", 20_000), ("double-pole", 50_000)])
def test_es_sane_solves_pole_tasks(task, budget):
    assert sum(bs.evolve(task, "es-sane", seed=seed, max_evaluations=budget).solved for seed in range(10)) >= 8


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_complexity_penalty_prunes_champion_at_equal_fitness(seed):
    pruned, unpenalized = (
        bs.evolve(make_task_with_irrelevant_inputs(), algorithm, seed=seed, generations=200, stop_when_solved=False)
        for algorithm in (bs.ESSANE(hidden=8), bs.ESSANE(hidden=8, alpha=0))
    )
    assert pruned.fitness >= unpenalized.fitness
    assert np.count_nonzero(pruned.policy.network.rows) <= np.count_nonzero(unpenalized.policy.network.rows) / 2
    assert pruned.history[-1]["mean_connections"] <= unpenalized.history[-1]["mean_connections"] / 2


def test_parent_selection_is_binary_tournament(rng):
    rates = {"crossover_rate": 0.0, "swap_rate": 0.0, "resize_rate": 0.0, "fixed_slots": False, "max_team": 1}
    breeder = TeamBreeder(rng=rng, count=16_004, parents=4, offspring=20_000, **rates)
    teams, ages, families = breeder.breed(
        np.arange(4, dtype=np.intp)[:, None], np.arange(4), np.arange(4, dtype=np.intp)
    )
    assert np.bincount(families[teams[4:, 0]]) == pytest.approx([7000, 5000, 3000, 1000], abs=200)
    assert (ages == families[teams[:, 0]] + 1).all()


def test_members_mutate_cross_and_swap_at_configured_rates(rng):
    elite = np.arange(8, dtype=np.intp).reshape(2, 4)
    count = 20_000
    sizes = {"count": count + 2, "parents": 8, "offspring": 4 * count, "max_team": 4, "fixed_slots": False}

    def breed_children(crossover_rate=0.0, swap_rate=0.0):
        breeder = TeamBreeder(rng=rng, crossover_rate=crossover_rate, swap_rate=swap_rate, resize_rate=0.0, **sizes)
        teams, _, families = breeder.breed(elite, np.zeros(2, np.intp), np.arange(8, dtype=np.intp))
        return teams[2:], families[teams[2:]]

    assert (breed_children()[0] >= 8).sum(axis=1).mean() == pytest.approx(1 + 3 / 4, abs=0.02)
    sides = breed_children(crossover_rate=0.4)[1] // 4
    assert np.abs(np.diff(sides)).sum(axis=0) / count == pytest.approx([0.4 / 4 / 2] * 3, abs=0.006)
    assert (breed_children(swap_rate=0.4)[1] % 4 != np.arange(4)).sum() / count == pytest.approx(0.4 * 3 / 4, abs=0.012)
