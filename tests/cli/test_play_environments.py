import os
import sys

import numpy as np
import pytest

import bluesane as bs
from bluesane.cli import play
from bluesane.networks.spaces import Box, Discrete
from bluesane.plots import animation
from bluesane.storage.csv_export import read_csv

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("matplotlib")
pytestmark = pytest.mark.usefixtures("in_scratch")

WALK = '''
import gymnasium
import numpy as np

class Walk(gymnasium.Env):
    """A white dot that moves right by one pixel a step. It modifies its observation in place."""

    metadata = {"render_modes": MODES, "render_fps": 10}
    observation_space = gymnasium.spaces.Dict(position=gymnasium.spaces.Box(0, 20, (1,)))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.position = np.zeros(1, np.float32)
        return {"position": self.position}, {}

    def step(self, action):
        self.position += 1
        return {"position": self.position}, np.float32(0.5), bool(self.position[0] == 12), False, {}

    def render(self):
        assert self.render_mode == "rgb_array"
        frame = np.zeros((4, 20, 3), np.uint8)
        frame[:, int(self.position[0])] = 255
        return FRAME

instance = Walk()
'''


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.setenv(name, "")  # so that what the command sets is undone
        monkeypatch.delenv(name)


def save_policy(weights, **spaces):
    bs.Policy(bs.Networks(direct_weights=[weights]), **spaces).save("policy.json")


def read_frames(path):
    from PIL import Image, ImageSequence

    with Image.open(path) as gif:
        return [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]


def run_walk_episode(cli, tmp_path, *arguments, source="instance", modes=("rgb_array",), frame="frame"):
    (tmp_path / "walk.py").write_text(WALK.replace("MODES", repr(modes)).replace("FRAME", frame))
    save_policy([[0, 1]])
    return cli("play", "policy.json", "--task", f"walk.py:{source}", "--column", "return", *arguments)


@pytest.mark.parametrize("source", ["instance", "Walk"])
def test_command_records_user_environment(cli, tmp_path, source):
    status, out, _ = run_walk_episode(cli, tmp_path, source=source)
    assert (status, out) == (
        0,
        "return 6 in 12 steps; the environment ended the episode\nsteps.csv\nsteps.png\nfilm.gif\n",
    )
    assert [frame[0, :, 0].argmax() for frame in read_frames("film.gif")] == list(range(13))
    assert list(read_csv("steps.csv")) == [
        {"step": n + 1, "observation.position.0": n, "action": int(n > 0), "reward": 0.5, "return": (n + 1) / 2}
        for n in range(12)
    ]
    assert "--overwrite" in run_walk_episode(cli, tmp_path)[2]


@pytest.mark.parametrize(("defect", "cause"), [({"modes": ()}, "render modes"), ({"frame": "None"}, "did not return")])
def test_command_writes_csv_when_rendering_fails(cli, tmp_path, defect, cause):
    status, out, errors = run_walk_episode(cli, tmp_path, "--steps", 5, **defect)
    assert (status, out, cause in errors) == (0, "return 2.5 in 5 steps; time ran out\nsteps.csv\nsteps.png\n", True)
    assert not (tmp_path / "film.gif").exists()


def test_command_truncates_csv_but_not_return(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(play, "MAX_CELLS", 15)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    out = run_walk_episode(cli, tmp_path)[1]
    assert (out.startswith("return 6 in 12 steps"), out.endswith("steps.csv (the first 3 steps)\n")) == (True, True)


@pytest.mark.parametrize("gravity", [10.0, 2.0])
def test_command_return_matches_reference_loop(cli, gravity):
    pytest.importorskip("pygame")
    save_policy([[0.5], [-1], [0.2]], action_space=Box((1,), "float32"))
    env = gymnasium.make("Pendulum-v1", g=gravity)
    policy = bs.load_policy("policy.json")
    rewards = []
    observation, _ = env.reset(seed=7)
    for _ in range(6):
        observation, reward, *_ = env.step(policy(observation))
        rewards.append(reward)
    arguments = (
        "--task",
        "gym:Pendulum-v1",
        "--set",
        f"env.g={gravity}",
        "--seed",
        7,
        "--steps",
        6,
        "--column",
        "reward",
    )
    assert cli("play", "policy.json", *arguments)[1].startswith(f"return {sum(rewards):.6g} in 6 steps")
    assert [row["reward"] for row in read_csv("steps.csv")] == rewards
    assert read_frames("film.gif")[0].std() > 10


def test_command_uses_run_time_limit(cli, tmp_path):
    arguments = "--generations", 1, "--seed", 1, "--set", "max_steps=3", "--out", "run"
    assert cli("run", "gym:MountainCar-v0", *arguments)[0] == 0
    assert cli("play", "run")[1].startswith("return -3 in 3 steps; time ran out")
    assert len(list(read_csv(tmp_path / "run/steps.csv"))) == 3


def test_command_rejects_incompatible_policy(cli):
    save_policy([[1], [1], [1]], action_space=Discrete(1))
    for task, cause in [("gym:CartPole-v1", "the policy has 3 inputs"), ("gym:Pendulum-v1", "is of the type discrete")]:
        status, _, errors = cli("play", "policy.json", "--task", task)
        assert (status, cause in errors) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems need no choice of OpenGL")
class TestMuJoCo:
    ARGUMENTS = ("play", "policy.json", "--task", "gym:InvertedPendulum-v5", "--steps", "2", "--column", "reward")

    @pytest.fixture(autouse=True)
    def policy(self, in_scratch):
        pytest.importorskip("mujoco")
        save_policy([[0], [1], [0], [0]])

    @pytest.mark.slow
    def test_command_renders_without_display(self, python):
        if not any(map(animation._probe_gl_backend, ["egl", "osmesa"])):
            pytest.skip("needs EGL or OSMesa")
        assert python(f"from bluesane.cli.main import main; main({self.ARGUMENTS})").endswith("film.gif")
        assert read_frames("film.gif")[0].std() > 10

    def test_command_names_packages_when_opengl_is_missing(self, cli, monkeypatch):
        monkeypatch.setattr(animation, "GL_PROBE", "raise SystemExit(1)")
        status, out, errors = cli(*self.ARGUMENTS)
        assert (status, out.endswith("steps.png\n"), "apt install" in errors) == (0, True, True)
        assert "MUJOCO_GL" not in os.environ
