import sys

import numpy as np
import pytest

import bluesane as bs
from bluesane.storage.csv_export import read_csv


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.fixture
def run(cli, tmp_path):
    assert cli("run", "single-pole", "-a", "sane", "--seed", 1, "--out", tmp_path / "run")[0] == 0
    return tmp_path / "run"


@pytest.mark.usefixtures("no_figures")
def test_command_writes_states_without_matplotlib(cli, run):
    status, out, errors = cli("play", run, "--steps", 40, "--set", "start_angle=0.02")
    assert (status, "pip install matplotlib" in errors) == (0, True)
    assert out.startswith("still balancing at step 40, after 0.80 s")
    rows = list(read_csv(run / "states.csv"))
    states = [[row[name] for name in ("x", "x_dot", "theta1", "omega1")] for row in rows]
    assert (len(rows), states[0]) == (41, [0, 0, 0.02, 0])
    task = bs.get_task("single-pole")
    policy = bs.load_policy(run / "policy.json")
    for row, state, next_state in zip(rows, states, states[1:], strict=False):
        assert row["force"] == policy(state)[0]
        assert task.step(state, row["force"])[0].tolist() == next_state


@pytest.mark.usefixtures("no_figures")
def test_command_seed_selects_initial_state(cli, run):
    starts = []
    for seed in (1, 2, 1):
        assert cli("play", run / "policy.json", "--task", "random-start-pole", "--seed", seed, "--steps", 1)[0] == 0
        starts.append(next(read_csv(run / "states.csv")))
    assert starts[0] == starts[2] != starts[1]


def test_command_animation_matches_states(cli, tmp_path):
    pytest.importorskip("matplotlib")
    from PIL import Image, ImageSequence

    task = bs.get_task("double-pole")
    task.policy(bs.Networks(np.zeros((1, 1, 6)), [[[9]]], bias=[[9]])).save(tmp_path / "push.json")
    arguments = ["--task", "double-pole", "--set", "angle_limit=100", "--set", "track_limit=1", "--out", tmp_path]
    status, out, _ = cli("play", tmp_path / "push.json", *arguments)
    assert (status, out.startswith("failed at step")) == (0, True)
    with Image.open(tmp_path / "cart.gif") as gif:
        frames = [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]
    cart = [np.median(np.nonzero((np.abs(frame - 0x44) < 8).all(axis=2))[1]) for frame in frames]
    positions = [row["x"] for row in read_csv(tmp_path / "states.csv")]
    assert len(cart) == len(positions)
    assert np.corrcoef(cart, positions)[0, 1] > 0.995
    assert (tmp_path / "states.png").exists()


@pytest.mark.usefixtures("no_figures")
def test_command_errors_name_cause(cli, run, tmp_path):
    (tmp_path / "alone.json").write_bytes((run / "policy.json").read_bytes())
    (tmp_path / "states.csv").write_text("mine")
    for arguments, message in [
        ([tmp_path / "alone.json"], "--task"),
        ([tmp_path / "nowhere"], "nowhere"),
        ([tmp_path / "states.csv", "--task", "thesis"], "cannot read the policy"),
        ([run, "--task", "double-pole"], "the policy has 4 inputs"),
        ([run, "--steps", 0], "steps must be at least 1"),
        ([run, "--steps", "1e12"], "steps must be at most"),
        ([run, "--set", "start_angel=1"], "did you mean 'task.start_angle'"),
        ([run, "--out", tmp_path], "--overwrite"),
    ]:
        status, _, errors = cli("play", *arguments)
        assert (status, message in errors) == (2, True), errors
    assert (tmp_path / "states.csv").read_text() == "mine"
