"""How structured observations become a network's inputs, and its outputs become actions. Gymnasium is not needed."""

import dataclasses
import math
import operator
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from bluesane._util.arrays import FloatArray
from bluesane._util.limits import MAX_ARRAY
from bluesane.errors import BluesaneError, make_unknown_name_error
from bluesane.settings.fields import Settings

MAX_AXES = 30
DtypeName = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"
]


def _make_bounded_field(low: int, high: int, **options: Any) -> Any:
    return dataclasses.field(metadata={"low": low, "high": high}, **options)


@dataclass(frozen=True)
class Space(Settings):
    type_name: ClassVar[str]

    @property
    @abstractmethod
    def size(self) -> int:
        """The length of the vector that encodes one value."""

    @property
    def is_vector(self) -> bool:
        """Whether a value already equals the row that `encode` would return for it."""
        return False

    @abstractmethod
    def encode(self, values: Any) -> FloatArray:
        """Return a row of numbers for each observation in `values`."""

    def decode(self, rows: FloatArray) -> Any:
        """Return an action for each of the `rows`."""
        raise BluesaneError(f"a {self.type_name} space cannot describe actions")

    def decode_action(self, numbers: FloatArray) -> Any:
        return self.decode(numbers[None])[0]

    def to_data(self) -> dict[str, Any]:
        return {"type": self.type_name} | {
            field.name: _to_plain_data(getattr(self, field.name)) for field in dataclasses.fields(self)
        }


@dataclass(frozen=True)
class Array(Space):
    shape: tuple[int, ...] = _make_bounded_field(1, MAX_ARRAY)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.shape) > MAX_AXES:
            raise BluesaneError(f"shape must have at most {MAX_AXES} axes, got {len(self.shape)}")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def encode(self, values: Any) -> FloatArray:
        return np.asarray(values, np.float64).reshape(len(values), self.size)


@dataclass(frozen=True)
class Box(Array):
    """An array of numbers. Actions of an integer dtype are rounded."""

    dtype: DtypeName = "float64"
    type_name = "box"

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1

    def decode(self, rows: FloatArray) -> Any:
        actions = (rows if self.dtype[0] == "f" else np.rint(rows)).astype(self.dtype).reshape(-1, *self.shape)
        return actions if self.shape else [np.asarray(action) for action in actions]  # arrays, even without axes

    def decode_action(self, numbers: FloatArray) -> Any:
        is_float_vector = len(self.shape) == 1 and self.dtype[0] == "f"
        return numbers.astype(self.dtype) if is_float_vector else super().decode_action(numbers)


@dataclass(frozen=True)
class MultiBinary(Array):
    """An array of bits. An action's bit is 1 where the output is positive."""

    type_name = "multi_binary"

    def decode(self, rows: FloatArray) -> Any:
        return (rows > 0).astype(np.int8).reshape(-1, *self.shape)


@dataclass(frozen=True)
class Discrete(Space):
    """One of `n` choices. An observation is one-hot, and an action is the first choice with the largest output."""

    n: int = _make_bounded_field(1, MAX_ARRAY)
    start: int = _make_bounded_field(-(2**62), 2**62, default=0)
    type_name = "discrete"

    @property
    def size(self) -> int:
        return self.n

    def encode(self, values: Any) -> FloatArray:
        choices = np.asarray(values).reshape(len(values), 1)
        one_hot = choices == np.arange(self.start, self.start + self.n)
        if np.count_nonzero(one_hot) != len(choices):
            invalid = choices[~one_hot.any(axis=1)].item(0)
            raise BluesaneError(f"{invalid!r} is not an integer from {self.start} to {self.start + self.n - 1}")
        return np.asarray(one_hot, np.float64)

    def decode(self, rows: FloatArray) -> Any:
        return rows.argmax(axis=1) + self.start if self.start else rows.argmax(axis=1)

    def decode_action(self, numbers: FloatArray) -> int:
        return operator.index(numbers.argmax()) + self.start


@dataclass(frozen=True)
class Text(Space):
    """A string, encoded as each character's index in `characters` and padded with `len(characters)`."""

    characters: str
    max_length: int = _make_bounded_field(1, MAX_ARRAY)
    type_name = "text"

    @property
    def size(self) -> int:
        return self.max_length

    def encode(self, values: Any) -> FloatArray:
        rows = np.full((len(values), self.size), len(self.characters), np.float64)
        for row, text in zip(rows, values, strict=True):
            row[: len(text)] = [self.characters.index(character) for character in text]
        return rows


@dataclass(frozen=True)
class Tuple(Space):
    """A sequence of spaces, whose encodings are concatenated."""

    parts: tuple[Space, ...]
    type_name = "tuple"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.parts:
            raise BluesaneError(f"a {self.type_name} space needs at least one part")

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def get_labels(self) -> Sequence[Any]:
        return range(len(self.parts))

    def encode(self, values: Any) -> FloatArray:
        labeled_parts = zip(self.get_labels(), self.parts, strict=True)
        return np.hstack([part.encode([value[label] for value in values]) for label, part in labeled_parts])

    def decode(self, rows: FloatArray) -> Any:
        return list(zip(*self._decode_parts(rows), strict=True))

    def _decode_parts(self, rows: FloatArray) -> list[Any]:
        chunks = np.split(rows, np.cumsum([part.size for part in self.parts[:-1]], dtype=np.intp), axis=1)
        return [part.decode(chunk) for part, chunk in zip(self.parts, chunks, strict=True)]


@dataclass(frozen=True)
class Dict(Tuple):
    keys: tuple[Any, ...]
    type_name = "dict"

    def __post_init__(self) -> None:
        super().__post_init__()
        names = {str(key) for key in self.keys if isinstance(key, str | int)}
        if not len(names) == len(self.keys) == len(self.parts):
            raise BluesaneError(f"a dict space needs a distinct string or integer key for each part, got {self.keys}")

    def get_labels(self) -> Sequence[Any]:
        return self.keys

    def decode(self, rows: FloatArray) -> Any:
        return [dict(zip(self.keys, values, strict=True)) for values in super().decode(rows)]


@dataclass(frozen=True)
class MultiDiscrete(Tuple):
    """An array of choices, whose parts are in row-major order."""

    shape: tuple[int, ...] = _make_bounded_field(1, MAX_ARRAY)
    dtype: DtypeName = "int64"
    type_name = "multi_discrete"

    def __post_init__(self) -> None:
        super().__post_init__()
        if Box(self.shape).size != len(self.parts) or not all(isinstance(part, Discrete) for part in self.parts):
            raise BluesaneError(f"a multi_discrete space needs one discrete part per element of shape {self.shape}")

    def encode(self, values: Any) -> FloatArray:
        columns = np.asarray(values).reshape(len(values), len(self.parts)).T
        return np.hstack([part.encode(column) for part, column in zip(self.parts, columns, strict=True)])

    def decode(self, rows: FloatArray) -> Any:
        return np.stack(self._decode_parts(rows), axis=1).astype(self.dtype).reshape(-1, *self.shape)


@dataclass(frozen=True)
class OneOf(Tuple):
    """A pair of a part's index and its value. The index is one-hot, and the other parts' numbers are 0."""

    type_name = "one_of"

    @cached_property
    def size(self) -> int:
        return sum(part.size + 1 for part in self.parts)

    def encode(self, values: Any) -> FloatArray:
        selector = Discrete(len(self.parts)).encode([index for index, _ in values])
        blocks = [np.zeros((len(values), part.size)) for part in self.parts]
        for row, (index, value) in enumerate(values):
            blocks[index][row] = self.parts[index].encode([value])
        return np.hstack([selector, *blocks])

    def decode(self, rows: FloatArray) -> Any:
        return Space.decode(self, rows)


SPACE_TYPES = {cls.type_name: cls for cls in (Box, MultiBinary, Discrete, Text, Tuple, Dict, MultiDiscrete, OneOf)}


def deserialize_space(data: Any) -> Space:
    values = {**data}
    kind = values.pop("type")
    if kind not in SPACE_TYPES:
        raise make_unknown_name_error("type of space", kind, SPACE_TYPES)
    if "parts" in values:
        values["parts"] = [deserialize_space(part) for part in values["parts"]]
    space: Space = SPACE_TYPES[kind](**values)
    return space


def _to_plain_data(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_to_plain_data(item) for item in value]
    return value.to_data() if isinstance(value, Space) else value
