"""Directories and files that cannot be used."""

import errno
import json
import os
from pathlib import Path

import pytest

import bluesane as bs
from bluesane._util import formats

pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.mark.parametrize("command", ["run", "compare"])
def test_empty_output_name_is_rejected(command, cli):
    Path("runs.csv").write_text("mine")
    status, _, errors = cli(command, "thesis", "--generations", 1, "--out", "", "--overwrite")
    assert (status, os.listdir(), Path("runs.csv").read_text()) == (2, ["runs.csv"], "mine")
    assert "name is empty" in errors


def test_error_names_read_only_directory(cli, monkeypatch, tmp_path):
    def raise_permission_error(path, flags, mode):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", raise_permission_error)
        status, _, errors = cli("run", "thesis", "--out", tmp_path)
    assert (status, errors) == (2, f"bluesane: error: cannot write to {tmp_path}: Permission denied\n")


def test_error_names_file_too_large_for_memory(cli, monkeypatch):
    def raise_memory_error(path):
        raise MemoryError

    bs.evolve("thesis", generations=1, out="run")
    monkeypatch.setattr(formats, "read_latest", raise_memory_error)
    status, _, errors = cli("resume", "run")
    assert status == 2
    assert "checkpoint.json: it needs more memory" in errors


def test_study_is_found_only_from_study_files(cli):
    study = bs.compare("thesis", "sane", runs=1, generations=1, out="study")
    assert json.loads(cli("resume", "study/manifest.json", "--json")[1])["runs"] == study.runs
    champion = bs.load_champion("study", "sane", seed=1)
    champion.save("study/policy.json")
    assert cli("export", "study/policy.json")[:2] == (0, champion.to_json())
