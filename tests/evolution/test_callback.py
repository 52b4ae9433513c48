import numpy as np
import pytest

import bluesane as bs

pytestmark = pytest.mark.usefixtures("in_scratch")
DETERMINISTIC = {"task": "thesis", "algorithm": "bluesane", "seed": 3}
NOISY = {"task": "Pendulum-v1", "algorithm": "cma", "seed": 3}


def get_outcome(result):
    return result.summary() | {"seconds": 0}, result.history, result.policy.network.vectors.tolist()


def stop_at_third_generation(row):
    return np.bool_(row["generation"] == 3)


def test_callback_receives_copy_of_each_row():
    rows = []

    def record_and_clear(row):
        rows.append(dict(row))
        row.clear()

    result = bs.evolve(**DETERMINISTIC, generations=4, callback=record_and_clear, out="run")
    assert rows == result.history == bs.load_run("run").history
    assert get_outcome(result) == get_outcome(bs.evolve(**DETERMINISTIC, generations=4))


@pytest.mark.parametrize("arguments", [DETERMINISTIC, NOISY, NOISY | {"max_total_steps": 10**7}])
def test_callback_stop_equals_generation_limit_and_resumes(arguments):
    stopped = bs.evolve(**arguments, generations=6, callback=stop_at_third_generation, out="run")
    assert get_outcome(stopped) == get_outcome(bs.evolve(**arguments, generations=3))
    assert bs.load_run("run").summary == stopped.summary()
    rows = []
    resumed = bs.resume("run", callback=rows.append)
    assert get_outcome(resumed) == get_outcome(bs.evolve(**arguments, generations=6))
    assert rows == resumed.history[3:]


def test_callback_stops_resumed_run_and_keeps_its_limit():
    bs.evolve(**DETERMINISTIC, generations=1, out="run")
    assert bs.resume("run", generations=5, callback=stop_at_third_generation).generations == 3
    assert bs.resume("run").generations == 5


def test_callback_exception_carries_result_and_run_resumes():
    with pytest.raises(ZeroDivisionError) as caught:
        bs.evolve(**DETERMINISTIC, generations=5, callback=lambda row: 0 / (3 - row["generation"]), out="run")
    assert caught.value.result.generations == 3
    assert get_outcome(bs.resume("run")) == get_outcome(bs.evolve(**DETERMINISTIC, generations=5))


def test_evolve_rejects_callback_that_is_not_callable(tmp_path):
    with pytest.raises(bs.BluesaneError, match="callback must be a function"):
        bs.evolve(**DETERMINISTIC, callback=[print], out="run")
    assert not (tmp_path / "run").exists()
