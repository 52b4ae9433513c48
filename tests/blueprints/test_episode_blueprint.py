import numpy as np
import pytest

import bluesane as bs

gym = pytest.importorskip("gymnasium")


class RewardEnv(gym.Env):
    """Each step returns `reward(action, noise)`, with the noise drawn once per episode."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, reward):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.noise = self.np_random.normal()
        return np.float32([self.np_random.uniform(0.5, 1)]), {}

    def step(self, action):
        return np.float32([0.5]), self.reward(float(action[0]), self.noise), False, False, {}


def make_task(reward=lambda action, noise: action, limit=400, **settings):
    return bs.GymTask(
        lambda: gym.wrappers.TimeLimit(RewardEnv(reward), limit), test_episodes=2, input_scale=(1,), **settings
    )


def make_plan(task, generations, start=None, **settings):
    blueprints = [bs.EpisodeBlueprint(**settings)]
    return bs.make_plan(task, bs.CMA(samples=6), blueprints=blueprints, generations=generations, start=start)


def run_column(name, *arguments, **settings):
    return [row[name] for row in bs.Run(make_plan(*arguments, **settings), 0, 1)]


def test_episode_length_doubles_after_each_stage():
    history = list(bs.Run(make_plan(make_task(), 7, stage=2400), 0, 1))
    assert [row["episode_steps"] for row in history] == [100] * 4 + [200] * 2 + [400]
    assert np.diff([row["steps"] for row in history]).tolist() == [600] * 3 + [1200] * 2 + [2400]


@pytest.mark.parametrize(("limit", "first"), [(60, 60), (100, 50), (2000, 225)])
def test_first_episode_length_is_bounded(limit, first):
    assert run_column("episode_steps", make_task(limit=limit), 1) == [first]


def test_episode_length_doubles_when_scores_tie():
    assert run_column("episode_steps", make_task(lambda action, noise: 0), 4) == [100, 200, 400, 400]


def test_result_fitness_uses_complete_episodes():
    run = bs.Run(make_plan(make_task(lambda action, noise: 1), 1), 0, 1)
    assert [row["best"] for row in run] == [100]
    assert run.result().fitness == 400


def test_start_policy_disables_truncation():
    task = make_task()
    assert run_column("episode_steps", task, 2, bs.evolve(task, "blue-cma", seed=0, generations=1).policy) == [400, 400]


def test_episode_count_doubles_only_when_noise_dominates():
    def run_episode_counts(reward):
        return run_column("episodes", make_task(reward, limit=1), 60, patience=3, most_repeats=4)

    assert sorted(set(run_episode_counts(lambda action, noise: np.sin(1e6 * action * noise)))) == [1, 2, 4]
    assert set(run_episode_counts(lambda action, noise: 100 * noise + (action > 0))) == {1}  # all share the noise


def test_episode_count_starts_from_task_setting():
    assert run_column("episodes", make_task(limit=1, episodes=2), 1) == [2]


def test_restart_is_postponed_while_episodes_can_increase():
    task = make_task(lambda action, noise: np.sin(1e6 * action * noise), limit=1)

    def count_restarts(*blueprints):
        results = (bs.evolve(task, bs.CMA(patience=5), blueprints=blueprints, seed=n, generations=25) for n in range(5))
        return sum(result.history[-1]["restarts"] for result in results)

    assert count_restarts() > 0 == count_restarts(bs.EpisodeBlueprint(patience=30))


def test_run_resumes_exactly_at_each_length():
    plan = make_plan(make_task(limit=200), 6, stage=600)
    uninterrupted = bs.Run(plan, 1, 1)
    resumed = bs.Run(plan, 1, 1)
    while not resumed.finished:
        next(iter(resumed))
        state = resumed.state()
        resumed = bs.Run(plan, 1, 1)
        resumed.restore(state)
    assert resumed.history == list(uninterrupted)
    assert set(uninterrupted.history.column("episode_steps")) == {50, 100, 200}
