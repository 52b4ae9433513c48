"""Detecting changes since a run was saved: to its source code, or to the numerical environment."""

import ast
import hashlib
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bluesane._util.provenance import get_provenance
from bluesane.errors import BluesaneError
from bluesane.registry.user_modules import DEFAULT_ATTRIBUTE, split_name
from bluesane.storage.trust import find_registration

Source = dict[str, Any]

_ENTRY_KEY = ""  # the key of the named file itself, which may be renamed
_INSTALL_DIRECTORIES = ("site-packages", "dist-packages")
CHANGE_REMEDY = "and scores from two tasks cannot be mixed; restore the task, or start anew"


def is_installed_path(path: str) -> bool:
    return not set(Path(path).parts).isdisjoint(_INSTALL_DIRECTORIES)


def describe_entry_source(identifier: object) -> Source | None:
    """Return the source of a Gymnasium id's entry point, unless that is in a library or in the main script."""
    if (spec := find_registration(identifier)) is None:
        return None
    entry_point = spec.entry_point
    module = entry_point.partition(":")[0] if isinstance(entry_point, str) else getattr(entry_point, "__module__", "")
    path = getattr(sys.modules.get(module), "__file__", None)
    if not path or is_installed_path(path) or module.partition(".")[0] in ("__main__", "bluesane", "gymnasium"):
        return None
    return describe_source(f"{module}:", is_task=False)


def describe_source(name: str, *, is_task: bool = True) -> Source | None:
    """Return the attribute that `name` selects, and the digests of its file and of that file's local imports."""
    location, attribute = split_name(name[len("gym:") :] if name.lower().startswith("gym:") else name)
    if location.lower().endswith(".py"):
        entry = Path(location).expanduser().resolve()
        root = entry.parent
    else:
        entry = Path(getattr(sys.modules.get(location), "__file__", None) or "").absolute()
        root = entry.parents[min(location.count(".") + (entry.stem == "__init__"), len(entry.parents) - 1)]
    if entry.suffix.lower() != ".py" or not entry.is_file():
        return None
    # The siblings of an installed package are other projects.
    package = location.partition(".")[0] if root.name in _INSTALL_DIRECTORIES else None
    files = {}
    pending = [entry]
    while pending:
        path = pending.pop()
        key = _ENTRY_KEY if path == entry else Path(os.path.relpath(path, root)).as_posix()
        if key not in files:
            files[key], tree = _hash_source(path)
            pending += _iter_imported_files(tree, path, root, package)
            if is_task and path == entry and not attribute and DEFAULT_ATTRIBUTE in _list_defined_names(tree):
                attribute = DEFAULT_ATTRIBUTE
    return {"attribute": attribute, "files": dict(sorted(files.items()))}


def describe_source_change(saved: Source, current: Source, name: str, role: str = "task") -> str | None:
    """Describe how the `current` source of `name` differs from the `saved` one, or return None."""
    saved_attribute, current_attribute = saved["attribute"], current["attribute"]
    if saved_attribute and current_attribute and saved_attribute != current_attribute:
        return f"its {role} was `{saved_attribute}`, not `{current_attribute}`"
    for key, digests in saved["files"].items():
        if key in current["files"] and set(digests).isdisjoint(current["files"][key]):
            return f"{key or split_name(name)[0]} is not the code that it was saved with"
    return None


def check_same_source(saved: Source, current: Source, name: str, role: str) -> None:
    if change := describe_source_change(saved, current, name, role):
        noun = "algorithm" if role == "algorithm" else "task"
        raise BluesaneError(f"{change}, and scores from two {noun}s cannot be mixed; restore the {noun}, or start anew")


def _hash_source(path: Path) -> tuple[list[str], ast.Module]:
    """Return two digests and the syntax tree. The text digest ignores Python's version; the syntax digest, comments."""
    data = path.read_bytes()
    try:
        text = importlib.util.decode_source(data)
        tree = ast.parse(text)
        encodings = [text.encode(), ast.dump(tree).encode()]
    except SyntaxError, ValueError, RecursionError:  # a module that is named but never imported
        encodings, tree = [data], ast.Module([], [])
    return [hashlib.sha256(form).hexdigest()[:32] for form in encodings], tree


def _list_defined_names(tree: ast.Module) -> set[str]:
    names = set()
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.add(statement.name)
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.alias):
                names.add(node.asname or node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
    return names


def _iter_imported_files(tree: ast.Module, path: Path, root: Path, package: str | None) -> Iterator[Path]:
    """Yield the files that `tree` imports, including those that are imported lazily or are already loaded."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            names, level = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names], node.level
        else:
            continue
        for segments in (name.split(".") for name in names):
            if level or (segments[0] != "bluesane" and package in (None, segments[0])):
                directory = path.parents[min(level, len(path.parents)) - 1] if level else root
                for segment in segments:
                    yield from filter(Path.is_file, [directory / f"{segment}.py", directory / segment / "__init__.py"])
                    directory /= segment


def has_same_arithmetic(saved: Mapping[str, str]) -> bool:
    """Return whether the `saved` environment computes the same scores as the current one, to the bit."""
    return all(saved.get(name) == value for name, value in get_provenance().items() if name != "version")


def warn_if_environment_changed(saved: Mapping[str, str]) -> None:
    current = get_provenance()
    changes = [f"{name} {saved.get(name)}, now {value}" for name, value in current.items() if saved.get(name) != value]
    if changes:
        warnings.warn(f"this was saved with {'; '.join(changes)}: it may not be reproduced exactly", stacklevel=3)
