import pytest

import bluesane as bs


def test_run_continues_after_solving_when_requested():
    task = bs.CartPole(half_lengths=(0.5,), max_steps=200)
    assert bs.evolve(task, seed=0, generations=5).generations == 1
    result = bs.evolve(task, seed=0, generations=5, stop_when_solved=False)
    assert (result.solved, result.generations) == (True, 5)


def test_algorithm_name_adds_blueprints(cli, tmp_path):
    plan = bs.make_plan("thesis", "Blue-ESP + Difficulty+random-size")
    assert plan.algorithm == bs.ESP()
    assert plan.blueprints == (bs.SizeBlueprint(), bs.DifficultyBlueprint(), bs.RandomSizeBlueprint())
    arm = "esp+growth:growth.patience=1"
    assert cli("run", "thesis", "-a", arm, "--seed", 1, "--generations", 3, "--out", tmp_path)[0] == 0
    uninterrupted = bs.evolve("thesis", "esp", blueprints=[bs.GrowthBlueprint(patience=1)], seed=1, generations=9)
    assert list(bs.resume(tmp_path, generations=9).history) == list(uninterrupted.history)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("esp+grwth", None, "did you mean 'growth'"),
        ("esp+", None, "choose from growth"),
        ("blue-cma+growth", None, "the growth blueprint twice"),
        ("esp", {"growth.patience": 3}, "components are algorithm, task, run"),
    ],
)
def test_make_plan_rejects_unknown_or_duplicate_blueprint(name, settings, cause):
    with pytest.raises(bs.BluesaneError, match=cause):
        bs.make_plan("thesis", name, settings=settings)
