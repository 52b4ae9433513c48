"""Reading and writing the results in a run's directory."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from bluesane._util.atomic_io import PathLike, is_saved_file, replace_file
from bluesane._util.formats import report_read_errors
from bluesane._util.limits import MAX_ARRAY
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import Generation, History, Result
from bluesane.networks.policy import Policy, load_policy
from bluesane.settings.validation import validate_value
from bluesane.storage import layout
from bluesane.storage.json_codec import read_document, read_records, write_document
from bluesane.storage.layout import CHECKPOINT, HISTORY_JOURNAL, POLICY, RESULT, RUN_FILES, find_results_directory
from bluesane.storage.migrations import migrate_document, recover_run_history
from bluesane.storage.output_directory import replace_together, verify_origin
from bluesane.storage.plan_serialization import (
    Data,
    check_same_identity,
    deserialize_plan,
    deserialize_task,
    serialize_component,
)
from bluesane.storage.score_checks import check_champion_score, check_sample
from bluesane.storage.task_change_detection import CHANGE_REMEDY, has_same_arithmetic
from bluesane.tasks.base import Task
from bluesane.tasks.scaling import convert_policy

_METADATA_KEYS = ("environment", "plan", "seal", "version")


def write_policy(directory: Path, policy: Policy) -> None:
    replace_file(directory / POLICY, policy.to_json().encode(), may_defer=True)


def write_result(directory: Path, result: Result, origin: Data) -> None:
    with replace_together(directory) as staging:  # a summary describes one policy
        write_policy(staging, result.policy)
        write_document(staging / RESULT, "result", result.summary() | origin)


def read_history(directory: Path, recovered: dict[int, Generation], min_count: int = 0) -> list[Generation]:
    """Return the generations in the journal and in `recovered`, of which there must be at least `min_count`."""
    min_count = validate_value("generations", min_count, int, 0, MAX_ARRAY)
    with report_read_errors(directory / HISTORY_JOURNAL):  # a generation that is repeated after a kill has a later line
        rows = {row["generation"]: row for row in read_records(directory / HISTORY_JOURNAL)} | recovered
    history: list[Generation] = []
    while len(history) + 1 in rows:
        history.append(rows[len(history) + 1])
    if len(history) < min_count:
        raise BluesaneError(f"{HISTORY_JOURNAL} lacks generation {len(history) + 1:,}")
    return history


def read_saved_history(directory: Path) -> list[Generation]:
    """Return the history of the run in `directory`, using its checkpoint or else its result."""
    name, kind = (CHECKPOINT, "checkpoint") if is_saved_file(directory / CHECKPOINT) else (RESULT, "result")
    with report_read_errors(directory / name):
        document = read_document(find_results_directory(directory, name) / name, kind)
        return read_history(directory, recover_run_history(directory, document, 0))


@dataclass(frozen=True)
class SavedRun:
    """A saved run, as returned by `load_run`.

    Args:
        folder: Where the run is saved.
        summary: Its numbers and booleans, as `bluesane run --json` prints them.
        task_name: Its task's name, as it was given.
        environment: The versions, the kernel and the platform that produced it.
        plan_data: All its settings, as plain data.
        trusted: Whether the code that the directory names may be run.
        version: The version of the directory's format.
    """

    folder: Path
    summary: dict[str, Any]
    task_name: str | None
    environment: dict[str, str] = field(repr=False)
    plan_data: Data = field(repr=False)
    trusted: bool = field(repr=False)
    version: int = field(repr=False)

    @cached_property
    def policy(self) -> Policy:
        """The policy of the run's champion."""
        return load_policy(self.folder / POLICY)

    @cached_property
    def history(self) -> History:
        """The run's history, with one row for each generation."""
        with report_read_errors(self.folder / RESULT):
            count = self.summary["generations"]
            recovered = recover_run_history(self.folder, {"version": self.version, "plan": self.plan_data}, count)
            return History(read_history(self.folder, recovered, count)[:count])

    def task(self, task: Task | str | None = None) -> Task:
        """Return the run's task, using its current code. Pass `task` if it cannot be rebuilt from data."""
        with report_read_errors(self.folder / RESULT):
            return deserialize_task(self.plan_data["task"], trusted=self.trusted, task=task, allow_edits=True)

    def rebuild_cart_pole(self) -> Task | None:
        """Return the run's task if it is a cart-pole, which is rebuilt from its settings without running user code."""
        data = self.plan_data["task"]
        if not data.get("class", "").endswith("CartPole"):
            return None
        try:
            with report_read_errors(self.folder / RESULT):
                return deserialize_task({key: data[key] for key in ("class", "shape", "settings")})
        except BluesaneError:
            return None

    def plan(self, **parts: Any) -> Plan:
        """Return the run's plan. `parts` are the task, algorithm or blueprints that cannot be rebuilt from data."""
        with report_read_errors(self.folder / RESULT):
            return deserialize_plan(self.plan_data, trusted=self.trusted, **parts)


def load_run(path: PathLike, *, trust: bool = False) -> SavedRun:
    """Open a saved run, without running any code.

    Args:
        path: The directory that was passed to `evolve` as `out`.
        trust: Whether a directory from elsewhere may load the task's code that it names.

    Returns:
        Its summary, policy, history and plan.
    """
    directory = find_results_directory(path, RESULT)
    summary = read_document(directory / RESULT, "result")
    with report_read_errors(directory / RESULT):
        summary = migrate_document("result", summary)
        environment, plan, digest, version = map(summary.pop, _METADATA_KEYS)
        trusted = trust or verify_origin(directory, plan, digest)
        return SavedRun(directory, summary, plan["task"].get("name"), environment, plan, trusted, version)


def describe_task_change(run: SavedRun, task: Task) -> str | None:
    """Describe how `task`, as loaded from its current code, differs from the one that `run` evolved on, if it does."""
    if task.self_contained:
        return None
    try:
        with report_read_errors(run.folder / RESULT, "match"):
            check_same_identity(run.plan_data["task"], serialize_component(task), "task")
        if has_same_arithmetic(run.environment) and not run.summary["interrupted"]:
            check_champion_score(task, convert_policy(task, run.policy), run.summary)
        if is_saved_file(path := run.folder / CHECKPOINT):
            check_sample(task, read_document(path, "checkpoint"), path)
    except BluesaneError as error:
        return str(error).removesuffix(f", {CHANGE_REMEDY}")
    return None


def find_policy(source: Policy | PathLike) -> Policy:
    """Return the policy that `source` refers to: a Policy, a policy file, or a run's directory."""
    if isinstance(source, Policy):
        return source
    if not isinstance(source, str | os.PathLike):
        raise BluesaneError(f"expected a policy, its file or a run's directory, got {source!r}")
    path = Path(source)
    if layout.is_study(path):
        raise BluesaneError(f"{path} holds a study; repeat one of its runs with `bluesane run --seed N --out DIR`")
    if path.is_dir() or (path.name in RUN_FILES and is_saved_file(path)):
        path = find_results_directory(path, POLICY) / POLICY
    return load_policy(path)
