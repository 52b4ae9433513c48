"""The compiled scans of fitness, against NumPy."""

import numpy as np
import pytest

from bluesane._util._fitness_loops import argsort_descending, find_extremes, is_bounded_vector


@pytest.mark.parametrize("count", [1, 2, 10, 300])
def test_order_and_extremes_match_numpy(count):
    rng = np.random.default_rng(count)
    ties = rng.choice([-np.inf, -1e300, -2.5, -0.0, 0.0, 5e-324, 3, 1e300], 2 * count)
    for values in (ties[:count], ties[::-2], rng.normal(size=count), rng.integers(5, size=count).astype(float)):
        assert argsort_descending(values).tolist() == (-values).argsort(kind="stable").tolist()
        assert find_extremes(values) == (values.argmax(), values.max(), values.min())


def test_empty_vector_has_order_but_no_extremes():
    assert argsort_descending(np.empty(0)).tolist() == []
    with pytest.raises(ValueError, match="empty"):
        find_extremes(np.empty(0))


@pytest.mark.parametrize(
    "values",
    [
        [1.0, 2.0],
        np.ones(3),
        np.ones((2, 1)),
        np.array(1.0),
        np.ones(2, np.float32),
        np.ones(2, ">f8"),
        np.ones(4)[::2],
        np.ma.ones(2),
        np.array([1, np.nan]),
        np.array([-np.inf, 1]),
        np.array([1, 10.5]),
    ],
)
def test_only_contiguous_float_vector_within_limit_is_bounded(values):
    assert is_bounded_vector(np.array([-10.0, 10.0]), 2, 10)
    assert not is_bounded_vector(values, 2, 10)
