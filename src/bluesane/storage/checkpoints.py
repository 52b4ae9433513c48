"""Writing a run's checkpoints, and resuming from them.

The history is appended to a journal. A checkpoint stores the count and the CRC of the rows that it covers.
"""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bluesane._util.atomic_io import PathLike
from bluesane._util.checkpointable import State
from bluesane._util.formats import report_read_errors
from bluesane._util.limits import MAX_HIDDEN
from bluesane._util.provenance import get_provenance
from bluesane.algorithms.flat import FlatPopulation
from bluesane.errors import BluesaneError, log_warning
from bluesane.evolution.plan import LIMITS, Plan
from bluesane.evolution.result import Generation
from bluesane.evolution.run import Run
from bluesane.evolution.search import Search
from bluesane.settings.validation import validate_value
from bluesane.storage import layout
from bluesane.storage.csv_export import CsvExport
from bluesane.storage.json_codec import append_records, compute_history_crc, read_document, write_document
from bluesane.storage.layout import CHECKPOINT, HISTORY, HISTORY_JOURNAL, POLICY, RESULT
from bluesane.storage.migrations import has_journal, migrate_document
from bluesane.storage.output_directory import OutputDirectory, compute_origin_digest, find_unused_path, verify_origin
from bluesane.storage.plan_serialization import Data, deserialize_plan, serialize_plan
from bluesane.storage.run_store import read_history, write_policy, write_result
from bluesane.storage.score_checks import check_run_scores, take_sample
from bluesane.storage.study_store import is_unedited_export
from bluesane.storage.task_change_detection import warn_if_environment_changed

MIN_INTERVAL_RATIO = 20  # to the duration of a save, so that saving takes under 5% of the run's time


class CheckpointWriter:
    """Iterating over it advances `run`, and saves a checkpoint between generations every `interval` seconds."""

    def __init__(
        self,
        run: Run,
        output: OutputDirectory,
        interval: float,
        plan: Data,
        *,
        is_resumed: bool,
        sample: Data | None = None,
    ) -> None:
        self.run = run
        self._sample = sample
        self._output = output
        self._interval = interval
        self._origin = {"environment": get_provenance(), "plan": plan, "seal": compute_origin_digest(output.path, plan)}
        # The row count and the CRC are one value, so that Ctrl-C cannot separate them.
        self._journal_position = len(run.history), compute_history_crc(run.history)
        self._export = _make_export(output.path)
        self._exported_count = len(read_history(output.path, {})) if is_resumed else 0
        # An interrupt leaves a result that is ahead of the checkpoint. It is kept until the run reaches it.
        self._result_generations = _count_result_generations(output.path) if is_resumed else -1

    def __iter__(self) -> Iterator[Generation]:
        due_time = 0.0 if self._output.is_replacing else self._save()
        for row in self.run:
            if time.monotonic() >= due_time:
                due_time = self._save()
            yield row
        self._save()

    def save_champion(self) -> None:
        """Save the champion of a run that stopped within a generation, where there is no resumable state."""
        run = self.run
        if run.champion is None or len(run.history) < self._result_generations:
            return
        result = run.result(interrupted=True)
        with contextlib.suppress(OSError):  # the error that stopped the run matters more
            if self._output.is_replacing:
                result.policy.save(path := find_unused_path(self._output.path / POLICY, "unfinished"))
                log_warning(f"{self._output.path} keeps its earlier results; this run's best network is in {path.name}")
                return
            write_policy(self._output.path, result.policy)  # first, in case the disk is nearly full
            self._append_history(self._output.path, self._export)
            write_result(self._output.path, result, self._origin)

    def _save(self) -> float:
        """Save a checkpoint, and return the time at which the next one is due."""
        if self._output.is_replacing:
            with self._output.stage_replacement() as staging:
                return self._write(staging, _make_export(staging))
        return self._write(self._output.path, self._export)

    def _write(self, directory: Path, export: CsvExport) -> float:
        run = self.run
        self._append_history(directory, export)
        start_time = time.monotonic()
        state = run.state() | {"history": dict(zip(("rows", "crc32"), self._journal_position, strict=True))}
        self._sample = take_sample(run) or self._sample
        content = self._origin | {"seed": run.seed, "state": state, "sample": self._sample}
        write_document(directory / CHECKPOINT, "checkpoint", content, checksum=True)
        if run.finished or (run.champion is not None and len(run.history) > self._result_generations):
            write_result(directory, run.result(interrupted=not run.finished), self._origin)
        end_time = time.monotonic()
        return end_time + (max(self._interval, MIN_INTERVAL_RATIO * (end_time - start_time)) if self._interval else 0)

    def _append_history(self, directory: Path, export: CsvExport) -> None:
        count, crc = self._journal_position
        if rows := self.run.history[count:]:
            append_records(directory / HISTORY_JOURNAL, rows, sync=True)
            self._journal_position = count + len(rows), compute_history_crc(rows, crc)
        # Generations that are repeated after a kill are already in the export.
        export.append(rows, regenerate=count < self._exported_count)


def _make_export(directory: Path) -> CsvExport:
    return CsvExport(directory / HISTORY, lambda: read_history(directory, {}))


def _count_result_generations(directory: Path) -> int:
    try:
        result = read_document(directory / RESULT, "result")
        return int(result["generations"]) if has_journal(result["version"]) else -1
    except FileNotFoundError, LookupError, TypeError, ValueError:
        return -1


@contextlib.contextmanager
def open_checkpoint_writer(run: Run, out: PathLike, *, overwrite: bool, every: float) -> Iterator[CheckpointWriter]:
    every = validate_value("checkpoint_seconds", every, float, 0)
    with OutputDirectory.create(out, layout.RUN_FILES, overwrite, is_unedited_export) as output:
        yield CheckpointWriter(run, output, every, serialize_plan(run.plan), is_resumed=False)


@contextlib.contextmanager
def resume_checkpoint_writer(
    path: PathLike,
    *,
    generations: int | None = None,
    max_evaluations: int | None = None,
    max_total_steps: int | None = None,
    max_seconds: float | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    every: float,
    trust: bool = False,
    **components: Any,
) -> Iterator[CheckpointWriter]:
    """Restore the run at `path`. `components` are the task, algorithm or blueprints that data cannot rebuild."""
    every = validate_value("checkpoint_seconds", every, float, 0)
    if layout.is_study(path):
        raise BluesaneError(f"{path} holds a study; resume it with `resume_study`")
    directory = layout.find_results_directory(path, CHECKPOINT)
    with OutputDirectory.open_for_resume(directory) as output:
        saved = read_document(directory / CHECKPOINT, "checkpoint", checksum=True)
        with report_read_errors(directory / CHECKPOINT):
            trusted = trust or verify_origin(directory, saved["plan"], saved["seal"])
            plan = deserialize_plan(saved["plan"], trusted=trusted, **components)
            seed = validate_value("seed", saved["seed"], int)
            saved = migrate_document("checkpoint", saved, directory=directory, plan=plan)
            state = saved["state"] | {"history": _read_verified_history(directory, saved)}
            validate_checkpoint(plan, seed, state)
            warn_if_environment_changed(saved["environment"])
        run = Run(plan, seed, threads, scheduler=scheduler)
        run.restore(state)
        limits = zip(LIMITS, (generations, max_evaluations, max_total_steps, max_seconds), strict=True)
        run.plan = _apply_limits(run, {name: limit for name, limit in limits if limit is not None})
        check_run_scores(run, saved, directory / CHECKPOINT)
        output.begin_writing()
        if recovered := saved["recovered_history"]:
            append_records(directory / HISTORY_JOURNAL, recovered.values(), sync=True)
        data = serialize_plan(run.plan)
        if "path" in data["task"] and data["task"]["path"] == saved["plan"]["task"].get("path"):
            data["task"]["name"] = saved["plan"]["task"]["name"]  # independent of the working directory
        yield CheckpointWriter(run, output, every, data, is_resumed=True, sample=saved["sample"])


def _read_verified_history(directory: Path, checkpoint: Data) -> list[Generation]:
    row_count, crc = checkpoint["state"]["history"]["rows"], checkpoint["state"]["history"]["crc32"]
    history = read_history(directory, checkpoint["recovered_history"], row_count)[:row_count]
    if compute_history_crc(history) != validate_value("crc32", crc, int):
        raise BluesaneError(f"the first {row_count:,} generations in {HISTORY_JOURNAL} have been changed")
    return history


def _apply_limits(run: Run, limits: dict[str, float]) -> Plan:
    """Return the run's plan with these new totals as `limits`, and without the limit that stopped it."""
    if not limits:
        return run.plan
    used = dict(zip(LIMITS, (len(run.history), run.evaluations, run.steps + run.test_steps, run.seconds), strict=True))
    plan = run.plan.replace(**dict.fromkeys(_find_reached_limits(run, used)) | limits)
    for name in limits:
        if getattr(plan, name) < used[name]:
            unit = name.rpartition("_")[2]
            raise BluesaneError(f"the limits are totals, and the run has already had {round(used[name], 3):,} {unit}")
    return plan


def _find_reached_limits(run: Run, used: dict[str, float]) -> list[str]:
    """Return the names of the limits that stopped `run`."""
    plan = run.plan
    if not run.finished or (run.solved and plan.stop_when_solved):
        return []
    if used["generations"] >= (plan.generations or math.inf):
        return ["generations"]
    if run.out_of_evaluations:
        return ["max_evaluations"]
    # A run stops before reaching these limits, by one episode or by its champion's final test.
    return [max(LIMITS[2:], key=lambda name: used[name] / (getattr(plan, name) or math.inf))]


def validate_checkpoint(plan: Plan, seed: int, state: State) -> None:
    """Compare the shapes in `state` with a new run's, and breed one generation from it without calling the task."""
    run = Run(plan, seed)
    search = Search(plan, seed, plan.task, allows_direct=validate_value("allows_direct", state["allows_direct"], bool))
    population = search.population
    if isinstance(population, FlatPopulation) and population.has_fixed_shapes:
        population.begin_like(state["population"])
    elif population.has_fixed_shapes:
        population.resize(validate_value("hidden", state["population"]["hidden"], int, 1, MAX_HIDDEN))
    components = [population, search.normalizer, *search.regulators]
    states = [state["population"], state["standardiser"], *state["regulators"]]
    for component, saved in zip(components, states, strict=True):
        if component.has_fixed_shapes:
            _check_shapes(saved, component.state(), f"the state of {type(component).__name__}")
    run.restore(state)
    if run.champion is not None or state["ending"] is not None:
        run.result()
    run.population.tell(np.arange(len(run.population.ask())))


def _check_shapes(saved: Any, expected: Any, name: str) -> None:
    if isinstance(expected, dict):
        for key, value in expected.items():
            if key in saved:  # `restore` rejects a state that lacks a required key
                _check_shapes(saved[key], value, key)
    elif isinstance(expected, np.ndarray):
        shapes = (expected.shape, expected.shape[:1])  # a covariance that was once large stores only its diagonal
        if not isinstance(saved, np.ndarray) or saved.dtype != expected.dtype or saved.shape not in shapes:
            raise ValueError(f"{name} is not an array of {expected.dtype} with the shape {list(expected.shape)}")
    elif isinstance(expected, int | float | None) and isinstance(saved, str):
        raise ValueError(f"{name} is not a number")
