import shutil
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.settings.fields import copy_with
from bluesane.settings.parsing import parse_algorithm

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE = """
from dataclasses import dataclass
import bluesane as bs

class Climb(bs.FlatPopulation):
    size, saved = 6, ("parent",)
    def begin(self):
        self.parent = self.random_vector()
    def sample(self):
        return self.rng.normal(self.parent, self.step, (self.size, self.dimension))
    def update(self, vectors, fitness):
        self.parent = vectors[fitness.argmax()]

@dataclass(frozen=True, kw_only=True)
class Climber(bs.Algorithm):
    step: float = bs.setting(0.5, "of a mutation", low=0)
    def populate(self, form, rng):
        population = Climb(form, self.hidden, rng)
        population.step = self.step
        return population
"""
pytestmark = pytest.mark.usefixtures("in_scratch")


def write_algorithm_file(extra_source=""):
    Path("Custom.py").write_text(SOURCE + extra_source)
    return "Custom.py"


def describe_result(result):
    return list(result.history), result.policy.to_data()


def evolve(algorithm, generations=6, **options):
    return bs.evolve("double-pole", algorithm, seed=1, generations=generations, **options)


@pytest.mark.parametrize(
    ("text", "name", "settings"),
    [
        ("ESP:hidden=2", "esp", {"hidden": 2}),
        ("esp:new_situation=a.py:b", "esp", {"new_situation": "a.py:b"}),
        ("My.py", "My.py", {}),
        ("My.py:hidden=2", "My.py", {"hidden": 2}),
        (r"C:\lr=1\My.py:Algo:hidden=2,step=1", r"C:\lr=1\My.py:Algo", {"hidden": 2, "step": 1}),
    ],
)
def test_parse_algorithm_separates_file_from_settings(text, name, settings):
    assert parse_algorithm(text) == (name, settings)


def test_algorithm_loads_from_class_instance_or_factory():
    expected = describe_result(evolve(write_algorithm_file(), settings={"step": 2}))
    assert expected != describe_result(evolve("Custom.py:Climber"))
    write_algorithm_file("large_step = Climber(step=2)\ndef make(): return large_step")
    assert [describe_result(evolve(f"Custom.py{suffix}")) for suffix in ("", ":large_step", ":make")] == [expected] * 3


@pytest.mark.parametrize(
    ("extra_source", "name", "cause"),
    [
        ("", "none.py:X", "there is no file none.py"),
        ("", "Custom.py:Climbr", "did you mean 'Climber'"),
        ("", "Custom.py:Climb", "is a Population"),
        ("x = 3", "Custom.py:x", "got type int"),
        ("del Climber", "Custom.py", "defines no bluesane.Algorithm"),
        ("class Other(Climber): pass", "Custom.py", "Climber, Other; choose one"),
        ("class Incomplete(bs.Algorithm): pass", "Custom.py:Incomplete", "must define populate"),
        ("def make(step): pass", "Custom.py:make", "needs arguments"),
        (
            "class RequiresArgument(Climber):\n def __init__(self, x): pass",
            "Custom.py:RequiresArgument",
            "needs arguments",
        ),
        (
            "class ReturnsNone(Climber):\n def populate(self, form, rng): pass",
            "Custom.py:ReturnsNone",
            "must return a Population",
        ),
    ],
)
def test_invalid_algorithm_file_is_rejected(extra_source, name, cause):
    write_algorithm_file(extra_source)
    with pytest.raises(bs.BluesaneError, match=cause):
        evolve(name)


def test_resume_keeps_settings_from_any_directory(monkeypatch, cli):
    expected = describe_result(evolve(write_algorithm_file(), settings={"step": 2, "hidden": 1}))
    evolve("Custom.py", 2, settings={"step": 2, "hidden": 1}, out="run")
    with monkeypatch.context() as patch:
        patch.chdir("run")
        bs.resume(".", generations=4)
    Path("Custom.py").rename("moved.py")
    assert cli("resume", "run", "--generations", 5, "--algorithm", "moved.py")[0] == 0
    assert describe_result(bs.resume("run", generations=6, algorithm="moved.py:Climber")) == expected


def test_resume_rejects_algorithm_option_for_study(cli):
    bs.compare("single-pole", [write_algorithm_file(), "cma"], runs=2, generations=1, out="study")
    assert "--algorithm is for a run" in cli("resume", "study", "-a", "Custom.py")[2]


def test_list_shows_settings_of_algorithm_file(cli):
    for name in (write_algorithm_file(), "Custom.py:Climber"):
        status, out, _ = cli("list", name)
        assert (status, "step=0.5" in out.split()) == (0, True)
    assert (
        "must define populate"
        in cli("list", write_algorithm_file("class Incomplete(bs.Algorithm): pass") + ":Incomplete")[2]
    )
    assert cli("list", write_algorithm_file("task = bs.FunctionTask(len, 7, 2)"))[1].startswith("inputs: 7")
    assert "step=0.5" in cli("list", "Custom.py:Climber")[1].split()


def test_resume_rejects_changed_code_and_untrusted_copy():
    evolve(write_algorithm_file(), 2, out="run")
    shutil.copytree("run", "copy")
    with pytest.raises(bs.BluesaneError, match="add --trust"):
        bs.resume("copy", generations=3)
    assert bs.resume("copy", generations=3, trust=True).generations == 3
    write_algorithm_file("raise SystemExit")
    with pytest.raises(bs.BluesaneError, match="is not the code that it was saved with"):
        bs.resume("run", generations=3)


def test_pycma_example_solves_and_resumes_exactly():
    pytest.importorskip("cma")
    name = f"{EXAMPLES / 'pycma_arm.py'}:PyCMA"
    assert bs.evolve("single-pole", name, settings={"hidden": 1, "max_steps": 500}, seed=1).solved
    evolve(name, 3, out="run")
    assert describe_result(bs.resume("run", generations=6)) == describe_result(evolve(name))


def test_population_must_set_size():
    Path("Custom.py").write_text(SOURCE.replace("size, saved = 6,", "saved ="))
    with pytest.raises(bs.BluesaneError, match="Climb must set `size`"):
        evolve("Custom.py")
    Path("Custom.py").write_text(
        Path("Custom.py").read_text().replace("step = self.step", "step = population.size = 7")
    )
    assert evolve("Custom.py").evaluations == 6 * 7


def test_study_of_objects_resumes_through_compare():
    arms = [copy_with(bs.make_plan("single-pole", write_algorithm_file()).algorithm, loaded_from=None), "cma"]
    first = bs.compare("single-pole", arms, runs=2, generations=1, out="study", jobs=1)
    with pytest.raises(bs.BluesaneError, match=r"call compare again in Python, with resume=True$"):
        bs.resume_study("study")
    assert bs.compare("single-pole", arms, runs=2, generations=1, out="study", resume=True).runs == first.runs
