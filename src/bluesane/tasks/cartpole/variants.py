"""Cart-poles that are solved only by a champion that generalizes to held-out starts."""

import math
from dataclasses import dataclass, fields

import numpy as np

from bluesane._backend import core
from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_STEPS
from bluesane.errors import BluesaneError
from bluesane.networks.batch import Networks
from bluesane.settings.fields import setting
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import EpisodeMeter, TaskTraits
from bluesane.tasks.cartpole.task import HUGE, TINY, CartPole
from bluesane.tasks.scores import Scores, Verdict, make_episode_scores


def _run_test_episodes(
    task: CartPole, champion: Networks, starts: FloatArray, limit: int, meter: EpisodeMeter
) -> FloatArray:
    """Return the steps that `champion` survives from each of the `starts`, or `limit` + 1 if it never fails."""

    def run_chunk(chunk: slice) -> Scores:
        return make_episode_scores(*task._measure_survival(champion, starts[chunk], limit, meter.threads))

    return meter.spend(run_chunk, len(starts), 1, limit, is_test=True, axis=1).get_returns().ravel()


@dataclass(frozen=True, kw_only=True)
class DampedCartPole(CartPole, self_contained=True):
    """A cart-pole with Gruau's fitness, which rewards coming to rest. Its name is `double-pole-damping`.

    Fitness is `0.1 * steps / max_steps + 0.9 * 0.75 / swing`, where the swing is summed over the last 100 steps.
    `random_starts` replaces that fitness, and the test on the standard starts, with those of `CartPole`.
    """

    velocities: bool = setting(False, "whether networks observe the velocities")
    max_steps: int = setting(1000, "control steps in a full episode", low=1, high=MAX_STEPS)
    test_steps: int = setting(100_000, "steps that a solution survives from the default start", low=1, high=MAX_STEPS)
    test_passes: int = setting(200, "of the 625 test starts, those from which it survives max_steps", low=0, high=625)

    damping = True

    def _define_traits(self) -> TaskTraits:
        # Gruau's fitness says little about the tests.
        traits = super()._define_traits()
        return traits._replace(has_own_test=True, judges_every_candidate=True) if self.damping else traits

    @property
    def _solution_steps(self) -> int:
        return self.test_steps

    def _make_easier_task(self, difficulty: float) -> CartPole:
        """Gruau's fitness has no goal, so the easier variants only count steps."""
        task = super()._make_easier_task(difficulty)
        return CartPole(**{field.name: getattr(task, field.name) for field in fields(CartPole)})

    def judge(self, champion: Networks, fitness: float, seed: int, meter: EpisodeMeter) -> Verdict:
        if self.random_starts:  # the standard starts must not select the champion
            return super().judge(champion, fitness, seed, meter)
        default_start = self.start_states()
        # The first test is part of the last, and rejects most candidates cheaply.
        for starts, limit, min_passes in [
            (default_start, min(3 * self.max_steps, self.test_steps), 1),
            (self.standard_starts(), self.max_steps, self.test_passes),
            (default_start, self.test_steps, 1),
        ]:
            if np.count_nonzero(_run_test_episodes(self, champion, starts, limit, meter) > limit) < min_passes:
                return Verdict(fitness, False)
        return Verdict(fitness, True)


@dataclass(frozen=True, kw_only=True)
class RandomStartCartPole(CartPole, self_contained=True):
    """Rezaee's cart-pole. Its name is `random-start-pole`.

    Fitness is the mean steps from a few random starts, which a generation's networks share. `random_starts` only
    widens them gradually to `spread`: the test stays the same.
    """

    half_lengths: tuple[float, ...] = setting((0.5,), "half length of each pole, m", low=TINY, high=HUGE)
    least_force: float = setting(0.0, "a smaller force is raised to this, N", low=0, high=HUGE)
    track_limit: float = setting(0.5, "the cart fails this far from the centre, m", low=TINY)
    angle_limit: float = setting(math.radians(20), "a pole fails beyond this angle, rad", low=TINY, high=HUGE)
    start_angle: float = setting(0.0, "the first pole's mean angle at the start, rad", low=-HUGE, high=HUGE)
    max_steps: int = setting(1000, "control steps in a full episode", low=1, high=MAX_STEPS)
    spread: tuple[float, ...] = setting(
        (0.2, 0.2, 0.1, 0.2),
        "the cart's position and velocity, the angle and its velocity start uniformly within these",
        low=0,
        high=HUGE,
    )
    episodes: int = setting(3, "starts for each network in a generation", low=1, high=10**6)
    test_starts: int = setting(100, "held-out starts on which a champion is tested", low=1, high=10**6)
    test_steps: int = setting(10_000, "steps that a solution survives", low=1, high=MAX_STEPS)
    test_share: float = setting(0.95, "fraction of the test starts from which it must survive", low=0, high=1)

    noisy = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= len(self.spread) <= self.state_size:
            raise BluesaneError(f"spread must have 1 to {self.state_size} values, got {len(self.spread)}")
        if self.goal_fraction is not None:
            raise BluesaneError(f"goal_fraction={self.goal_fraction} does not apply to this task; set test_share")

    def _make_start_box(self) -> None:
        """Return None, since `spread` defines the box."""

    def copy_with_start_width(self, width: float) -> CartPole:
        """Return this task with its `spread` multiplied by `width`, from 0 to 1."""
        return self.replace(spread=np.multiply(self.spread, validate_value("width", width, float, 0, 1)))

    def start_states(self, seed: int = 0, count: int | None = None) -> FloatArray:
        """Return random states for `seed`, as [episode, variable]: `count` of them, or by default `episodes`."""
        return self._make_starts(np.random.default_rng(seed).random((count or self.episodes, len(self.spread))))

    def _make_starts(self, fractions: FloatArray) -> FloatArray:
        """Return a start for each row of `fractions`, which are in [0, 1)."""
        starts = super().start_states().repeat(len(fractions), axis=0)
        starts[:, : len(self.spread)] += (2 * fractions - 1) * self.spread
        return starts

    def _make_easier_task(self, difficulty: float) -> CartPole:
        return super()._make_easier_task(difficulty).replace(spread=np.multiply(self.spread, difficulty))

    def measure(self, networks: Networks, seed: int, threads: int | None) -> Scores:
        return self._score_from_starts(networks, self.start_states(seed), threads)

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        starts = self._make_starts(core.sample_uniform(seeds, len(self.spread)))
        return self._score_from_starts(networks, starts, threads)

    def _score_from_starts(self, networks: Networks, starts: FloatArray, threads: int | None) -> Scores:
        durations, steps = self._measure_survival(networks, starts, None, threads)
        np.minimum(durations, self.max_steps, out=durations)
        return Scores(durations.mean(axis=1), steps, durations)

    def _define_traits(self) -> TaskTraits:
        return super()._define_traits()._replace(has_own_test=True, has_separate_episodes=True)

    def judge(self, champion: Networks, fitness: float, seed: int, meter: EpisodeMeter) -> Verdict:
        starts = self.start_states(seed, self.test_starts)
        durations = _run_test_episodes(self, champion, starts, self.max_steps, meter)
        test_fitness = float(np.minimum(durations, self.max_steps).mean())
        if self.test_steps > self.max_steps and np.mean(durations > self.max_steps) >= self.test_share:
            durations = _run_test_episodes(self, champion, starts, self.test_steps, meter)
        return Verdict(test_fitness, bool(np.mean(durations > self.test_steps) >= self.test_share))
