import numpy as np
import pytest

import bluesane as bs


def make_run(fitness, start=None, validation=None, generations=5, **settings):
    task = bs.FunctionTask(fitness, 2, 1, validation=validation)
    blueprints = [bs.StructureBlueprint(**settings)]
    return bs.Run(bs.make_plan(task, "neat", blueprints=blueprints, start=start, generations=generations), 0)


def test_growth_rate_follows_stagnation():
    level = [0]
    run = make_run(lambda network: level[0], generations=8, patience=4, calm_growth=1)
    growth = []
    for row in run:
        growth.append(run.population.growth)
        level[0] += row["generation"] >= 5
    assert growth == [2, 3, 4, 5, 5, 1, 1, 1]


def compute_first_output(network):
    return float(network([1.0, 0.0])[0])


@pytest.mark.parametrize(
    ("fitness", "validation", "expected"),
    [
        (compute_first_output, None, 0.5),
        (lambda network: compute_first_output(network) + network([0.0, 1.0])[0], None, 0),
        (
            lambda network: compute_first_output(network) + network([0.0, 1.0])[0],
            lambda network: -compute_first_output(network),
            0.5,
        ),
    ],
    ids=["one is redundant", "both are needed", "one overfits"],
)
def test_pruning_rate_follows_prunable_fraction(fitness, validation, expected):
    start = bs.Policy(bs.Networks([np.eye(2)], [[[1.0], [1.0]]]))
    run = make_run(fitness, start, validation, generations=1, review_every=1)
    assert [row["surplus"] for row in run] == [expected]
    assert run.population.pruning == 0.2 * expected


def test_pruning_removes_redundant_nodes():
    task = bs.get_task("single-pole").replace(max_steps=100)
    options = {"generations": 60, "stop_when_solved": False}
    plain, blue = (
        [bs.evolve(task, name, settings={"hidden": 6}, seed=seed, **options) for seed in range(5)]
        for name in ("neat", "blue-neat")
    )
    assert all(result.solved for result in blue)
    assert np.median([max(result.hidden, result.history[-1]["nodes"]) for result in blue]) <= 3
    assert min(result.history[-1]["nodes"] for result in plain) >= 6


def test_start_rejects_fixed_topology_algorithm():
    with pytest.raises(bs.BluesaneError, match="no rates of structural mutation"):
        bs.evolve("single-pole", "esp", blueprints=[bs.StructureBlueprint()])
