"""Versioned JSON files and journals. They can store arrays, tuples and infinities, but nothing executable."""

import base64
import json
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bluesane._util.atomic_io import open_to_append, replace_file, report_errors_as, resolve_pending
from bluesane._util.formats import format_header, read_json, report_read_errors
from bluesane.errors import BluesaneError

Record = dict[str, Any]

FORMAT_VERSION = 3
_READ_SIZE = 2**16
_NUMERIC_KINDS = "biuf"


def write_document(path: Path, kind: str, content: dict[str, Any], *, checksum: bool = False) -> None:
    data = encode({name: value for name, value in content.items() if name != "version"})
    header = format_header(kind, FORMAT_VERSION) | ({"crc32": _compute_crc(data)} if checksum else {})
    replace_file(path, json.dumps(header | data, indent=1).encode() + b"\n", may_defer=True)


def read_document(path: Path, kind: str, *, checksum: bool = False) -> dict[str, Any]:
    """Return the file's decoded content, with its format's `version`."""
    with report_read_errors(path):
        data = read_json(path, kind, FORMAT_VERSION)
        version = data.pop("version")
        del data["format"]
        if checksum and data.pop("crc32") != _compute_crc(data):
            raise BluesaneError("it is damaged (its checksum is wrong)")
        return {name: decode(value) for name, value in data.items()} | {"version": version}


def encode(value: Any) -> Any:
    """Convert `value` to strict JSON. Another type becomes an object whose only key starts with `$`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": encode(list(value))}
    if isinstance(value, dict):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: encode(item) for key, item in value.items()}
        return {"$dict": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_KINDS:
        order: Any = "F" if value.flags.fnc else "C"  # BLAS rounds differently for each
        return {"$array": [value.dtype.str, list(value.shape), order, base64.b64encode(value.tobytes(order)).decode()]}
    raise BluesaneError(f"cannot save a {type(value).__name__}: state is numbers, strings, arrays, lists and dicts")


def decode(data: Any) -> Any:
    match data:
        case list():
            return [decode(item) for item in data]
        case {"$float": text}:
            return float(text)
        case {"$tuple": items}:
            return tuple(decode(items))
        case {"$dict": pairs}:
            return dict(decode(pairs))
        case {"$array": [str(dtype), shape, order, text]}:
            if dtype[1:2] not in _NUMERIC_KINDS or not dtype[2:].isdigit():
                raise ValueError(f"an array has the type {dtype!r}")
            return np.frombuffer(base64.b64decode(text), dtype).reshape(shape, order=order).copy(order)
        case dict():
            return {key: decode(item) for key, item in data.items()}
    return data


def _compute_crc(data: Any) -> int:
    return zlib.crc32(json.dumps(data, sort_keys=True).encode())


def compute_history_crc(rows: Iterable[Record], crc: int = 0) -> int:
    """Extend `crc` with the names and values in `rows`, so that line endings do not affect it."""
    for row in rows:
        names = sorted(name for name, value in row.items() if value is not None)
        values = [row[name] if row[name] == row[name] else 0 for name in names]  # a NaN's bits are not stored
        crc = zlib.crc32(",".join(names).encode() + struct.pack(f"<{len(values)}d", *values), crc)
    return crc


def append_records(path: Path, records: Iterable[Record], *, sync: bool = False) -> None:
    """Append one line for each record, after removing an incomplete last line that a killed writer left."""
    data = b"".join(map(_format_line, records))
    with report_errors_as(path), open_to_append(path) as file:
        if tail := _read_unterminated_line(file):
            if _is_complete_record(tail):
                data = b"\n" + data
            else:
                file.truncate(file.seek(0, os.SEEK_END) - len(tail))
        file.write(data)
        if sync:
            file.flush()
            os.fsync(file.fileno())


def read_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and content of each complete line. A missing file has no lines."""
    if not os.path.exists(latest := resolve_pending(path)):
        return
    with open(latest, "rb") as file:
        offset = 0
        for line in file:
            if line.strip() and (line.endswith(b"\n") or _is_complete_record(line)):
                yield offset, line
            offset += len(line)


def read_records(path: Path) -> Iterator[Record]:
    """Yield the record on each complete line. Call it within `report_read_errors`."""
    return (parse_line(line) for _, line in read_lines(path))


def parse_line(line: bytes) -> Record:
    record: Record = json.loads(line)
    return decode(record) if b'"$' in line else record


def _format_line(record: Record) -> bytes:
    try:
        text = json.dumps(record, allow_nan=False)
    except ValueError, TypeError:  # an infinity or a NumPy number; checking for them first would be slow
        text = json.dumps(encode(record))
    return text.encode() + b"\n"


def _read_unterminated_line(file: BinaryIO) -> bytes:
    tail = b""
    start, size = file.seek(0, os.SEEK_END), 1
    while start and b"\n" not in tail:
        size = min(size, start)
        start = file.seek(start - size)
        tail, size = file.read(size) + tail, _READ_SIZE
    return tail.rpartition(b"\n")[2]


def _is_complete_record(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError, RecursionError:
        return False
