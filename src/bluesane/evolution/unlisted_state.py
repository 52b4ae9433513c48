"""The state that a user's population or regulator changes, but does not list in `saved`."""

import copy
import hashlib
import pickle
from typing import Any

import numpy as np

from bluesane._util.checkpointable import Checkpointable, State
from bluesane.networks.form import Form
from bluesane.settings.fields import Settings


class UnlistedState:
    """Saves such attributes if they are plain data, and otherwise names them in `lost_names`."""

    def __init__(self, component: Checkpointable) -> None:
        self._component = component
        classes = [cls for cls in type(component).__mro__[:-1] if cls.__module__.partition(".")[0] != "bluesane"]
        self._is_user_defined = any(issubclass(cls, Checkpointable) for cls in classes)
        self._restores_itself = any("restore" in vars(cls) for cls in classes)
        self._initial_digests = {name: _compute_digest(value) for name, value in self._get_attributes().items()}
        self.lost_names: set[str] = set()

    def state(self) -> State:
        """Return the attributes that have changed since construction. It is empty if there are none."""
        values: State = {}
        generators: State = {}
        for name, value in self._get_attributes().items():
            if _compute_digest(value) == self._initial_digests.get(name):
                continue
            if isinstance(value, np.random.Generator) and name in self._initial_digests:
                generators[name] = value.bit_generator.state
            elif _is_plain_data(value):
                values[name] = copy.deepcopy(value)
            elif not self._restores_itself:
                self.lost_names.add(f"{type(self._component).__name__}.{name}")
        state = {"values": values, "generators": generators, "lost": sorted(self.lost_names)}
        return state if any(state.values()) else {}

    def restore(self, state: State) -> None:
        if state and self._is_user_defined:
            vars(self._component).update(copy.deepcopy(state["values"]))
            for name, generator_state in state["generators"].items():
                getattr(self._component, name).bit_generator.state = generator_state
            self.lost_names = set(state["lost"])

    def _get_attributes(self) -> State:
        if not self._is_user_defined:
            return {}
        listed = {name for name, _ in self._component.get_stored_keys()} | {"_asked"}
        attributes = {name: value for name, value in vars(self._component).items() if name not in listed}
        # Other components, and what the run itself sets, are restored by their owners.
        return {name: value for name, value in attributes.items() if not isinstance(value, _OWNED_ELSEWHERE)}


_OWNED_ELSEWHERE = (Checkpointable, Settings, Form)


def _compute_digest(value: Any) -> bytes | int:
    try:
        return hashlib.sha256(pickle.dumps(value)).digest()
    except Exception:  # a file or a closure, of which only the identity can be observed
        return id(value)


def _is_plain_data(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain_data, value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain_data, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return value is None or type(value) in (str, int, float, bool)
