"""The Java sources and libraries that a domain uses, as they were when it was loaded."""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from bluesane._util.atomic_io import PathLike
from bluesane.errors import BluesaneError
from bluesane.javasane.config import COMMENT_OR_STRING

ENGINE_CLASSES = ("Config", "Network", "Neuron", "Sane_NN")
COMMENT_OR_LITERAL = re.compile(rf'"""(?s:\\.|[^\\])*?"""|{COMMENT_OR_STRING.pattern}')  # with text blocks
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_NAME = re.compile(r"[^\W\d][\w$]*(?:\s*\.\s*[^\W\d][\w$]*)*")
_TYPE = re.compile(r"\b(?:class|interface|enum|record)\s+([\w$]+)")
_CLASS_STRING = re.compile(r'"\w+(\.\w+)+"')
_PACKAGE = re.compile(r"\bpackage\s+([\w.]+)\s*;")


@dataclass(frozen=True)
class Source:
    path: Path
    name: str  # the file name that javac requires, which for a domain is Domain.java
    text: str
    undecodable_line: int | None = None  # the first line that is not UTF-8, apart from comments

    @functools.cached_property
    def code(self) -> str:
        """The text without comments, and without strings that cannot name a class."""
        return COMMENT_OR_STRING.sub(lambda match: match[0] if _CLASS_STRING.fullmatch(match[0]) else " ", self.text)

    @property
    def package(self) -> str:
        match = _PACKAGE.search(self.code)
        return match[1] if match else ""

    @property
    def digest(self) -> str:
        """A digest of the tokens, which ignores comments and whitespace."""
        tokens = re.findall(rf"{COMMENT_OR_STRING.pattern}|\w+|\S", self.text)
        return _compute_digest([token.encode() for token in tokens if not token.startswith(("//", "/*"))])


class Sources(NamedTuple):
    """`files` starts with the domain, and `libraries` digests the classes that are already built.

    `digests` covers both, by path relative to the domain's directory. The domain may be renamed, so its key is empty.
    """

    files: tuple[Source, ...]
    classpath: tuple[Path, ...]
    libraries: tuple[str, ...]
    digests: dict[str, str]

    @property
    def prefix(self) -> str:
        """The prefix of qualified class names in the domain's package."""
        return self.files[0].package and f"{self.files[0].package}."

    def apply_constants(self, constants: Mapping[str, Any]) -> Sources:
        """Return a copy with Config.java patched for the `constants` that cannot be assigned after class loading."""
        files = (_patch_config(file, constants) if file.name == "Config.java" else file for file in self.files)
        return self._replace(files=tuple(files))


def collect_sources(
    domain: PathLike, config: PathLike | None, classpath: str | None, class_name: str = "Domain"
) -> Sources:
    """Collect the file `domain`, which declares `class_name`, and every source that it references, transitively."""
    path = Path(domain).expanduser().resolve()
    if not path.is_file():
        raise BluesaneError(f"there is no file {domain}")
    files = [_read_source(path, f"{class_name}.java")]
    if config is not None and Path(config).resolve() != path:
        files.append(_read_source(Path(config).resolve(), "Config.java"))
    entries = _parse_classpath(classpath)
    trees = [path.parent, path.parent.parent]
    roots = list(dict.fromkeys([*trees, *filter(Path.is_dir, entries)]))
    directories: dict[Path, str | None] = {file.path.parent: None for file in files}  # the expected package of each
    read_directory = functools.cache(_read_directory)
    referenced = set(ENGINE_CLASSES)
    declared: set[str] = set()
    scanned = 0
    while scanned < len(files):
        for code in (source.code for source in files[scanned:]):
            declared |= set(_TYPE.findall(code))
            for name in sorted(set(_NAME.findall(code))):
                parts = [part.strip() for part in name.split(".")]
                referenced |= set(parts)
                for directory, package in _iter_packages(roots, parts):
                    directories.setdefault(directory, package)
        scanned = len(files)
        known = {file.path for file in files}
        candidates = [
            source
            for directory, package in directories.items()
            for source in read_directory(directory)
            if source.path not in known and package in (None, source.package)
            if not _is_built(source.path, path.parent)
        ]
        named = _select_by_file_name(candidates, referenced, files)
        files += named or _select_by_declaration(candidates, referenced - declared, declared)
    for source in files:
        if source.undecodable_line is not None:
            raise BluesaneError(
                f"{source.path}:{source.undecodable_line} is not valid UTF-8, so its characters cannot be decoded; "
                "save the file as UTF-8, or write them as \\uXXXX"
            )
    built = [file for directory in directories for file in sorted(directory.glob("*.class")) if not _has_source(file)]
    libraries = {entry: _compute_digest(_read_class_files(entry)) for entry in (*entries, *built)}
    digests = {
        "" if file == path else Path(os.path.relpath(file, path.parent)).as_posix(): digest
        for file, digest in ({file.path: file.digest for file in files} | libraries).items()
    }
    return Sources(tuple(files), (*entries, *trees), tuple(libraries.values()), digests)


def _parse_classpath(classpath: str | None) -> list[Path]:
    """Parse a classpath as `java` does: * is a directory's jars. The entries of an explicit classpath must exist."""
    entries = []
    for text in filter(None, (os.environ.get("CLASSPATH", "") if classpath is None else classpath).split(os.pathsep)):
        entry = Path(text).expanduser()
        path = (entry.parent if entry.name == "*" else entry).resolve()
        if path.exists():
            entries += sorted(path.glob("*.[jJ][aA][rR]")) if entry.name == "*" else [path]
        elif classpath is not None:
            raise BluesaneError(f"the classpath names {text}, which does not exist")
    return entries


def _read_source(path: Path, name: str | None = None) -> Source:
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if not _UNDECODED_BYTE.search(text):
        return Source(path, name or path.name, text)
    code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n") if match[0][0] == "/" else match[0], text)
    undecoded = _UNDECODED_BYTE.search(code)
    line = code.count("\n", 0, undecoded.start()) + 1 if undecoded else None
    return Source(path, name or path.name, text.encode(errors="surrogateescape").decode(errors="replace"), line)


def _read_directory(directory: Path) -> list[Source]:
    return [_read_source(path) for path in sorted(directory.glob("*.java")) if path.is_file()]


def _iter_packages(roots: list[Path], parts: list[str]) -> Iterator[tuple[Path, str]]:
    """Yield each directory that matches a prefix of a dotted name, with its package name."""
    for directory in roots:
        for depth, part in enumerate(parts, 1):
            if not os.path.isdir(directory := directory / part):
                break
            yield directory, ".".join(parts[:depth])


def _is_built(source: Path, domain_directory: Path) -> bool:
    """A compiled class on the classpath is used as it is. In the domain's own tree, a .class file may be stale."""
    return not source.is_relative_to(domain_directory.parent) and source.with_suffix(".class").exists()


def _has_source(built: Path) -> bool:
    return built.with_name(f"{built.stem.partition('$')[0]}.java").exists()


def _select_by_file_name(candidates: list[Source], referenced: set[str], files: list[Source]) -> list[Source]:
    """Return the candidates whose file names are `referenced`. Of two files for one class, the first is selected."""
    selected = {(source.package, source.name): source for source in files}
    for source in candidates:
        if source.path.stem in referenced:
            selected.setdefault((source.package, source.name), source)
    return list(selected.values())[len(files) :]


def _select_by_declaration(candidates: list[Source], missing: set[str], declared: set[str]) -> list[Source]:
    """Return the first candidate that declares a `missing` top-level class, whatever its file name."""
    for source in candidates:
        code = source.code
        top_level = set()
        for match in _TYPE.finditer(code):
            if code.count("{", 0, match.start()) == code.count("}", 0, match.start()):
                top_level.add(match[1])
        if top_level & missing and not top_level & declared:
            return [source]
    return []


def _patch_config(config: Source, constants: Mapping[str, Any]) -> Source:
    """Rewrite each constant that is final, or that others derive from, as `NAME = true ? VALUE : ORIGINAL`."""
    code = config.code
    text = config.text
    for name, value in constants.items():
        is_referenced = len(re.findall(rf"\b{name}\b", code)) > 1
        if is_referenced or re.search(rf"\b(final|interface\s+Config\s*\{{[^}}]*)\b[^;{{}}]*\b{name}\b", code):
            declaration = re.search(rf"\b(float|long)\s+(?:[^;{{}}]*,\s*)?{name}\s*[=,;]", code)
            literal = format_java_literal(value) + (declaration[1][0].upper() if declaration else "")
            for match in re.finditer(rf"{COMMENT_OR_STRING.pattern}|(\b{name}\s*=(?!=))", text):
                if match[1]:
                    text = f"{text[: match.end()]} true ? {literal} :{text[match.end() :]}"
                    break
    return replace(config, text=text)


def format_java_literal(value: Any) -> str:
    is_integer = isinstance(value, float) and value.is_integer() and abs(value) < 2**31
    return str(int(value) if is_integer else value).lower()


def _read_class_files(path: Path) -> Iterator[bytes]:
    if path.is_file():
        yield path.read_bytes()
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = sorted(filter(str.isidentifier, subdirectories))  # only an identifier can name a package
        yield from (Path(directory, name).read_bytes() for name in sorted(names) if name.endswith(".class"))


def _compute_digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part + b"\0")
    return digest.hexdigest()[:32]
