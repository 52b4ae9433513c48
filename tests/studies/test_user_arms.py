import json
import shutil
from pathlib import Path

import pytest

import bluesane as bs

EXAMPLE = Path(__file__).parents[2] / "examples" / "new_algorithm.py"


@pytest.mark.usefixtures("in_scratch")
def test_user_algorithm_runs_from_config_and_manifest(cli):
    Path("lab").mkdir()
    shutil.copy(EXAMPLE, "lab/Mine.py")
    Path("lab/study.toml").write_text('task = "double-pole"\nalgorithms = ["cma", "Mine.py:HillClimber:hidden=2"]')
    assert cli("compare", "--config", "lab/study.toml", "--runs=2", "--generations=3", "--jobs=2", "--out=s")[0] == 0
    saved, repeated = bs.load_study("s").runs, bs.repeat_study("s", jobs=1).runs
    reference = cli(
        "run", "double-pole", "-a", "lab/Mine.py", "--set=hidden=2", "--seed=1", "--generations=3", "--json"
    )
    assert saved[1]["algorithm"].endswith("Mine.py:HillClimber:hidden=2")
    assert saved[1]["steps"] == repeated[1]["steps"] == json.loads(reference[1])["steps"]
