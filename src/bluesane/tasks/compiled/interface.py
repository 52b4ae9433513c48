"""What a Python `reset` or `step` is compiled for, and what compiling it yields."""

import collections
import inspect
from typing import Any, NamedTuple

from bluesane.errors import BluesaneError
from bluesane.tasks.compiled.source import get_python_function

REQUIRED_ARGUMENTS = {"reset": ("state", "observation", "seed"), "step": ("state", "action", "observation", "reward")}
OPTIONAL_ARGUMENTS = ("rng", "parameters")
SCALAR_SYMBOL = "run_scalar"
VECTOR_SYMBOL = "run_vector"


class Interface(NamedTuple):
    """All that compiled code assumes of a task. The values of parameters are read when it runs."""

    role: str  # reset or step
    state_size: int
    n_inputs: int
    n_outputs: int
    is_discrete: bool
    parameter_names: tuple[str, ...]

    @property
    def array_sizes(self) -> dict[str, int]:
        return {"state": self.state_size, "action": self.n_outputs, "observation": self.n_inputs, "reward": 1}

    def make_parameters_class(self) -> Any:
        return collections.namedtuple("parameters", self.parameter_names)


class Artifact(NamedTuple):
    """Machine code for the generated functions of plugin.pxi, in a form that can be stored."""

    code: bytes  # an object file
    messages: tuple[str, ...] = ()  # the status -1 - i stands for messages[i]
    scalar_reason: str | None = None  # why numba compiled it instead
    symbol: str = SCALAR_SYMBOL


def list_optional_arguments(function: Any, role: str) -> tuple[str, ...]:
    """Return the names of the optional arguments that `function` takes. Reject any other signature."""
    required = REQUIRED_ARGUMENTS[role]
    signature = inspect.signature(get_python_function(function), follow_wrapped=False)
    names = tuple(name for name in list(signature.parameters)[len(required) :] if name in OPTIONAL_ARGUMENTS)
    try:
        signature.bind(*required, **dict.fromkeys(names))
    except TypeError:
        raise BluesaneError(
            f"{role} must take ({', '.join(required)}), and optionally rng and parameters, "
            f"got ({', '.join(signature.parameters)})"
        ) from None
    return names
