"""Executing a study's remaining runs, and saving each as it finishes."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from bluesane._util.atomic_io import PathLike
from bluesane._util.formats import report_read_errors
from bluesane.errors import BluesaneError, PoolUnavailableError, attach_to_error, format_resume_hint
from bluesane.evolution.plan import Plan
from bluesane.evolution.result import Result
from bluesane.storage.layout import MANIFEST, STUDY_FILES, find_results_directory
from bluesane.storage.migrations import needs_rewrite
from bluesane.storage.output_directory import OutputDirectory
from bluesane.storage.plan_serialization import Data
from bluesane.storage.study_rows import TASK_ID, Row, iter_schedule, make_arm_columns, make_last_columns
from bluesane.storage.study_store import Manifest, StudyJournal, is_unedited_export, read_manifest
from bluesane.storage.task_change_detection import has_same_arithmetic, warn_if_environment_changed
from bluesane.studies.arms import Arm, check_arms, serialize_arms
from bluesane.studies.comparability import assign_task_ids
from bluesane.studies.design import Design, make_arm_metadata, make_design
from bluesane.studies.fingerprints import add_fingerprints, check_fingerprints
from bluesane.studies.histories import RecordedHistories, SavedHistories
from bluesane.studies.loading import load_from_manifest
from bluesane.studies.run_dispatch import check_workers, run_all
from bluesane.studies.study import Study

Columns = Callable[[Arm, Result], Row]  # returns the columns that a replication adds to a run's row


class WorkerOptions(TypedDict, total=False):
    """Options for executing a study. None of them affects its results."""

    jobs: int | None  # processes; by default all cores, for built-in tasks and Gymnasium's own environments
    scheduler: str | None  # the address of a Dask scheduler
    threads: int | None  # for each run
    progress: bool  # a bar on stderr


@dataclass
class StudySession:
    """A study in progress. Its arms are added in stages, since a replication's later arms depend on earlier results."""

    data: list[Data]  # the serialized arms
    rows: list[Row]
    design: Design
    journal: StudyJournal | None
    workers: WorkerOptions
    _stage: int = 0
    _arms: list[Arm] = field(default_factory=list)
    _histories: RecordedHistories = field(default_factory=RecordedHistories)

    @property
    def study(self) -> Study:
        histories = SavedHistories([(self.journal.manifest, self.rows)]) if self.journal else self._histories
        return Study(self.rows, sum(arm["runs"] for arm in self.data), self.design, histories)

    def run_stage(self, arms: Sequence[Arm], columns: Columns | None = None) -> None:
        """Execute the next stage's remaining runs. An exception carries the finished runs as its `study`."""
        if self._stage:
            self._register_arms(arms)
        self._stage += 1
        self._arms += arms
        try:
            self._execute_runs([arm.plan for arm in arms], columns)
        except Exception as error:
            count = len(self.rows)
            if isinstance(error, PoolUnavailableError) and self.journal and self.journal.is_saved:
                hint = format_resume_hint(self.journal.directory)
                error.args = (f"{error}; {count:,} of {self.study.planned:,} runs are saved, so {hint}",)
            elif isinstance(error, PoolUnavailableError):
                error.args = (f"{error}; {count:,} runs had finished, but only a study saved with --out can resume",)
            attach_to_error(error, study=self.study)
            if not isinstance(error, BluesaneError):
                error.add_note(f"The {count:,} finished runs are in this exception's `study`.")
            raise

    def _register_arms(self, arms: Sequence[Arm]) -> None:
        assert self.journal is not None
        check_arms(arms)
        data = serialize_arms(arms, self._stage)
        if len(self.data) > len(self._arms):
            self.journal.manifest.check_same_arms(data, [arm.plan for arm in arms], self._stage)
        else:
            data = _identify_built_in_tasks(data, arms)
            self.journal.add_arms(data)
            self.data = self.data + data
            self.design = self.design._replace(arms=make_arm_metadata(self.data))

    def _identify_tasks(self, journal: StudyJournal) -> None:
        """Probe user-defined tasks. This waits for a run to finish, which shows that calling them is safe."""
        count = len(self._arms)
        self.data = add_fingerprints(self.data[:count], [arm.plan.task for arm in self._arms]) + self.data[count:]
        journal.replace_arms(self.data)

    def _execute_runs(self, plans: Sequence[Plan], columns: Columns | None) -> None:
        arms, data = self._arms, self.data[: len(self._arms)]
        remaining_count = max(0, sum(arm.runs for arm in arms) - len(self.rows))
        schedule, submissions = (itertools.islice(iter_schedule(data), len(self.rows), None) for _ in range(2))
        work = ((arms[arm_index].plan, seed) for arm_index, seed in submissions)
        results = run_all(work, plans, remaining_count, is_saved=self.journal is not None, **self.workers)
        with contextlib.closing(results):
            for result, (arm_index, _) in zip(results, schedule, strict=True):
                arm = arms[arm_index]
                # A run that reaches a limit within its first generation has no history.
                last = result.history[-1] if result.history else {"best": result.fitness, "hidden": result.hidden}
                row = make_arm_columns(data[arm_index]) | result.summary()
                row |= make_last_columns(last, arm.plan.task.traits.max_episode_steps)
                extra = columns(arm, result) if columns else {}
                if self.journal:
                    if TASK_ID not in self.data[arm_index]:
                        self._identify_tasks(self.journal)
                    self.journal.add_run(row, extra, result.policy, result.history if arm.keeps_history else None)
                else:
                    self._histories.add_run(row, result.history)
                self.rows.append(row | extra)


def _identify_built_in_tasks(data: list[Data], arms: Sequence[Arm]) -> list[Data]:
    return assign_task_ids(data) if all(arm.plan.task.self_contained for arm in arms) else data


@contextlib.contextmanager
def start_session(
    arms: Sequence[Arm],
    options: Data,
    out: PathLike | None,
    overwrite: bool,
    workers: WorkerOptions,
    files: Sequence[str] = STUDY_FILES,
) -> Iterator[StudySession]:
    """Start a study whose first stage has these `arms`. `options` are stored in its manifest."""
    check_arms(arms)
    check_workers(**workers)
    data = serialize_arms(arms)
    design = make_design(make_arm_metadata(data), options.get("baseline"), options.get("measure"))
    if out is None:
        yield StudySession(data, [], design, None, workers)
        return
    options = options | {"measure": design.measure} | ({"baseline": design.baseline} if design.baseline else {})
    with OutputDirectory.create(out, files, overwrite, is_unedited_export) as output:
        data = _identify_built_in_tasks(data, arms)
        journal = StudyJournal.create(Manifest.create(output.path, data, options), output)
        yield StudySession(data, [], design, journal, workers)


def _check_tasks(manifest: Manifest, plans: Sequence[Plan]) -> Manifest:
    """Reject a task whose scores have changed, and return `manifest` with the fingerprints that its format lacks."""
    tasks = [plan.task for plan in plans]
    manifest.check_same_scores(plans)
    with report_read_errors(manifest.path):
        check_fingerprints(manifest.arms, tasks, has_same_arithmetic(manifest.environment))
    is_verified = needs_rewrite(manifest.version) and any(manifest.iter_rows())
    return manifest._replace(arms=add_fingerprints(manifest.arms, tasks)) if is_verified else manifest


@contextlib.contextmanager
def resume_session(
    path: PathLike, check: Callable[[Manifest], Sequence[Plan] | None], options: Data, workers: WorkerOptions
) -> Iterator[StudySession]:
    """Resume a saved study. `options` override the saved ones.

    `check` may reject it before any file changes. If it returns the arms' plans, their tasks are checked too.
    """
    check_workers(**workers)
    with OutputDirectory.open_for_resume(find_results_directory(path, MANIFEST)) as output:
        manifest = read_manifest(path)
        if (plans := check(manifest)) is not None:
            manifest = _check_tasks(manifest, plans)
        study = load_from_manifest(manifest, options.get("baseline"), options.get("measure"))
        warn_if_environment_changed(manifest.environment)
        output.begin_writing()
        journal = StudyJournal.reopen(manifest, output, study.runs)
        yield StudySession(manifest.arms, study.runs, study.design, journal, workers)
