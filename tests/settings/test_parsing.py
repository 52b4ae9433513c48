"""Tests of parsing settings from the command line."""

import json
from pathlib import Path

import pytest

from bluesane.settings.parsing import parse_value

pytestmark = pytest.mark.usefixtures("in_scratch")


def test_vary_accepts_list_values(cli):
    assert parse_value("[1, 2], (3)") == [[1, 2], [3]]
    assert parse_value("[1, 2]") == [1, 2]
    lengths = "half_lengths=[0.5,0.05],[0.5,0.1]"
    cli("compare", "double-pole", "--vary", lengths, "--runs", 1, "--generations", 1, "--out", "study")
    arms = json.loads(Path("study/manifest.json").read_text())["arms"]
    assert [arm["plan"]["task"]["settings"]["half_lengths"] for arm in arms] == [[0.5, 0.05], [0.5, 0.1]]
