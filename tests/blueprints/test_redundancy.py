import pytest

import bluesane as bs

TASK = bs.get_task("double-pole-no-velocity").replace(max_steps=1000)


@pytest.mark.parametrize("algorithm", ["sane", "esp", "eusane"])
def test_single_neuron_becomes_team_after_first_generation(algorithm):
    result = bs.evolve(TASK, f"{algorithm}+redundancy", settings={"hidden": 1}, seed=1, generations=2)
    assert result.history.column("hidden").tolist() == [1, 3]


@pytest.mark.parametrize("seed", range(1001, 1004))
def test_oversized_sane_shrinks_and_solves(seed):
    result = bs.evolve(TASK, "sane+redundancy", settings={"hidden": 40}, seed=seed, max_evaluations=30_000)
    assert result.solved
    assert result.hidden < 15
