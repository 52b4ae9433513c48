"""The disk cache of compiled simulators. A file that cannot be read or written only costs a compilation."""

import contextlib
import functools
import hashlib
import marshal
import os
import sys
from pathlib import Path

import numpy as np

from bluesane._util.atomic_io import replace_file
from bluesane._version import __version__
from bluesane.errors import BluesaneError
from bluesane.tasks.compiled.interface import Artifact

MAX_ENTRY_COUNT = 1000
_SUFFIX = ".simulator"


def get_cache_directory() -> Path:
    if directory := os.environ.get("BLUESANE_CACHE_DIR"):
        return Path(directory)
    if sys.platform == "win32":
        return Path(os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local", "bluesane", "Cache")
    default = "Library/Caches" if sys.platform == "darwin" else ".cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / default, "bluesane")


@functools.cache
def describe_toolchain() -> str:
    """Return a digest of the compilers and of the processor. It covers this package's source, for editable installs."""
    import numba

    from bluesane.tasks.compiled.machine_code import describe_target

    numba_options = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    versions = (__version__, numba.__version__, np.__version__, sys.version, describe_target(), numba_options)
    digest = hashlib.sha256(repr(versions).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def read_artifact(key: str) -> Artifact | None:
    with contextlib.suppress(OSError, RuntimeError):  # the latter if there is no home directory
        with open(get_cache_directory() / (key + _SUFFIX), "rb") as file:
            # The file is machine code, so one that another user could have planted is ignored.
            is_trusted = not hasattr(os, "getuid") or os.fstat(file.fileno()).st_uid == os.getuid()
            checksum, payload = file.read(32), file.read()
        if is_trusted and checksum == _compute_checksum(key, payload):
            return Artifact(*marshal.loads(payload))
    return None


def write_artifact(key: str, artifact: Artifact) -> None:
    """Store `artifact` atomically, and delete the oldest entries beyond MAX_ENTRY_COUNT."""
    payload = marshal.dumps(tuple(artifact))
    with contextlib.suppress(OSError, RuntimeError, BluesaneError):
        directory = get_cache_directory()
        directory.mkdir(0o700, parents=True, exist_ok=True)
        replace_file(directory / (key + _SUFFIX), _compute_checksum(key, payload) + payload, sync=False)
        for path in sorted(directory.glob(f"*{_SUFFIX}"), key=os.path.getmtime)[:-MAX_ENTRY_COUNT]:
            path.unlink()


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()
