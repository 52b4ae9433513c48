"""A task given by a user's compiled simulator, which runs in the threaded rollout without the GIL."""

import keyword
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from bluesane._backend import SimulatorSpec, core
from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_TIME_STEP, MIN_TIME_STEP
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.networks.batch import Networks
from bluesane.networks.form import Form
from bluesane.networks.scaling import Maps, make_linear_map, make_range_map
from bluesane.networks.spaces import Discrete
from bluesane.parallel.episode_batching import current_client
from bluesane.settings.fields import setting, transient
from bluesane.settings.validation import validate_value
from bluesane.tasks.base import Task, TaskTraits
from bluesane.tasks.compiled import native
from bluesane.tasks.compiled.interface import SCALAR_SYMBOL, Interface
from bluesane.tasks.compiled.probe import RESET_FAILURE, EntryPoint, probe_simulator
from bluesane.tasks.compiled.python_function import PythonFunction
from bluesane.tasks.compiled.source import get_python_function
from bluesane.tasks.episodic import MAX_EPISODES, NOISY_EPISODES, SimulatedTask, make_rollout_scores
from bluesane.tasks.scaling import MAX_NUMBER, check_units
from bluesane.tasks.scores import Scores

MAX_SIZE = 2**20  # of a state, an observation or an action
PROBE_SEED_COUNT = 64


@dataclass
class BatchStatistics:
    """The latest batch in this process. It decides when threads start, and changes no result."""

    step_seconds: float


@dataclass(frozen=True)
class CompiledTask(SimulatedTask):
    """A simulator in Python, C or Cython, which runs inside the kernel. An episode's return is the sum of its rewards.

    Many episodes run concurrently, so all of an episode's data belongs in `state`. Python functions are compiled,
    and may take two more arguments by name: `rng`, the episode's random generator, and `parameters`.

    Args:
        reset: `reset(state, observation, seed)` fills in the first state and observation, and returns 1.
        step: `step(state, action, observation, reward)` takes one step. It returns 1 to continue, or 2 to end.
        state_size: The number of values in `state`.
        n_inputs: The number of values in `observation`.
        n_outputs: The number of values in `action`, or if `discrete` the number of choices.
        discrete: Whether `action[0]` is an integer: the index of the network's largest output.
        time_step: The seconds that `step` simulates. It only labels the times of recorded episodes.
    """

    reset: Any
    step: Any
    _: KW_ONLY
    state_size: int = field(metadata={"low": 0, "high": MAX_SIZE})
    n_inputs: int = field(metadata={"low": 1, "high": MAX_SIZE})
    n_outputs: int = field(metadata={"low": 1, "high": MAX_SIZE})
    discrete: bool = False
    time_step: float | None = field(default=None, metadata={"low": MIN_TIME_STEP, "high": MAX_TIME_STEP})
    noisy: bool | None = setting(None, "whether fitness is random; by default, if the seed or rng is used")  # type: ignore[assignment]
    episodes: int | None = setting(
        None, "episodes averaged in one network's fitness; by default 1, or 2 if noisy", low=1, high=MAX_EPISODES
    )  # type: ignore[assignment]
    input_scale: tuple[float, ...] = setting((1.0,), "inputs are observation * input_scale + input_offset")
    input_offset: tuple[float, ...] = setting(
        (0.0,), "added to the scaled observation: one number, or one for each input"
    )
    action_low: tuple[float, ...] = setting(
        (-1.0,), "the minimum action: one number, or one for each output", low=-MAX_NUMBER, high=MAX_NUMBER
    )
    action_high: tuple[float, ...] = setting(
        (1.0,), "the maximum action: one number, or one for each output", low=-MAX_NUMBER, high=MAX_NUMBER
    )
    parameters: dict[str, float] | None = field(  # as `setting` makes it, but a dict has no hash
        default=None, hash=False, metadata={"doc": "named numbers that reset and step read, as parameters.NAME"}
    )

    _first_step_seconds: float = field(init=False, repr=False, compare=False)

    RUNNING: ClassVar[int] = 1
    ENDED: ClassVar[int] = 2
    RESET_SIGNATURE: ClassVar[str] = native.RESET.numba
    STEP_SIGNATURE: ClassVar[str] = native.STEP.numba

    def __post_init__(self) -> None:
        super().__post_init__()
        for role in native.SIGNATURES:
            function = getattr(self, role)
            if getattr(function, "role", None) != role:
                wrapper = PythonFunction if get_python_function(function) else native.NativeFunction
                self._set_derived(**{role: wrapper(function, role)})
        check_units(self, "action", self.action_low, self.action_high)
        if self.discrete and not isinstance(self.step, PythonFunction):
            raise BluesaneError("discrete=True needs a Python step; in any other, choose the largest value of action")
        if self.discrete and (self.action_low, self.action_high) != ((-1.0,), (1.0,)):
            raise BluesaneError("action_low and action_high do not apply if discrete=True; map action[0] in step")
        if self.parameters:
            if not self._has_argument("parameters"):
                raise BluesaneError(
                    "parameters were given, but neither reset nor step is a Python function that takes them"
                )
            self._set_derived(
                parameters={name: _validate_parameter(name, value) for name, value in self.parameters.items()}
            )
        uses_seed, step_seconds = probe_simulator(
            *self._entry_points,
            (self.state_size, self.n_inputs),
            np.full(self.n_outputs, np.add(self.action_low, self.action_high) / 2),
            np.array(self._parameter_values),
            self.make_episode_seeds(0, PROBE_SEED_COUNT),
            self._has_argument("rng"),
        )
        self._set_derived(_first_step_seconds=step_seconds)
        is_random = uses_seed or "rng" in getattr(self.step, "optional_arguments", ())
        noisy = is_random if self.noisy is None else self.noisy
        self._set_derived(noisy=noisy, episodes=self.episodes or (NOISY_EPISODES if noisy else 1))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these `changes`. Unless a function changes too, `parameters` updates those it names."""
        updates = changes.get("parameters")
        if self.parameters and isinstance(updates, Mapping) and changes.keys().isdisjoint(native.SIGNATURES):
            for name in updates.keys() - self.parameters.keys():
                raise make_unknown_name_error("parameter", name, self.parameters)
            changes["parameters"] = self.parameters | dict(updates)
        return super().replace(**changes)

    @property
    def scalar_reason(self) -> str | None:
        """Why `step` is called for one episode at a time, or None if it runs in vector lanes."""
        program = self._entry_points[1].program
        return program.artifact.scalar_reason if program else "it is already machine code"

    @property
    def reset_address(self) -> int:
        """The address of `reset` in this process, as a C function. With `rng`, its state has one more value."""
        return self._c_functions[0][0]

    @property
    def step_address(self) -> int:
        """The address of `step` in this process, as a C function. Its action has `n_outputs` values."""
        return self._c_functions[1][0]

    def _define_maps(self, form: Form) -> Maps:
        inputs = make_linear_map(self.input_scale, self.input_offset, self.n_inputs)
        low, high = np.array(self.action_low), np.array(self.action_high)
        outputs = make_range_map(form._replace(n_outputs=self.n_outputs), low, high)
        action_space = Discrete(self.n_outputs) if self.discrete else None
        return Maps(inputs, outputs, None, action_space)

    def _copy_with_output_range(self, low: FloatArray, high: FloatArray) -> Task:
        return self if self.discrete else self.replace(action_low=low, action_high=high)

    def _define_traits(self) -> TaskTraits:
        # Only traced code is known to have no side effects. A subclass may call anything.
        is_traced = all(program and program.artifact.scalar_reason is None for _, program in self._entry_points)
        return super()._define_traits()._replace(can_defer_episodes=is_traced and type(self) is CompiledTask)

    def run_episodes(self, networks: Networks, seeds: list[int], threads: int | None) -> Scores:
        start_time = time.perf_counter()
        try:
            rollout = self._simulate(networks, core.pack_seeds(seeds), threads, self._latest_batch.step_seconds)
        except core.SimulatorError as error:
            message, status = error.args
            raise self._entry_points[message != RESET_FAILURE].make_error(message, status) from None
        if rollout.steps and current_client.get() is None:  # in shared lanes, the time includes other runs
            self._latest_batch.step_seconds = (time.perf_counter() - start_time) * rollout.worker_count / rollout.steps
        return make_rollout_scores(rollout)

    def _define_simulator(self, form: Form) -> SimulatorSpec:
        reset, step = self._entry_points
        maps = self.policy_maps(form)
        functions = reset.address, step.address, self.state_size
        vector_address = step.program.vector_address if step.program else 0
        options = reset.program is not None, step.program is not None, vector_address
        parameters = self._parameter_values
        key = functions, options, repr(parameters), maps.inputs.tobytes(), maps.outputs.tobytes()
        return SimulatorSpec(
            key, partial(core.PluginSimulator, *functions, maps.inputs, maps.outputs, *options, parameters)
        )

    def _has_argument(self, name: str) -> bool:
        return any(name in getattr(function, "optional_arguments", ()) for function in (self.reset, self.step))

    @transient
    def _entry_points(self) -> tuple[EntryPoint, EntryPoint]:
        def load(function: Any) -> EntryPoint:
            if not isinstance(function, PythonFunction):
                return EntryPoint(function.address, None)
            names = tuple(sorted(self.parameters or ())) if "parameters" in function.optional_arguments else ()
            sizes = self.state_size, self.n_inputs, self.n_outputs
            program = function.get_program(Interface(function.role, *sizes, self.discrete, names))
            return EntryPoint(program.address, program)

        return load(self.reset), load(self.step)

    @transient
    def _c_functions(self) -> list[tuple[int, Any]]:
        """The address of each function with its signature in plugin.pxd, and the object that owns its code."""
        if not any(entry_point.program for entry_point in self._entry_points):
            return [(entry_point.address, None) for entry_point in self._entry_points]
        from bluesane.tasks.compiled.machine_code import compile_adapter

        generator_index = self.state_size if self._has_argument("rng") else None
        adapters = [
            compile_adapter(role, address, self._parameter_values if program else None, generator_index)
            for role, (address, program) in zip(native.SIGNATURES, self._entry_points, strict=True)
        ]
        return [(adapter.get_pointer_to_function(SCALAR_SYMBOL), adapter) for adapter in adapters]

    @transient
    def _parameter_values(self) -> tuple[float, ...]:
        return tuple(value for _, value in sorted((self.parameters or {}).items()))

    @transient
    def _latest_batch(self) -> BatchStatistics:
        return BatchStatistics(self._first_step_seconds)


def _validate_parameter(name: str, value: Any) -> float:
    if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
        raise BluesaneError(f"a parameter's name must be an identifier that starts with a letter, got {name!r}")
    return float(value if isinstance(value, bool) else validate_value(f"parameters.{name}", value, float))
