import json
import sys
from pathlib import Path

import numpy as np
import pytest
from c_policies import CompiledPolicy, compile_library
from policies import SPACES, flatten_value, make_policy, sample_value

import bluesane as bs
from bluesane import javasane


def load_onnx_session(path):
    onnx = pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    return runtime.InferenceSession(path, options)


@pytest.mark.parametrize(("activation", "float32"), [("tanh", False), ("logistic", False), ("tanh", True)])
@pytest.mark.parametrize("space", SPACES)
def test_onnx_matches_policy_over_100_recurrent_steps(random_networks, rng, tmp_path, space, activation, float32):
    pytest.importorskip("onnx")
    policy = make_policy(random_networks, space, activation)
    dtype = np.float32 if float32 else np.float64
    policy.save_onnx(tmp_path / "policy.onnx", float32=float32)
    session = load_onnx_session(tmp_path / "policy.onnx")
    state = np.zeros((2, 6), dtype)
    names = [output.name for output in session.get_outputs()]
    policies = policy, bs.Policy.from_data(policy.to_data())
    for _ in range(100):
        observations = sample_value(space, rng), sample_value(space, rng)
        first, second = (flatten_value(observation, "observation") for observation in observations)
        feed = {name: np.stack([first[name], second[name]]) for name in first}
        outputs = session.run(
            None, (feed if space else {"observation": feed["observation"].astype(dtype)}) | {"state": state}
        )
        outputs = dict(zip(names, outputs, strict=True))
        state = outputs.pop("next_state")
        for row, (row_policy, observation) in enumerate(zip(policies, observations, strict=True)):
            expected = flatten_value(row_policy(observation), "action")
            assert expected.keys() == outputs.keys()
            for name, action in expected.items():
                assert outputs[name][row].shape == action.shape
                tolerance = 1e-4 if float32 else 1e-6 if action.dtype == np.float32 else 1e-11
                np.testing.assert_allclose(outputs[name][row], action, rtol=0, atol=tolerance)


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
@pytest.mark.parametrize(("hidden", "recurrent"), [(0, False), (0, True), (4, False), (4, True)])
def test_onnx_includes_direct_links(random_networks, rng, tmp_path, activation, hidden, recurrent):
    pytest.importorskip("onnx")
    policy = make_policy(random_networks, None, activation, recurrent, hidden, direct=True)
    policy.save_onnx(tmp_path / "policy.onnx")
    session = load_onnx_session(tmp_path / "policy.onnx")
    state = [np.zeros((1, hidden))] if hidden and recurrent else []
    for observation in rng.normal(size=(5, 1, 3)):
        action, *state = session.run(None, dict(zip(["observation", "state"], [observation, *state], strict=False)))
        np.testing.assert_allclose(action, policy(observation), rtol=0, atol=1e-11)


@pytest.fixture
def run_directory(cli, tmp_path):
    assert cli("run", "single-pole", "--seed", 1, "--out", tmp_path / "run")[0] == 0
    return tmp_path / "run"


def test_export_writes_json(cli, run_directory, tmp_path):
    expected = bs.load_policy(run_directory / "policy.json").to_data()
    target = tmp_path / "COPY.JSON"
    assert json.loads(cli("export", run_directory)[1]) == expected
    target.write_text("user data")
    assert cli("export", run_directory / "result.json", target)[0] == 2
    assert target.read_text() == "user data"
    assert cli("export", run_directory / "policy.json", "--out", target, "--overwrite")[0] == 0
    assert json.loads(target.read_text()) == expected


def test_export_writes_onnx(cli, run_directory, tmp_path):
    pytest.importorskip("onnx")
    assert cli("export", run_directory, tmp_path / "policy.onnx")[0] == 0
    observation = [0.1, 0.0, -0.02, 0.05]
    (force,) = load_onnx_session(tmp_path / "policy.onnx").run(None, {"observation": np.array([observation])})
    np.testing.assert_allclose(force[0], bs.load_policy(run_directory / "policy.json")(observation), atol=1e-11)


def test_export_writes_c_and_preserves_existing_header(cli, run_directory, tmp_path):
    source = tmp_path / "pole.c"
    header = tmp_path / "pole.h"
    header.write_text("user data")
    assert "pole.h exists" in cli("export", run_directory, source)[2]
    assert header.read_text() == "user data"
    assert not source.exists()
    assert cli("export", run_directory, source, "--float32", "--overwrite")[1] == f"{source}\n{header}\n"
    observation = [0.1, 0.0, -0.02, 0.05]
    force = CompiledPolicy(compile_library(source), 1, "pole", float32=True)(observation)
    np.testing.assert_allclose(force, bs.load_policy(run_directory / "policy.json")(observation), atol=1e-4)


def compute_best_file_outputs(path, inputs, n_outputs):
    """Compute a best file's outputs, connection by connection, in double precision."""
    count, length = np.fromfile(path, ">i4", 2)
    sums = np.zeros(n_outputs)
    for neuron in np.fromfile(path, ">f4", offset=8).reshape(count, length // 2, 2).tolist():
        total = sum(weight * inputs[int(label)] for label, weight in neuron if label < len(inputs))
        for label, weight in neuron:
            if label >= len(inputs):
                sums[int(label) - len(inputs)] += weight / (1 + np.exp(-total))
    return 1 / (1 + np.exp(-sums))


@pytest.mark.usefixtures("in_scratch")
@pytest.mark.parametrize(("activation", "hidden", "shape"), [("logistic", 3, (12, 26)), ("tanh", 12, (13, 26))])
def test_export_round_trips_best_file(cli, random_networks, rng, activation, hidden, shape):
    policy = bs.Policy(random_networks(1, hidden, 10, 3, activation, scale=0.5), input_scale=rng.uniform(0, 1, 10))
    policy.save("policy.json")
    status, _, errors = cli("export", "policy.json", "best.bin")
    assert (status, f"NUM_OUTPUTS = 3, NUM_HIDDEN = {shape[0]}, GENE_SIZE = {shape[1]}" in errors) == (0, True)
    assert tuple(np.fromfile("best.bin", ">i4", 2)) == shape
    Path("Config.java").write_text("int NUM_INPUTS = 10, NUM_OUTPUTS = 3;")
    assert cli("export", "best.bin", "back.json")[0] == 0
    for inputs in rng.normal(size=(5, 10)):
        expected = (policy(inputs) + 1) / 2 if activation == "tanh" else policy(inputs)
        assert compute_best_file_outputs("best.bin", inputs, 3) == pytest.approx(expected, abs=1e-5)
        assert bs.load_policy("back.json")(inputs) == pytest.approx(expected, abs=1e-5)
    status, _, errors = cli("export", "policy.json", "tight.bin", "--config", "Config.java")
    assert (status, "the network needs" in errors, Path("tight.bin").exists()) == (2, True, False)


@pytest.mark.usefixtures("in_scratch")
@pytest.mark.parametrize("arm", ["javasane", "sane", "sane:bias=true"])
def test_export_preserves_fitness_in_javasane_domain(cli, arm):
    result = json.loads(cli("run", "thesis", "-a", arm, "--seed", 1, "--generations", 2, "--out", "run", "--json")[1])
    assert "NUM_INPUTS = 7" in cli("export", "run", "best.bin")[2]
    assert float(cli("javasane", "--evaluate", "best.bin", "--domain", "thesis")[1]) == result["fitness"]
    assert cli("export", "best.bin", "back.json", "--domain", "thesis")[0] == 0
    assert bs.evaluate("back.json", "thesis").mean == result["fitness"]


@pytest.mark.usefixtures("in_scratch")
@pytest.mark.parametrize(
    ("extra", "cause"), [("bias", "a bias"), ("recurrent", "recurrent weights"), ("direct", "direct")]
)
def test_export_rejects_unsupported_best_file_features(cli, random_networks, extra, cause):
    bs.Policy(random_networks(1, 2, 3, **{extra: True})).save("policy.json")
    status, _, errors = cli("export", "policy.json", "best.bin")
    assert (status, f"this has {cause}" in errors, Path("best.bin").exists()) == (2, True, False)


@pytest.mark.usefixtures("in_scratch")
def test_export_requires_input_count_for_best_file(cli):
    javasane.write_neurons("000best.bin", [[0, 1, 1, 2]])
    assert "--set NUM_INPUTS=N" in cli("export", "000best.bin")[2]
    data = json.loads(cli("export", "000best.bin", "--set", "NUM_INPUTS=1")[1])
    assert (data["input_weights"], data["output_weights"]) == ([[1]], [[2]])


def test_export_errors_include_remedy(cli, run_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    for arguments, remedy in [
        ((run_directory, tmp_path / "policy.onnx"), "pip install onnx"),
        ((run_directory, tmp_path / "policy.txt"), "--format"),
        ((run_directory, "--format", "onnx"), "name a file"),
        ((tmp_path,), "has no policy.json"),
        ((tmp_path / "absent.json",), "absent.json"),
    ]:
        status, _, errors = cli("export", *arguments)
        assert (status, remedy in errors) == (2, True), errors
