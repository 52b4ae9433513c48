import math

import numpy as np
import pytest

import bluesane as bs
from bluesane.blueprints.size import StressTracker


def test_stress_follows_figure_2():
    tracker = StressTracker()
    # (best, in the new situation): a fall; a gap that grew once; twice, which outranks a fall; then nothing.
    scores = [(10, 9), (7, 7), (9, 7), (8, 2), (8, 2)]
    assert [tracker.update(*pair) for pair in scores] == [0, -3, 0, 3, 0]
    assert [tracker.update(best, None) for best in (5, 50)] == [-3, 0]


@pytest.mark.parametrize(
    ("hidden", "stress", "expected"), [(5, -2.5, 6), (5, -2, 5), (5, 1, 5), (5, 1.5, 4), (3, 9, 3), (8, -9, 8)]
)
def test_next_size_follows_thresholds_and_limits(hidden, stress, expected):
    assert (
        bs.SizeBlueprint(grow_threshold=2, shrink_threshold=1, max_hidden=8).compute_next_size(hidden, stress)
        == expected
    )


def test_stress_resizes_next_generation_and_probes_count():
    changes = set()
    for seed in range(6):
        history = bs.evolve("thesis", "bluesane", seed=seed, generations=60, settings={"min_hidden": 1}).history
        hidden = history.column("hidden")
        stress = history.column("stress")
        assert hidden[1:].tolist() == np.maximum(hidden - np.sign(stress), 1)[:-1].tolist()
        assert history.column("evaluations").tolist() == [201 * number for number in range(1, 61)]
        changes |= set(np.diff(hidden))
    assert {-1, 1} <= changes


def test_inactive_blueprint_matches_plain_sane():
    plain = bs.evolve("thesis", "sane", seed=2, generations=30)
    for threshold, columns in [(math.inf, list(plain.history[0])), (1e9, ["best", "mean", "hidden"])]:
        blueprint = bs.SizeBlueprint(grow_threshold=threshold, shrink_threshold=threshold)
        idle = bs.evolve("thesis", bs.SANE(), blueprints=[blueprint], seed=2, generations=30)
        assert all(idle.history.column(name).tolist() == plain.history.column(name).tolist() for name in columns)
