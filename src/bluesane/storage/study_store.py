"""A study's directory. A run is finished once its line is in champions.jsonl, which is written after its history."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bluesane._util.atomic_io import PathLike, resolve_pending
from bluesane._util.formats import report_read_errors
from bluesane._util.limits import MAX_RUNS
from bluesane._util.provenance import get_provenance
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import Generation
from bluesane.networks.policy import Policy
from bluesane.settings.validation import validate_value
from bluesane.storage import layout, migrations
from bluesane.storage.csv_export import CsvExport, collect_columns, is_prefix_of_table
from bluesane.storage.json_codec import (
    FORMAT_VERSION,
    Record,
    append_records,
    parse_line,
    read_document,
    read_lines,
    read_records,
    write_document,
)
from bluesane.storage.layout import GENERATIONS, GENERATIONS_JOURNAL, JOURNAL, MANIFEST, RUNS, find_results_directory
from bluesane.storage.output_directory import OutputDirectory, compute_origin_digest, verify_origin
from bluesane.storage.plan_serialization import Data, DeserializationError, check_same_plan, deserialize_plan
from bluesane.storage.run_store import read_saved_history
from bluesane.storage.score_checks import check_champion_score
from bluesane.storage.study_rows import TASK_ID, Row, iter_schedule, parse_run_record
from bluesane.storage.task_change_detection import has_same_arithmetic
from bluesane.storage.trust import check_name, iter_strings
from bluesane.tasks.base import Task, validate_networks
from bluesane.tasks.scaling import check_same_spaces

_RUN_INDEX = re.compile(rb'\{"run": (\d+),')
_ARM_TYPES = {"label": str, "task": str, "base": str, "varied": dict[str, Any], "first_seed": int, "stage": int}
_OPTION_TYPES = {"baseline": str, "measure": str, "replication": dict[str, Any]}


class Manifest(NamedTuple):
    """Everything that determines a study's results. `options` has its display options and its replication request."""

    path: Path
    arms: list[Data]
    options: Data
    environment: dict[str, str]
    is_trusted: bool
    version: int = FORMAT_VERSION

    @classmethod
    def create(cls, directory: Path, arms: list[Data], options: Data) -> Manifest:
        environment = get_provenance()
        return cls(directory / MANIFEST, arms, options, environment, is_trusted=True)

    def write(self, directory: Path) -> None:
        """Write the manifest to `directory`, which is the study's directory or its staging directory."""
        digest = compute_origin_digest(self.path.parent, self.arms) if self.is_trusted else None
        content = {"environment": self.environment, "runs": max(arm["runs"] for arm in self.arms), **self.options}
        write_document(directory / MANIFEST, "study", content | {"arms": self.arms, "seal": digest})

    @classmethod
    def read(cls, path: Path) -> Manifest:
        data = read_document(path, "study")
        with report_read_errors(path):
            if not validate_value("arms", data["arms"], list):
                raise BluesaneError("it has no arms")
            arms = migrations.migrate_document("study", data)["arms"]
            for arm in arms:
                for key, hint in _ARM_TYPES.items():
                    validate_value(key, arm[key], hint)
                validate_value("runs", arm["runs"], int, 1, MAX_RUNS)
                validate_value("stop_when_solved", arm["plan"]["limits"]["stop_when_solved"], bool)
            options = {key: validate_value(key, data[key], hint) for key, hint in _OPTION_TYPES.items() if key in data}
            is_trusted = verify_origin(path.parent, data["arms"], data.get("seal"))
            return cls(path, arms, options, dict(data["environment"]), is_trusted, data["version"])

    @property
    def has_several_tasks(self) -> bool:
        return any(arm["task"] != self.arms[0]["task"] for arm in self.arms)

    def rebuild_plans(self, task: Task | str | None = None, trust: bool = False) -> list[Plan]:
        """Return the plan of each arm."""
        if "replication" in self.options:
            raise BluesaneError(f"{self.path.parent} holds a replication, which only `bluesane resume` can resume")
        if task is not None and self.has_several_tasks:
            raise BluesaneError(
                "one task cannot stand for this study's several; add --trust to load them from where they were, "
                "or repeat the call to compare with resume=True"
            )
        with report_read_errors(self.path):
            try:
                return [deserialize_plan(arm["plan"], trusted=trust or self.is_trusted, task=task) for arm in self.arms]
            except DeserializationError as error:
                raise BluesaneError(error.format_message("call compare again in Python, with resume=True")) from None

    def check_replication_settings(self, trust: bool) -> None:
        """Raise BluesaneError if a replication's settings, from which it makes its plans, name untrusted code."""
        for string in iter_strings(self.options["replication"].get("settings")):
            check_name(string, "setting", trust or self.is_trusted)

    def check_same_arms(self, arms: Sequence[Data], plans: Sequence[Plan], stage: int = 0) -> None:
        """Raise BluesaneError unless `arms` and their `plans` match those saved for `stage`."""
        saved = [arm for arm in self.arms if arm["stage"] == stage]
        keys = ["label", "first_seed", "runs", *["task"] * self.has_several_tasks]  # a single task may have moved
        with report_read_errors(self.path):
            if [[arm[key] for key in keys] for arm in saved] != [[arm[key] for key in keys] for arm in arms]:
                tasks = "tasks, " if "task" in keys else ""
                raise BluesaneError(f"it is of a study with other {tasks}algorithms, seeds or runs")
            for data, plan in zip(saved, plans, strict=True):
                check_same_plan(data["plan"], plan)

    def check_same_scores(self, plans: Sequence[Plan]) -> None:
        """Raise BluesaneError if a task's scores have changed, judging by one finished run of each task."""
        if not has_same_arithmetic(self.environment):
            return
        checked_tasks: list[Any] = []
        for plan, saved, (row, policy) in zip(plans, self.arms, self.iter_finished_runs(), strict=False):
            if (task := [saved["task"], saved["task_code"], saved["plan"]["task"]]) not in checked_tasks:
                checked_tasks.append(task)
                with report_read_errors(self.path.with_name(JOURNAL)):
                    saved_policy = Policy.from_data(policy)
                    validate_networks(plan.task, champion := saved_policy.network)
                    check_same_spaces(saved_policy, plan.task.policy_maps(champion.form))
                check_champion_score(plan.task, champion, row)

    def iter_finished_runs(self) -> Iterator[tuple[Row, Data]]:
        """Yield the row and the serialized policy of each finished run."""
        path = self.path.with_name(JOURNAL)
        schedule = iter_schedule(self.arms)
        with report_read_errors(path):
            for line_number, record in enumerate(read_records(path), 1):
                index, seed = next(schedule, (0, None))
                if (record["algorithm"], record["seed"]) != (self.arms[index]["label"], seed):
                    raise BluesaneError(f"line {line_number} is not of the study in {MANIFEST}")
                yield parse_run_record(self.arms[index], migrations.migrate_document("run", record)), record["policy"]

    def iter_rows(self) -> Iterator[Row]:
        return (row for row, _ in self.iter_finished_runs())

    def make_export_row(self, row: Row) -> Row:
        """Return `row` with the `task_id` of its arm, by which runs.csv alone shows which arms are comparable."""
        key = row["task"], row["algorithm"]
        task_id = next(arm.get(TASK_ID) for arm in self.arms if (arm["task"], arm["label"]) == key)
        return row if task_id is None else row | {TASK_ID: task_id}

    def iter_export_rows(self) -> Iterator[Row]:
        return map(self.make_export_row, self.iter_rows())

    def iter_histories(self, runs: Sequence[Row]) -> migrations.IndexedHistories:
        """Yield the index and history of each of the finished `runs` whose history is stored."""
        path = self.path.with_name(GENERATIONS_JOURNAL)
        recovered = set()
        for index, history in self.recover_histories(runs):
            recovered.add(index)
            yield index, history
        # A run that is repeated after a kill has a later line.
        offsets = {int(match[1]): offset for offset, line in read_lines(path) if (match := _RUN_INDEX.match(line))}
        if not offsets:
            return
        with open(resolve_pending(path), "rb") as file, report_read_errors(path):
            for index in sorted((offsets.keys() - recovered) & set(range(len(runs)))):
                file.seek(offsets[index])
                yield index, _unpack_history(parse_line(file.readline()))

    def recover_histories(self, runs: Sequence[Row]) -> migrations.IndexedHistories:
        with report_read_errors(self.path):
            yield from migrations.recover_study_histories(self.path.parent, self.version, self.arms, runs)

    def iter_generations(self) -> Iterator[Record]:
        for index, history in self.iter_histories(runs := list(self.iter_rows())):
            yield from self.make_generation_rows(runs[index], history)

    def make_generation_rows(self, run: Row, history: Sequence[Generation]) -> list[Record]:
        """Return the rows of generations.csv for one `run`."""
        key = {name: run[name] for name in ("algorithm", *["task"] * self.has_several_tasks, "seed")}
        return [key | generation for generation in history]


class StudyJournal:
    """Appends runs to a study's directory, which already contains `run_count` of them."""

    def __init__(self, manifest: Manifest, output: OutputDirectory, run_count: int = 0) -> None:
        self.manifest = manifest
        self.directory = output.path
        self._output = output
        self._run_count = run_count
        self._exports = self._make_exports(output.path)

    @classmethod
    def create(cls, manifest: Manifest, output: OutputDirectory) -> StudyJournal:
        if not output.is_replacing:
            manifest.write(output.path)
        return cls(manifest, output)

    @classmethod
    def reopen(cls, manifest: Manifest, output: OutputDirectory, runs: Sequence[Row]) -> StudyJournal:
        """Continue after the finished `runs`, and bring the directory's format and exports up to date."""
        if migrations.needs_rewrite(manifest.version):
            for index, history in manifest.recover_histories(runs):
                append_records(output.path / GENERATIONS_JOURNAL, [_pack_history(index, history)])
            append_records(output.path / GENERATIONS_JOURNAL, [], sync=True)
            manifest = manifest._replace(version=FORMAT_VERSION)
            manifest.write(output.path)
        journal = cls(manifest, output, len(runs))
        for export in journal._exports:
            export.append([])
        return journal

    @property
    def is_saved(self) -> bool:
        """Whether the directory contains this study, and no longer the results that it overwrites."""
        return not self._output.is_replacing

    def add_arms(self, arms: list[Data]) -> None:
        """Add the `arms` of another stage, once all earlier runs are saved."""
        self.replace_arms(self.manifest.arms + arms)

    def replace_arms(self, arms: list[Data]) -> None:
        self.manifest = self.manifest._replace(arms=arms)
        if self.is_saved:  # otherwise the manifest is staged with the first run
            self.manifest.write(self.directory)

    def add_run(self, row: Row, extra_columns: Row, policy: Policy, history: Sequence[Generation] | None) -> None:
        def write_run(directory: Path, run_export: CsvExport, generation_export: CsvExport) -> None:
            if history is not None:
                append_records(directory / GENERATIONS_JOURNAL, [_pack_history(self._run_count, history)])
            record = row | ({"more": extra_columns} if extra_columns else {}) | {"policy": policy.to_data()}
            append_records(directory / JOURNAL, [record])
            run_export.append([self.manifest.make_export_row(row | extra_columns)])
            if history is not None:
                generation_export.append(self.manifest.make_generation_rows(row, history))

        if self.is_saved:
            write_run(self.directory, *self._exports)
        else:
            with self._output.stage_replacement() as staging:
                self.manifest.write(staging)
                write_run(staging, *self._make_exports(staging))
        self._run_count += 1

    def write_summary(self, summary: list[Data]) -> None:
        write_document(self.directory / layout.SUMMARY, "summary", {"summary": summary})

    def _make_exports(self, directory: Path) -> tuple[CsvExport, CsvExport]:
        path = directory / MANIFEST
        return (
            CsvExport(directory / RUNS, lambda: self.manifest._replace(path=path).iter_export_rows()),
            CsvExport(directory / GENERATIONS, lambda: self.manifest._replace(path=path).iter_generations()),
        )


def is_unedited_export(path: Path) -> bool:
    """Return whether the CSV export at `path`, of a run or a study, contains only rows of its journal."""
    try:
        if path.name == RUNS:
            return is_prefix_of_table(path, read_manifest(path.parent).iter_export_rows())
        read_rows = read_generations if path.name == GENERATIONS else read_saved_history
        return is_prefix_of_table(path, read_rows(path.parent))
    except BluesaneError:  # if the journal is damaged, the export may be the only copy
        return False


def _pack_history(index: int, history: Sequence[Generation]) -> Record:
    """Return the journal record of a `history`, which names each column once."""
    columns = collect_columns(history)
    return {"run": index, "columns": columns, "rows": [list(map(row.get, columns)) for row in history]}


def _unpack_history(record: Record) -> list[Generation]:
    rows = (zip(record["columns"], row, strict=True) for row in record["rows"])
    return [{name: value for name, value in row if value is not None} for row in rows]


def read_manifest(path: PathLike) -> Manifest:
    return Manifest.read(find_results_directory(path, MANIFEST) / MANIFEST)


def load_champion(path: PathLike, algorithm: str, seed: int, task: str | None = None) -> Policy:
    """Read the policy of one run of a study.

    Args:
        path: The study's directory.
        algorithm: The label of the run's arm.
        seed: The run's seed.
        task: The label of its task, if the study has several.

    Returns:
        The policy of that run's champion.
    """
    manifest = read_manifest(path)
    if task is None and manifest.has_several_tasks:
        raise BluesaneError(f"{path} has several tasks; name one, as task={manifest.arms[0]['task']!r}")
    for row, policy in manifest.iter_finished_runs():
        if (row["algorithm"], row["seed"]) == (algorithm, seed) and task in (None, row["task"]):
            with report_read_errors(manifest.path.with_name(JOURNAL)):
                return Policy.from_data(policy)
    on_task = f" on {task}" if task else ""
    raise BluesaneError(f"{path} has no finished run of {algorithm!r} with the seed {seed}{on_task}")


def read_generations(path: PathLike) -> Iterator[dict[str, Any]]:
    """Yield each generation of every finished run, with the run's `algorithm` and `seed`."""
    return read_manifest(path).iter_generations()
