"""CSV files that preserve every bit of a number, and never let a spreadsheet evaluate a string."""

import csv
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bluesane._util.atomic_io import (
    PathLike,
    commit_temporary_file,
    is_locked,
    remove_file,
    replace_file,
    report_errors_as,
    try_unless_locked,
    use_temporary_file,
    write_atomically,
)
from bluesane.errors import BluesaneError
from bluesane.storage.output_directory import back_up_file, warn_stale_file

Row = Mapping[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_BOOLEANS = {"true": True, "false": False}
_BATCH_SIZE = 1000  # rows in memory at once


def write_csv(path: PathLike, rows: Iterable[Row]) -> None:
    write_atomically(path, format_csv(list(rows)))


def format_csv(rows: Sequence[Row]) -> bytes:
    """Return a table whose columns are the union of the rows' keys."""
    columns = collect_columns(rows)
    return _format_header(columns) + _format_rows(rows, columns)


def read_csv(path: PathLike, *, text_columns: Sequence[str] = ("algorithm", "task")) -> Iterator[dict[str, Any]]:
    """Yield each row without its empty cells. Columns outside `text_columns` contain numbers or booleans."""
    with open(path, encoding="utf-8-sig", newline="") as file:
        lines = csv.reader(file)
        try:
            columns = [name.removeprefix("'") for name in next(lines, [])]
            for cells in filter(None, lines):
                if len(cells) != len(columns):
                    raise ValueError(f"it has {len(cells)} cells, not {len(columns)}")
                yield {
                    name: cell.removeprefix("'") if name in text_columns else parse_number(cell)
                    for name, cell in zip(columns, cells, strict=True)
                    if cell
                }
        except (ValueError, csv.Error) as error:
            raise BluesaneError(f"cannot read line {lines.line_num} of {path}: {error}") from None


class AppendableCsv:
    """A new CSV file to which rows are appended at a cost that is independent of its length."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.columns: list[str] = []

    def append(self, rows: Sequence[Row]) -> None:
        columns = collect_columns([dict.fromkeys(self.columns), *rows])
        if columns != self.columns:
            existing_lines = self.path.read_bytes().splitlines()[1:] if self.columns else []
            padding = b"," * (len(columns) - len(self.columns)) + b"\n"
            replace_file(self.path, _format_header(columns) + b"".join(line + padding for line in existing_lines))
            self.columns = columns
        with report_errors_as(self.path), open(self.path, "ab") as file:
            file.write(_format_rows(rows, columns))


def _format_header(columns: Sequence[str]) -> bytes:
    return _format_lines([columns])


def collect_columns(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(rows)))


def _format_rows(rows: Iterable[Row], columns: Sequence[str]) -> bytes:
    return _format_lines(map(row.get, columns) for row in rows)


def _format_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    plain_types = (int, float)
    csv.writer(text, lineterminator="\n").writerows(
        [value if type(value) in plain_types else _format_cell(value) for value in row] for row in rows
    )
    return text.getvalue().encode()


def _format_cell(value: Any) -> Any:
    if isinstance(value, str):  # a spreadsheet would evaluate a formula
        return f"'{value}" if value.startswith(_FORMULA_STARTS) or value[:1].isspace() else value
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, np.number):
        return value.item()
    return value if value is None or isinstance(value, int | float) else _format_cell(str(value))


def parse_number(cell: str) -> float:
    if cell.removeprefix("-").isdigit():
        return int(cell)
    boolean = _BOOLEANS.get(cell.lower())
    return float(cell) if boolean is None else boolean


class CsvExport:
    """A CSV copy of a journal. `read_rows` returns all the journal's rows, for regenerating the file."""

    def __init__(self, path: Path, read_rows: Callable[[], Iterable[Row]]) -> None:
        self._path = path
        self._read_rows = read_rows
        self._table = AppendableCsv(path)
        self._status: tuple[int, ...] | None = None  # the file's status after the last write
        self._has_warned = False

    def append(self, rows: Sequence[Row], *, regenerate: bool = False) -> None:
        """Export `rows` that were just journaled. `regenerate` means that some of them supersede earlier rows."""
        unedited = self._status is not None and self._status == self._read_status()
        write = partial(self._table.append, rows) if unedited and not regenerate else partial(self._rebuild, unedited)
        # Regenerating reads the entire journal, so check for a lock first. The next call retries.
        is_written = (unedited or not is_locked(self._path)) and try_unless_locked(write, self._path)
        self._status = self._read_status() if is_written else None
        if not is_written and not self._has_warned:
            self._has_warned = True
            warn_stale_file(self._path)

    def _rebuild(self, unedited: bool) -> None:
        """Replace the file in one step, since it is the only history that a format 1 document can be read with."""
        with report_errors_as(self._path), use_temporary_file(self._path) as temporary:
            table = AppendableCsv(temporary)
            for batch in itertools.batched(self._read_rows(), _BATCH_SIZE, strict=False):
                table.append(batch)
            if os.path.lexists(self._path) and not (unedited or is_prefix_of_table(self._path, self._read_rows())):
                back_up_file(self._path)
            if table.columns:
                commit_temporary_file(temporary, self._path)
            elif not remove_file(self._path):
                replace_file(self._path, b"")
        table.path = self._path
        self._table = table

    def _read_status(self) -> tuple[int, ...] | None:
        try:
            stat = self._path.lstat()
        except FileNotFoundError:
            return None
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_mode, stat.st_nlink


def is_prefix_of_table(path: Path, rows: Iterable[Row]) -> bool:
    """Return whether the file is a prefix of the table of `rows`, and so contains no edits."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        header = file.readline(2**16)
        try:
            columns = [name.removeprefix("'") for name in next(csv.reader([header.decode()]), [])]
        except ValueError, csv.Error:
            return False
        if header != _format_header(columns):
            return not header
        unseen = set(columns)
        for batch in itertools.batched(rows, _BATCH_SIZE, strict=False):
            unseen.difference_update(*batch)
            expected = _format_rows(batch, columns)
            if not expected.startswith(actual := file.read(len(expected))):
                return False
            if not actual and not unseen:
                break
        return not unseen and not file.read(1)
