"""Every later release must read and resume format version 2. The files in data/format-2 are never rewritten."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bluesane as bs
from bluesane import javasane

DATA = Path(__file__).parents[1] / "data" / "format-2"
EXPECTED = json.loads((DATA / "expected.json").read_bytes())
JAVA_RUN = "java-domain"  # resumed in a subprocess, since a JVM cannot be unloaded
RUNS = [name for name in EXPECTED["runs"] if name != JAVA_RUN]
REQUIRED_PACKAGES = {"gym-dict": "gymnasium", "gym-options": "gymnasium", "compiled-task": "numba"}
DOMAINS = {"pole-domain": "esp-java", "stock-domain": "stock", "function-domain": "sane/xor_domain.py"}
JAVASANE_OPTIONS = ["--config", "sane/Config.java", "--domain", "sane/xor_domain.py"]
EXTRA_GENERATIONS = 3
FIRST_COLUMNS = ("generation", "evaluations", "steps", "best", "mean", "hidden")
IGNORED_KEYS = re.compile(
    r"^\.sample\b|\.task\.(spaces|entry_source|settings\.(parameters|action_masks))\b"
    r"|^\[]\.arms\[]\.(fingerprint|task_id)\b"
    r"|\.(verdict|standing)\.low_power$"
    r"|\.settings\.(random_starts|goal_fraction|standardise)\b"
    r"|\.standardiser\.(always_centers|min_deviation|max_deviation)\b"
    r"|\.environment\.scipy$"
    r"|\.(waiting|reserve)\."  # these candidates come and go with a run's races
)
OBSERVATIONS = {
    "gym-dict": [{"position": [0.4], "target": -1}, {"position": [-0.7], "target": 1}],
    "spaces": [
        {
            "box": [0.5, index - 1],
            "discrete": index + 1,
            "binary": [index % 2, 1],
            "multi": [1, index],
            "pair": (index % 2, [0.25]),
            "text": text,
            "choice": choice,
        }
        for index, (text, choice) in enumerate([("a", (0, 1)), ("ba", (1, [0.5])), ("b", (0, 0))])
    ],
}

pytestmark = [pytest.mark.filterwarnings("ignore:this was saved with"), pytest.mark.usefixtures("project_directory")]


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """Make a copy of the fixtures' source files the working directory."""
    shutil.copytree(DATA / "project", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def copy_fixture(path):
    return Path(shutil.copytree(DATA / path, "saved"))


def assert_matches(actual, expected, path="result"):
    """Compare floats approximately and other values exactly. `actual` may have keys that `expected` lacks."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path} lacks {key!r}"
            assert_matches(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_matches(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-5, abs=1e-8, nan_ok=True), path
    else:
        assert actual == expected, path


def collect_key_paths(data, path=""):
    if isinstance(data, list):
        return {key_path for item in data for key_path in collect_key_paths(item, f"{path}[]")}
    if isinstance(data, dict):
        return {path}.union(*(collect_key_paths(value, f"{path}.{key}") for key, value in data.items()))
    return {path}


def collect_format_2_key_paths(data):
    return {path for path in collect_key_paths(data) if not IGNORED_KEYS.search(path)}


def remove_timings(row):
    return {key: value for key, value in row.items() if "seconds" not in key}


def transpose_rows(rows):
    return {key: [row.get(key) for row in rows] for row in rows for key in row}


def compute_actions(policy, name=None):
    """Return the actions for successive observations, so that recurrent weights take effect."""
    input_count = policy.network.form.n_inputs
    observations = OBSERVATIONS.get(name) or np.linspace(-0.3, 0.4, 3 * input_count).reshape(3, -1)
    policy.reset()
    actions = [policy(observation) for observation in observations]
    return json.loads(json.dumps(actions, default=lambda array: array.tolist()))


def describe_run(directory, name, first_generation=0):
    saved = bs.load_run(directory)
    return {
        "summary": remove_timings(saved.summary),
        "history": transpose_rows(saved.history[first_generation:]),
        "actions": compute_actions(saved.policy, name),
    }


def get_components(name):
    """Return the arguments that replace the run's absolute paths and Python objects."""
    if name in REQUIRED_PACKAGES:
        pytest.importorskip(REQUIRED_PACKAGES[name])
    if name in DOMAINS:
        config = javasane.Config.load("sane/Config.java") if name == "function-domain" else None
        return {"task": javasane.make_domain(DOMAINS[name], config)}
    plan_data = bs.load_run(DATA / "runs" / name).plan_data
    return {role: plan_data[role]["name"] for role in ("task", "algorithm") if "path" in plan_data[role]}


def has_changed_search(name):
    """Return whether the run uses CMA or normalization, whose updates differ from those that were recorded."""
    checkpoint = json.loads((DATA / "runs" / name / "checkpoint.json").read_bytes())
    return checkpoint["plan"]["algorithm"]["class"] == "CMA" or checkpoint["state"]["standardiser"]["is_active"]


def resume_run(name):
    """Resume a copy of the run past its limit, and describe the result and the added generations."""
    components = get_components(name)
    directory = copy_fixture(f"runs/{name}")
    generation_count = bs.load_run(directory).summary["generations"]
    generations = generation_count + EXTRA_GENERATIONS
    if name == JAVA_RUN:
        command = ["resume", directory, "--task", components["task"], "--generations", str(generations)]
        environment = os.environ | {"XDG_CACHE_HOME": os.getcwd(), "LOCALAPPDATA": os.getcwd()}
        subprocess.run([sys.executable, "-m", "bluesane", *command], env=environment, check=True, timeout=300)
    else:
        limit = {"max_total_steps": 7000} if name == "step-limit" else {"generations": generations}
        bs.resume(directory, trust=True, threads=1, **limit, **components)
    return describe_run(directory, name, generation_count)


def parse_cell(cell):
    try:
        return json.loads(cell)
    except ValueError:
        return cell


def parse_table(text):
    rows = csv.DictReader(io.StringIO(text))
    return remove_timings(transpose_rows([{key: parse_cell(cell) for key, cell in row.items()} for row in rows]))


def assert_study_matches(actual, expected):
    """Compare all that was stored. The recorded p-values are asymptotic, so only their presence is compared."""
    table = dict(expected["table"])
    for column in ("p", "p_holm"):
        assert [cell == "" for cell in actual["table"][column]] == [cell == "" for cell in table.pop(column)]
    assert_matches(actual, expected | {"table": table})


def describe_study(directory, cli):
    runs = bs.load_study(directory).runs
    status, table, errors = cli("report", directory, "--format", "csv")
    assert status == 0, errors
    champions = [bs.load_champion(directory, run["algorithm"], run["seed"], run["task"]) for run in runs]
    return {
        "runs": remove_timings(transpose_rows(runs)),
        "table": parse_table(table),
        "actions": [compute_actions(champion)[0] for champion in champions],
    }


def resume_study(path, cli):
    """Resume a copy of the study, and describe it with the tables that are generated from its journals."""
    directory = copy_fixture(path)
    history_table = directory / "generations.csv"
    history_table.unlink(missing_ok=True)
    task_option = ["--task", "curve.py", "--trust"] if path == "studies/unfinished" else []
    status, _, errors = cli("resume", directory, "--jobs", 1, *task_option)
    assert status == 0, errors
    description = describe_study(directory, cli)
    if history_table.exists():  # a replication stores only the histories that it plots
        description["generations"] = parse_table(history_table.read_text("utf-8"))
    description["has_report"] = (directory / "report.md").exists()
    return description


def describe_javasane_files(directory):
    config = javasane.Config.load("sane/Config.java")
    paths = sorted(directory.glob("*best.bin"))
    return {
        "population": javasane.read_neurons(directory / "population").tolist(),
        "fitness": [javasane.evaluate(path, "sane/xor_domain.py", config) for path in paths],
        "actions": [compute_actions(javasane.load_policy(path, config=config)) for path in paths],
        "logs": {
            name: [parse_cell(word) for word in re.split(r"[\s,]+", (directory / name).read_text("utf-8"))]
            for name in ("look", "report.txt", "analyze.out")
        },
    }


def resume_javasane(cli):
    shutil.copy(DATA / "javasane" / "population", "population")
    status, _, errors = cli("javasane", "population", 2, 8, *JAVASANE_OPTIONS, "--set", "RANDOM_POP=false")
    assert status == 0, errors
    return javasane.read_neurons("population").tolist()


@pytest.mark.parametrize("name", EXPECTED["runs"])
def test_load_run_reads_summary_history_and_policy(name):
    assert_matches(describe_run(DATA / "runs" / name, name), EXPECTED["runs"][name]["loaded"])


@pytest.mark.parametrize("name", RUNS)
def test_resume_matches_recorded_result(name):
    actual, expected = resume_run(name), EXPECTED["runs"][name]["resumed"]
    if has_changed_search(name):  # the first generation comes from the stored state alone
        actual, expected = ({key: run["history"][key][0] for key in FIRST_COLUMNS} for run in (actual, expected))
    assert_matches(actual, expected)


def test_resume_matches_recorded_result_when_domain_is_java():
    pytest.importorskip("jpype")
    if not shutil.which("javac"):
        pytest.skip("needs a JDK")
    assert_matches(resume_run(JAVA_RUN), EXPECTED["runs"][JAVA_RUN]["resumed"])


@pytest.mark.parametrize("name", RUNS)
def test_resume_keeps_result_when_limits_are_unchanged(name):
    components = get_components(name)
    directory = copy_fixture(f"runs/{name}")
    bs.resume(directory, trust=True, threads=1, **components)
    assert_matches(describe_run(directory, name), EXPECTED["runs"][name]["loaded"])


@pytest.mark.parametrize("name", RUNS)
def test_new_run_stores_same_keys_when_started_from_saved_plan(name):
    saved = bs.load_run(DATA / "runs" / name, trust=True)
    plan = saved.plan(**get_components(name))
    bs.evolve(
        plan.task,
        plan.algorithm,
        blueprints=plan.blueprints,
        start=plan.start,
        seed=saved.summary["seed"],
        threads=1,
        out="new",
        **saved.plan_data["limits"],
    )
    file_names = ["checkpoint.json", "result.json"]
    if not (has_changed_search(name) or isinstance(plan.task, bs.FunctionTask)):  # which a new run normalizes
        assert_matches(describe_run("new", name), EXPECTED["runs"][name]["loaded"])
        file_names.append("policy.json")
    for file_name in file_names:
        actual = json.loads(Path("new", file_name).read_bytes())
        expected = json.loads((DATA / "runs" / name / file_name).read_bytes())
        assert collect_format_2_key_paths(actual) == collect_format_2_key_paths(expected), file_name


@pytest.mark.parametrize("path", EXPECTED["studies"])
def test_load_study_reads_runs_tables_and_champions(path, cli):
    assert_study_matches(describe_study(copy_fixture(path), cli), EXPECTED["studies"][path]["loaded"])


@pytest.mark.parametrize("path", EXPECTED["studies"])
def test_resume_completes_study(path, cli):
    actual, expected = resume_study(path, cli), EXPECTED["studies"][path]
    if path == "studies/unfinished":  # its new runs are of CMA, so only the stored ones have recorded results
        stored = expected["loaded"]["runs"]
        assert_matches({key: values[: len(stored["seed"])] for key, values in actual["runs"].items()}, stored)
        assert_matches(actual["runs"], {key: expected["resumed"]["runs"][key] for key in ("algorithm", "seed")})
    else:
        assert_study_matches(actual, expected["resumed"])


@pytest.mark.parametrize("name", ["sweep", "several-tasks"])
def test_repeat_study_stores_same_keys(name):
    directory = DATA / "studies" / name
    bs.repeat_study(directory / "manifest.json", out="new", jobs=1)
    for file_name in ("manifest.json", "summary.json", "champions.jsonl", "generations.jsonl"):
        key_paths = []
        for text in (Path("new", file_name).read_bytes(), (directory / file_name).read_bytes()):
            documents = text.splitlines() if file_name.endswith(".jsonl") else [text]
            key_paths.append(collect_format_2_key_paths([json.loads(document) for document in documents]))
        assert key_paths[0] == key_paths[1], file_name


@pytest.mark.parametrize("name", EXPECTED["policies"])
def test_load_policy_gives_recorded_actions(name):
    policy = bs.load_policy(DATA / "policies" / f"{name}.json")
    assert_matches(compute_actions(policy, name), EXPECTED["policies"][name])


@pytest.mark.parametrize("name", EXPECTED["policies"])
def test_policy_serializes_to_stored_data(name):
    path = DATA / "policies" / f"{name}.json"
    assert json.loads(bs.load_policy(path).to_json()) == json.loads(path.read_bytes())


def test_javasane_reads_recorded_files():
    assert_matches(describe_javasane_files(DATA / "javasane"), EXPECTED["javasane"]["loaded"])


def test_javasane_writes_recorded_files(cli):
    for arguments in (["population", 3, 7], ["x"]):
        status, _, errors = cli("javasane", *arguments, *JAVASANE_OPTIONS)
        assert status == 0, errors
    assert_matches(describe_javasane_files(Path()), EXPECTED["javasane"]["loaded"])


def test_javasane_resumes_recorded_population(cli):
    assert_matches(resume_javasane(cli), EXPECTED["javasane"]["resumed"])
