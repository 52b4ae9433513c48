"""Rebuilding a replication's report from its saved runs."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from bluesane._util.atomic_io import PathLike
from bluesane._util.formats import report_read_errors
from bluesane.errors import BluesaneError, format_resume_hint
from bluesane.replications.papers import PAPERS, read_request
from bluesane.replications.replication import Replication, Request
from bluesane.replications.report import ReplicationReport
from bluesane.storage.study_store import Manifest, read_manifest
from bluesane.storage.trust import is_code_reference, iter_strings
from bluesane.studies.arms import Arm
from bluesane.studies.design import ArmKey
from bluesane.studies.loading import load_study
from bluesane.studies.session import Columns
from bluesane.studies.study import Study

MIN_RUNS = 2  # of each arm


class ReportUnavailableError(BluesaneError):
    """The runs are valid, but do not suffice for the paper's tables."""


class _MissingRunsError(Exception):
    """It is not a ValueError, which `report_read_errors` would report as damage."""


def load_replication(path: PathLike, *more: PathLike) -> ReplicationReport:
    """Rebuild the report of a saved replication, without running anything.

    An unfinished one is reported on the seeds that every arm has finished.

    Args:
        path: The directory that was passed to `replicate_paper` as `out`.
        more: Other shards of the same replication, which differ only in their seeds and their numbers of runs.

    Returns:
        The report, with the runs as its `study`.
    """
    study = load_study(path, *more)
    manifests = [read_manifest(each) for each in (path, *more)]
    replication = SavedReplication(study, manifests)
    try:
        with report_read_errors(path):
            content = PAPERS[replication.request.paper].replicate(replication)
    except _MissingRunsError as error:
        raise ReportUnavailableError(str(error)) from None
    return ReplicationReport(study, content, manifests[0].environment)


class SavedReplication(Replication):
    """Takes each stage's runs from `study`, which was loaded from the directories of `manifests`."""

    def __init__(self, study: Study, manifests: Sequence[Manifest]) -> None:
        requests = list(map(_require_request, manifests))
        if any(not _is_same_replication(requests[0], other) for other in requests):
            raise ReportUnavailableError("the replications differ in their papers, readings or settings")
        self._planned_count = sum(request.runs for request in requests)
        self._directories = {
            seed: manifest.path.parent
            for manifest, request in zip(manifests, requests, strict=True)
            for seed in _find_finished_seeds(study, manifest, request)
        }
        self._resume_hint = format_resume_hint(manifests[0].path.parent) if len(manifests) == 1 else "resume each shard"
        if len(self._directories) < MIN_RUNS:
            raise ReportUnavailableError(f"the paper's tables need {MIN_RUNS} runs of every arm; {self._resume_hint}")
        super().__init__(requests[0].replace(runs=len(self._directories), seed=min(self._directories)))
        self._saved = dataclasses.replace(study, runs=[row for row in study.runs if row["seed"] in self._directories])
        # No plan is run, so a setting that names code need not be loaded.
        self._overrides = {
            key: value for key, value in self._overrides.items() if not any(map(is_code_reference, iter_strings(value)))
        }

    @property
    def notes(self) -> list[str]:
        count = self.request.runs
        note = f"**This replication is unfinished.** The tables cover {count:,} of {self._planned_count:,} runs an arm."
        return [note] * (count < self._planned_count) + super().notes

    def get_directory(self, seed: int) -> Path:
        return self._directories[seed]

    def _complete_stage(self, arms: list[Arm], columns: Columns | None, measure: str) -> Study:
        seeds: dict[ArmKey, list[int]] = {}
        for row in self._saved.runs:
            seeds.setdefault((row["task"], row["algorithm"]), []).append(row["seed"])
        for arm in arms:
            found = seeds.get((arm.task, arm.label), [])
            # An arm may have fewer runs, but they are paired with the other arms' by their order.
            if len(found) < MIN_RUNS or found != sorted(self._directories)[: len(found)]:
                raise _MissingRunsError(
                    f"the paper's tables lack runs of {arm.label} on {arm.task}; {self._resume_hint}"
                )
        return self._saved


def _require_request(manifest: Manifest) -> Request:
    if (request := read_request(manifest)) is None:
        raise ReportUnavailableError(f"{manifest.path.parent} holds a study, not a replication; use `load_study`")
    return request


def _is_same_replication(first: Request, second: Request) -> bool:
    return first == second.replace(runs=first.runs, seed=first.seed, picture_format=first.picture_format)


def _find_finished_seeds(study: Study, manifest: Manifest, request: Request) -> range:
    """Return the seeds of `request` that no arm of `manifest` has yet to run."""
    seeds = range(request.seed, request.seed + request.runs)
    counts = Counter((row["task"], row["algorithm"]) for row in study.runs if row["seed"] in seeds)
    unfinished = (count for arm in manifest.arms if (count := counts[arm["task"], arm["label"]]) < arm["runs"])
    return seeds[: min(unfinished, default=request.runs)]
