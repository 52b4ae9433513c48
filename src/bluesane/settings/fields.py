"""Frozen settings whose types and ranges are validated from their declarations."""

import copy
import dataclasses
import functools
import inspect
import math
import typing
from collections.abc import Callable, Mapping
from dataclasses import Field
from typing import Any, ClassVar, Self

import numpy as np

from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.settings.validation import validate_value

_get_type_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def setting[T](default: T, doc: str, *, low: float = -math.inf, high: float = math.inf) -> T:
    """Declare a field of a frozen dataclass that `--set` can change, and that a saved run records.

    Args:
        default: Its value unless one is given.
        doc: A line of help, which `bluesane list` shows.
        low: The minimum value, of a number or of each number in a tuple.
        high: The maximum value.

    Returns:
        The field. Values are validated against its annotation and this range.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True, kw_only=True)
        ... class PeriodicESP(bs.ESP):
        ...     interval: int = bs.setting(5, "generations between bursts", low=1)
        >>> PeriodicESP(interval=0)
        Traceback (most recent call last):
        bluesane.errors.BluesaneError: interval must be at least 1, got 0
    """
    return dataclasses.field(default=default, metadata={"doc": doc, "low": low, "high": high})


class transient[T](functools.cached_property[T]):
    """Declares a cache. A copy or a pickle omits it, and computes its own when it is first read."""


def _append_setting_docs(docstring: str, fields: Mapping[str, Field[Any]]) -> str:
    """Add the settings to the docstring's `Args`, which must be its last section except for an `Example`."""
    settings = {name: field for name, field in fields.items() if "doc" in field.metadata}
    lines = "".join(f"\n    {name}: {_describe_setting(field)}" for name, field in settings.items())
    text, heading, example = inspect.cleandoc(docstring).partition("\n\nExample:")
    return text + "\n\nArgs:" * (bool(lines) and "\nArgs:" not in text) + lines + heading + example


def _describe_setting(field: Field[Any]) -> str:
    doc = field.metadata["doc"]
    default = "" if field.default is None and "default" in doc else f" Default: `{field.default!r}`."
    return f"{doc[0].upper()}{doc[1:]}.{default}"


@dataclasses.dataclass(frozen=True, eq=False)  # with eq, all instances of a plain subclass would be equal
class Settings:
    """The base class of tasks, algorithms and blueprints. Subclasses are frozen dataclasses, or plain classes.

    A class declares `self_contained=True` among its bases if it calls no code from outside this package. That is not
    inherited, since a subclass may call anything.
    """

    self_contained: ClassVar[bool] = False
    _unset_fields = ()  # type: tuple[str, ...]  # those given as None; an annotation would make this a field

    def __init_subclass__(cls, *, self_contained: bool = False, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.self_contained = self_contained
        if cls.__doc__ and cls.__module__.partition(".")[0] == "bluesane":
            # The class's own fields are still plain attributes, since `dataclass` runs after this.
            new_fields = {name: value for name, value in vars(cls).items() if isinstance(value, Field)}
            cls.__doc__ = _append_setting_docs(cls.__doc__, cls.__dataclass_fields__ | new_fields)

    def __new__(cls, *args: Any, **values: Any) -> Self:
        names = [field.name for field in dataclasses.fields(cls) if field.init]
        if cls is get_declaring_class(cls):  # a plain subclass has its own __init__, with other parameters
            for name in values.keys() - names:
                raise make_unknown_name_error(f"{cls.__name__} setting", name, names)
        elif "__init__" not in vars(cls):
            for name in vars(cls).keys() & names:
                raise BluesaneError(f"{cls.__name__}.{name} would be ignored; it is a setting, so pass {name}=...")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        values = {}
        for field in dataclasses.fields(self):
            if field.init:
                bounds = field.metadata.get("low", -math.inf), field.metadata.get("high", math.inf)
                value = getattr(self, field.name)
                values[field.name] = validate_value(field.name, value, get_field_type(self, field), *bounds)
        self._set_derived(**values, _unset_fields=tuple(name for name, value in values.items() if value is None))

    def _set_derived(self, **values: Any) -> None:
        """Set attributes that follow from the fields. Call it only while the object is being constructed."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these `changes` of settings. Defaults that follow from other settings are recomputed."""
        changes = dict.fromkeys(self._unset_fields) | changes
        declaring_class = get_declaring_class(type(self))
        if type(self).__init__ is declaring_class.__init__:
            return dataclasses.replace(self, **changes)
        # A plain subclass's __init__ takes other parameters, and may have set other attributes.
        values = get_field_values(self)
        for name in changes.keys() - values.keys():
            raise make_unknown_name_error(f"{type(self).__name__} setting", name, values)
        result = copy.copy(self)
        vars(result).pop("loaded_from", None)
        declaring_class.__init__(result, **values | changes)
        return result

    def __copy__(self) -> Self:
        result = object.__new__(type(self))
        result._set_derived(**Settings.__getstate__(self))
        return result

    def __getstate__(self) -> dict[str, Any]:
        cls = type(self)
        return {name: value for name, value in vars(self).items() if type(getattr(cls, name, None)) is not transient}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class NamedSettings(Settings):
    """The base class of tasks and algorithms. `loaded_from` is the name from which a saved run can rebuild one."""

    loaded_from = None  # type: str | None  # an annotation would make this a field

    def replace(self, **changes: Any) -> Self:
        """Return a copy with these `changes` of settings. It keeps its name if a saved run can record them all."""
        result = super().replace(**changes)
        if self.loaded_from is not None:
            recorded = {field.name for field in get_setting_fields(self)}
            if all(name in recorded and not _contains_code(value) for name, value in changes.items()):
                result._set_derived(loaded_from=self.loaded_from)
        return result


def copy_with[T: Settings](component: T, **attributes: Any) -> T:
    """Return a copy with these `attributes`. Unlike `replace`, it validates nothing and recomputes nothing."""
    result = copy.copy(component)
    result._set_derived(**attributes)
    return result


def is_default(component: Settings, field: Field[Any]) -> bool:
    """Return whether one of the component's fields was left at its default."""
    return bool(getattr(component, field.name) == field.default) or field.name in component._unset_fields


def get_declaring_class(cls: type[Settings]) -> Any:
    """Return the class itself if it is a dataclass, or else its nearest base that is."""
    return next(base for base in cls.__mro__ if "__dataclass_fields__" in vars(base))


def get_field_type(component: Settings, field: Field[Any]) -> Any:
    """A user's annotation may be postponed, or name a class that is defined later."""
    is_unresolved = isinstance(field.type, str | typing.ForwardRef)
    return _get_type_hints(type(component))[field.name] if is_unresolved else field.type


def get_field_values(component: Settings) -> dict[str, Any]:
    """Return the arguments that would construct this component again."""
    return {field.name: getattr(component, field.name) for field in dataclasses.fields(component) if field.init}


def get_setting_fields(component: Settings) -> list[Field[Any]]:
    """Return the fields that were declared with `setting`."""
    return [field for field in dataclasses.fields(component) if "doc" in field.metadata]


def is_self_contained(value: object) -> bool:
    """Return whether a component, with all that it holds, runs only this package's code."""
    if isinstance(value, Settings):
        return value.self_contained and all(map(is_self_contained, get_field_values(value).values()))
    return all(map(is_self_contained, value)) if isinstance(value, tuple) else not callable(value)


def _contains_code(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return any(map(_contains_code, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, str | int | float | np.generic | np.ndarray | None)
