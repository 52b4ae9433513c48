"""The directory that a run or study writes to: overwriting it atomically, and preserving files that the user edited."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

from bluesane._util.atomic_io import (
    COMMIT_MARKER,
    LOCKED_REASON,
    REMOVED_SUFFIX,
    STAGING,
    PathLike,
    check_appendable,
    commit_pending_on_exit,
    has_committed_files,
    is_directory_link,
    is_entry_name,
    is_locked,
    is_saved_file,
    move_file,
    read_latest,
    remove_file,
    resolve_pending,
    try_unless_locked,
    write_observer,
)
from bluesane._util.output_log import discard_log, is_log, replace_log, use_log
from bluesane.errors import BluesaneError, PoolUnavailableError, format_resume_hint, log_warning
from bluesane.storage import layout
from bluesane.storage.directory_lock import LOCK, lock_directory
from bluesane.storage.json_codec import read_document, write_document

DIGEST_INDEX = ".derived.json"
_DIGEST_SUFFIX = ".digest"  # of a staged file that holds the digest of the file to replace or remove
_TEMPORARY_NAME = re.compile(r"\.+(.+?)(?:\.[\d-]+\.part)+")  # left behind if `replace_file` is killed


class OutputDirectory(contextlib.ExitStack):
    """A directory with one writer. On exit, it commits pending files and releases the lock."""

    def __init__(self, path: Path, is_unedited_export: Callable[[Path], bool] = lambda path: False) -> None:
        super().__init__()
        self.path = path
        self.is_replacing = False  # true until the first new files have replaced previous results
        self._is_unedited_export = is_unedited_export
        self._has_lock = False

    @classmethod
    @contextlib.contextmanager
    def create(
        cls, path: PathLike, names: Collection[str], overwrite: bool, is_unedited_export: Callable[[Path], bool]
    ) -> Iterator[Self]:
        """Lock `path` for new results with these file `names`. Unless `overwrite` is set, it must be empty.

        A previous CSV export is deleted only if `is_unedited_export` returns true for its path.
        """
        if path == "":  # as from an unset shell variable; Path would read it as the working directory
            raise BluesaneError("the output directory's name is empty")
        directory = Path(path).absolute()  # a task may change the working directory
        if directory.exists() and not directory.is_dir():
            raise BluesaneError(f"{path} is a file, not a directory")
        directory.mkdir(parents=True, exist_ok=True)
        _check_available(path, names, overwrite)
        with cls(directory, is_unedited_export) as output:
            output._acquire_lock()
            output.begin_writing()
            _check_available(path, names, overwrite)  # another process may have written before the lock was acquired
            output.is_replacing = had_results = bool(_list_result_files(directory))
            output.enter_context(replace_log(directory, lambda: output.is_replacing))
            try:
                yield output
            except Exception as error:
                has_champion = any((directory / name).exists() for name in {layout.POLICY, layout.JOURNAL} & set(names))
                if not (had_results or has_champion or isinstance(error, PoolUnavailableError)):
                    for name in {layout.CHECKPOINT, layout.MANIFEST} & set(names):
                        remove_file(directory / name)  # so that the corrected command can use the directory
                raise

    @classmethod
    def open_for_resume(cls, path: Path) -> Self:
        """Lock `path` if it has a lock file. No results change until `begin_writing` is called."""
        for name in layout.JOURNALS:
            check_appendable(resolve_pending(path / name))
        output = cls(path)
        if os.path.lexists(path / LOCK):
            output._acquire_lock()
        output.enter_context(discard_log())  # while the task is checked
        return output

    def begin_writing(self) -> None:
        """Ensure that the lock is held, and clean up after a killed writer."""
        if not self._has_lock:
            if os.path.lexists(self.path / LOCK):  # what the caller has read may be out of date
                raise BluesaneError(f"another process is writing to {self.path}")
            self._acquire_lock()
        self.enter_context(commit_pending_on_exit(self.path))
        self.enter_context(use_log(self.path))
        _finish_replacement(self.path)
        for entry in filter(_is_internal_file, self.path.glob(".*.part")):
            remove_file(entry)

    @contextlib.contextmanager
    def stage_replacement(self) -> Iterator[Path]:
        """Yield a staging directory, whose files replace the previous results once all of them are written."""
        with replace_together(self.path, partial(setattr, self, "is_replacing", False)) as staging:
            yield staging
            new_names = set(os.listdir(staging))
            removable = self._list_removable_files()
            for name in removable - new_names:
                (staging / f"{name}{REMOVED_SUFFIX}").write_bytes(b"")
            for name in new_names - removable:
                (staging / f"{name}{_DIGEST_SUFFIX}").write_bytes(b"")
            for name in removable - {*layout.JOURNALS, DIGEST_INDEX}:  # the user may edit them after a kill
                (staging / f"{name}{_DIGEST_SUFFIX}").write_text(_hash_file(self.path / name) or "", "ascii")

    def _list_removable_files(self) -> set[str]:
        """Return the names of the previous results' files that contain only what bluesane wrote."""
        previous = _list_result_files(self.path)
        names = {name for name in previous if name.endswith(".json") and layout.has_header(self.path / name)}
        names |= {name for name in previous & set(layout.EXPORTS) if self._is_unedited_export(self.path / name)}
        return names | previous & set(layout.JOURNALS) | _list_unedited_generated_files(self.path) | {DIGEST_INDEX}

    def _acquire_lock(self) -> None:
        self.enter_context(lock_directory(self.path))
        self._has_lock = True


@contextlib.contextmanager
def replace_together(directory: Path, on_commit: Callable[[], None] = lambda: None) -> Iterator[Path]:
    """Yield a staging directory, whose files replace those in the locked `directory` as one atomic change.

    Creating the commit marker is that change: `resolve_pending` then returns the staged files, and the next writer
    moves any that a kill left behind. `on_commit` is called once the marker exists.
    """

    def finish_replacement() -> None:
        if has_committed_files(directory):
            on_commit()
        _finish_replacement(directory)

    _finish_replacement(directory)
    staging = directory / STAGING
    try:
        staging.mkdir()
        yield staging
        (staging / COMMIT_MARKER).write_bytes(b"")
    finally:
        try:
            finish_replacement()
        except KeyboardInterrupt:  # other programs do not read staged files
            finish_replacement()
            raise


def _finish_replacement(directory: Path) -> None:
    """Apply the staged changes if they are committed, and remove the staging directory. It is idempotent."""
    staging = directory / STAGING
    if has_committed_files(directory):
        # Removals come first, so that the previous results' figures are never beside the new results.
        for entry in sorted(staging.iterdir(), key=lambda entry: (not entry.name.endswith(REMOVED_SUFFIX), entry)):
            name = entry.name.removesuffix(REMOVED_SUFFIX)
            is_reserved = name in (LOCK, STAGING, COMMIT_MARKER) or name.endswith(_DIGEST_SUFFIX)
            if entry.is_file() and is_entry_name(name) and not is_reserved:
                _apply_staged_file(entry, directory / name)
        (staging / COMMIT_MARKER).unlink()
    if staging.is_dir() and not is_directory_link(staging):
        shutil.rmtree(staging, ignore_errors=True)
    else:
        remove_file(staging)


def _apply_staged_file(entry: Path, path: Path) -> None:
    """Replace `path` with `entry`, or remove it if `entry` is a tombstone. A file that the user edited is kept."""
    digest_path = entry.with_name(path.name + _DIGEST_SUFFIX)
    is_edited = digest_path.is_file() and os.path.lexists(path) and _hash_file(path) != digest_path.read_text("latin-1")
    if entry.name != path.name:
        if not is_edited and not remove_file(path):
            log_warning(f"{path} belongs to the earlier results, and cannot be deleted, since {LOCKED_REASON}")
        entry.unlink()
    elif path.name in layout.EXPORTS and is_locked(path):
        entry.unlink()  # a spreadsheet may still save to `path`; `CsvExport` retries later
    else:
        if is_edited:
            back_up_file(path)
        move_file(entry, path)


def compute_origin_digest(directory: Path, data: Any) -> str | None:
    """Return a digest which proves that `data` was written in `directory`, and did not arrive in a copy or an archive.

    It covers the lock file's inode and change time, which nobody can set or predict. So that file is never modified.
    """
    try:
        stat = (directory / LOCK).lstat()
    except OSError:
        return None
    return hashlib.sha256(json.dumps([stat.st_ino, stat.st_ctime_ns, data], sort_keys=True).encode()).hexdigest()


def verify_origin(directory: Path, data: Any, digest: Any) -> bool:
    return isinstance(digest, str) and digest == compute_origin_digest(directory, data)


def _check_available(path: PathLike, names: Iterable[str], overwrite: bool) -> None:
    directory = Path(path)
    if not overwrite and not all(map(_is_internal_file, directory.iterdir())):
        can_resume = is_saved_file(directory / layout.CHECKPOINT) or layout.is_study(directory)
        hint = f"{format_resume_hint(path)}, " if can_resume else ""
        raise BluesaneError(f"{path} is not empty; {hint}choose another directory, or ask to overwrite (--overwrite)")
    for name in sorted(set(names) - _list_result_files(directory)):
        if os.path.lexists(existing := resolve_pending(directory / name)):
            raise BluesaneError(
                f"{existing} is in the way, and is no part of earlier results; move it, or choose another directory"
            )


def _is_internal_file(entry: Path) -> bool:
    match = _TEMPORARY_NAME.fullmatch(entry.name)
    is_temporary = match is not None and match[1] in layout.RUN_FILES + layout.STUDY_FILES
    return is_temporary or entry.name in (LOCK, DIGEST_INDEX, STAGING) or is_log(entry)


def _list_result_files(directory: Path) -> set[str]:
    """Return the file names that belong to the results in `directory`, whether or not the files were edited."""
    names = {name for name in _read_digests(directory, "files") if is_saved_file(directory / name)}
    if layout.contains_run(directory):
        names.update(layout.RUN_FILES)
    if layout.has_header(directory / layout.MANIFEST):
        names.update(layout.STUDY_FILES)
    report = directory / layout.REPORT
    if is_saved_file(report) and layout.REPORT_MARK.encode() in read_latest(report):
        names.update(layout.REPORT_FILES)
    return names


def find_unused_path(path: Path, tag: str) -> Path:
    """Return runs.TAG.csv for runs.csv, or runs.TAG-2.csv if that exists, and so on."""
    tags = itertools.chain([tag], (f"{tag}-{number}" for number in itertools.count(2)))
    return next(itertools.filterfalse(os.path.lexists, (path.with_stem(f"{path.stem}.{suffix}") for suffix in tags)))


def back_up_file(path: Path) -> None:
    backup = find_unused_path(path, "kept")
    if path.is_symlink():
        path.rename(backup)
    elif not try_unless_locked(lambda: path.rename(backup), path):
        shutil.copyfile(path, backup)
    log_warning(f"{path} may hold your own work, so it is now {backup.name}")


def warn_stale_file(path: Path) -> None:
    """Warn that `path`, which can be regenerated from its directory's results, is locked."""
    log_warning(f"cannot update {path}, since {LOCKED_REASON}; close it and {format_resume_hint(path.parent)}")


@contextlib.contextmanager
def track_generated_files(directory: Path, names: Iterable[str]) -> Iterator[None]:
    """Back up the user's files and links with these `names`, and record the digest of each that the block writes."""
    if has_committed_files(directory):
        with contextlib.suppress(BluesaneError), lock_directory(directory):  # otherwise the lock's owner does this
            _finish_replacement(directory)
    paths = {directory.resolve() / name for name in names}
    unedited = _list_unedited_generated_files(directory)
    for path in (directory / path.name for path in sorted(paths)):
        if path.is_symlink() or (path.name not in unedited and path.exists() and not path.is_dir()):
            back_up_file(path)

    def record_digest(path: Path, data: bytes) -> None:
        if path not in paths:
            return
        # A kill may come before or after the file is replaced, so both of its contents must be recognized.
        files, previous = _read_digests(directory, "files"), _read_digests(directory, "previous")
        files[path.name] = hashlib.sha256(data).hexdigest()
        previous.pop(path.name, None)
        if path.name in unedited and (digest := _hash_file(path)):
            previous[path.name] = digest
        with contextlib.suppress(OSError):  # at worst, a figure is later treated as the user's
            write_document(directory / DIGEST_INDEX, "ledger", {"files": files, "previous": previous})

    with write_observer.set(record_digest):
        yield


def _read_digests(directory: Path, key: str) -> dict[str, str]:
    try:
        digests = dict(read_document(directory / DIGEST_INDEX, "ledger")[key])
    except OSError, BluesaneError, KeyError, TypeError, ValueError:
        return {}
    return {
        name: digest
        for name, digest in digests.items()
        if isinstance(name, str) and isinstance(digest, str) and is_entry_name(name) and not name.startswith(".")
    }


def _list_unedited_generated_files(directory: Path) -> set[str]:
    previous = _read_digests(directory, "previous")
    digests = {name: (digest, previous.get(name, digest)) for name, digest in _read_digests(directory, "files").items()}
    return {name for name in digests if _hash_file(directory / name) in digests[name]}


def _hash_file(path: Path) -> str | None:
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
