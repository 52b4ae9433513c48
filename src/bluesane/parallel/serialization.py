"""Pickling of the values that go to workers, and of the exceptions that come back."""

import io
import pickle
import sys
import traceback
import types
import zlib
from collections.abc import Buffer, Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

MAX_CHECKSUM_BYTES = 2**24  # of one array; a larger one is sampled
_DYNAMIC_FILE_NAME = "<dynamic-code>"  # cloudpickle gives it to all the code that it pickles


def serialize(value: object) -> bytes:
    """Pickle `value` for another process, or raise `pickle.PicklingError`."""
    file = io.BytesIO()
    _dump(value, file)
    return file.getvalue()


def compute_checksum(value: object) -> int | None:
    """Return a checksum of the pickle of `value`, or None if it cannot be pickled."""
    writer = _ChecksumWriter()
    with suppress(pickle.PicklingError):
        _dump(value, writer)
        return writer.checksum
    return None


class _ChecksumWriter:
    checksum = 0

    def write(self, data: Buffer) -> None:
        view = pickle.PickleBuffer(data).raw()
        self.checksum = zlib.crc32(view[:: len(view) // MAX_CHECKSUM_BYTES + 1].tobytes(), self.checksum)


def _dump(value: object, file: object) -> None:
    from loky.backend.reduction import dump  # cloudpickle, with reducers for pipes and sockets

    reducers: dict[type, Callable[[Any], object]] = {types.CodeType: _reduce_code}
    if lazy_import_type := getattr(types, "LazyImportType", None):  # Python 3.15
        reducers[lazy_import_type] = _reduce_lazy_import
    try:
        dump(value, file, reducers, pickle.HIGHEST_PROTOCOL)
    except Exception as error:  # `__reduce__` may raise any type
        raise pickle.PicklingError(str(error)) from error


def _reduce_code(code: types.CodeType) -> object:
    """Keep the file name, which tracebacks show."""
    import cloudpickle

    constructor, arguments = cloudpickle.Pickler.dispatch_table[types.CodeType](code)
    return constructor, tuple(code.co_filename if value == _DYNAMIC_FILE_NAME else value for value in arguments)


def _reduce_lazy_import(proxy: Any) -> object:
    """Send the imported object. `lazy import a.b` binds only `a`, so the worker also needs the submodules' names."""
    value = proxy.resolve()
    names = {*getattr(sys, "lazy_modules", ()), *sys.modules} if isinstance(value, types.ModuleType) else ()
    return _import_submodules, (value, sorted(name for name in names if name.startswith(f"{value.__name__}.")))


def _import_submodules(value: object, names: list[str]) -> object:
    for name in names:
        with suppress(ImportError):  # `lazy from a import b` lists a.b, even if b is not a module
            import_module(name)
    return value


class RemoteTraceback(Exception):
    """The traceback of an exception in a worker, as the `__cause__` of its copy."""


class SerializedError(NamedTuple):
    """An exception in a form that always unpickles, whatever its constructor takes and its attributes hold."""

    class_pickles: list[bytes | None]  # of its class, and then of the base classes
    state_pickle: bytes | None  # of the complete exception
    argument_pickles: list[bytes | None]
    attribute_pickles: Mapping[str, bytes | None]
    message: str
    traceback_text: str

    @classmethod
    def from_error(cls, error: BaseException) -> SerializedError:
        return cls(
            [_try_serialize(base) for base in type(error).__mro__ if issubclass(base, BaseException)],
            _try_serialize(_ErrorReducer(error)),
            list(map(_try_serialize, error.args)),
            {name: _try_serialize(value) for name, value in vars(error).items()},
            _get_message(error),
            "".join(traceback.format_exception(error)),
        )

    def rebuild(self) -> BaseException:
        """Return a copy of the exception, with None for each attribute that cannot be pickled."""
        error = _try_load(self.state_pickle)
        if not isinstance(error, BaseException) or _get_message(error) != self.message:
            error = self._rebuild_without_constructor()
        error.__cause__ = RemoteTraceback(f"\n{self.traceback_text.rstrip()}")
        return error

    def _rebuild_without_constructor(self) -> BaseException:
        error = next(error for error in map(_try_instantiate, self.class_pickles) if error is not None)
        vars(error).update({name: _try_load(data) for name, data in self.attribute_pickles.items()})
        error.args = tuple(map(_try_load, self.argument_pickles))
        if _get_message(error) != self.message:
            error.args = (self.message,)
        return error


class _ErrorReducer(NamedTuple):
    """Unpickles as `error`. It bypasses the reducers of tblib, which Dask installs, and which lose an exit code."""

    error: BaseException

    def __reduce__(self) -> str | tuple[Any, ...]:
        return self.error.__reduce__()


def _get_message(error: BaseException) -> str:
    with suppress(Exception):
        return str(error)
    return ""


def _try_serialize(value: object) -> bytes | None:
    with suppress(pickle.PicklingError):
        return serialize(value)
    return None


def _try_load(data: bytes | None) -> Any:
    with suppress(Exception):
        return data and pickle.loads(data)
    return None


def _try_instantiate(class_pickle: bytes | None) -> BaseException | None:
    """Create an instance with the `__new__` of its built-in base, since a user's may require arguments."""
    with suppress(Exception):
        cls = _try_load(class_pickle)
        error: BaseException = next(base for base in cls.__mro__ if base.__module__ == "builtins").__new__(cls)
        return error
    return None
