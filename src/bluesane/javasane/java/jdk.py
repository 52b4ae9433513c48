"""The user's JDK: finding it, compiling into a cache, and starting the process's single JVM."""

import atexit
import faulthandler
import functools
import gc
import hashlib
import importlib
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bluesane.errors import BluesaneError, import_extra
from bluesane.javasane.java.sources import COMMENT_OR_LITERAL, ENGINE_CLASSES, Source, Sources
from bluesane.parallel.worker_process import is_worker_process

MAX_ERRORS = 5
_JAVAC_OPTIONS = ("-encoding", "UTF-8", "-g", "-nowarn", "-proc:none", "-Xmaxerrs", str(MAX_ERRORS))
_FAST_START_OPTIONS = ("-XX:TieredStopAtLevel=1", "-XX:+IgnoreUnrecognizedVMOptions", "-XX:-UsePerfData")
# Calls to System.exit are replaced, since they would end this process before it saves.
_EXIT_CALL = r"(?<![\w.])(?:java\.lang\.)?(?:System|Runtime\.getRuntime\(\))\.exit\b"
_EXIT = re.compile(f"{COMMENT_OR_LITERAL.pattern}|({_EXIT_CALL})")
_BRIDGE_EXIT = "bluesane.Bridge.exit"
_JVM_OPTIONS = ("-Xrs", "-XX:-UsePerfData")  # the first leaves Ctrl-C and SIGTERM to Python
_JVM_LIBRARIES = ("lib/server/libjvm.so", "lib/server/libjvm.dylib", "bin/server/jvm.dll")
_start_lock = threading.Lock()


class JavaError(BluesaneError):
    """The user's sources cannot be compiled or run."""


class MissingJdkError(JavaError):
    """No JDK is installed."""


def find_javac() -> Path:
    """Return the javac under $JAVA_HOME, or else the one on the PATH."""
    home = os.environ.get("JAVA_HOME")
    javac = (home and shutil.which("javac", path=os.path.join(home, "bin"))) or shutil.which("javac")
    if not javac:
        raise MissingJdkError(
            "a Java domain needs a JDK, but there is no javac on the PATH or under JAVA_HOME; "
            "install one, as by `apt install default-jdk-headless`"
        )
    return Path(javac).resolve()


def _find_reported_home() -> Path:
    """Return the java.home that javac reports. The javac on the PATH may be only a launcher, as on Windows."""
    _, output_text = _run_command([str(find_javac()), "-J-XshowSettings:properties", "-version"])
    return Path(output_text.partition("java.home = ")[2].partition("\n")[0])


def _run_command(
    command: Sequence[str], directory: Path | None = None, environment: Mapping[str, str] | None = None
) -> tuple[int, str]:
    """Return the exit status and output. A pipe would stay open while any child process that inherited it runs."""
    import subprocess

    with tempfile.TemporaryFile("w+", errors="replace") as output:
        status = subprocess.call(
            command, cwd=directory, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        output.seek(0)
        return status, output.read()


def compile_bridge() -> Path:
    paths = sorted(Path(__file__).parent.glob("*.java"))
    return _compile_cached([Source(path, path.name, path.read_text("utf-8")) for path in paths], [], "")


def compile_domain(sources: Sources) -> list[str]:
    """Compile the `sources`, and return the classpath on which they run."""
    files = [
        replace(source, text=_EXIT.sub(lambda match: _BRIDGE_EXIT if match[1] else match[0], source.text))
        for source in sources.files
    ]
    classes = _compile_cached(files, [compile_bridge(), *sources.classpath], repr(sources.libraries))
    return list(map(str, [classes, *sources.classpath]))


def run_inspector(query: str, sources: Sources, arguments: Sequence[str], input_data: bytes = b"") -> list[str]:
    """Run Inspector.java on the `sources` in a new process, and return its lines of results."""
    classpath = os.pathsep.join(compile_domain(sources))
    java = shutil.which("java", path=find_javac().parent) or str(_find_reported_home() / "bin" / "java")
    command = [java, *_FAST_START_OPTIONS, "-cp", str(compile_bridge()), "bluesane.Inspector"]
    with tempfile.TemporaryDirectory(prefix="bluesane-") as directory:
        input_file = Path(directory, "input")
        input_file.write_bytes(input_data)
        results_file = Path(directory, "results")
        results_file.touch()
        environment = os.environ | {"BLUESANE_INPUT": str(input_file), "BLUESANE_RESULTS": str(results_file)}
        status, output_text = _run_command([*command, query, classpath, sources.prefix, *arguments], None, environment)
        lines = results_file.read_text("utf-8").splitlines()
    if lines[-1:] != ["done"]:
        raise JavaError("\n".join(lines) or f"java exited with the status {status}\n{output_text[-2000:]}".strip())
    return lines[:-1]


def _compile_cached(files: Sequence[Source], classpath: Sequence[Path], libraries: str) -> Path:
    """Return the directory of the compiled classes. Its name is a digest of the inputs; it is created atomically."""
    javac = find_javac()
    inputs = str(javac), javac.stat().st_mtime_ns, libraries, [(source.name, source.text) for source in files]
    name = hashlib.sha256(ascii(inputs).encode()).hexdigest()[:32]
    if (classes := _get_cache_directory() / name).is_dir():
        return classes
    classes = _ensure_writable(classes.parent) / name
    if not classes.is_dir():
        with tempfile.TemporaryDirectory(dir=classes.parent, prefix="build-") as build_directory:
            _run_javac(javac, files, classpath, Path(build_directory))
            try:
                Path(build_directory, "classes").rename(classes)
            except OSError:
                if not classes.is_dir():  # otherwise another process created it first
                    raise
    return classes


def _get_cache_directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.cache")
    return Path(home, "bluesane", "java").absolute()


@functools.cache
def _ensure_writable(cache: Path) -> Path:
    """Return `cache`, or a temporary directory if it is not writable, as on some clusters."""
    try:
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError:
        cache = Path(tempfile.mkdtemp(prefix="bluesane-"))
        atexit.register(shutil.rmtree, cache, ignore_errors=True)
    return cache


def _run_javac(javac: Path, files: Sequence[Source], classpath: Sequence[Path], build_directory: Path) -> None:
    """Compile copies of the sources, so that javac writes nothing in the user's directories."""
    copies = {os.path.join(f"source{index}", source.name): source for index, source in enumerate(files)}
    for name, source in copies.items():
        (build_directory / name).parent.mkdir()
        (build_directory / name).write_text(source.text, encoding="utf-8")
    (build_directory / "classes").mkdir()
    search_path = os.pathsep.join(map(str, ["classes", *classpath]))
    path_options = ["-d", "classes", "-sourcepath", "classes", "-cp", search_path]
    command = [str(javac), *(f"-J{option}" for option in _FAST_START_OPTIONS), *_JAVAC_OPTIONS, *path_options, *copies]
    status, output_text = _run_command(command, build_directory)
    if status:
        output_text = output_text.replace(_BRIDGE_EXIT, "System.exit").strip()
        for name, source in copies.items():
            output_text = output_text.replace(name, str(source.path))
        if re.search(rf"symbol: +(class|variable) ({'|'.join(ENGINE_CLASSES)})\b", output_text):
            output_text += "\nJavaSANE's own sources must be beside the domain, or its classes on the classpath"
            if not files[0].package:
                output_text += "; and the domain must start with their package, as in `package sane;`"
        raise JavaError(f"javac cannot compile {files[0].path.name}:\n{output_text}")


def import_jpype() -> Any:
    return import_extra("jpype", "java", "JPype1")


def load_bridge_class(name: str) -> Any:
    """Return the class Bridge or Batch, and start the JVM if it is not running."""
    with _start_lock:
        return _load_bridge_classes()[name]


@functools.cache
def _load_bridge_classes() -> dict[str, Any]:
    jpype = import_jpype()
    classes = compile_bridge()
    starts_jvm = not jpype.isJVMStarted()
    if starts_jvm:
        # Use the JVM of the compiler's JDK, since an older JVM could not load its classes.
        home = find_javac().parents[1]
        library = _find_jvm_library(home) or _find_jvm_library(_find_reported_home())
        faulthandler.disable()  # the JVM handles its own faults, which Windows would print as fatal
        try:
            jpype.startJVM(*_choose_jvm_options(), jvmpath=library, classpath=[], interrupt=False)
        except (OSError, RuntimeError, ValueError) as error:
            raise BluesaneError(f"cannot start the JVM of {home}: {error}") from None
        # This callback forces a full Java collection when the process grows, after which the JVM shrinks its heap.
        gc.callbacks[:] = [item for item in gc.callbacks if getattr(item, "__module__", None) != "_jpype"]
    url = jpype.JClass("java.io.File")(str(classes)).toURI().toURL()
    loader = jpype.JClass("java.net.URLClassLoader")([url])
    loaded = {name: jpype.JClass(f"bluesane.{name}", loader=loader) for name in ("Bridge", "Batch")}
    if starts_jvm:
        atexit.register(_configure_shutdown, jpype, loaded["Bridge"])
    return loaded


def _choose_jvm_options() -> tuple[str, ...]:
    """Give a worker the serial collector, since the default's threads compete with the other workers for cores."""
    user_options = " ".join(os.environ.get(name, "") for name in ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"))
    may_have_collector = re.search(r"Use\w+GC\b|VMOptionsFile=|Flags=", user_options)  # a JVM does not start with two
    return (*_JVM_OPTIONS, "-XX:+UseSerialGC") if is_worker_process() and not may_have_collector else _JVM_OPTIONS


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable Python's collector, which JPype would run in full after each of Java's collections."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _find_jvm_library(home: Path) -> str | None:
    return next((str(home / name) for name in _JVM_LIBRARIES if (home / name).exists()), None)


def _configure_shutdown(jpype: Any, bridge: Any) -> None:
    """Destroying the JVM runs the domain's shutdown hooks, but would block forever on its non-daemon threads."""
    if jpype.isJVMStarted():
        config: Any = importlib.import_module("jpype.config")
        config.destroy_jvm = not bridge.hasLingeringThreads()
