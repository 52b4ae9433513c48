"""The file names of saved runs and studies, and how to recognize their directories."""

import re
from pathlib import Path

from bluesane._util.atomic_io import PathLike, is_saved_file, read_latest
from bluesane.errors import BluesaneError

CHECKPOINT, HISTORY, HISTORY_JOURNAL, POLICY, RESULT = RUN_FILES = (
    "checkpoint.json",
    "history.csv",
    "history.jsonl",
    "policy.json",
    "result.json",
)
MANIFEST, JOURNAL, GENERATIONS_JOURNAL, RUNS, GENERATIONS, SUMMARY = STUDY_FILES = (
    "manifest.json",
    "champions.jsonl",
    "generations.jsonl",
    "runs.csv",
    "generations.csv",
    "summary.json",
)
EXPORTS = (HISTORY, RUNS, GENERATIONS)
JOURNALS = (HISTORY_JOURNAL, JOURNAL, GENERATIONS_JOURNAL)
REPORT, _ = REPORT_FILES = ("report.md", RUNS)
REPORT_MARK = "Made by bluesane:"


def has_header(path: Path) -> bool:
    """Return whether the file starts with the header of bluesane's JSON formats."""
    return is_saved_file(path) and re.match(rb'\W*format": ?"bluesane-', read_latest(path, 100)) is not None


def contains_run(directory: Path) -> bool:
    return has_header(directory / CHECKPOINT) or has_header(directory / RESULT)


def is_study(path: PathLike) -> bool:
    directory = _resolve_directory(path, STUDY_FILES)
    return has_header(directory / MANIFEST) or (is_saved_file(directory / MANIFEST) and not contains_run(directory))


def _resolve_directory(path: PathLike, names: tuple[str, ...]) -> Path:
    """Return the parent of `path` if it is a file with one of these `names`, and otherwise `path`."""
    candidate = Path(path)
    return candidate.parent if candidate.name in names and is_saved_file(candidate) else candidate


def find_results_directory(path: PathLike, name: str) -> Path:
    """Return the absolute directory of the run or study at `path`, which must contain the file `name`."""
    directory = _resolve_directory(path, RUN_FILES + STUDY_FILES)
    if not is_saved_file(directory / name):
        raise BluesaneError(
            f"{path} has no {name}" if directory.is_dir() else f"{path} is not a directory of saved results"
        )
    return directory.absolute()
