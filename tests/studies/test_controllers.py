import functools
import json
import math
import random

import numpy as np
import pytest
from scipy import stats

import bluesane as bs
from bluesane.storage.csv_export import read_csv

PENDULUM = bs.get_task("Pendulum-v1").replace(max_steps=10)
CONTROLLER_FILE = """
import bluesane as bs

task = bs.get_task("Pendulum-v1").replace(max_steps=10)

def controller(observation):
    print("noise")
    return 0

class Damper:
    def __call__(self, observation):
        return -observation[2]

class Gain:
    def __init__(self, gain, offset=0):
        self.gain, self.offset = gain, offset

    def __call__(self, observation):
        return self.gain * observation[2] + self.offset

def make(gain=1, offset=0):
    return Gain(gain, offset)

def scale(observation, gain=0):
    return gain * observation[2]
"""


class Integrator:
    def __init__(self, gain=0.1):
        self.gain = gain
        self.integral = 0.0

    def __call__(self, observation):
        self.integral += float(observation[1])
        return -self.gain * self.integral


class ResettableIntegrator(Integrator):
    def reset(self):
        self.integral = 0.0

    def update(self, observation, scale=1):
        return scale * self(observation)


def run_plain_episode(task, controller, seed):
    state = task.start(seed)
    total = 0.0
    for _ in range(task.max_steps):
        state, reward, _ = task.step(state, controller(task.observe(state)))
        total += reward
    return total


def make_noisy_integrator():
    integrator = Integrator()
    return lambda observation: integrator(observation) + random.random() / 100


def make_difference_filter():
    previous = [0.0]

    def select_action(observation):
        change = observation[0] - previous[0]
        previous[0] = observation[0]
        return change

    return select_action


@pytest.mark.parametrize(
    "controller",
    [
        Integrator,
        functools.partial(Integrator, 0.1),
        lambda: Integrator(),
        ResettableIntegrator(),
        ResettableIntegrator().update,
        functools.partial(ResettableIntegrator().update, scale=1),
    ],
    ids=["class", "partial class", "factory", "instance", "method", "partial method"],
)
def test_stateful_controller_starts_each_episode_cleared(controller):
    score = bs.evaluate(controller, PENDULUM, 4)
    expected = [run_plain_episode(PENDULUM, Integrator(), seed) for seed in score.seeds]
    assert score.returns.tolist() == expected
    assert bs.record_episode(controller, PENDULUM, score.seeds[2]).total_reward == expected[2]


@pytest.mark.parametrize("make_controller", [Integrator, make_noisy_integrator, make_difference_filter])
def test_evaluate_rejects_state_that_cannot_be_reset(make_controller):
    with pytest.raises(bs.BluesaneError, match=r"^leaky: .* give it a reset\(\) method"):
        bs.evaluate({"leaky": make_controller()}, PENDULUM, 3)


@pytest.mark.parametrize("generator", [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)])
def test_random_controller_gets_every_episode_on_deterministic_task(generator):
    score = bs.evaluate(lambda observation: generator.uniform(-10, 10), "single-pole", 5)
    assert (score.episodes, score.low < score.high) == (5, True)


def test_deterministic_controllers_have_exact_difference():
    task = bs.get_task("single-pole").replace(max_steps=80)
    idle, linear = bs.evaluate([lambda state: 0, lambda state: state @ [1, 2, 30, 5]], task)
    assert (idle.episodes, linear.mean, linear.standard_starts) == (1, 80, None)
    assert linear.difference == (80 - idle.mean, 80 - idle.mean, 80 - idle.mean, 1, 0)


def test_difference_matches_paired_t_interval(random_networks):
    policy = PENDULUM.policy(random_networks(1, 2, 3))
    scores = bs.evaluate({"baseline": Integrator, "policy": policy, "wrapped": lambda x: policy(x)}, PENDULUM, 12, 3)
    baseline, score, wrapped = scores.values()
    assert baseline.difference is None
    assert wrapped.returns.tolist() == score.returns.tolist() == bs.evaluate(policy, PENDULUM, 12, 3).returns.tolist()
    interval = stats.ttest_rel(score.returns, baseline.returns).confidence_interval()
    win_count = np.count_nonzero(score.returns > baseline.returns)
    assert score.difference == pytest.approx((score.mean - baseline.mean, *interval, win_count, 12 - win_count))
    assert wrapped.compare_with(score) == (0, 0, 0, 0, 0)
    with pytest.raises(bs.BluesaneError, match="same episodes"):
        score.compare_with(bs.evaluate(policy, PENDULUM, 12, 4))


def test_difference_is_unbounded_when_episode_fails():
    task = bs.FunctionTask(lambda network: -math.inf if network([0])[0] else 0, 1, 1)
    _, improved, failed = bs.evaluate([lambda x: 1, lambda x: 0, lambda x: 1], task, 3)
    assert improved.difference == (math.inf, -math.inf, math.inf, 3, 0)
    assert failed.difference == (0, 0, 0, 0, 0)


def test_fitness_function_receives_controller_as_network():
    def compute_fitness(network, seed):
        network([0, 5])
        network.reset()
        return network([[0, 1], [0, 2]]).sum() + seed

    score = bs.evaluate(functools.partial(Integrator, 1), bs.FunctionTask(compute_fitness, 2, 1, noisy=True), 3)
    assert score.returns.tolist() == [seed - 4 for seed in score.seeds]


def test_evaluate_rejects_callable_when_subclass_scores_networks():
    class Penalized(bs.CartPole):
        def measure(self, networks, seed, threads):
            return bs.Scores(super().measure(networks, seed, threads).fitness - networks.hidden)

    with pytest.raises(bs.BluesaneError, match="Penalized defines measure"):
        bs.evaluate(lambda state: 0, Penalized())


@pytest.fixture
def controller_file(tmp_path, in_scratch):
    (tmp_path / "mine.py").write_text(CONTROLLER_FILE)


@pytest.mark.usefixtures("controller_file")
def test_evaluate_command_sweeps_several_controllers(cli):
    arguments = "evaluate", "mine.py", "mine.py:Damper", "--vary", "mass=1,2", "--episodes", 4
    entries = json.loads(cli(*arguments, "--json")[1])["evaluations"]
    expected = bs.evaluate([lambda x: 0, lambda x: -x[2]], PENDULUM.replace(mass=2), 4)[1]
    assert [entry["varied"]["mass"] for entry in entries] == [1, 1, 2, 2]
    assert entries[3]["difference"] == expected.difference._asdict()
    assert entries[3]["worst_episodes"][0] == expected.worst_episodes[0]._asdict()
    row = [line for line in cli(*arguments)[1].splitlines() if "Damper" in line][1]
    assert f"{expected.difference.low:+.5g}" in row
    assert row.endswith(str(expected.worst_episodes[0].seed))
    assert "did you mean 'Damper'" in cli("evaluate", "mine.py:Dampers")[2]


@pytest.mark.usefixtures("controller_file")
def test_controller_name_passes_keyword_arguments(cli):
    names = "mine.py:Gain:gain=-1.5,offset=0.25", "mine.py:scale:gain=-2"
    entries = json.loads(cli("evaluate", *names, "--episodes", 3, "--json")[1])["evaluations"]
    expected = bs.evaluate([lambda x: -1.5 * x[2] + 0.25, lambda x: -2 * x[2]], PENDULUM, 3)
    assert [entry["returns"] for entry in entries] == [score.returns.tolist() for score in expected]


@pytest.mark.usefixtures("controller_file")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Gain:gian=1", "did you mean 'gain'"),
        ("scale:gain=1,", r"gain must be a number, got [1]"),
        ("Damper:gain=1", "takes no keyword argument"),
        ("make:offset=1", "returned a callable"),
    ],
)
def test_invalid_controller_arguments_are_rejected(cli, name, expected):
    status, _, errors = cli("evaluate", f"mine.py:{name}")
    assert (status, expected in errors) == (2, True)


def test_dict_of_evaluations_displays_as_table():
    scores = bs.evaluate({"<zero>": lambda x: 0, 2: lambda x: -x[2]}, PENDULUM, 3)
    (row,) = [line for line in str(scores).splitlines() if line.startswith("2 ")]
    assert f"{scores[2].difference.mean:+.5g}" in row
    assert "&lt;zero&gt;" in scores._repr_html_()
    scores["<zero>"] = scores.pop("<zero>")  # now the second, so the baseline is the other
    assert f"{-scores[2].difference.mean:+.5g}" in str(scores)


@pytest.mark.usefixtures("controller_file")
def test_play_command_compares_controllers(cli, tmp_path):
    pytest.importorskip("matplotlib")
    assert cli("play", "mine.py", "mine.py:Damper", "--seed", 4, "--column", "state.theta=angle")[0] == 0
    rows = list(read_csv("comparison.csv", text_columns=["controller"]))
    assert [row["controller"] for row in rows] == ["mine.py"] * 10 + ["mine.py:Damper"] * 10
    assert rows[9]["return"] == run_plain_episode(PENDULUM, lambda x: 0, 4)
    assert (tmp_path / "comparison.png").exists()
