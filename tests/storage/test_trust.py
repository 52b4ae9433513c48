"""Without trust, nothing that a received directory names is run."""

import json
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.storage.json_codec import read_document, write_document
from bluesane.storage.trust import check_setting

pytestmark = pytest.mark.usefixtures("in_scratch")

CODE_NAMES = ["extra.py", "extra.py:task", "extra:task", "gym:extra:Env-v0", "GYM:gym:extra:Env-v0"]
LOADER = """import dataclasses, runpy, bluesane as bs
@dataclasses.dataclass(frozen=True)
class Loader(bs.FunctionTask):
    script: str = bs.setting("", "a file to run")
    def __post_init__(self):
        super().__post_init__()
        if self.script:
            runpy.run_path(self.script)
task = Loader(lambda network: network([1.0])[0], 1, 1)
"""


@pytest.fixture(autouse=True)
def marker(in_scratch, monkeypatch):
    """Provide a file whose execution fails the test."""
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    Path("extra.py").write_text("open('marker', 'w').close()\n")
    yield
    sys.modules.pop("extra", None)
    assert not Path("marker").exists()


def receive(change):
    """Copy the directory `original` to `received`, and apply `change` to each plan in it."""
    shutil.copytree("original", "received")
    for kind, name in (("checkpoint", "checkpoint.json"), ("result", "result.json"), ("study", "manifest.json")):
        if (path := Path("received", name)).exists():
            document = read_document(path, kind, checksum=kind == "checkpoint")
            for owner in document.get("arms", [document]):
                change(owner["plan"])
            write_document(path, kind, document, checksum=kind == "checkpoint")


@pytest.mark.parametrize("name", CODE_NAMES)
@pytest.mark.parametrize("path", [None, "moved", "same"])
@pytest.mark.parametrize("role", ["task", "algorithm", "blueprint", "nested"])
def test_resume_runs_no_code_whichever_component_names_it(name, path, role):
    def change(plan):
        blueprint = plan["blueprints"][0]
        if role == "nested":
            blueprint["settings"]["new_situation"] = dict(plan["task"])
        owners = plan | {"blueprint": blueprint, "nested": blueprint["settings"]["new_situation"]}
        owners[role] |= {"name": name} | ({} if path is None else {"path": name if path == "same" else path})

    bs.evolve("thesis", "bluesane", seed=1, generations=1, out="original")
    receive(change)
    with pytest.raises(bs.BluesaneError):
        bs.resume("received")


def test_resume_does_not_vouch_for_name_that_was_not_loaded():
    bs.evolve("thesis", "sane", seed=1, generations=1, out="original")
    receive(lambda plan: plan["task"].update(name="extra.py", path="thesis"))
    for generations in (2, 3):
        assert bs.resume("received", generations=generations).generations == generations


def test_resume_requires_trust_for_string_setting_of_named_task():
    Path("loader.py").write_text(LOADER)
    bs.evolve("loader.py", "cma", seed=1, generations=1, out="original")
    receive(lambda plan: plan["task"]["settings"].update(script="extra.py"))
    with pytest.raises(bs.BluesaneError, match=r"sets script to 'extra\.py'.*--trust"):
        bs.resume("received", task="loader.py")


def test_resume_requires_trust_when_replication_setting_names_code(cli):
    shutil.copytree(Path(__file__).parents[1] / "data/format-2/replications/thesis", "received")
    manifest = json.loads(Path("received/manifest.json").read_bytes())
    manifest["replication"]["settings"]["size.new_situation"] = "extra.py"
    Path("received/manifest.json").write_text(json.dumps(manifest))
    status, _, errors = cli("resume", "received")
    assert status == 2
    assert "--trust" in errors


@pytest.mark.parametrize("value", ["extra:Env", "./model.xml", ["extra.py"], {"entry_point": "extra:Env"}])
def test_evaluate_requires_trust_for_gymnasium_option_that_may_name_code(value, cli):
    pytest.importorskip("gymnasium")
    bs.evolve("gym:CartPole-v1", "cma", seed=1, generations=1, out="original", settings={"test_episodes": 2})
    receive(lambda plan: plan["task"]["settings"].update(options={"data": {"source": value}}))
    status, _, errors = cli("evaluate", "received")
    assert status == 2
    assert "--trust" in errors


def test_resume_needs_no_trust_for_plain_gymnasium_options():
    pytest.importorskip("gymnasium")
    settings = {"env.map_name": "8x8", "env.is_slippery": False, "test_episodes": 2, "episodes": 1}
    bs.evolve("gym:FrozenLake-v1", "cma", settings=settings, seed=1, generations=1, out="original")
    receive(lambda plan: None)
    assert bs.resume("received", generations=2).generations == 2


def test_check_setting_rejects_classpath_and_accepts_numeric_constants():
    @dataclass(frozen=True, kw_only=True)
    class Domain(bs.CartPole):
        classpath: str | None = bs.setting(None, "libraries")
        constants: tuple[str, ...] = bs.setting((), "assignments")

    assert check_setting(Domain(), "constants", ["HANDS=50"], trusted=False) == ["HANDS=50"]
    assert check_setting(Domain(), "classpath", "lib", trusted=True) == "lib"
    for key, value in (("classpath", "lib"), ("constants", ["PLAYER=Extra"])):
        with pytest.raises(bs.BluesaneError, match="--trust"):
            check_setting(Domain(), key, value, trusted=False)
