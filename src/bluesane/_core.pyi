from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

HAS_FMA: bool
SWING_STEPS: int

def compute_gruau_fitness(steps: int, max_steps: int, last_states: Sequence[NDArray[np.float64]] = ()) -> float: ...
def compute_sine_cosine(angle: float) -> tuple[float, float]: ...
def generate_seeds(seed: int, count: int) -> list[int]: ...
def pack_seeds(seeds: list[int]) -> NDArray[np.float64]: ...
def sample_uniform(
    seeds: list[int], count: int, bounds: tuple[tuple[float, float], ...] | None = None
) -> NDArray[np.float64]: ...

class Batch:
    def __init__(
        self,
        neurons: NDArray[np.float64],
        teams: NDArray[np.intp],
        inputs: int,
        outputs: int,
        bias: bool,
        recurrent: bool,
        is_tanh: bool,
        direct: NDArray[np.float64] | None = None,
        cascade: bool = False,
    ) -> None: ...

# Moments are an array [3, inputs]. Its rows are the count of raw observations (before any input map), their mean, and
# the sum of their squared deviations from it.

class Activator:
    def __init__(
        self,
        batch: Batch,
        first: int,
        count: int,
        input_map: NDArray[np.float64] | None = None,
        output_map: NDArray[np.float64] | None = None,
        moments: NDArray[np.float64] | None = None,  # [count, 3, inputs], to which each call adds
    ) -> None: ...
    def reset(self) -> None: ...
    def __call__(self, inputs: ArrayLike, networks: NDArray[np.intp] | None = None) -> NDArray[np.float64]: ...

class Simulator: ...
class SimulatorError(Exception): ...  # its arguments are a message, and the status that a function returned

class Rollout:
    scores: NDArray[np.float64]  # [network, start]
    moments: NDArray[np.float64] | None  # [network, start, 3, inputs]
    steps: int
    worker_count: int
    cancelled: bool
    layout: int
    hidden: int
    def __init__(
        self,
        batch: Batch,
        starts: NDArray[np.float64],
        max_steps: int,
        has_moments: bool = False,
        step_seconds: float = 0,
    ) -> None: ...
    def reset(self) -> None: ...
    def compute_means(self, limit: float) -> NDArray[np.float64] | None: ...

class Worker:
    active_count: int
    steps: int
    min_age: int
    is_idle: bool
    byte_count: int
    def __init__(self, simulator: Simulator) -> None: ...
    def submit(self, rollout: Rollout) -> None: ...
    def run_while_full(self, max_idle_work: int = 0) -> list[Rollout]: ...
    def run_until_finished(
        self, request_threads: Callable[[int], Any] | None = None, max_steps: int = ...
    ) -> list[Rollout]: ...

class CartPhysics:
    def __init__(
        self,
        *,
        half_lengths: Sequence[float],
        pole_masses: Sequence[float],
        cart_mass: float,
        gravity: float,
        cart_friction: float,
        hinge_friction: float,
        max_force: float,
        min_force: float,
        time_step: float,
        track_limit: float,
        angle_limit: float,
    ) -> None: ...
    def step(self, state: NDArray[np.float64], force: float) -> bool: ...

class CartSimulator(Simulator):
    def __init__(
        self,
        physics: CartPhysics,
        input_scales: Sequence[float],
        force_scale: float,
        force_offset: float,
        is_wide: bool,  # any angle is allowed, and a force beyond max_force is clipped
        is_damped: bool,
    ) -> None: ...

LANE_COUNT: int
NEEDS_SCALAR_STATUS: int

class PluginSimulator(Simulator):
    def __init__(
        self,
        reset: int,
        step: int,
        state_size: int,
        input_map: NDArray[np.float64],
        output_map: NDArray[np.float64],
        is_reset_generated: bool = False,
        is_step_generated: bool = False,
        vector_step: int = 0,
        parameters: tuple[float, ...] = (),
    ) -> None: ...

class Dynamics:
    state_size: int
    n_inputs: int
    n_outputs: int
    is_discrete: bool
    def __init__(self, **physics: Any) -> None: ...  # the settings that a subclass adds to ClassicTask
    def prepare_starts(self, states: NDArray[np.float64]) -> NDArray[np.float64]: ...
    def observe(self, state: NDArray[np.float64]) -> list[float]: ...
    def step(self, state: NDArray[np.float64], action: NDArray[np.float64]) -> tuple[list[float], float, bool]: ...

class CartPoleDynamics(Dynamics): ...
class AcrobotDynamics(Dynamics): ...
class MountainCarDynamics(Dynamics): ...
class ContinuousMountainCarDynamics(MountainCarDynamics): ...
class PendulumDynamics(Dynamics): ...

class PlanarModel:
    def __init__(
        self,
        options: dict[str, Any],
        bodies: list[dict[str, Any]],
        joints: list[dict[str, Any]],
        capsules: list[dict[str, Any]],
        pairs: list[tuple[int, int]],
    ) -> None: ...

class PlanarDynamics(Dynamics): ...
class LocomotionDynamics(PlanarDynamics): ...
class DoublePendulumDynamics(PlanarDynamics): ...

class ClassicSimulator(Simulator):
    def __init__(self, dynamics: Dynamics, input_map: NDArray[np.float64], output_map: NDArray[np.float64]) -> None: ...
