"""Imports another program's results from a CSV file with one row per run, including spreadsheet exports."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from bluesane._util.atomic_io import PathLike, resolve_pending
from bluesane._util.fitness import MAX_FITNESS
from bluesane.errors import BluesaneError
from bluesane.storage.study_rows import Row
from bluesane.studies.arms import MAX_ARMS, MAX_TASKS, validate_label
from bluesane.studies.csv_columns import TASK_ID, find_grouping_column, find_task_columns, make_task_labels

LABELS, BOOLEANS = ("algorithm", "task"), ("solved", "last_eased")
COUNTS = ("evaluations", "evaluations_to_solve", "generations", "steps")
FITNESSES = ("fitness", "last_best")
NUMBERS = ("seed", *COUNTS, *FITNESSES, "hidden", "last_hidden", "seconds")
KNOWN_COLUMNS = frozenset((*LABELS, TASK_ID, *BOOLEANS, *NUMBERS))
REQUIRED_COLUMNS = "`algorithm`, `seed`, and either `solved` with `evaluations` or `steps`, or `fitness`"

MAX_NUMBER = 1e20  # for a number that is not a fitness
MAX_BYTES = 32 * 2**20
MAX_LINES = 200_000
MAX_COLUMNS = 1000
MAX_TOTAL_ARMS = 2000  # over all tasks

_DELIMITERS = ",;\t|"
_MISSING = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
# These include the words of localized spreadsheets.
_TRUE = {"true", "t", "yes", "y", "1", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"}
_FALSE = {"false", "f", "no", "n", "0", "falsch", "faux", "falso", "onwaar"}
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average", "median", "summe", "gesamt", "mittelwert"}
_PLAIN_CELL = re.compile(r"[\w.+-]*", re.ASCII)  # which has nothing to strip
_MARKUP = re.compile(r"</?\w+>|&\w+;|\*\*|__|`| ")  # which does not make a label distinct
_INFINITY = re.compile(r"[+-]?inf(inity)?")
# By decimal mark. Digits may be grouped in threes, or as in India.
_NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}(?P<group>[{other} '\u2019])(\d\d(?P=group))*\d{{3}}((?P=group)\d{{3}})*)"
        rf"([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d{{1,3}})?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}


class _Line(NamedTuple):
    number: int
    cells: dict[str, str]  # those that are not empty, by column name


def read_results(path: PathLike) -> list[Row]:
    """Return one row per run, with the known columns. `task` is empty if no column names one."""
    try:
        delimiter, lines, unknown_columns = _parse_lines(_read_lines(Path(resolve_pending(path))))
        _check_arm_counts(lines)
        mark = _detect_decimal_mark(lines, delimiter)
        rows = [_parse_row(line, mark) for line in lines]
        _check_completeness(lines, rows)
        _check_ambiguity(lines, rows, unknown_columns)
        _check_labels(lines, rows)
    except UnicodeDecodeError:
        raise BluesaneError(f"cannot read {path}: save it as CSV in UTF-8") from None
    except (BluesaneError, csv.Error) as error:
        raise BluesaneError(f"cannot read {path}: {error}") from None
    return rows


def _read_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BluesaneError(f"its size exceeds the limit of {MAX_BYTES // 2**20} MiB; remove columns or runs")
    raw_lines = list(itertools.islice(io.StringIO(data.decode("utf-8-sig"), newline=None), MAX_LINES + 1))
    if len(raw_lines) > MAX_LINES:
        raise BluesaneError(f"it exceeds the limit of {MAX_LINES:,} lines; give one line for each run")
    return raw_lines


def _parse_lines(raw_lines: list[str]) -> tuple[str, list[_Line], list[str]]:
    """Return the delimiter, the data lines and the unknown columns. The header may follow a title, and may repeat."""
    start, delimiter = _find_header(raw_lines)
    reader = csv.reader(raw_lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    lines = []
    header: list[str] = []
    names: dict[str, None] = {}
    for cells in reader:
        number = start + reader.line_num
        for name, cell in zip(header, cells, strict=False):
            if "\n" in cell.strip() and (name == "algorithm" or find_task_columns([name])):
                raise BluesaneError(f"line {number}: {name} has a line break in {cell[:40]!r}; remove it")
        cells = _strip_cells(cells)
        if _is_header(cells):
            header = _parse_header(cells)
            names |= dict.fromkeys(filter(None, header))
            _check_column_count(len(names))
        elif any(cells) and not (cells[0].startswith("#") and not any(cells[1:])):
            if any(cells[len(header) :]) or not KNOWN_COLUMNS.isdisjoint(header[len(cells) :]):
                raise BluesaneError(f"line {number} has {len(cells)} cells, but the header has {len(header)}")
            lines.append(_Line(number, {name: cell for name, cell in zip(header, cells, strict=False) if cell}))
    if not lines:
        raise BluesaneError("it has no runs")
    task_columns = find_task_columns(names)
    if TASK_ID in names and not task_columns:  # only a study's own file has both, so this one names the task
        task_columns = [TASK_ID]
    for line, label in zip(lines, make_task_labels([line.cells for line in lines], task_columns), strict=True):
        if label:
            line.cells["task"] = label
    return delimiter, lines, [name for name in names if name not in KNOWN_COLUMNS and name not in task_columns]


def _find_header(raw_lines: Sequence[str]) -> tuple[int, str]:
    for start, line in enumerate(raw_lines):
        for delimiter in _DELIMITERS if "algorithm" in line.lower() and "seed" in line.lower() else ():
            if _is_header(_strip_cells(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))):
                return start, delimiter
    raise BluesaneError(f"it has no header with the columns {REQUIRED_COLUMNS}")


def _check_column_count(count: int) -> None:
    if count > MAX_COLUMNS:
        raise BluesaneError(f"it has {count:,} columns, and the limit is {MAX_COLUMNS:,}; remove the unused ones")


def _strip_cells(cells: Sequence[str]) -> list[str]:
    _check_column_count(len(cells))
    return [cell if _PLAIN_CELL.fullmatch(cell) else _strip_cell(cell) for cell in cells]


def _strip_cell(cell: str) -> str:
    """Strip invisible spaces, and the quoting with which a spreadsheet marks a cell as a string."""
    cell = " ".join(re.sub("[\u200b\u200e\u200f\ufeff]", "", unicodedata.normalize("NFC", cell)).split())
    return cell[2:-1] if re.fullmatch('="[^"]*"', cell) else cell.removeprefix("'").strip()


def _normalize_name(cell: str) -> str:
    return re.sub(r"[ -]", "_", cell.lower().strip("#*: "))


def _is_header(cells: Sequence[str]) -> bool:
    return "seed" in "".join(cells).lower() and {"algorithm", "seed"} <= set(map(_normalize_name, cells))


def _parse_header(cells: Sequence[str]) -> list[str]:
    """Return the normalized column names. An unknown column whose name is empty or taken is named by its number."""
    names: list[str] = []
    for number, name in enumerate(map(_normalize_name, cells), 1):
        if name in names and (name in KNOWN_COLUMNS or find_task_columns([name])):
            raise BluesaneError(f"it has two columns named `{name}`")
        names.append(name if name and name not in names else f"#{number}")
    if "fitness" not in names and not ("solved" in names and {"evaluations", "steps"} & set(names)):
        raise BluesaneError(f"it needs the columns {REQUIRED_COLUMNS}")
    return names


def _check_arm_counts(lines: Sequence[_Line]) -> None:
    """Reject more arms than a report can compare quickly, since the work grows with the number of pairs."""
    arms = {(cells.get("task"), cells.get("algorithm")) for _, cells in lines}
    by_task = Counter(task for task, _ in arms)
    for count, limit, subject in (
        (len(by_task), MAX_TASKS, "tasks"),
        (max(by_task.values()), MAX_ARMS, "arms on one task"),
        (len(arms), MAX_TOTAL_ARMS, "arms over all tasks"),
    ):
        if count > limit:
            raise BluesaneError(f"it has {count:,} {subject}, and the limit is {limit:,}; report on fewer at a time")


def _iter_numeric_cells(lines: Sequence[_Line]) -> Iterator[tuple[int, str, str]]:
    for number, cells in lines:
        yield from ((number, name, cell) for name, cell in cells.items() if name in NUMBERS and _has_value(cell))


def _has_value(cell: str) -> bool:
    return cell.lower() not in _MISSING


def _detect_decimal_mark(lines: Sequence[_Line], delimiter: str) -> str:
    """Return the decimal mark with which every number parses. Raise if both do, with different values."""
    marks = set(".,")
    ambiguity = evidence = ""
    for number, name, cell in _iter_numeric_cells(lines):
        values = {mark: value for mark in ".," if (value := _parse_number(name, cell, mark)) is not None}
        if not values:
            expected = "an integer" if name == "seed" else "an integer from 0" if name in COUNTS else "a number"
            raise BluesaneError(f"line {number}: {name} must be {expected} up to {_get_limit(name):g}, got {cell!r}")
        if marks.isdisjoint(values):
            raise BluesaneError(f"line {number}: {cell} has another decimal mark than {evidence}")
        if len(values) < len(marks):
            marks = set(values)
            evidence = f"{cell} in line {number}"
        # Where commas delimit the cells, a single point is a decimal point.
        elif len(set(values.values())) > 1 and not (delimiter == "," and "," not in cell):
            ambiguity = ambiguity or f"line {number}: {cell} could be {' or '.join(map(str, values.values()))}"
    if ambiguity and len(marks) > 1:
        raise BluesaneError(f"{ambiguity}; save it with comma delimiters, decimal points, and no thousands separators")
    return max(marks)


def _parse_number(name: str, cell: str, mark: str) -> float | None:
    """Return the value of `cell`, or None if it is invalid for the column `name`."""
    cell = cell.lower().replace("\N{MINUS SIGN}", "-")
    if _INFINITY.fullmatch(cell):
        return -math.inf if name in FITNESSES and cell.startswith("-") else None
    if not (found := _NUMBER[mark].fullmatch(cell)):
        return None
    value = Decimal(cell.replace(found["group"] or " ", "").replace(mark, "."))
    if abs(value) > _get_limit(name) or (value < 0 and name not in ("seed", *FITNESSES)):
        return None
    if name == "seed" or name in COUNTS:
        return int(value) if value == int(value) else None
    return float(value)


def _get_limit(name: str) -> float:
    return MAX_FITNESS if name in FITNESSES else MAX_NUMBER


def _parse_row(line: _Line, mark: str) -> Row:
    row: dict[str, Any] = {"algorithm": None, "task": "", "seed": None, "solved": None}
    for name, cell in line.cells.items():
        if name in (*LABELS, TASK_ID):
            row[name] = validate_label(cell)
        elif name in NUMBERS and _has_value(cell):
            row[name] = _parse_number(name, cell, mark)
        elif name in BOOLEANS and _has_value(cell):
            word = re.sub(r"[.,]0+$", "", cell.lower())
            if word not in _TRUE | _FALSE:
                raise BluesaneError(f"line {line.number}: {name} must be true or false, got {cell!r}")
            row[name] = word in _TRUE
    if "evaluations" in row:  # another program counts to the solution
        row["evaluations_to_solve"] = row.get("evaluations_to_solve", row["evaluations"]) if row["solved"] else None
    return row


def _check_completeness(lines: Sequence[_Line], rows: Sequence[Row]) -> None:
    """Reject runs that lack a value which other runs of their arm have."""
    given: dict[tuple[str, str], set[str]] = {}
    keys = {"algorithm", "seed", "task"} if any(row["task"] for row in rows) else {"algorithm", "seed"}
    for row in rows:
        names = (name for name in ("solved", "evaluations", "steps", *FITNESSES) if row.get(name) is not None)
        given.setdefault((row["task"], row["algorithm"]), set(keys)).update(names)
    for (number, _), row in zip(lines, rows, strict=True):
        required = given[row["task"], row["algorithm"]]
        cost = "steps" if "steps" in required and "evaluations" not in required else "evaluations"
        required = required - ({"steps"} - {cost})  # beside evaluations, steps are optional
        if "fitness" not in required:
            required |= {"solved", cost}
        for name in sorted(required, key=(*LABELS, "seed", *BOOLEANS, *NUMBERS).index):
            if row.get(name) in (None, ""):
                hint = "; an unsolved run needs those that it spent" * (name == cost and not row["solved"])
                raise BluesaneError(f"line {number} has no {name}{hint}")


def _check_ambiguity(lines: Sequence[_Line], rows: Sequence[Row], unknown_columns: Sequence[str]) -> None:
    """Reject duplicate runs, and an unknown column by which the runs of one arm may be of different tasks."""
    remedy = "if it names the task, rename it to `task`; if a setting, add it to the `algorithm` labels; or remove it"
    arms: dict[tuple[str, str], dict[int, _Line]] = {}
    for line, row in zip(lines, rows, strict=True):
        first = arms.setdefault((row["task"], row["algorithm"]), {}).setdefault(row["seed"], line)
        if first is not line:
            message = f"lines {first.number} and {line.number} both have {row['algorithm']} with the seed {row['seed']}"
            if differing := [f"`{name}`" for name in unknown_columns if first.cells.get(name) != line.cells.get(name)]:
                message += f", and differ in the unknown column {' and '.join(differing[:5])}; {remedy}"
            raise BluesaneError(message)
    if found := find_grouping_column([[line.cells for line in arm.values()] for arm in arms.values()], unknown_columns):
        column, first_value, second_value = found
        raise BluesaneError(
            f"the unknown column `{column}` splits an arm's runs into groups, such as {first_value[:40]!r} and "
            f"{second_value[:40]!r}; {remedy}"
        )


def _check_labels(lines: Sequence[_Line], rows: Sequence[Row]) -> None:
    """Reject a typo or a line of totals that would become another arm. Labels that share a seed are distinct."""
    for column, other in (LABELS, LABELS[::-1]):
        line_numbers: dict[str, dict[tuple[str, int], int]] = {}
        for line, row in zip(lines, rows, strict=True):
            line_numbers.setdefault(row[column], {})[row[other], row["seed"]] = line.number
        spellings: dict[str, str] = {}
        for label, numbers in line_numbers.items():
            normalized = _MARKUP.sub("", unicodedata.normalize("NFKC", label)).casefold().strip(".,:; ")
            if normalized in _TOTALS and len(numbers) == 1 < len(rows):
                raise BluesaneError(f"line {min(numbers.values())} seems to hold totals, and not a run; remove it")
            first = spellings.setdefault(normalized, label)
            if first != label and numbers.keys().isdisjoint(line_numbers[first]):
                raise BluesaneError(
                    f"line {min(line_numbers[first].values())} has the {column} {first!r}, "
                    f"and line {min(numbers.values())} {label!r}; use one spelling, or more distinct names"
                )
