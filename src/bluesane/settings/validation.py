"""Validating a value against its declared type and range."""

import contextlib
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from bluesane.errors import BluesaneError, make_unknown_name_error


def validate_value(name: str, value: Any, value_type: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """Return `value` as the plain Python type that `value_type` declares, or raise an error that says what is valid."""
    if type(value) is value_type and (value_type is bool or (value_type in (int, float) and low <= value <= high)):
        return value  # the usual case, on paths that take microseconds
    origin, options = typing.get_origin(value_type), typing.get_args(value_type)
    if origin is types.UnionType:
        return _validate_union(name, value, options, low, high)
    if origin is Literal:
        for option in options:
            if isinstance(value, type(option)) and str(value).lower() == str(option).lower():
                return option
        raise make_unknown_name_error(name, value, map(str, options))
    if origin is tuple and options[1:] == (...,):
        items = value if isinstance(value, list | tuple) else np.atleast_1d(value).tolist()
        return tuple(validate_value(name, item, options[0], low, high) for item in items)
    if value_type is bool:
        if not isinstance(value, bool | np.bool_):
            raise BluesaneError(f"{name} must be true or false, got {value!r}")
        return bool(value)
    if value_type in (int, float):
        return _validate_number(name, value, value_type, low, high)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise BluesaneError(f"{name} must be a dict, got {value!r}")
        return {validate_value(f"a key of {name}", key, options[0]): item for key, item in value.items()}
    if origin is Callable and not callable(value):
        raise BluesaneError(f"{name} must be a function, got {value!r}")
    if isinstance(value_type, type) and value_type is not Any and not isinstance(value, value_type):
        if isinstance(value, type) and issubclass(value, value_type):
            raise BluesaneError(f"{name} takes an instance, not a class: write {value.__name__}()")
        raise BluesaneError(f"{name} must be of type {value_type.__name__}, got {value!r}")
    return value


def _validate_union(name: str, value: Any, options: tuple[Any, ...], low: float, high: float) -> Any:
    if value is None and types.NoneType in options:
        return None
    others = [option for option in options if option is not types.NoneType]
    if len(others) == 1 or type(value) in others:
        return validate_value(name, value, others[0] if len(others) == 1 else type(value), low, high)
    for option in others:
        with contextlib.suppress(BluesaneError):
            return validate_value(name, value, option, low, high)
    raise BluesaneError(
        f"{name} must be {' or '.join(_describe_type(each, low, high) for each in others)}, got {value!r}"
    )


def _describe_type(value_type: Any, low: float, high: float) -> str:
    origin = typing.get_origin(value_type) or value_type
    if origin is Literal:
        return " or ".join(map(repr, typing.get_args(value_type)))
    if origin in (int, float):
        bounds = f" from {low:,.10g}" * (low > -math.inf) + f" up to {high:,.10g}" * (high < math.inf)
        return ("an integer" if origin is int else "a number") + bounds
    descriptions = {bool: "true or false", str: "a string", tuple: "a list", Callable: "a function"}
    return descriptions.get(origin) or f"a {getattr(origin, '__name__', origin)}"


def _validate_number(name: str, value: Any, value_type: type, low: float, high: float) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise BluesaneError(f"{name} must be a number, got {value!r}")
    number: Any = value
    if number < low or number > high:
        bound = f"at least {low:,.10g}" if number < low else f"at most {high:,.10g}"
        raise BluesaneError(f"{name} must be {bound}, got {number}")
    if value_type is int and (abs(number) == math.inf or number != int(number)):
        raise BluesaneError(f"{name} must be an integer, got {number}")
    try:
        return value_type(number)
    except OverflowError:
        raise BluesaneError(f"{name} is too large") from None
