"""The step limit of an environment that has no time limit."""

import copy
import math
import time
from typing import Any

from bluesane._util.deadline import current_deadline
from bluesane.networks.scaling import Actor
from bluesane.tasks.gym.mask_tracking import MaskEnforcer
from bluesane.tasks.gym.rollout import ENDLESS_LIMIT, StepLimit, run_episode

PROBE_STEPS = 30_000  # an episode that lasts this long counts as endless
MIN_FINITE_STEPS = 10_000
PROBE_TIME_FRACTION = 0.25  # of the time until the run's deadline


class _ProbeTimeoutError(Exception):
    pass


class StepLimitProbe:
    """Chooses a limit from one episode of each of the fixed `actions`. The copies of a task share one probe."""

    def __init__(self, actions: list[Any], obeys_masks: bool) -> None:
        self.actions = actions
        self.obeys_masks = obeys_masks
        self.latest_limit = ENDLESS_LIMIT
        self._expired_timeout = -math.inf  # in seconds; infinite once a probe has finished

    def find_limit(self, env: Any) -> StepLimit:
        """Probe `env` on the first call. A probe that has timed out is repeated once far more time is available."""
        timeout = PROBE_TIME_FRACTION * max(current_deadline.get() - time.perf_counter(), 0)
        if timeout > 2 * self._expired_timeout:
            self._run_episodes(MaskEnforcer(env) if self.obeys_masks else env, timeout)
        return self.latest_limit

    def _run_episodes(self, env: Any, timeout: float) -> None:
        deadline = time.perf_counter() + timeout
        max_length = 0
        try:
            for action in self.actions:
                episode = run_episode(env, _make_constant_actor(action, deadline), 0, PROBE_STEPS)
                if not episode.ended:
                    break
                max_length = max(max_length, episode.steps)
        except _ProbeTimeoutError:
            self._expired_timeout = timeout
        else:
            self._expired_timeout = math.inf
        if max_length:
            self.latest_limit = StepLimit(max(MIN_FINITE_STEPS, 2 * max_length), 2 * max_length)

    def __getstate__(self) -> dict[str, Any]:
        """A worker has no deadline, so it must not repeat a probe that has timed out here."""
        return vars(self) | ({"_expired_timeout": math.inf} if self._expired_timeout >= 0 else {})


def _make_constant_actor(action: Any, deadline: float) -> Actor:
    def select_action(_: Any) -> Any:
        if time.perf_counter() > deadline:
            raise _ProbeTimeoutError
        return copy.copy(action)

    return select_action
