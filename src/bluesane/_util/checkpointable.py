"""The plain-data state of a run's mutable components."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

State = dict[str, Any]
_IMMUTABLE_TYPES = frozenset({bool, int, float, str, type(None)})


class Checkpointable:
    """`saved` names what changes: arrays, generators, numbers, strings, None, and lists or dicts of those."""

    saved: ClassVar[tuple[str, ...]] = ()
    # The key in saved files of each attribute whose name differs from it. Keys are part of the format.
    stored_keys: ClassVar[Mapping[str, str]] = {}
    # Whether, at one hidden size, every state has the keys and shapes of a new one. Resuming validates that.
    has_fixed_shapes: ClassVar[bool] = False
    _names_and_keys: ClassVar[list[tuple[str, str]]] = []

    def __init_subclass__(cls, *, fixed_shapes: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.has_fixed_shapes = fixed_shapes
        bases = map(vars, reversed(cls.__mro__))
        cls._names_and_keys = [
            (name, base.get("stored_keys", {}).get(name, name)) for base in bases for name in base.get("saved", ())
        ]

    def state(self) -> State:
        """Return a copy of the attributes that `saved` names, which later generations do not alter."""
        return {key: _copy_value(getattr(self, name)) for name, key in self.get_stored_keys()}

    def restore(self, state: State) -> None:
        """Return to a `state` that was taken from this object, or from one with the same settings."""
        for name, key in self.get_stored_keys():
            current = getattr(self, name, None)
            if isinstance(current, np.random.Generator):
                current.bit_generator.state = state[key]
            else:
                setattr(self, name, copy.deepcopy(state[key]))

    def get_stored_keys(self) -> list[tuple[str, str]]:
        """Return the name and the key of each saved attribute, those of base classes first."""
        return self._names_and_keys


def _copy_value(value: Any) -> Any:
    if type(value) in _IMMUTABLE_TYPES:
        return value
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    return value.bit_generator.state if isinstance(value, np.random.Generator) else copy.deepcopy(value)


def validate_array(name: str, value: Any, example: float, shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a copy of `value`, which must be an array with this `shape` and the type of `example`."""
    dtype = np.dtype(np.intp if type(example) is int else type(example))
    if not isinstance(value, np.ndarray) or (value.dtype, value.shape) != (dtype, shape):
        raise ValueError(f"{name} is not an array of {type(example).__name__} with the shape {list(shape)}")
    return value.copy()
