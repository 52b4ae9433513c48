import json
import pickle

import numpy as np
import pytest
import reference

import bluesane as bs

pytestmark = pytest.mark.filterwarnings("error")
FORMS = [
    bs.Form(3, 1, cascade=True),
    bs.Form(3, 1, "logistic", bias=True, recurrent=True, direct=True, cascade=True),
    bs.Form(3, 1, recurrent=True, cascade=True),
    bs.Form(3, 1, bias=True, direct=True, cascade=True),
]


def make_sparse_networks(rng, form, hidden, count=1):
    shape = count, form.dimension(hidden)
    return bs.Networks.from_vectors(form, hidden, rng.normal(0, 0.7, shape) * (rng.random(shape) < 0.6))


def test_cascade_feeds_later_neuron_in_same_step():
    chain = bs.Networks([[[2.0], [0.0]]], [[[0.0], [1.5]]], cascade_weights=[[[0, 0], [3.0, 0]]])
    assert chain.network()([0.1])[0] == pytest.approx(np.tanh(1.5 * np.tanh(3 * np.tanh(0.2))), abs=1e-14)
    assert chain.silenced(np.array([[True, False]])).network()([0.1])[0] == 0
    with pytest.raises(bs.BluesaneError, match="must be 0 unless k < j"):
        bs.Networks([[[2.0], [0.0]]], [[[0.0], [1.5]]], cascade_weights=[[[0, 1], [0, 0]]])
    with pytest.raises(bs.BluesaneError, match="a cascade"):
        chain.embedded(bs.Form(1, 1), 2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("hidden", [1, 2, 9, 20])
def test_cascade_policy_matches_reference_and_round_trips(rng, form, hidden):
    networks, inputs = make_sparse_networks(rng, form._replace(n_outputs=3), hidden), rng.normal(size=(6, 3))
    outputs, data = networks.network()(inputs), json.loads(bs.Policy(networks).to_json())
    np.testing.assert_allclose(outputs, list(map(reference.Network(networks, 0), inputs)), rtol=0, atol=1e-12)
    assert data["version"] == 2
    assert bs.Policy.from_data(data)(inputs).tolist() == outputs.tolist()
    assert pickle.loads(pickle.dumps(networks)).network()(inputs).tolist() == outputs.tolist()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("hidden", [1, 3, 6])
def test_cascade_score_is_independent_of_batch_and_padding(rng, form, hidden):
    """Its fitness is a sum over the states, so it shows the last bit of every force."""
    task = bs.get_task("double-pole-damping").replace(angle_limit=1e6, track_limit=1e6, max_steps=120)
    networks = make_sparse_networks(rng, form, hidden, 45)
    scores = task.evaluate(networks).tolist()
    assert len(set(scores)) > 10
    assert [task.evaluate(networks[index])[0] for index in range(45)] == scores
    for size in (hidden + 1, 13, 70):
        padded = networks.embedded(form, size)
        assert task.evaluate(padded).tolist() == scores
        assert [task.evaluate(padded[index].trimmed())[0] for index in range(9)] == scores[:9]
        assert task.evaluate(padded[4])[0] == scores[4]


def test_trimmed_drops_padding_and_unused_cascade(random_networks):
    plain = random_networks(2, 3, 4, recurrent=True, direct=True)
    trimmed = plain.embedded(plain.form._replace(cascade=True), 7).trimmed()
    assert (trimmed.form, trimmed.vectors.tolist()) == (plain.form, plain.vectors.tolist())
    assert bs.Networks(np.ones((1, 3, 2)), np.zeros((1, 3, 1))).trimmed().hidden == 1
    assert bs.Networks(np.ones((1, 3, 2)), np.zeros((1, 3, 1)), direct_weights=np.ones((1, 2, 1))).trimmed().hidden == 0


@pytest.mark.parametrize("form", FORMS)
def test_remove_slot_matches_silenced(rng, form):
    networks, inputs = make_sparse_networks(rng, form, 5), rng.normal(size=(4, 3))
    reduced = bs.Networks.from_rows(form, form.remove_slot(networks.rows, 2), networks.direct_rows)
    silenced = networks.silenced(np.arange(5)[None] == 2)
    np.testing.assert_allclose(reduced.network()(inputs), silenced.network()(inputs), rtol=0, atol=1e-14)
