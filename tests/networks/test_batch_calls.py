import numpy as np
import pytest

import bluesane as bs


@pytest.mark.parametrize("direct", [False, True])
def test_batch_call_matches_each_network(random_networks, direct):
    networks = random_networks(5, 3, 4, 2, bias=True, recurrent=True, direct=direct)
    inputs = np.random.default_rng(0).normal(size=(5, 6, 4))
    expected = np.array([networks.network(index)(inputs[index]) for index in range(5)])
    assert np.stack([networks(inputs[:, step]) for step in range(6)], axis=1).tolist() == expected.tolist()
    networks.reset()
    assert networks(inputs).tolist() == expected.tolist()


@pytest.mark.parametrize("shape", [(4,), (4, 4), (5, 3), (5, 1, 1, 4)])
def test_batch_call_rejects_wrong_shape(random_networks, shape):
    with pytest.raises(bs.BluesaneError, match=r"inputs must have the shape \[5, 4\]"):
        random_networks(5, 3, 4, 2)(np.zeros(shape))


def test_task_receives_clear_state_in_every_episode(random_networks):
    networks = random_networks(5, 3, 1, 1, recurrent=True)
    task = bs.FunctionTask(lambda batch: batch(np.ones((5, 1)))[:, 0], 1, 1, batch=True, episodes=2, noisy=True)
    assert task.evaluate(networks).tolist() == networks(np.ones((5, 1)))[:, 0].tolist()
