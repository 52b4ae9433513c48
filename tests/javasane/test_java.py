"""A user's Domain.java, run on a minimal substitute for JavaSANE's classes."""

import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from recordings import (
    COUNT_SETTINGS,
    FEEDBACK_SETTINGS,
    RECORDED,
    SMALL_SETTINGS,
    XOR,
    compute_digest,
    compute_file_digests,
    make_arguments,
)

from bluesane.javasane.java.jdk import find_javac
from bluesane.javasane.java.sources import collect_sources

DOMAIN_OPTION = "--domain sane/Domain.java"


def replace_in_file(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def make_snapshot_step(name):
    return f"import shutil; shutil.copytree('.', 'kept/{name}', ignore=lambda *_: ['kept']); os.remove('look')"


def test_java_domain_reproduces_recordings_without_changing_sources(run_steps):
    tree = sorted(Path().glob("[st]*/**/*"))
    xor, count, feedback, parallel = run_steps(
        make_arguments("pop 30 12345 --config sane/Config.java", "LOGGED=true"),
        make_snapshot_step("xor"),
        make_arguments(f"pop 40 -7 {DOMAIN_OPTION}", f"{COUNT_SETTINGS} GAME=1 logged=true"),
        make_snapshot_step("count"),
        make_arguments(f"pop 30 4242 {DOMAIN_OPTION}", f"{FEEDBACK_SETTINGS} GAME=2"),
        make_snapshot_step("feedback"),
        make_arguments(f"pop 30 4242 {DOMAIN_OPTION} --jobs 2", f"{FEEDBACK_SETTINGS} GAME=2"),
    )
    for name, (status, printed, errors) in {"xor": xor, "count": count, "feedback": feedback}.items():
        assert (status, errors) == (0, "")
        Path("kept", name, "fitness.txt").write_text(printed, newline="")
        assert {file: compute_digest(Path("kept", name, file).read_bytes()) for file in RECORDED[name]} == RECORDED[
            name
        ]
    assert (parallel[0], "one job evaluates" in parallel[2]) == (0, True)
    assert compute_file_digests(RECORDED["feedback"]) == RECORDED["feedback"]
    assert sorted(Path().glob("[st]*/**/*")) == tree


@pytest.mark.slow
@pytest.mark.parametrize(("option", "expected"), [("-Xmx1g", "Serial"), ("-XX:+UseParallelGC", "Parallel")])
def test_workers_use_serial_collector_unless_user_chooses_another(run_steps, option, expected):
    (outcome,) = run_steps(
        f"os.environ['JAVA_TOOL_OPTIONS'] = '{option} -Xlog:gc:file=gc-%p.log'",
        make_arguments(f"pop 1 1 {DOMAIN_OPTION} --jobs 2", SMALL_SETTINGS + " NUM_INPUTS=3"),
    )
    assert outcome[0] == 0
    assert sum(f"Using {expected}" in path.read_text() for path in Path().glob("gc-*.log")) >= 2


@pytest.mark.slow
def test_java_domain_matches_python_with_jobs_blueprint_and_search(run_steps):
    Path("xor.py").write_text(XOR + "evaluate_net = score")
    settings = f"{SMALL_SETTINGS} NUM_INPUTS=3"
    steps = []
    for index, domain in enumerate(["--domain xor.py", DOMAIN_OPTION, f"{DOMAIN_OPTION} --jobs 2"]):
        steps += [
            make_arguments(f"pop{index} 25 3 --blueprint {domain}", f"{settings} MUT_RATE=60"),
            make_arguments(f"x --blueprint {domain}", settings),
            make_arguments(f"--evaluate 024best.bin {domain}", settings),
        ]
    outcomes = run_steps(*steps)
    assert outcomes[:3] == outcomes[3:6] == outcomes[6:]
    assert [outcome[::2] for outcome in outcomes] == [(0, "")] * 9
    assert Path("pop0").read_bytes() == Path("pop1").read_bytes() == Path("pop2").read_bytes()
    assert len({path.stat().st_size for path in Path().glob("*best.bin")}) > 1


def test_java_domain_handles_static_state_exceptions_and_exit(run_steps):
    for name in ("thrown", "mistyped", "exited"):
        Path(name).write_bytes(b"original")
    counted, thrown, mistyped, exited, _ = run_steps(
        make_arguments(f"pop 3 1 {DOMAIN_OPTION}", f"{SMALL_SETTINGS} GAME=3 LOGGED=true"),
        make_arguments(f"thrown 9 1 {DOMAIN_OPTION}", f"{SMALL_SETTINGS} GAME=4"),
        make_arguments(f"mistyped 9 1 {DOMAIN_OPTION}", f"{SMALL_SETTINGS} MUT_RATE=2.5"),
        make_arguments(f"exited 9 1 {DOMAIN_OPTION}", f"{SMALL_SETTINGS} GAME=5"),
        make_arguments(f"expected 2 1 {DOMAIN_OPTION}", SMALL_SETTINGS),
    )
    assert counted[1].split() == [f"{calls}.0" for calls in range(1, 31)]
    assert (thrown[0], mistyped[0], exited[0]) == (1, 1, 7)
    assert "threw java.lang.ArrayIndexOutOfBoundsException" in thrown[2]
    assert [line.split("(")[0] for line in thrown[2].splitlines()[1:]] == [
        "  at sane.Domain.play",
        "  at sane.Domain.Evaluate_net",
    ]
    assert "MUT_RATE is of the type int" in mistyped[2]
    assert Path("thrown").read_bytes() == Path("mistyped").read_bytes() == b"original"
    assert Path("exited").read_bytes() == Path("expected").read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("signal_name", ["SIGINT", pytest.param("SIGTERM", marks=pytest.mark.slow)])
def test_signal_interrupts_java_and_saves_population(run_steps, run_javasane, signal_name):
    assert run_javasane("expected 2 1", f"{SMALL_SETTINGS} NUM_INPUTS=3", XOR + "evaluate_net = score")[0] == 0
    arguments = [
        sys.executable,
        "-m",
        "bluesane",
        *make_arguments(f"pop 9 1 {DOMAIN_OPTION}", f"{SMALL_SETTINGS} GAME=6"),
    ]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "hanging\n"
            process.send_signal(getattr(signal, signal_name))
            assert (process.wait(30), process.stderr.read()) == (130, "bluesane: interrupted\n")
        finally:
            process.kill()
    assert Path("pop").read_bytes() == Path("expected").read_bytes()


def test_compile_error_shows_javac_output(run_steps):
    Path("pop").write_bytes(b"original")
    replace_in_file("tools/Bits.java", "number >>", "nomber >>")
    ((status, _, errors),) = run_steps(make_arguments(f"pop 1 1 {DOMAIN_OPTION}"))
    assert (status, Path("pop").read_bytes()) == (1, b"original")
    assert f"{Path('tools/Bits.java').resolve()}:6: error: cannot find symbol" in errors


@pytest.mark.slow
def test_set_changes_final_and_derived_constants(run_steps):
    replace_in_file(
        "sane/Config.java",
        "public static int GAME",
        "static final float STAKE = 1; // STAKE = 2\n"
        "static float[] BETS = new float[Math.max(NUM_INPUTS, 1)];\npublic static int GAME",
    )
    replace_in_file("sane/Domain.java", "return calls;", "return Config.STAKE + Config.BETS.length;")
    ((status, printed, _),) = run_steps(
        make_arguments(f"pop 1 1 {DOMAIN_OPTION}", f"{SMALL_SETTINGS} GAME=3 LOGGED=true STAKE=0.5 NUM_INPUTS=9")
    )
    assert (status, set(printed.split())) == (0, {"9.5"})


@pytest.mark.slow
def test_compiled_classes_load_from_classpath(run_steps):
    Path("sane/Live.java").unlink()  # a second class Domain
    subprocess.run(["javac", "-d", "built", *map(str, Path().glob("*/*.java"))], check=True, timeout=120)
    Path("lib").mkdir()
    with zipfile.ZipFile("lib/all.jar", "w") as jar:
        for path in Path("built").rglob("*.class"):
            jar.write(path, path.relative_to("built"))
    Path("far/away").mkdir(parents=True)
    shutil.copy("sane/Domain.java", "far/away/Mine.java")
    domain_arguments = "pop 2 1 --domain far/away/Mine.java"
    without_classpath, unset, matching, _ = run_steps(
        make_arguments(domain_arguments, SMALL_SETTINGS),
        make_arguments("unset 2 1 --domain far/away/Mine.java --classpath lib/*", SMALL_SETTINGS),
        make_arguments(f"{domain_arguments} --classpath lib/*", f"{SMALL_SETTINGS} NUM_INPUTS=3"),
        make_arguments(f"expected 2 1 {DOMAIN_OPTION}", SMALL_SETTINGS),
    )
    assert (without_classpath[0], "must be beside the domain" in without_classpath[2]) == (1, True)
    assert (unset, Path("unset").read_bytes()) == ((0, "", ""), Path("expected").read_bytes())
    assert (matching, Path("pop").read_bytes()) == ((0, "", ""), Path("expected").read_bytes())


@pytest.mark.parametrize(
    ("command_line", "status", "message"),
    [
        (DOMAIN_OPTION, 1, "no javac"),
        (f"{DOMAIN_OPTION} --classpath absent.jar", 2, "absent.jar"),
        ("--domain sane/Absent.java", 2, "no file sane/Absent.java"),
        ("--domain stock --classpath tools", 2, "for a Java domain"),
        (f"{DOMAIN_OPTION} --set GAMES=1", 2, "did you mean 'GAME'"),
    ],
)
def test_error_names_missing_requirement(user_tree, run_javasane, monkeypatch, command_line, status, message):
    pytest.importorskip("jpype")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    actual_status, _, errors = run_javasane(f"pop 1 1 {command_line}")
    assert (actual_status, message in errors, Path("pop").exists()) == (status, True, False)


def test_error_names_jpype_when_not_installed(user_tree, run_javasane, monkeypatch):
    monkeypatch.setitem(sys.modules, "jpype", None)
    assert "pip install JPype1" in run_javasane(f"pop 1 1 {DOMAIN_OPTION}")[2]


def test_collect_sources_selects_only_referenced_files(user_tree):
    shutil.copy("sane/Domain.java", "sane/Other.java")
    Path("sane/Draft.java").write_text("package sane; class Draft { broken")
    Path("sane/Helpers.java").write_bytes(b"\xef\xbb\xbfpackage sane; // caf\xe9\r\nclass Dice { Deck deck; }")
    Path("sane/poker").mkdir()
    Path("count").mkdir()
    Path("count/Network.java").write_text("class Network { of another project")
    Path("sane/poker/Bot.java").write_text("package poker; public class Bot {}")
    Path("sane/Deck.java").write_text('package sane; class Deck { Object bot = load("poker.Bot"); /* Draft */ }')
    replace_in_file("sane/Other.java", "static int calls;", "static int calls; Dice dice;")
    files = collect_sources("sane/Other.java", "sane/Config.java", None).files
    assert (files[0].path.name, files[0].name) == ("Other.java", "Domain.java")
    names = "Bits Bot Config Deck Helpers Network Neuron Other Sane_NN"
    assert sorted(source.path.stem for source in files) == names.split()


@pytest.mark.skipif(sys.platform == "win32", reason="makes a shell script")
@pytest.mark.slow
def test_jdk_is_found_when_javac_is_launcher(run_steps, monkeypatch, tmp_path):
    launcher = tmp_path / "shims" / "javac"
    launcher.parent.mkdir()
    background_job = f'(while [ -e "{launcher}" ]; do "{shutil.which("sleep")}" 1; done) &'  # it outlives javac
    launcher.write_text(f'#!/bin/sh\n{background_job}\nexec "{find_javac()}" "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(launcher.parent))
    disable_jvm_search = "import jpype._core; jpype._core.getDefaultJVMPath = None"
    try:
        assert run_steps(disable_jvm_search, make_arguments(f"pop 1 1 {DOMAIN_OPTION}", SMALL_SETTINGS)) == [
            (0, "", "")
        ]
    finally:
        launcher.unlink()
