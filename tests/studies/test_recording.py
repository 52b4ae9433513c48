import ctypes
import math

import numpy as np
import pytest

import bluesane as bs
from bluesane.registry.components import GYM_EQUIVALENTS, TASKS
from bluesane.storage.csv_export import read_csv

POINTER = ctypes.POINTER(ctypes.c_double)


def reset_plant(state, observation, seed, rng):
    state[0] = observation[0] = rng.normal()
    return 1


def step_traced(state, action, observation, reward, rng, parameters):
    state[0] += parameters.gain * math.sin(action[0]) + rng.normal(0, 0.3)
    observation[0] += state[0]  # it must have been zeroed
    reward[0] -= abs(state[0])
    return 2 if abs(state[0]) > 2 else 1


def step_untraceable(state, action, observation, reward, rng, parameters):
    state[0] += parameters.gain * action[0] + rng.normal(0, 0.3)
    while state[0] > 1:
        state[0] -= 1
    observation[0] = reward[0] = state[0]
    return 1


@ctypes.CFUNCTYPE(ctypes.c_int, POINTER, POINTER, ctypes.c_uint64)
def reset_native(state, observation, seed):
    state[0] = observation[0] = seed % 10 / 10
    return 1


@ctypes.CFUNCTYPE(ctypes.c_int, POINTER, POINTER, POINTER, POINTER)
def step_native(state, action, observation, reward):
    state[0] += action[0]
    observation[0] = math.nan if state[0] > 5 else state[0]
    reward[0] = -state[0]
    return 0 if state[0] < -5 else 1


def make_native_task(**settings):
    return bs.CompiledTask(reset_native, step_native, state_size=1, n_inputs=1, n_outputs=1, **settings)


def assert_kernel_agreement(task, networks, seeds=(0, 2**32 - 1), tolerance=0):
    expected = [task.run_episodes(networks, [seed], 1) for seed in seeds]
    for seed, scores in zip(seeds, expected, strict=True):
        trajectories = [bs.record_episode(task.policy(networks[index]), task, seed) for index in range(len(networks))]
        np.testing.assert_allclose([each.total_reward for each in trajectories], scores.fitness, rtol=tolerance)
        assert sum(each.step_count for each in trajectories) == scores.steps
        assert [each.rewards.cumsum()[-1] for each in trajectories] == [each.total_reward for each in trajectories]


@pytest.mark.parametrize("name", TASKS | GYM_EQUIVALENTS)
def test_return_equals_kernel_score_on_builtin_task(random_networks, name):
    task = bs.get_task(name).replace(max_steps=25)
    assert_kernel_agreement(task, random_networks(2, 3, task.n_inputs, task.n_outputs, recurrent=True), tolerance=1e-15)


def test_damped_rewards_include_swing(random_networks):
    task = bs.DampedCartPole(max_steps=120, angle_limit=1e3, track_limit=1e3)
    assert_kernel_agreement(task, random_networks(1, 2, 3), seeds=[0], tolerance=1e-15)


@pytest.mark.parametrize(
    ("step", "settings"),
    [
        (step_traced, {"n_outputs": 1, "action_low": -3, "action_high": 2, "input_scale": 0.3}),
        (step_untraceable, {"n_outputs": 3, "discrete": True}),
    ],
)
def test_return_equals_kernel_score_on_python_simulator(random_networks, step, settings):
    pytest.importorskip("numba")
    task = bs.CompiledTask(
        reset_plant, step, state_size=1, n_inputs=1, max_steps=20, parameters={"gain": 0.5}, **settings
    )
    assert (task.scalar_reason is None) == (step is step_traced)
    assert_kernel_agreement(task, random_networks(6, 3, 1, task.n_outputs, bias=True, recurrent=True), (3, 2**64 - 1))


def test_return_equals_kernel_score_on_native_simulator(random_networks):
    assert_kernel_agreement(make_native_task(max_steps=4), random_networks(3, 2, 1, bias=True))


@pytest.mark.parametrize("name", ["Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_return_equals_task_score_on_environment(random_networks, name):
    pytest.importorskip("gymnasium")
    task = bs.GymTask(name, max_steps=None if name == "Blackjack-v1" else 15)  # which has no time limit
    assert_kernel_agreement(task, random_networks(2, 3, task.n_inputs, task.n_outputs, recurrent=True))


def test_policy_and_callable_receive_action_masks(random_networks):
    gymnasium = pytest.importorskip("gymnasium")
    task = bs.GymTask(f"Taxi-v{gymnasium.envs.registration.find_highest_version(None, 'Taxi')}", max_steps=12)
    networks = random_networks(1, 2, task.n_inputs, task.n_outputs)
    assert_kernel_agreement(task, networks)
    env = task.make_environment().unwrapped
    for controller in (task.policy(networks), lambda state, action_mask: np.flatnonzero(action_mask)[-1]):
        trajectory = bs.record_episode(controller, task, 1)
        steps = zip(trajectory.observations, trajectory.actions, strict=True)
        assert [env.action_mask(state)[action] for state, action in steps] == [1] * 12


def test_worst_seed_repeats_episode_when_task_has_other_scaling(random_networks):
    policy = bs.get_task("Pendulum-v1").policy(random_networks(1, 3, 3, bias=True))
    task = bs.get_task("Pendulum-v1").replace(max_speed=7.3, max_torque=1.1, max_steps=40)
    score = bs.evaluate(policy, task, 20)
    assert [episode.total_reward for episode in score.worst_episodes] == sorted(score.returns)[:5]
    for seed, total_reward in score.worst_episodes:
        assert bs.record_episode(policy, task, seed).total_reward == total_reward


def test_compiled_task_gives_its_time_step_unless_overridden():
    task = make_native_task(max_steps=3, time_step=0.25)
    assert bs.record_episode(lambda x: 0, task).times.tolist() == [0, 0.25, 0.5]
    assert bs.record_episode(lambda x: 0, task, time_step=2).times.tolist() == [0, 2, 4]
    with pytest.raises(bs.BluesaneError, match="time_step must be at least"):
        task.replace(time_step=0)


def test_arrays_and_csv_align_observation_with_action(tmp_path):
    trajectory = bs.record_episode(lambda x: 2 - x[0], make_native_task(max_steps=9), 5, max_steps=4, time_step=0.1)
    assert trajectory.observations.tolist() == trajectory.states.tolist() == [[0.5], [1.5], [2], [2]]
    assert trajectory.actions.tolist() == [[1], [0.5], [0], [0]]  # the first is clipped
    assert trajectory.rewards.tolist() == [-1.5, -2, -2, -2]
    assert (trajectory.final_observation.tolist(), trajectory.terminated) == ([2], False)
    assert trajectory.times == pytest.approx([0, 0.1, 0.2, 0.3])
    trajectory.save_csv(tmp_path / "steps.csv")
    expected = {"step": 4, "observation.0": 2, "action.0": 0, "reward": -2, "return": -7.5, "time": 0.3, "state.0": 2}
    assert list(read_csv(tmp_path / "steps.csv"))[-1] == expected


def test_structured_observations_become_arrays_and_columns():
    gymnasium = pytest.importorskip("gymnasium")
    spaces = gymnasium.spaces

    class Structured(gymnasium.Env):
        observation_space = spaces.Dict(
            grid=spaces.Box(0, 9, (1, 2)), either=spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))])
        )
        action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, ())])

        def reset(self, *, seed=None, options=None):
            self.grid = np.zeros((1, 2), np.float32)
            return {"grid": self.grid, "either": (0, 1)}, {}

        def step(self, action):
            self.grid += 1
            return {"grid": self.grid, "either": (1, np.ones(2))}, np.array([1]), False, False, {}

    trajectory = bs.record_episode(lambda observation: (1, 0.5), bs.GymTask(Structured, max_steps=2))
    assert trajectory.observations["grid"].tolist() == [[[0, 0]], [[1, 1]]]
    columns = {name: values.tolist() for name, values in trajectory.to_columns().items()}
    assert columns["observation.grid.0.1"] == [0, 1]
    assert (columns["observation.either.1"], columns["observation.either.1.0"]) == ([1, None], [None, 1])
    assert (columns["action.1"], columns["return"]) == ([0.5, 0.5], [1, 2])


@pytest.mark.parametrize(
    ("controller", "task", "message"),
    [
        (lambda x: 1, make_native_task(), r"NaN or infinite \(seed 0, after 5 steps\)"),
        (lambda x: -1, make_native_task(), "neither 1 nor 2"),
        (lambda x: math.nan, make_native_task(), "must return one number, other than NaN, got nan"),
        (lambda x: None, "single-pole", "got None"),
        (lambda x: [0, 0], "Hopper-v5", "must return 3 numbers"),
        (lambda x: 0.5, "CartPole-v1", "an integer from 0 to 1, got 0.5"),
        (lambda x: -1, "CartPole-v1", "an integer from 0 to 1, got -1"),
        (lambda x, y: 0, "CartPole-v1", "takes one observation"),
        (3, "CartPole-v1", "or a callable, got 3"),
        (abs, bs.FunctionTask(abs, 1, 1), "a FunctionTask has no steps"),
    ],
)
def test_record_episode_names_cause_of_failure(controller, task, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.record_episode(controller, task)


def test_evaluate_names_seed_of_diverging_episode():
    task = make_native_task(max_steps=10, action_low=0.415, action_high=0.415)  # only a start of 0.9 passes 5
    policy = task.policy(bs.Networks(direct_weights=[[[0.0]]]))
    for controller in (policy, lambda x: 0.415):
        with pytest.raises(bs.BluesaneError, match=r"NaN or infinite \(seed \d*9\)"):
            bs.evaluate(controller, task)


def test_plot_draws_each_controller_to_final_observation():
    pytest.importorskip("matplotlib")
    task = make_native_task(max_steps=2)
    trajectories = {
        "$up": bs.record_episode(lambda x: 1, task, time_step=0.5),
        "_down": bs.record_episode(lambda x: -1, task, max_steps=1, time_step=0.5),
    }
    figure = bs.plot_trajectory(trajectories, {"observation.0": "x (m)"})
    (axes,) = figure.axes
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[0, 0], [0.5, 1], [1, 2]], [[0, 0], [0.5, -1]]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("time (s)", "x (m)")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["$up", "_down"]
    with pytest.raises(bs.BluesaneError, match=r"did you mean 'action\.0'"):
        bs.plot_trajectory(trajectories, ["action"])
