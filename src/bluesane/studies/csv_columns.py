"""Finds the columns of an external CSV file that separate its runs into tasks, or into unknown groups."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields

from bluesane.evolution.result import Result

Cells = Mapping[str, str]  # of one line, by column name

TASK_ID = "task_id"  # as in a study's own runs.csv
MIN_BLOCK_RUNS = 3  # consecutive runs with one number that suggest a setting, and not a coincidence

# Most specific first. A name may have a prefix, as in `gym_env` or `config.env`, and a suffix, as in `EnvName`.
_TASK_WORDS = (
    *("task", "env", "environment", "data_?set", "problem", "game", "scenario", "instance", "function"),
    *("map", "maze", "level", "domain", "benchmark", "suite"),
)
_TASK_PREFIX = r"(.*[./])?((gym|gymnasium|atari|test|eval|benchmark|problem|objective|target|name_of(_the)?)_?)?"
_TASK_PATTERNS = [re.compile(rf"{_TASK_PREFIX}{word}s?_?(name|id|label|type|key)?") for word in _TASK_WORDS]
# These describe how a run went or where it ran, and never what it was set to do.
_ANNOTATION = re.compile(
    r"(.*[_./])?(notes?|comments?|remarks?|status|state|outcome|result|reason|success|converged|host(name)?|machine"
    r"|node|worker|pid|gpu|cpu|device|user|author|date|day|time|timestamp|created|started|finished|at"
    r"|run|trial|rep|repeat|repetition|replicate|connections)(_?id)?"
)
_RESULT_COLUMNS = {field.name for field in fields(Result)}
_NUMERIC = re.compile(r"[-+\d.,:/ e%]*\d[-+\d.,:/ e%]*", re.IGNORECASE)


def find_task_columns(names: Iterable[str]) -> list[str]:
    """Return those of the normalized `names` that name a task, with `task` itself first."""
    candidates = sorted((name for name in names if name != TASK_ID), key=lambda name: name != "task")
    return [name for pattern in _TASK_PATTERNS for name in candidates if pattern.fullmatch(name)]


def make_task_labels(lines: Sequence[Cells], columns: Sequence[str]) -> list[str]:
    """Return each line's task: its first task column, joined with each further one that subdivides the tasks."""
    labels = [""] * len(lines)
    for column in columns:
        cells = [line.get(column, "") for line in lines]
        if not any(labels):
            labels = cells
        elif len(set(zip(labels, cells, strict=True))) > len(set(labels)):
            labels = [label and f"{label} {column}={cell}" for label, cell in zip(labels, cells, strict=True)]
    return labels


def find_grouping_column(arms: Sequence[Sequence[Cells]], columns: Iterable[str]) -> tuple[str, str, str] | None:
    """Return one of the unknown `columns` that splits the runs of `arms` into groups, with two of its values."""
    for column in columns:
        if column in _RESULT_COLUMNS or _ANNOTATION.fullmatch(column):
            continue
        by_arm = ([line.get(column, "") for line in arm] for arm in arms)
        varying = [cells for cells in by_arm if len(set(cells) - {""}) > 1]
        if all(_NUMERIC.fullmatch(cell) for cells in varying for cell in set(cells) - {""}):
            # A measurement repeats by coincidence, so numbers must follow a design in every arm.
            is_grouping = bool(varying) and all(map(_is_designed, varying))
        else:
            is_grouping = any(len(set(cells)) < len(cells) and all(cells) for cells in varying)
        if is_grouping:
            first, second, *_ = filter(None, dict.fromkeys(varying[0]))
            return column, first, second
    return None


def _is_designed(cells: Sequence[str]) -> bool:
    """Return whether the values of `cells` repeat equally often, or each fills one block of consecutive runs."""
    counts = Counter(cells).values()
    if len(set(counts)) == 1:
        return min(counts) > 1
    return min(counts) >= MIN_BLOCK_RUNS and len(list(itertools.groupby(cells))) == len(counts)
