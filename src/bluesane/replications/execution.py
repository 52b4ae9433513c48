"""Running a paper's experiments, as one resumable study."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from bluesane._util.atomic_io import PathLike
from bluesane.errors import BluesaneError, attach_to_error, make_unknown_name_error
from bluesane.plots.style import FigureFormat, has_matplotlib
from bluesane.replications.papers import PAPERS, read_request
from bluesane.replications.replication import Replication, Request
from bluesane.replications.report import ReplicationReport, write_report
from bluesane.settings.fields import get_field_values
from bluesane.settings.parsing import normalize_key
from bluesane.settings.validation import validate_value
from bluesane.storage.layout import MANIFEST, REPORT, STUDY_FILES, has_header
from bluesane.storage.study_store import Manifest, StudyJournal, read_manifest
from bluesane.studies.arms import Arm, serialize_arms
from bluesane.studies.histories import SavedHistories
from bluesane.studies.session import Columns, StudySession, WorkerOptions, resume_session, start_session
from bluesane.studies.study import Study

ORIGINAL_RUNS = 10


def replicate_paper(
    paper: str,
    *,
    runs: int | None = None,
    seed: int = Request.seed,
    settings: Mapping[str, Any] | None = None,
    original: bool = False,
    readings: Sequence[str] = (),
    out: PathLike | None = None,
    overwrite: bool = False,
    figure_format: FigureFormat | None = "png",
    **workers: Unpack[WorkerOptions],
) -> ReplicationReport:
    """Repeat a paper's experiments, and set its published values beside the results.

    Args:
        paper: "thesis", "thesis-questions", "rezaee" or "gomez2008".
        runs: The number of runs of each arm; by default 200 for the thesis, 10 with `original`, and otherwise 50.
        seed: The seed of each arm's first run.
        settings: Changes to every arm that has the setting, unless the setting defines the arm.
        original: For the thesis: whether to run only its own two experiments, without controls.
        readings: For the thesis: the names of the readings to run; by default all.
        out: A new directory for the runs, `report.md` and the figures. The same call resumes an interrupted one.
        overwrite: Whether to replace the results that `out` holds.
        figure_format: The format of the figures in `out`: "png", "pdf", "svg", or None for no figures.
        workers: `jobs`, `scheduler`, `threads` and `progress`, as in `compare`.

    Returns:
        The report, with the runs as its `study`.

    Example:
        >>> report = bs.replicate_paper("thesis", original=True, runs=2, settings={"generations": 5}, jobs=1)
        >>> "SANE, thesis" in report.table("latex"), len(report.study.runs)
        (True, 6)
    """
    paper = validate_value("paper", paper, str).lower()
    if paper not in PAPERS:
        raise make_unknown_name_error("paper", paper, PAPERS)
    names = validate_value("readings", readings, tuple[str, ...])
    if paper != "thesis" and (original or names):
        raise BluesaneError(f"original and readings (--original, --reading) apply only to the thesis, got {paper}")
    default_runs = ORIGINAL_RUNS if original else PAPERS[paper].default_runs
    request = Request(
        paper=paper,
        runs=default_runs if runs is None else runs,
        seed=seed,
        settings={} if settings is None else validate_value("settings", settings, dict[str, Any]),
        readings=tuple(dict.fromkeys(map(str.lower, names))),
        original=original,
        picture_format=validate_value("figure_format", figure_format, FigureFormat | None),
    )
    if out is None:
        return _run_unsaved(request, workers)
    if out == "":
        raise BluesaneError("the output directory's name is empty; give out (--out) a path")
    directory = Path(out)
    # Repeating the call resumes the replication, as when a cluster restarts a job.
    is_unfinished = has_header(directory / MANIFEST) and not (directory / REPORT).exists()
    resume = is_unfinished and not overwrite and read_request(read_manifest(directory)) == request
    return run_replication(request, directory, resume=resume, overwrite=overwrite, workers=workers)


def run_replication(
    request: Request, directory: Path, *, resume: bool, overwrite: bool, workers: WorkerOptions
) -> ReplicationReport:
    """Run what remains of `request`, and write its report. A KeyboardInterrupt has `is_saved` if it can resume."""
    figure_format = request.picture_format if request.picture_format and has_matplotlib() else None
    with RunningReplication(request, directory, resume=resume, overwrite=overwrite, workers=workers) as replication:
        try:
            report = replication.run_all_stages()
            write_report(report, directory, figure_format)
        except KeyboardInterrupt as error:
            attach_to_error(error, is_saved=replication.is_saved)
            raise
    return report


def _run_unsaved(request: Request, workers: WorkerOptions) -> ReplicationReport:
    with (
        tempfile.TemporaryDirectory(prefix="bluesane-") as directory,
        RunningReplication(request, Path(directory), resume=False, overwrite=False, workers=workers) as replication,
    ):
        report = replication.run_all_stages()
        # The figures are drawn after the directory has been removed.
        report.study = replication.study = dataclasses.replace(report.study, histories=list(report.study.histories))
    return report


class RunningReplication(Replication, contextlib.ExitStack):
    """Runs a paper's arms, and locks the output directory from the first stage until it is closed."""

    def __init__(
        self, request: Request, directory: Path, *, resume: bool, overwrite: bool, workers: WorkerOptions
    ) -> None:
        Replication.__init__(self, request)
        contextlib.ExitStack.__init__(self)
        self._directory = directory
        self._resume = resume
        self._overwrite = overwrite
        self._workers = workers
        self._session: StudySession | None = None

    @property
    def is_saved(self) -> bool:
        return self._session is not None and self._journal.is_saved

    @property
    def _journal(self) -> StudyJournal:
        assert self._session is not None
        assert self._session.journal is not None
        return self._session.journal

    def get_directory(self, seed: int) -> Path:
        return self._directory

    def run_all_stages(self) -> ReplicationReport:
        content = PAPERS[self.request.paper].replicate(self)
        return ReplicationReport(self.study, content, self._journal.manifest.environment)

    def _complete_stage(self, arms: list[Arm], columns: Columns | None, measure: str) -> Study:
        self._session = self._session or self._open_session(arms, measure)
        if arms:
            self._session.run_stage(arms, columns)
        histories = SavedHistories([(self._journal.manifest, self._session.rows)])
        return dataclasses.replace(self._session.study, histories=histories)

    def _open_session(self, arms: list[Arm], measure: str) -> StudySession:
        for key in self.request.settings:
            if normalize_key(key) not in self._known_settings:
                raise make_unknown_name_error(
                    "setting", key, [name for name in sorted(self._known_settings) if ("." in name) == ("." in key)]
                )

        def check_manifest(manifest: Manifest) -> None:
            manifest.check_same_arms(serialize_arms(arms), [arm.plan for arm in arms])

        if self._resume:
            return self.enter_context(resume_session(self._directory, check_manifest, {}, self._workers))
        options = {"measure": measure, "replication": get_field_values(self.request)}
        files = (*STUDY_FILES, REPORT)
        return self.enter_context(start_session(arms, options, self._directory, self._overwrite, self._workers, files))
