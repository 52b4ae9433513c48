import math

import numpy as np
import pytest
from scipy import linalg, stats

import bluesane as bs
from bluesane.algorithms._loops.linalg import add_outer_products, factorize, mirror_rows, transform_rows
from bluesane.algorithms.cma.distribution import SearchDistribution, sample_mirrored_normals


def run_minimization(distribution, cost, samples, generations, mirrored=False):
    rng = np.random.default_rng(0)
    n = len(distribution.mean)
    for _ in range(generations):
        normals = sample_mirrored_normals(rng, samples, n) if mirrored else rng.normal(size=(samples, n))
        distribution.update(normals[cost(distribution.transform_normals(normals)).argsort()], mirrored=mirrored)
    return cost(distribution.mean[None])[0]


def evaluate_ellipsoid(points):
    return np.square(points) @ np.logspace(0, 4, points.shape[1])


def train(population, fitness, generations):
    for _ in range(generations):
        population.tell(fitness(population.ask().rows))


def get_mean_network(population):
    return population.as_networks(population.distribution.mean[None])


@pytest.mark.parametrize(("n", "samples"), [(2, 6), (5, 8), (7, 9), (10, 40)])
def test_update_matches_cmaes_library(n, samples):
    cmaes = pytest.importorskip("cmaes")
    rng = np.random.default_rng(n)
    expected = cmaes.CMA(np.full(n, 3.0), 0.05, population_size=samples)
    actual = SearchDistribution(np.full(n, 3.0), 0.05, n)
    for _ in range(40):
        np.testing.assert_allclose(actual.root.T @ actual.root, actual.covariance, rtol=1e-12, atol=1e-14)
        actual.root = linalg.sqrtm(actual.covariance).copy()  # the library's root, which decides the step size's path
        normals = rng.normal(size=(samples, n))
        points = actual.transform_normals(normals)
        expected.tell(list(zip(points, evaluate_ellipsoid(points), strict=True)))
        actual.update(normals[evaluate_ellipsoid(points).argsort()])
        np.testing.assert_allclose(actual.mean, expected.mean, rtol=1e-5, atol=1e-7)
        np.testing.assert_allclose(actual.sigma, expected._sigma, rtol=1e-5)
        np.testing.assert_allclose(actual.covariance, expected._C, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("mirrored", [False, True])
def test_full_covariance_learns_rotation_unlike_diagonal(mirrored):
    rotation = stats.ortho_group.rvs(8, random_state=0)
    full, diagonal = (
        run_minimization(
            SearchDistribution(np.ones(8), 0.5, limit), lambda x: evaluate_ellipsoid(x @ rotation), 10, 400, mirrored
        )
        for limit in (8, 7)
    )
    assert full < 1e-10 < 1e-4 < diagonal


@pytest.mark.parametrize(("n", "limit", "generations"), [(40, 0, 700), (60, 60, 700)])
def test_distribution_converges_in_high_dimensions(n, limit, generations):
    cost = evaluate_ellipsoid if limit == 0 else lambda x: np.square(x).sum(axis=1)
    assert run_minimization(SearchDistribution(np.ones(n), 0.5, limit), cost, 16, generations, mirrored=True) < 1e-8


def test_mirrored_normals_are_standard_and_orthogonal():
    rng = np.random.default_rng(2)
    products = (lambda z: z @ z.T)(sample_mirrored_normals(rng, 8, 5))
    assert (np.count_nonzero(products < -1e-9, axis=1) == 1).all()
    assert (np.count_nonzero(abs(products) < 1e-9, axis=1) == 6).all()
    first_samples = np.array([sample_mirrored_normals(rng, 9, 3)[0] for _ in range(2000)])
    assert all(stats.kstest(column, "norm").pvalue > 0.001 for column in first_samples.T)


def test_mirroring_keeps_step_size_when_selection_is_random():
    rng = np.random.default_rng(2)
    drifts = []
    for _ in range(20):
        distribution = SearchDistribution(np.zeros(10), 1.0, 10)
        for _ in range(100):
            distribution.update(sample_mirrored_normals(rng, 10, 10), mirrored=True)
        drifts.append(math.log(distribution.sigma))
    assert abs(np.mean(drifts)) < 1  # it is below -2 with no correction


@pytest.mark.parametrize("limit", [0, 100])
def test_silent_neuron_preserves_outputs_and_covariance(limit):
    population = bs.CMA(hidden=2, diagonal_above=limit).start(3, 2, seed=3, needs_memory=True)
    train(population, lambda rows: -np.square(rows - 0.5).sum(axis=(1, 2)), 20)
    before = get_mean_network(population)
    covariance = population.distribution.covariance
    population.add_neuron(silent=True)
    old = before.network()
    new = get_mean_network(population).network()
    for inputs in np.random.default_rng(3).normal(size=(10, 3)):
        np.testing.assert_allclose(new(inputs), old(inputs), rtol=1e-14)
    population.remove_neuron(2)
    np.testing.assert_array_equal(get_mean_network(population).rows, before.rows)
    np.testing.assert_array_equal(population.distribution.covariance, covariance)


def test_covariance_is_diagonal_above_weight_limit():
    population = bs.CMA(hidden=20).start(8, 1, seed=0)
    assert population.distribution.covariance.shape == (200, 200)
    population.resize(21)
    assert population.distribution.covariance.shape == (210,)
    population.resize(3)
    assert population.distribution.covariance.shape == (30, 30)


def test_flat_fitness_increases_step_size_then_restarts():
    population = bs.CMA(step_size=0.5).start(3, 1, seed=0)
    size = population.size
    train(population, lambda rows: np.zeros(len(rows)), 10)
    assert population.record() == {"step_size": pytest.approx(0.5 * 1.2**10), "restarts": 0}
    train(population, lambda rows: np.zeros(len(rows)), 20)
    assert population.record() == {"step_size": 1.5, "restarts": 1}
    assert population.size > size


@pytest.mark.parametrize(
    ("settings", "problem", "expected"),
    [
        ({}, {}, (0, False, True)),
        ({"bias": True}, {}, (0, True, True)),
        ({}, {"needs_memory": True}, (1, True, False)),
        ({}, {"allow_direct": False}, (1, True, False)),
        ({"direct": False}, {"symmetric": True}, (1, False, False)),
        ({"hidden": 3}, {}, (3, True, False)),
        ({"direct": True}, {"needs_memory": True}, (1, False, True)),
    ],
)
def test_start_selects_minimal_network(settings, problem, expected):
    networks = bs.CMA(**settings).start(3, 2, seed=0, **problem).ask()
    assert (networks.hidden, networks.form.bias, networks.form.direct) == expected


def test_start_includes_bias_when_inputs_are_many():
    populations = [bs.CMA().start(64, 10), bs.CMA().start(64, 10, symmetric=True), bs.CMA(bias=False).start(64, 10)]
    assert [population.form.bias for population in populations] == [True, False, False]


@pytest.mark.parametrize(
    ("make_inputs", "has_bias"),
    [
        (lambda rng: np.eye(40), False),
        (lambda rng: np.eye(40)[3], False),
        (lambda rng: np.hstack([np.eye(29), rng.normal(size=(29, 11))]), True),
        (lambda rng: rng.integers(2, size=(30, 40)), True),
        (lambda rng: rng.uniform(size=(30, 40)), True),
    ],
)
def test_function_starts_without_bias_when_few_inputs_are_nonzero(make_inputs, has_bias, rng, tmp_path):
    inputs = make_inputs(rng)
    task = bs.FunctionTask(lambda network: -np.square(network(inputs) - 0.5).sum(), 40, 1)
    run = bs.Run(bs.make_plan(task, "cma", generations=1), seed=0)
    next(iter(run))
    assert run.population.form.bias == has_bias
    bs.evolve(task, "cma", seed=0, generations=2, out=tmp_path)
    assert (
        bs.resume(tmp_path, task=task, generations=4).history == bs.evolve(task, "cma", seed=0, generations=4).history
    )


def test_start_rejects_direct_links_when_disallowed():
    with pytest.raises(bs.BluesaneError, match="direct=True"):
        bs.CMA(direct=True).start(3, 2, allow_direct=False)


def test_nominee_is_weighted_mean_when_restarting():
    population = bs.CMA(samples=4, patience=1).start(3, 1, seed=0)
    networks = population.ask()
    fitness = np.array([4.0, 3, 2, 1])
    population.tell(fitness)
    nominee = population.nominate(networks, fitness, None)
    weights = np.log(2.5 / np.array([1, 2]))
    assert (population.restarts, nominee.fitness) == (1, None)
    np.testing.assert_allclose(nominee.network.vectors[0], np.average(networks.vectors[:2], 0, weights))


def test_start_from_centers_samples_on_network():
    population = bs.CMA(samples=1000).start(2, 1, seed=0)
    population.start_from(bs.Networks(direct_weights=[[[10], [-10]]]))
    vectors = population.ask().vectors
    np.testing.assert_allclose(vectors.mean(axis=0), [10, -10])
    np.testing.assert_allclose(vectors.std(axis=0), 1.5, rtol=0.1)


@pytest.mark.slow
def test_blue_cma_halves_double_pole_record_with_bias():
    pole = bs.get_task("double-pole")
    task = bs.FunctionTask(lambda networks: pole.evaluate(networks, 1), 6, 1, goal=pole.goal, batch=True)
    results = [bs.evolve(task, "blue-cma", seed=seed) for seed in range(10)]
    assert all(result.solved for result in results)
    assert np.mean([result.evaluations for result in results]) < 545


def test_start_rejects_oversized_sample_count():
    with pytest.raises(bs.BluesaneError, match="numbers in memory"):
        bs.CMA(hidden=1000, samples=10**6).start(10, 1)


@pytest.mark.parametrize(
    ("task", "bound"),
    [
        ("single-pole", 98),
        ("single-pole-no-velocity", 127),
        ("double-pole", 309),
        ("double-pole-no-velocity", 624),
        pytest.param("double-pole-damping", 1708, marks=pytest.mark.slow),
    ],
)
def test_blue_cma_beats_published_records(task, bound):
    results = [bs.evolve(task, "blue-cma", seed=seed, threads=1) for seed in range(20)]
    assert all(result.solved for result in results)
    assert np.mean([result.evaluations for result in results]) < bound


@pytest.mark.parametrize(("size", "count"), [(1, 1), (3, 4), (9, 7), (30, 13)])
def test_matrix_loops_match_numpy(size, count):
    rng = np.random.default_rng(size)
    rows, weights = rng.normal(size=(count, size)), rng.uniform(size=count)
    matrix = np.eye(size)
    add_outer_products(matrix, 0.7, rows, weights.tolist())
    np.testing.assert_allclose(matrix, 0.7 * np.eye(size) + (rows.T * weights) @ rows, atol=1e-13)
    np.testing.assert_allclose(factorize(matrix, 1e-14), np.linalg.cholesky(matrix, upper=True), atol=1e-13)
    np.testing.assert_allclose(transform_rows(rows, matrix, 2, rows[0]), rows[0] + 2 * rows @ matrix, atol=1e-12)
    assert factorize(-matrix, 1e-14) is None


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (5, 12)])
def test_mirrored_rows_match_scaled_qr_factorization(shape):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=shape)
    axes, triangle = np.linalg.qr(rows.T)
    expected = (axes * np.sign(triangle.diagonal()) * np.linalg.norm(rows, axis=1)).T
    actual = mirror_rows(rng, rows, 2 * len(rows), len(rows))
    np.testing.assert_allclose(sorted(actual.tolist()), sorted([*expected.tolist(), *(-expected).tolist()]), atol=1e-12)
    with pytest.raises(ValueError, match="orthogonal"):
        mirror_rows(rng, rows, len(rows), len(rows) + 1)


def test_distribution_repairs_singular_covariance():
    distribution = SearchDistribution(np.zeros(3), 1.0, 3)
    distribution.covariance = np.full((3, 3), 1e30)
    distribution.rearrange(np.arange(3), np.zeros(3))
    np.testing.assert_allclose(distribution.root.T @ distribution.root, np.ones((3, 3)), rtol=1e-9)
    assert distribution.sigma == pytest.approx(1e15)
