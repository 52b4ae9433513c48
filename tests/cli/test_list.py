import pytest

from bluesane.registry.presets import BLUEPRINTS


def test_list_ignores_name_case(cli):
    assert cli("list", "Single-Pole")[1].startswith("inputs: 4\noutputs: 1\ntask:\n")
    assert "did you mean 'blue-cma'" in cli("list", "blue-cmaa")[2]


def test_list_shows_environment_sizes_and_keywords(cli):
    pytest.importorskip("gymnasium")
    status, out, _ = cli("list", "gym:FrozenLake8x8-v1")
    assert (status, out.startswith("inputs: 64, from a Discrete\noutputs: 4, for a Discrete\n")) == (0, True)
    assert {"env.map_name=8x8", "env.is_slippery=true", "max_steps=none"} <= set(out.split())
    assert "env.render_mode" not in out
    assert "FrozenLake8x8" in cli("list", "gym:frozenlake8x8-v1")[2]


def test_list_shows_user_task(cli, tmp_path):
    (tmp_path / "Mine.py").write_text("import bluesane as bs\nWide = bs.FunctionTask(len, 7, 2, goal=3)\n")
    for name in ("Mine.py", "Mine.py:Wide"):
        status, out, _ = cli("list", tmp_path / name)
        assert (status, out.startswith("inputs: 7\noutputs: 2\n"), "goal=3" in out) == (0, True, True)


def test_list_shows_factory_keywords(cli, tmp_path):
    pytest.importorskip("gymnasium")
    code = "import gymnasium\ndef make(Gravity=3): return gymnasium.make('Pendulum-v1', g=Gravity)\nmade = make()\n"
    (tmp_path / "mine.py").write_text(code)
    assert cli("list", tmp_path / "mine.py:make")[1].endswith("  env.Gravity=3\n")
    status, out, _ = cli("list", tmp_path / "mine.py:made")
    assert (status, "\n  env." in out) == (0, False)


def test_list_shows_blueprints_by_settings_key(cli):
    for key in BLUEPRINTS:
        assert f"\n  {key} " in cli("list")[1]
        assert cli("list", key.upper())[1] in cli("list", f"neat+{key}")[1]
