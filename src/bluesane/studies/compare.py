"""Comparing algorithms or settings across tasks and seeds."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from bluesane._util.atomic_io import PathLike
from bluesane._util.formats import report_read_errors
from bluesane._util.limits import MAX_RUNS
from bluesane.errors import BluesaneError
from bluesane.evolution.plan import Plan
from bluesane.settings.validation import validate_value
from bluesane.storage.layout import is_study
from bluesane.storage.migrations import add_resume_advice
from bluesane.storage.study_store import Manifest, read_manifest
from bluesane.storage.task_change_detection import warn_if_environment_changed
from bluesane.studies.arms import Arm, Choice, Tasks, check_arms, deserialize_arm, make_arms, serialize_arms
from bluesane.studies.design import Measure
from bluesane.studies.session import StudySession, WorkerOptions, resume_session, start_session
from bluesane.studies.study import Study
from bluesane.tasks.base import Task

DEFAULT_RUNS = 30
FIRST_SEED = 1


def compare(
    task: Tasks,
    algorithms: Choice | Iterable[Choice] | None = None,
    *,
    runs: int = DEFAULT_RUNS,
    seed: int = FIRST_SEED,
    settings: Mapping[str, Any] | None = None,
    vary: Mapping[str, Iterable[Any]] | None = None,
    baseline: str | None = None,
    measure: Measure | None = None,
    max_evaluations: int | None = None,
    generations: int | None = None,
    max_total_steps: int | None = None,
    max_seconds: float | None = None,
    stop_when_solved: bool | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    **workers: Unpack[WorkerOptions],
) -> Study:
    """Run several algorithms on many seeds, and test which is better.

    An arm is an algorithm with its settings. There is one for each algorithm and each combination of the values in
    `vary`. Ctrl-C returns the finished runs.

    Args:
        task: A task, its name, or a Gymnasium environment; or a list of them. A dict gives each a label.
        algorithms: Names such as `"esp"` or `"esp:hidden=8"`, Algorithms or Plans; a dict gives each a label. By
            default the one that `evolve` would choose.
        runs: The number of runs of each arm.
        seed: The seed of each arm's first run. The others count up from it.
        settings: Changes to every arm.
        vary: The values of each setting to compare, such as `{"hidden": [3, 5, 8]}`.
        baseline: The label of the arm to test the others against, or "best", or "all" for every pair. By default
            "all" for up to five arms, and "best" for more.
        measure: Whose fitness and size count: "best", the champion's, or "last", the last generation's best.
        max_evaluations: The maximum number of evaluations in each run.
        generations: The maximum number of generations in each run.
        max_total_steps: The maximum number of simulator steps in each run.
        max_seconds: The time limit of each run. Runs that it stops do not repeat exactly.
        stop_when_solved: If False, a solved run continues until it reaches a limit.
        out: A new directory for the results.
        overwrite: Whether to replace the results that `out` holds.
        resume: Whether to resume this same study, if `out` holds it.
        workers: How to run it, which changes no result: `jobs`, the processes, by default one for each core on
            built-in tasks and Gymnasium's own environments, and otherwise one; `scheduler`, the address of a Dask
            scheduler; `threads` for each run; and `progress`, for a bar on stderr.

    Returns:
        The runs, with their statistics and tables.

    Example:
        >>> study = bs.compare("single-pole", ["sane", "esp"], runs=5)
        >>> len(study.runs), [row["solved"] for row in study.rows]
        (10, [5, 5])
        >>> latex = study.table("latex")
    """
    runs = validate_value("runs", runs, int, 1, MAX_RUNS)
    seed = validate_value("seed", seed, int, 0)
    limits: dict[str, Any] = {
        "max_evaluations": max_evaluations,
        "generations": generations,
        "stop_when_solved": stop_when_solved,
        "max_total_steps": max_total_steps,
        "max_seconds": max_seconds,
    }
    shared_settings = [settings or {}, {f"run.{name}": value for name, value in limits.items() if value is not None}]
    arms = make_arms(task, algorithms, shared_settings, vary or {}, runs, seed)
    options = {name: value for name, value in (("baseline", baseline), ("measure", measure)) if value is not None}
    plans = [arm.plan for arm in arms]

    def check_manifest(manifest: Manifest) -> list[Plan]:
        try:
            manifest.check_same_arms(serialize_arms(arms), plans)
        except BluesaneError as error:
            raise add_resume_advice(error, manifest.version) from None
        return plans

    if resume and out is not None and is_study(out):
        with resume_session(out, check_manifest, options, workers) as session:
            return _finish_study(session, arms)
    with start_session(arms, options, out, overwrite, workers) as session:
        return _finish_study(session, arms)


def resume_study(
    folder: PathLike, *, task: Task | str | None = None, trust: bool = False, **workers: Unpack[WorkerOptions]
) -> Study:
    """Execute the remaining runs of a saved study.

    Args:
        folder: The directory that was passed to `compare` as `out`.
        task: The study's only task, or the current location of its code.
        trust: Whether to load the `FILE.py` or `module:attribute` that a directory from elsewhere names.
        workers: `jobs`, `scheduler`, `threads` and `progress`, as in `compare`.

    Returns:
        The complete study.
    """
    arms: list[Arm] = []

    def restore_arms(manifest: Manifest) -> list[Plan]:
        arms.extend(_rebuild_arms(manifest, task, trust))
        return [arm.plan for arm in arms]

    with resume_session(folder, restore_arms, {}, workers) as session:
        return _finish_study(session, arms)


def repeat_study(
    manifest: PathLike,
    *,
    task: Task | str | None = None,
    trust: bool = False,
    out: PathLike | None = None,
    overwrite: bool = False,
    **workers: Unpack[WorkerOptions],
) -> Study:
    """Run an entire study again, with the same settings and seeds.

    Args:
        manifest: The study's directory, or its `manifest.json`.
        task: The study's only task, or the current location of its code.
        trust: Whether to load the `FILE.py` or `module:attribute` that a directory from elsewhere names.
        out: A new directory for the results.
        overwrite: Whether to replace the results that `out` holds.
        workers: `jobs`, `scheduler`, `threads` and `progress`, as in `compare`.

    Returns:
        The new study.
    """
    saved = read_manifest(manifest) if is_study(manifest) else Manifest.read(Path(manifest))
    warn_if_environment_changed(saved.environment)
    arms = _rebuild_arms(saved, task, trust)
    with start_session(arms, saved.options, out, overwrite, workers) as session:
        return _finish_study(session, arms)


def _rebuild_arms(manifest: Manifest, task: Task | str | None, trust: bool) -> list[Arm]:
    arms = list(map(deserialize_arm, manifest.arms, manifest.rebuild_plans(task, trust), strict=True))
    with report_read_errors(manifest.path):
        check_arms(arms)
    return arms


def _finish_study(session: StudySession, arms: Sequence[Arm]) -> Study:
    try:
        session.run_stage(arms)
    except KeyboardInterrupt:
        if not session.rows:
            raise
    study = session.study
    if session.journal and not study.interrupted:
        session.journal.write_summary(study.summary)
    return study
