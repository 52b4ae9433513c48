import itertools
import math
import pickle

import numpy as np
import pytest
import reference

import bluesane as bs

FORMS = list(itertools.product(["tanh", "logistic"], [False, True], [False, True]))


@pytest.mark.parametrize(("activation", "bias", "recurrent"), FORMS)
@pytest.mark.parametrize(
    ("n_inputs", "hidden", "n_outputs"), [(1, 1, 1), (6, 12, 1), (7, 5, 3), (13, 34, 2), (2, 3, 40)]
)
def test_activation_matches_reference(rng, random_networks, activation, bias, recurrent, n_inputs, hidden, n_outputs):
    networks = random_networks(3, hidden, n_inputs, n_outputs, activation, bias, recurrent)
    network = networks.network(2)
    inputs = rng.normal(size=(5, n_inputs))
    expected = list(map(reference.Network(networks, 2), inputs))
    np.testing.assert_allclose([network(row) for row in inputs], expected, rtol=0, atol=2e-14)
    network.reset()
    np.testing.assert_allclose(network(inputs), expected, rtol=0, atol=2e-14)


def test_activation_is_accurate_over_full_range():
    sums = np.concatenate([np.linspace(-40, 40, 20_001), [-1e308, -710, -300, 1e-300, 300, 710, 1e308]])
    # The hidden unit saturates at exactly 1, which makes each output's sum its weight.
    tanh, logistic = (
        bs.Networks([[[1e3]]], sums[None, None], activation).network()([1.0]) for activation in ("tanh", "logistic")
    )
    np.testing.assert_allclose(tanh, [math.tanh(value) for value in sums], rtol=0, atol=5e-16)
    np.testing.assert_allclose(logistic, [0.5 + math.tanh(value / 2) / 2 for value in sums], rtol=0, atol=5e-16)


def test_tanh_network_is_odd_when_unbiased(rng, random_networks):
    network = random_networks(1, 7, 4).network()
    inputs = rng.normal(size=(200, 4))
    assert network(inputs).tolist() == (-network(-inputs)).tolist()


def test_networks_accept_any_real_array(rng):
    inputs, outputs = rng.integers(-3, 4, (20, 3, 6)), rng.integers(-3, 4, (20, 3, 1))
    read_only = inputs.astype(float)
    read_only.setflags(write=False)
    strided = np.repeat(inputs, 2, axis=2).astype(">f8")[..., ::2]
    layouts = [inputs, inputs.tolist(), inputs.astype(np.float32), np.asfortranarray(inputs), read_only, strided]
    scores = {tuple(bs.CartPole(max_steps=500).evaluate(bs.Networks(layout, outputs))) for layout in layouts}
    assert len(scores) == 1


def test_networks_are_immutable_and_picklable(rng):
    inputs = rng.normal(size=(2, 3, 4))
    networks = bs.Networks(inputs, np.ones((2, 3, 1)), bias=np.zeros((2, 3)))
    before = inputs.tolist()
    inputs[:] = 0
    networks.input_weights[:] = 0
    assert pickle.loads(pickle.dumps(networks)).input_weights.tolist() == before
    assert networks[-1].input_weights.tolist() == before[1:]
    with pytest.raises(ValueError, match="read-only"):
        networks.neurons[0, 0] = 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_weights": np.ones((3, 6))}, r"input_weights must have the shape \[n, hidden, inputs\]"),
        ({"output_weights": np.ones((2, 4, 1))}, r"output_weights must have the shape \[2, 3, outputs\]"),
        ({"input_weights": np.ones((2, 0, 6))}, "shape"),
        ({"input_weights": [[[1, 2], [3]]]}, "rectangular"),
        ({"input_weights": np.full((2, 3, 6), np.nan)}, "NaN"),
        ({"input_weights": np.ones((2, 3, 6), complex)}, "real numbers"),
        ({"bias": np.full((2, 3), np.inf)}, "finite"),
        ({"recurrent_weights": np.ones((2, 3, 2))}, "recurrent_weights"),
        ({"activation": "tahn"}, "did you mean 'tanh'"),
        ({"input_weights": np.broadcast_to(1.0, (2, 3, 10**11))}, "the limit is"),
    ],
)
def test_networks_reject_invalid_weights(changes, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.Networks(**{"input_weights": np.ones((2, 3, 6)), "output_weights": np.ones((2, 3, 1))} | changes)


@pytest.mark.parametrize("neuron_index", [-1, 4, 2**40])
def test_from_teams_rejects_out_of_range_index(neuron_index):
    with pytest.raises(bs.BluesaneError, match="names neuron"):
        bs.Networks.from_teams(bs.Form(1, 1), np.ones((4, 2)), [[0, neuron_index]])


@pytest.mark.parametrize("inputs", [[1, 2], 1.0, [[[1, 2, 3]]], [1, 2, float("nan")], None])
def test_network_rejects_invalid_inputs(random_networks, inputs):
    with pytest.raises(ValueError, match="inputs"):
        random_networks(1, 2, 3).network()(inputs)


@pytest.mark.parametrize("indices", [(slice(None), 0), (0, slice(2)), ([0, 1], [0, 1])])
def test_index_over_slots_is_rejected(random_networks, indices):
    with pytest.raises(ValueError, match="reshape"):
        random_networks(4, 3, 2)[indices]
