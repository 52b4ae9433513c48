"""The row that a study keeps of each run, and the order of its runs."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from bluesane.evolution.result import Generation, Result
from bluesane.settings.validation import validate_value
from bluesane.storage.json_codec import Record

Row = dict[str, Any]

TASK_ID = "task_id"  # a key of a manifest's arms, and a column of runs.csv
LAST_COLUMNS = {"last_best": float | None, "last_hidden": int | None, "last_eased": bool | None}
_COLUMNS = {field.name: field.type for field in fields(Result) if field.repr} | LAST_COLUMNS


def iter_schedule(arms: Sequence[Record]) -> Iterator[tuple[int, int]]:
    """Yield each run's arm index and seed. The order is by seed, so that an interrupted study is balanced."""
    for _, group in itertools.groupby(enumerate(arms), lambda pair: pair[1]["stage"]):
        stage = list(group)
        for offset in range(max(arm["runs"] for _, arm in stage)):
            yield from ((index, arm["first_seed"] + offset) for index, arm in stage if offset < arm["runs"])


def make_task_label(tasks: Iterable[Record]) -> str:
    """Return one label for these serialized `tasks`, whose arms are compared with each other."""
    names = (
        task.get("name") or task.get("environment", {}).get("id") or task["class"].split(".")[-1] for task in tasks
    )
    return " and ".join(dict.fromkeys(names))


def make_arm_columns(arm: Record) -> Row:
    """Return the leading columns of the rows of `arm`."""
    return {"algorithm": arm["label"], "task": arm["task"]} | make_varied_columns(arm["varied"], _COLUMNS)


def make_varied_columns(varied: Mapping[str, Any], reserved: Iterable[str]) -> Row:
    """Return `varied` as columns. A setting that shares a result's name, such as `hidden`, becomes `set_hidden`."""
    reserved = {"algorithm", "task", "policy", TASK_ID, *_COLUMNS, *reserved}
    return {f"set_{name}" if name in reserved else name: value for name, value in varied.items()}


def make_last_columns(last: Generation, max_episode_steps: int | None) -> Row:
    """Describe a run's last generation. It is eased if a blueprint made its task easier or its episodes shorter."""
    is_eased = last.get("difficulty", 1) < 1 or 0 < last.get("episode_steps", 0) < (max_episode_steps or 0)
    return {"last_best": float(last["best"]), "last_hidden": int(last["hidden"]), "last_eased": is_eased}


def parse_run_record(arm: Record, record: Record) -> Row:
    """Return the validated row of a journal `record`, including the columns that a replication added."""
    row = make_arm_columns(arm) | {name: validate_value(name, record[name], type_) for name, type_ in _COLUMNS.items()}
    return row | {sys.intern(name): value for name, value in record.get("more", {}).items()}
