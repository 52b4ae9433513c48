import json

import numpy as np
import pytest

import bluesane as bs


def run_random_size(seed=1, generations=50, **settings):
    sane = bs.SANE(hidden=20, neurons=40, teams=2)
    control = bs.RandomSizeBlueprint(**settings)
    return bs.evolve("thesis", sane, blueprints=[control], seed=seed, generations=generations).history


def test_random_size_follows_rates_and_bounds():
    histories = [run_random_size(seed, 15, grow_rate=0.3, shrink_rate=0.1) for seed in range(100)]
    changes = np.diff([history.column("hidden") for history in histories])
    assert (np.mean(changes == 1), np.mean(changes == -1)) == pytest.approx((0.3, 0.1), abs=0.035)
    assert run_random_size(grow_rate=1, shrink_rate=0, max_hidden=25)[-1]["hidden"] == 25
    assert run_random_size(grow_rate=1, shrink_rate=0)[-1]["hidden"] == 40  # the whole population
    assert run_random_size(grow_rate=0, shrink_rate=1)[-1]["hidden"] == 3
    with pytest.raises(bs.BluesaneError, match="add up to"):
        bs.RandomSizeBlueprint(grow_rate=0.6, shrink_rate=0.6)


def test_random_size_leaves_population_rng_unchanged():
    plain = bs.evolve("thesis", bs.SANE(hidden=20, neurons=40, teams=2), seed=1, generations=50).history
    assert json.dumps(run_random_size(min_hidden=20, max_hidden=20)) == json.dumps(plain)
