import pickle

import numpy as np
import pytest
import reference

import bluesane as bs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("activation", "bias", "recurrent"), [("tanh", False, False), ("logistic", True, True)])
@pytest.mark.parametrize(
    ("n_inputs", "hidden", "n_outputs"), [(1, 0, 1), (6, 0, 1), (17, 0, 9), (7, 5, 3), (13, 34, 2), (2, 3, 40)]
)
def test_direct_activation_matches_reference(
    rng, random_networks, activation, bias, recurrent, n_inputs, hidden, n_outputs
):
    networks = random_networks(3, hidden, n_inputs, n_outputs, activation, bias, recurrent, direct=True)
    inputs = rng.normal(size=(5, n_inputs))
    expected = list(map(reference.Network(networks, 2), inputs))
    np.testing.assert_allclose(networks.network(2)(inputs), expected, rtol=0, atol=2e-14)


def test_linear_network_needs_only_direct_weights(rng):
    weights, bias, inputs = rng.normal(size=(4, 3, 2)), rng.normal(size=(4, 2)), rng.normal(size=(5, 3))
    networks = bs.Networks(direct_weights=weights, output_bias=bias)
    assert (networks.form, networks.hidden, len(networks)) == (bs.Form(3, 2, bias=True, direct=True), 0, 4)
    np.testing.assert_allclose(networks.network(1)(inputs), np.tanh(inputs @ weights[1] + bias[1]), atol=1e-14)
    networks.direct_weights[:] = networks.output_bias[:] = 0
    for indices in (-1, slice(1, 3), [3, 0, 0], []):
        subset = pickle.loads(pickle.dumps(networks[indices]))
        assert subset.direct_weights.tolist() == weights[indices].reshape(-1, 3, 2).tolist()
        assert subset.output_bias.tolist() == bias[indices].reshape(-1, 2).tolist()


def test_omitted_bias_is_zero():
    layers = {"input_weights": [[[1]]], "output_weights": [[[2]]]}
    assert bs.Networks(**layers, direct_weights=[[[3]]], bias=[[4]]).output_bias.tolist() == [[0]]
    assert bs.Networks(**layers, direct_weights=[[[3]]], output_bias=[[4]]).bias.tolist() == [[0]]
    plain = bs.Networks(**layers, bias=[[4]])
    assert plain.direct_weights is plain.output_bias is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"direct_weights": np.ones((2, 1, 6))}, r"input_weights must have the shape \[2, hidden, 1\]"),
        ({"direct_weights": np.ones((2, 6, 0))}, "direct_weights must have the shape"),
        ({"direct_weights": np.full((2, 6, 1), np.inf)}, "finite"),
        ({"output_bias": np.full((2, 1), np.nan)}, "finite"),
        ({"output_bias": np.ones((2, 3))}, r"output_bias must have the shape \[2, 1\]"),
        ({"output_bias": np.ones((2, 1)), "direct_weights": None}, "needs direct_weights"),
        ({"output_weights": None}, "output_weights is missing"),
    ],
)
def test_networks_reject_invalid_direct_weights(changes, message):
    shapes = {"input_weights": (2, 3, 6), "output_weights": (2, 3, 1), "direct_weights": (2, 6, 1)}
    with pytest.raises(bs.BluesaneError, match=message):
        bs.Networks(**{name: np.ones(shape) for name, shape in shapes.items()} | changes)


@pytest.mark.parametrize(
    ("direct", "hidden", "rows", "message"),
    [
        (True, 1, None, "direct_rows must be given if"),
        (False, 1, np.ones((2, 1, 3)), "direct_rows must be given if"),
        (True, 1, np.ones((1, 1, 3)), r"shape \[2, 1, 3\]"),
        (True, 0, np.ones((2, 3)), "dimensions"),
        (False, 0, None, "needs a hidden neuron"),
    ],
)
def test_from_rows_rejects_mismatched_direct_rows(direct, hidden, rows, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.Networks.from_rows(bs.Form(3, 1, direct=direct), np.ones((2, hidden, 4)), rows)
