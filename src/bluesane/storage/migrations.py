"""Upgrades of stored data to the current format. No other module knows how format versions differ.

Format 1 stored histories only in CSV files, which the user may have edited. Resuming a format 1 study raises its
version but keeps its plans and its journal's lines, so those are recognized by their keys.

Format 3 adds only optional keys: a checkpoint's `sample`, a population's `unlisted` state, a task's `spaces` and
`entry_source`, and an arm's `fingerprint` and `task_id`. A check whose key is absent is skipped, or gives no verdict.
It also adds the setting `action_masks`, and a Gymnasium task that was saved without it continues to ignore masks.
A cart-pole gains `random_starts` and `goal_fraction`, and a `FunctionTask` gains `standardise`.
A normalizer's state gains `always_centers` and its bounds, and its `count` is of generations instead of steps.
"""

import contextlib
import csv
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from bluesane._util.limits import MAX_ARRAY
from bluesane.errors import BluesaneError, log_warning
from bluesane.evolution.normalization import ObservationNormalizer
from bluesane.evolution.plan import Plan
from bluesane.evolution.racing import Candidate
from bluesane.evolution.result import Generation
from bluesane.evolution.run import Run
from bluesane.evolution.search import Search
from bluesane.networks.batch import Networks
from bluesane.settings.validation import validate_value
from bluesane.storage.csv_export import parse_number
from bluesane.storage.json_codec import FORMAT_VERSION, Record, compute_history_crc
from bluesane.storage.layout import GENERATIONS, HISTORY
from bluesane.storage.study_rows import LAST_COLUMNS, Row, make_last_columns, make_task_label

IndexedHistories = Iterator[tuple[int, list[Generation]]]

_NEW_FIELDS = {"evaluations_to_solve": None, "fitness_error": None, "fitness_episodes": None, "cut_episodes": 0}
_REQUIRED_COLUMNS = {"generation", "evaluations", "steps", "fitness", "best", "mean", "hidden"}
_COMPONENT_COLUMNS = {"stress", "stagnation", "difficulty", "step_size", "restarts", "stagnant", "bursts"}
_KEY_COLUMNS = ("algorithm", "seed")
_SNIFF_LENGTH = 40  # the user's own columns follow, and their names may contain another delimiter


def migrate_document(kind: str, data: Record, **context: Any) -> Record:
    """Return `data` with every key of the current format. Its `version` remains that of the file.

    `kind` is "result", "study", "run" (a journal line), "component" (of a plan), or "checkpoint", whose `context` is
    its `directory` and its deserialized `plan`. Verify an origin digest against the data as stored, not the result.
    """
    migrations: dict[str, Callable[..., Record]] = {
        "checkpoint": _migrate_checkpoint,
        "component": _migrate_component,
        "result": _migrate_result,
        "run": lambda record: _NEW_FIELDS | dict.fromkeys(LAST_COLUMNS) | record,
        "study": _migrate_study,
    }
    return migrations[kind](data, **context)


def needs_rewrite(version: int) -> bool:
    return version != FORMAT_VERSION


def has_journal(version: int) -> bool:
    return version > 1


def add_resume_advice(error: BluesaneError, version: int) -> BluesaneError:
    """Return the error to raise when repeated arguments do not match a study of this `version`."""
    advice = "Defaults have changed since it began; resume_study, or `bluesane resume`, uses its saved settings"
    return BluesaneError(f"{error}. {advice}") if version < FORMAT_VERSION else error


def _migrate_result(data: Record) -> Record:
    if data["version"] > 1:
        return data
    return data | _NEW_FIELDS | {"evaluations_to_solve": data["evaluations"] if data["solved"] else None}


def _migrate_checkpoint(data: Record, directory: Path, plan: Plan) -> Record:
    """Also add `recovered_history`, the generations that must be appended to the journal."""
    data = {"sample": None} | data
    if data["version"] > 2:
        return data | {"recovered_history": {}}
    if data["version"] == 2:
        state = data["state"] | {"standardiser": _migrate_normalizer(data["state"]["standardiser"], plan)}
        return data | {"state": state, "recovered_history": {}}
    state = data["state"]
    row_count = state["history"]["rows"]
    history = recover_run_history(directory, data, row_count)
    crc = compute_history_crc([history[number] for number in range(1, row_count + 1)])
    if crc != validate_value("crc32", state["history"]["crc32"], int):
        log_warning(f"{HISTORY} was changed, so the history so far is what it still holds; the run itself is intact")
    # Format 1 had neither direct links nor observation normalization.
    search = Search(plan, data["seed"], plan.task, allows_direct=False)
    defaults = Run(plan, data["seed"]).state() | search.state()
    champion = None
    if state["champion"] is not None:
        network = Networks.from_rows(search.population.form, state["champion"])
        champion = Candidate(network, validate_value("fitness", state["fitness"], float), state["solved"]).state()
    changes = {
        "champion": champion,
        "evaluations_to_solve": state["evaluations"] if state["solved"] else None,
        "standardiser": _migrate_normalizer({"is_active": False}, plan),
        "history": {"rows": row_count, "crc32": crc},
    }
    return data | {"state": defaults | state | changes, "recovered_history": history}


def _migrate_normalizer(state: Record, plan: Plan) -> Record:
    """Format 2 bounded no deviation, and counted steps, which as an age keeps the map that the population expects."""
    defaults = ObservationNormalizer(plan.task).state()
    return defaults | (state if state["is_active"] else {"is_active": False})


def _migrate_component(data: Record) -> Record:
    """Also add three keys, which are never stored.

    `added_settings`: the data lacks them, and their values here take precedence over the task's defaults.
    `pins_defaults`: the task's defaults have changed, so the saved values take precedence over them.
    `omits_only_defaults`: a setting that the data lacks had its default value. JavaSANE's Config was not recorded.
    """
    settings = {
        key: _migrate_component(value) if isinstance(value, dict) and "class" in value else value
        for key, value in data["settings"].items()
    }
    added_settings = _get_added_settings(data)
    return _add_environment(data) | {
        "settings": settings | added_settings,
        "added_settings": list(added_settings),
        "chosen": data.get("chosen", []),
        "pins_defaults": "chosen" not in data,
        "omits_only_defaults": data["class"] != "bluesane.javasane.engine.JavaSANE",
    }


def _get_added_settings(component: Record) -> Record:
    settings = component["settings"]
    is_gym_task = "action_reach" in settings or component["class"] == "GymTask"  # or a subclass
    return {"action_masks": False} if is_gym_task and "action_masks" not in settings else {}


def _add_environment(task: Record) -> Record:
    """Format 1 identified a Gymnasium environment only by the task's name."""
    name = task.get("name", "")
    is_missing = name.lower().startswith("gym:") and "environment" not in task
    return task | {"environment": {"id": name[4:]}} if is_missing else task


def _migrate_study(data: Record) -> Record:
    task_label = make_task_label(arm["plan"]["task"] for arm in data["arms"])
    arms = []
    for arm in data["arms"]:
        task = _add_environment(arm["plan"]["task"])
        task = task | {"settings": task["settings"] | _get_added_settings(task)}
        defaults = {"task": task_label, "varied": {}, "runs": data["runs"], "stage": 0, "base": arm["label"]}
        defaults["task_code"] = task.get("path")  # format 1 identified code only by its file
        arms.append(defaults | arm | {"plan": arm["plan"] | {"task": task}})
    return data | {"arms": arms}


def recover_last_columns(rows: Sequence[Row], histories: IndexedHistories, name: str) -> None:
    """Fill in the `last_*` columns of the study `name` from its `histories`, in the `rows` that lack them."""
    if incomplete_rows := [row for row in rows if row["last_best"] is None]:
        for index, history in histories:
            if rows[index]["last_best"] is None:
                rows[index].update(make_last_columns(history[-1], None))
        if any(row["last_best"] is None for row in incomplete_rows):
            raise BluesaneError(f"{name} has lost some runs' generations, so its measure can only be best")


def recover_run_history(directory: Path, document: Record, min_count: int) -> dict[int, Generation]:
    """Return the generations that are stored outside the journal, by number. A lost one keeps only its number."""
    if document["version"] > 1:
        return {}
    min_count = validate_value("generations", min_count, int, 0, MAX_ARRAY)
    rows = {int(row["generation"]): row for _, row in _iter_valid_rows(directory / HISTORY, [document["plan"]])}
    numbers = itertools.takewhile(lambda number: number <= min_count or number in rows, itertools.count(1))
    return {number: rows.get(number, {"generation": number}) for number in numbers}


def recover_study_histories(directory: Path, version: int, arms: list[Record], runs: Iterable[Row]) -> IndexedHistories:
    """Yield the index and history of each run whose complete history is stored outside the journal, in any order."""
    if version > 1:
        return
    expected = {(run["algorithm"], str(run["seed"])): (index, run["generations"]) for index, run in enumerate(runs)}
    histories: dict[int, dict[float, Generation]] = {}
    for key, row in _iter_valid_rows(directory / GENERATIONS, [arm["plan"] for arm in arms]):
        if key in expected and row["generation"] <= expected[key][1]:
            index, generation_count = expected[key]
            histories.setdefault(index, {})[row["generation"]] = row
            if len(histories[index]) == generation_count:
                del expected[key]
                yield index, [row for _, row in sorted(histories.pop(index).items())]


def _iter_valid_rows(path: Path, plans: list[Record]) -> Iterator[tuple[tuple[str, ...], Generation]]:
    if not path.is_file():
        return
    # Only a user-defined algorithm or blueprint can have written an unknown column.
    has_user_code = any("." in item["class"] for plan in plans for item in (plan["algorithm"], *plan["blueprints"]))
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file, contextlib.suppress(csv.Error):
        header = file.readline()
        delimiter = csv.Sniffer().sniff(header[:_SNIFF_LENGTH], ",;\t").delimiter
        lines = csv.reader(itertools.chain([header], file), delimiter=delimiter)
        columns = [name.removeprefix("'") for name in next(lines, [])]
        for line in lines:
            cells = dict(zip(columns, line, strict=False))
            row = {}
            for name, cell in cells.items():
                if name in _REQUIRED_COLUMNS | _COMPONENT_COLUMNS or (has_user_code and name not in _KEY_COLUMNS):
                    with contextlib.suppress(ValueError):  # another delimiter implies a decimal comma
                        row[name] = parse_number(cell if delimiter == "," else cell.replace(",", "."))
            if row.keys() >= _REQUIRED_COLUMNS and row["generation"] >= 1 and row["generation"] % 1 == 0:
                yield tuple(cells.get(name, "").removeprefix("'") for name in _KEY_COLUMNS), row
