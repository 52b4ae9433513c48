"""What a notebook displays."""

import dataclasses
from xml.etree import ElementTree

import pytest

import bluesane as bs


def parse_tables(value):
    """Return the text of each cell, as [table][row][column]. Parsing fails if markup is not escaped."""
    root = ElementTree.fromstring(f"<root>{value._repr_html_()}</root>")
    return [[["".join(cell.itertext()) for cell in row] for row in table.iter("tr")] for table in root.iter("table")]


def test_result_html_shows_summary():
    result = bs.evolve("thesis", "sane", seed=12345, generations=6)
    cells = dict(*parse_tables(result))
    assert cells["seed"] == "12345"
    assert cells["evaluations"] == f"{result.evaluations:,}"
    assert cells["solved"] == "False"
    assert "fitness_error" not in cells


@pytest.mark.parametrize(("count", "expected"), [(0, []), (20, range(20)), (21, [*range(5), "…", *range(16, 21)])])
def test_history_html_shows_both_ends(count, expected):
    (table,) = parse_tables(bs.History({"generation": number} for number in range(count)))
    assert [row[0] for row in table[1:]] == list(map(str, expected))


def test_history_html_escapes_columns_and_allows_gaps():
    history = bs.History([{"best": -float("inf")}, {"best": 1234.5678, "<b>&": 10**7}])
    assert parse_tables(history) == [[["best", "<b>&"], ["-inf", ""], ["1,234.57", "10,000,000"]]]


def test_study_html_escapes_labels():
    labels = ["<script>x</script>", '$a$ & "b"']
    study = bs.compare({"<i>": "thesis"}, dict.fromkeys(labels, "sane"), runs=2, generations=1, jobs=1)
    ranking, tests = parse_tables(study)
    assert [row[1] for row in ranking[1:]] == tests[1][:2] == labels
    assert "<i>" not in study._repr_html_()
    assert "mathjax_ignore" in study._repr_html_()
    assert "Only 4 of 6 runs" in dataclasses.replace(study, planned=6)._repr_html_()
