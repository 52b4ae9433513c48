"""The header that names a JSON file's format and version, and the errors of reading such a file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bluesane._util.atomic_io import PathLike, read_latest
from bluesane.errors import BluesaneError, is_user_error


def format_header(kind: str, version: int) -> dict[str, Any]:
    return {"format": f"bluesane-{kind}", "version": version}


def read_json(path: PathLike, kind: str, max_version: int) -> dict[str, Any]:
    """Read a file of this `kind`, in any version up to `max_version`. Call it within `report_read_errors`."""
    data = json.loads(read_latest(path))
    if not isinstance(data, dict) or data.get("format") != f"bluesane-{kind}":
        raise BluesaneError(f"it is not a bluesane {kind}")
    if type(version := data["version"]) is not int or version < 1:
        raise BluesaneError(f"its format version must be an integer of at least 1, got {version!r}")
    if version > max_version:
        raise BluesaneError(f"it has format version {version}, which needs a newer bluesane")
    return data


@contextmanager
def report_read_errors(path: PathLike, action: str = "use") -> Iterator[None]:
    """Convert an error that is caused by the content of `path` to a BluesaneError that names the file."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        if is_user_error(error):
            raise
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        reason = error if isinstance(error, BluesaneError) else f"it is damaged ({cause})"
        raise BluesaneError(f"cannot {action} {path}: {reason}") from None
    except MemoryError:
        raise BluesaneError(f"cannot {action} {path}: it needs more memory than there is") from None
