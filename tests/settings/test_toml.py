import json
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.settings.toml import read_config

EXAMPLE = Path(__file__).parents[2] / "examples" / "study.toml"


@pytest.fixture
def write_config(tmp_path):
    def write_file(content):
        (tmp_path / "study.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "study.toml"

    return write_file


def test_example_config_runs(cli):
    runs = json.loads(cli("compare", "--config", EXAMPLE, "--runs", 1, "--json")[1])["runs"]
    labels = ["sane:hidden=3", "sane:hidden=8", "small esp:hidden=3", "small esp:hidden=8"]
    assert [run["algorithm"] for run in runs] == labels
    algorithm = bs.ESP(hidden=8, subpopulation=10)
    single_run = bs.evolve(bs.CartPole(max_steps=10_000), algorithm, seed=1000, max_evaluations=20_000)
    assert runs[3]["steps"] == single_run.steps


def test_read_config_accepts_bom_crlf_and_mixed_case(write_config):
    text = EXAMPLE.read_text().replace("max_evaluations", "Max-Evaluations").replace("[settings]", "\n[Settings]")
    assert read_config(write_config(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())) == read_config(EXAMPLE)


@pytest.mark.parametrize("command", [["run"], ["compare", "--runs=1"]])
def test_options_override_config(command, write_config, cli):
    path = write_config(
        'task = "thesis"\nalgorithm = "sane"\nseed = 7\ngenerations = 2\n[settings]\nalgorithm.hidden = 4'
    )

    def get_result_fields(*options):
        data = json.loads(cli(*command, "--config", path, "--json", *options)[1])
        return [data.get("runs", [data])[0][name] for name in ("seed", "generations", "hidden")]

    assert get_result_fields() == [7, 2, 4]
    assert get_result_fields("--seed=0", "--generations=3", "--set=hidden=6") == [0, 3, 6]
    assert get_result_fields("--set=generations=1") == [7, 1, 4]


def test_read_config_resolves_paths_and_none(write_config):
    path = write_config('task = "mine.py"\n[settings]\nstagnation = "none"')
    assert read_config(path) == {"task": str(path.with_name("mine.py")), "settings": {"stagnation": None}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("task = thesis", "line 1"),
        ("", "name a task"),
        ("rusn = 3", "did you mean 'runs'"),
        ("hidden = 3", "under [settings]"),
        ("runs = 3\nRuns = 4", "given twice"),
        ("runs = 2.5", "an integer"),
        ("settings = 3", "settings must be"),
        ("algorithms = [3]", "a name or a table"),
        ('task = "thesis"\nalgorithms = []', "1 to 100"),
        ('task = "thesis"\n[settings]\nhiden = 3', "did you mean 'hidden'"),
        ('task = "thesis"'.encode("utf-16"), "UTF-8"),
        pytest.param("a = " + "[" * 5000, "cannot read", id="deep"),
        pytest.param("#" * 2**21, "larger than", id="large"),
    ],
)
def test_invalid_config_is_rejected(content, message, write_config, cli):
    status, _, errors = cli("compare", "--config", write_config(content))
    assert status == 2
    assert message in errors


def test_run_rejects_config_with_several_algorithms(cli):
    assert "`bluesane compare` takes more" in cli("run", "--config", EXAMPLE)[2]


def test_arbitrary_value_runs_or_is_rejected(write_config, rng):
    values = ["0", "-1", "2", "0.5", "nan", "inf", "true", '""', '"sane"', "[]", "[[1]]", "{}", "{a=1}", "1979-05-27"]
    keys = ["task", "algorithms", "seed", "settings", "vary", "max_evaluations", "threads", "stop_when_solved"]
    keys += [f"{table}.{key}" for table in ("settings", "vary", "algorithms") for key in ("hidden", "name", "start")]
    outcomes = set()
    for key in keys:
        for value in values:
            text = "\n".join(f"{name} = {literal}" for name, literal in {"task": '"thesis"', key: value}.items())
            try:
                outcomes.add(len(bs.compare(**read_config(write_config(text)), runs=1, generations=1).runs))
            except bs.BluesaneError:
                outcomes.add(0)
    assert outcomes == {0, 1}
