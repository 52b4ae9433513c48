"""What can act in an episode: a policy, or a user's callable, with its state cleared between episodes."""

import copy
import gc
import inspect
import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bluesane._util.atomic_io import PathLike
from bluesane._util.user_files import run_file
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.networks.policy import Policy
from bluesane.registry.user_modules import split_name
from bluesane.settings.parsing import parse_setting_list, split_file_settings
from bluesane.settings.validation import validate_value
from bluesane.storage.run_store import find_policy

type Controller = Policy | PathLike | Callable[..., Any]

DEFAULT_ATTRIBUTE = "controller"
MAX_REPLAYED_STEPS = 1000
MAX_REPLAYED_VALUES = 1_000_000  # in the observations that are kept for a replay


def get_controller_file(source: object) -> str | None:
    """Return FILE.py if `source` is FILE.py[:attribute][:KEY=VALUE,...], and otherwise None."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fspath(source)
    if os.path.isdir(name) or (os.path.exists(name) and not name.lower().endswith(".py")):
        return None
    path, _ = split_name(split_file_settings(name)[0])
    return path if path.lower().endswith(".py") else None


def find_controller(source: Any) -> Policy | Callable[..., Any]:
    """Return the policy or the callable that `source` refers to."""
    keywords: dict[str, Any] = {}
    if path := get_controller_file(source):
        name, assignments = split_file_settings(os.fspath(source))
        keywords = parse_setting_list(assignments)
        names = run_file(path)
        attribute = split_name(name)[1] or DEFAULT_ATTRIBUTE
        if attribute not in names:
            known = [name for name, value in names.items() if callable(value) and not name.startswith("_")]
            raise make_unknown_name_error(f"attribute of {path}", attribute, known)
        source = names[attribute]
    elif isinstance(source, str | os.PathLike):
        return find_policy(source)
    if not callable(source):
        raise BluesaneError(f"expected a policy, its file, a run's directory or a callable, got {source!r}")
    controller: Callable[..., Any] = source
    return _bind_keywords(controller, keywords) if keywords else controller


def _bind_keywords(source: Callable[..., Any], keywords: Mapping[str, Any]) -> Callable[..., Any]:
    try:
        parameters = list(inspect.signature(source).parameters.values())
    except ValueError:  # a compiled function may have no signature
        parameters = []
    named = {each.name: each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    for name, value in keywords.items():
        if name in named and type(named[name].default) in (int, float):
            validate_value(name, value, float | None)
        elif not (named or takes_any):
            raise BluesaneError(f"the controller takes no keyword argument, got {name}")
        elif not (name in named or takes_any):
            raise make_unknown_name_error("argument of the controller", name, named)
    return partial(source, **keywords)


def make_controller_names(sources: Iterable[Any]) -> list[str]:
    """Return a distinct name for each of the `sources`."""
    names = [
        str(Path(source))
        if isinstance(source, str | os.PathLike)
        else getattr(source, "__name__", type(source).__name__)
        for source in sources
    ]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} #{number}" for number, name in enumerate(names, 1)]


class CallableController:
    """Calls a user's controller, which starts each episode with no state from the previous one.

    A class, or a function without arguments, makes a controller for each episode. A controller's `reset` is called
    before each episode. One that has neither must be stateless, which `detect_randomness` verifies.
    """

    def __init__(self, source: Callable[..., Any]) -> None:
        self.source = source
        self.is_factory = _is_factory(source)
        self.can_reset = self.is_factory or _find_reset(source) is not None
        self._is_sampling = True
        self._sample: list[tuple[Any, Any, Any]] = []  # the first episode's observations, masks and actions
        if not self.is_factory:
            self._set_controller(source)

    def start_episode(self) -> None:
        self._is_sampling = not self._sample
        if self.is_factory:
            self._set_controller(self.source())
        if self._reset is not None:
            self._reset()

    def select_action(self, observation: Any, action_mask: Any = None) -> Any:
        if not self._is_sampling:
            return self._call(observation, action_mask)
        inputs = copy.deepcopy((observation, action_mask))  # an environment may reuse its arrays
        action = self._call(observation, action_mask)
        if callable(action):
            raise BluesaneError(
                "the controller returned a callable, not an action; a function that makes a controller must take no "
                "positional argument, as in `def make(*, gain=1)`"
            )
        self._sample.append((*inputs, copy.deepcopy(action)))
        value_count = len(self._sample) * getattr(observation, "size", 1)
        self._is_sampling = len(self._sample) < MAX_REPLAYED_STEPS and value_count < MAX_REPLAYED_VALUES
        return action

    def detect_randomness(self) -> bool:
        """Replay the start of the first episode, and return whether the actions differ. Reject leaked state."""
        if _is_equal(self._replay(), [action for _, _, action in self._sample]):
            return False
        if self.can_reset or self._is_only_random():
            return True
        raise BluesaneError(
            "the controller returned other actions for the same observations, so its state would carry over between "
            "episodes; give it a reset() method, or pass its class, or a function without arguments that makes it"
        )

    def _set_controller(self, controller: Any) -> None:
        if not (callable(controller) and _can_call_with(controller, 1)):
            origin = f" from {self.source!r}, which takes no arguments" if self.is_factory else ""
            raise BluesaneError(f"expected a callable that takes one observation, got {controller!r}{origin}")
        self._controller = controller
        self._reset = _find_reset(controller)
        self._takes_mask = _has_mask_parameter(controller)

    def _call(self, observation: Any, action_mask: Any) -> Any:
        if self._takes_mask:
            return self._controller(observation, action_mask=action_mask)
        return self._controller(observation)

    def _replay(self) -> list[Any]:
        self.start_episode()
        return [copy.deepcopy(self._call(*copy.deepcopy(step[:2]))) for step in self._sample]

    def _is_only_random(self) -> bool:
        """Return whether a replay draws random numbers, and repeats once their generators are restored."""
        initial_states = [(generator, _get_generator_state(generator)) for generator in _list_generators()]
        actions = self._replay()
        advanced = [pair for pair in initial_states if not _is_equal(_get_generator_state(pair[0]), pair[1])]
        for generator, state in advanced:
            if isinstance(generator, random.Random):
                generator.setstate(state)
            elif isinstance(generator, np.random.RandomState):
                generator.set_state(state)
            else:
                generator.state = state
        return bool(advanced) and _is_equal(self._replay(), actions)


def _list_generators() -> list[Any]:
    """Return the random generators of Python and NumPy in this process."""
    types = random.Random, np.random.RandomState, np.random.BitGenerator
    defaults = [random.random.__self__, np.random.mtrand._rand]  # type: ignore[attr-defined]
    # `gc.freeze` may hide the defaults, and SystemRandom has no state.
    candidates = (value for value in gc.get_objects() + defaults if issubclass(type(value), types))
    return [value for value in candidates if not isinstance(value, random.SystemRandom)]


def _get_generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return generator.get_state(legacy=False) if isinstance(generator, np.random.RandomState) else generator.state


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_is_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, Sequence):
        return len(first) == len(second) and all(map(_is_equal, first, second, strict=True))
    return bool(np.array_equal(first, second))


def _find_reset(controller: Any) -> Callable[[], Any] | None:
    """Return the `reset` of `controller`, or of the object whose method it is, if that takes no arguments."""
    reset = getattr(controller, "reset", None)
    if callable(reset) and _can_call_with(reset, 0):
        return reset  # type: ignore[no-any-return]
    if isinstance(controller, partial):
        return _find_reset(controller.func)
    # An environment's own heuristic must not restart the environment.
    is_method = inspect.ismethod(controller) and not hasattr(controller.__self__, "unwrapped")
    return _find_reset(controller.__self__) if is_method else None


def _is_factory(source: Callable[..., Any]) -> bool:
    target = source.func if isinstance(source, partial) else source
    if not inspect.isclass(target):
        return _can_call_with(source, 0) and not _can_call_with(source, 1)
    if not _can_call_with(source, 0):
        raise BluesaneError(f"the class {target.__name__} needs arguments; give them defaults, or pass an instance")
    return True


def _can_call_with(function: Callable[..., Any], count: int) -> bool:
    """Return whether `function` can be called with `count` positional arguments, and an `action_mask` if it has one."""
    keywords = {"action_mask": None} if _has_mask_parameter(function) else {}
    try:
        inspect.signature(function).bind(*range(count), **keywords)
    except TypeError:
        return False
    except ValueError:  # a compiled function may have no signature
        pass
    return True


def _has_mask_parameter(function: Callable[..., Any]) -> bool:
    try:
        return "action_mask" in inspect.signature(function).parameters
    except ValueError:
        return False
