"""Rollouts in the lanes of an environment's vector entry point."""

import contextlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from bluesane._util.arrays import BoolArray, FloatArray, IndexArray
from bluesane.networks.action_masks import get_mask_layout
from bluesane.networks.spaces import Space
from bluesane.tasks.gym.env_factory import EnvHandle
from bluesane.tasks.gym.mask_tracking import OBEYED_MODES, MaskMode, VectorMaskEnforcer, check_no_mask

# Returns an action for each observation, from the networks of the episodes with these indices, and their masks.
LaneActor = Callable[[Any, IndexArray, BoolArray | None], Any]

MAX_LANES = 1024
TRACE_STEPS = 8


class PerLaneGenerator:
    """Replaces a vector environment's generator, and gives each lane the random stream of its own seed.

    A vector environment takes one seed and starts every lane differently, so networks would not get equal starts.
    """

    def __init__(self, seeds: list[int]) -> None:
        unique_seeds, self.stream_indices = np.unique(seeds, return_inverse=True)
        self.streams = [np.random.default_rng(seed) for seed in unique_seeds]
        self.fallback_rng = np.random.default_rng(seeds[0])  # for lanes that restart after their episode

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def draw(*args: Any, **options: Any) -> Any:
            drawn = getattr(self.fallback_rng, name)(*args, **options)
            shape = np.shape(drawn)
            if len(self.stream_indices) not in shape:
                return drawn
            axis = shape.index(len(self.stream_indices))
            args = args if "size" in options else args[:-1]
            options["size"] = shape[:axis] + shape[axis + 1 :]
            draws = [getattr(stream, name)(*args, **options) for stream in self.streams]
            return np.stack(draws, axis).take(self.stream_indices, axis)

        return draw


class VectorEnvRunner:
    def __init__(self, make_env: Callable[[int], Any], idle_action: Any, mask_mode: MaskMode, actions: Space) -> None:
        """`make_env(lane_count)` creates a vector environment. A lane without an episode takes `idle_action`."""
        self._open_env = lru_cache(4)(lambda lane_count: EnvHandle(make_env(lane_count), is_owned=True))
        self.idle_action = idle_action
        self.mask_mode = mask_mode
        self.mask_layout = get_mask_layout(actions) if mask_mode in OBEYED_MODES else None
        self.takes_seed_list = False

    def choose_seeding(self) -> bool:
        """Find a way to give each lane its own seed, if there is one."""
        for self.takes_seed_list in (False, True):
            with contextlib.suppress(Exception):  # the scalar environment reports any real error
                if self._is_seeded_by_lane():
                    return True
        return False

    def run_episodes(self, actor: LaneActor, seeds: list[int], max_steps: int) -> tuple[FloatArray, int]:
        """Run one episode in each lane, and return the returns and the step count. A lane's later steps are ignored."""
        env, observations, actions = self._start_episodes(seeds)
        has_autoreset = getattr(env.metadata.get("autoreset_mode"), "name", "") != "DISABLED"
        returns = np.zeros(len(seeds))
        active = np.arange(len(seeds))
        steps = 0
        for _ in range(max_steps):
            allowed = env.allowed[active] if self.mask_layout else None
            actions[active] = actor(observations.take(active, axis=0), active, allowed)
            observations, rewards, terminated, truncated, info = env.step(actions.copy())
            if info and self.mask_mode == "undetected":
                check_no_mask(info)
            returns[active] += rewards[active]
            steps += len(active)
            ended = terminated | truncated
            if np.count_nonzero(ended):
                active = active[~ended[active]]
                if not active.size:
                    break
                if not has_autoreset:
                    observations = env.reset(options={"reset_mask": ended})[0]
        return returns, steps

    def _start_episodes(self, seeds: list[int]) -> tuple[Any, Any, Any]:
        # Few widths, so that environments are reused; odd ones, to tell the lanes from an array's other axes.
        lane_count = -(-len(seeds) // 16) * 16 + 1
        env = self._open_env(lane_count).env
        if self.mask_layout:
            env = VectorMaskEnforcer(env, self.mask_mode, self.mask_layout)
        padded = seeds + seeds[:1] * (lane_count - len(seeds))
        if not self.takes_seed_list:
            env.unwrapped.np_random = PerLaneGenerator(padded)
        observations, _ = env.reset(seed=padded if self.takes_seed_list else None)
        return env, observations, np.array([self.idle_action] * lane_count)

    def _is_seeded_by_lane(self) -> bool:
        """Return whether a lane's episode depends on its seed, and not on its index."""
        first, second = self._record_trace([0, 1, 2, 0]), self._record_trace([2, 0, 1, 1])
        return all(
            isinstance(one, np.ndarray) and np.array_equal(one[[2, 3, 1, 1]], other[:4])
            for one, other in zip(first, second, strict=True)
        )

    def _record_trace(self, seeds: list[int]) -> list[Any]:
        env, observations, actions = self._start_episodes(seeds)
        trace = [observations.copy()]
        for _ in range(TRACE_STEPS):
            observations, rewards, terminated, truncated, _ = env.step(actions.copy())
            trace += [rewards.copy(), terminated | truncated]
            if trace[-1].any():
                break
            trace.append(observations.copy())
        return trace
