"""Nothing depends on a CSV export, and no edit to one is lost."""

import csv
import json
import math
import shutil
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.storage.csv_export import AppendableCsv, read_csv, write_csv
from bluesane.storage.json_codec import append_records, read_records
from bluesane.storage.study_store import read_generations

pytestmark = [pytest.mark.usefixtures("in_scratch"), pytest.mark.filterwarnings("ignore:this was saved with")]
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1"


def round_cell(cell):
    return f"{float(cell):.15g}" if cell[-1:].isdigit() and "=" not in cell else cell


EDITS = {
    "deleted": None,
    "sorted": lambda rows: rows[:1] + rows[:0:-1],
    "noted": lambda rows: [[*rows[0], "note"], *([*row, "7"] for row in rows[1:])],
    "rounded": lambda rows: [list(map(round_cell, row)) for row in rows],
    "european": lambda rows: [[cell.replace(".", ",") for cell in row] for row in rows],
}


def edit_exports(directory, edit_name):
    """Return the contents of the edited files."""
    for path in Path(directory).glob("*.csv"):
        rows = list(csv.reader(path.read_text().splitlines()))
        path.unlink()
        if EDITS[edit_name]:
            with open(path, "w", newline="", encoding="utf-8-sig") as file:
                csv.writer(file, delimiter=";" if edit_name == "european" else ",").writerows(EDITS[edit_name](rows))
    return read_exports(directory)


def read_exports(directory):
    return {path.read_bytes() for path in Path(directory).glob("*.csv")}


@pytest.mark.parametrize("edit_name", EDITS)
def test_run_resumes_when_export_is_edited(edit_name):
    first = bs.evolve("thesis", "blue-cma", seed=1, generations=5, out="run")
    edited = edit_exports("run", edit_name)
    journal = Path("run/history.jsonl").read_bytes()
    assert bs.load_run("run").history == first.history
    resumed = bs.resume("run", generations=8)
    assert resumed.history == bs.evolve("thesis", "blue-cma", seed=1, generations=8).history
    assert list(read_csv("run/history.csv")) == resumed.history
    assert edited < read_exports("run")
    assert Path("run/history.jsonl").read_bytes().startswith(journal)


@pytest.mark.parametrize("edit_name", EDITS)
def test_study_resumes_when_exports_are_edited(edit_name):
    first = bs.compare("thesis", ["sane", "blue-cma"], runs=2, generations=3, jobs=1, out="study")
    reference = read_exports("study")
    generations = list(read_generations("study"))
    edited = edit_exports("study", edit_name)
    assert list(read_generations("study")) == generations
    assert bs.resume_study("study").runs == first.runs
    assert read_exports("study") == reference | edited


def test_plot_works_when_exports_are_deleted(cli):
    pytest.importorskip("matplotlib")
    bs.evolve("thesis", "sane", seed=1, generations=2, out="run")
    shutil.copytree(FORMAT_1 / "bluesane", "old")
    for directory, figure in [("run", "fitness.svg"), ("old", "network.svg")]:
        edit_exports(directory, "deleted")
        assert cli("plot", directory, "--format=svg")[0] == 0
        assert Path(directory, figure).exists()


def test_export_is_backed_up_when_edited_during_run():
    def compute_fitness(networks):
        if Path("run/history.csv").exists() and not Path("run/history.kept.csv").exists():
            Path("run/history.csv").write_text("mine")
        return networks.rows.sum(axis=(1, 2)) * 0

    task = bs.FunctionTask(compute_fitness, 1, 1, batch=True)
    result = bs.evolve(task, "sane", seed=1, generations=4, out="run", checkpoint_seconds=0)
    assert Path("run/history.kept.csv").read_text() == "mine"
    assert list(read_csv("run/history.csv")) == result.history


@pytest.mark.parametrize("edit_name", [None, *EDITS])
def test_format_1_run_recovers_history_from_export(edit_name):
    reference = bs.resume(shutil.copytree(FORMAT_1 / "blue-cma", "expected"), generations=5)
    original_rows = list(read_csv(shutil.copytree(FORMAT_1 / "blue-cma", "run") + "/history.csv"))
    edited = edit_exports("run", edit_name) if edit_name else set()
    expected = (
        [{"generation": n} for n in (1, 2, 3)]
        if edit_name == "deleted"
        else [pytest.approx(row) for row in original_rows]
    )
    assert bs.load_run("run").history == expected
    bs.resume("run", generations=4)
    resumed = bs.resume("run", generations=5)
    assert resumed.history == bs.load_run("run").history == expected + reference.history[3:]
    assert resumed.policy.to_data() == reference.policy.to_data()
    assert edited == read_exports("run") - {Path("run/history.csv").read_bytes()}


@pytest.mark.parametrize("edit_name", [None, *EDITS])
def test_format_1_study_keeps_every_run(edit_name):
    original_rows = list(read_csv(shutil.copytree(FORMAT_1 / "study", "study") + "/generations.csv"))
    runs = bs.load_study("study").runs
    journal = Path("study/champions.jsonl").read_bytes()
    edited = edit_exports("study", edit_name) if edit_name else set()
    assert bs.resume_study("study").runs == runs
    assert Path("study/champions.jsonl").read_bytes() == journal
    assert {path.read_bytes() for path in Path("study").glob("*.kept.csv")} == edited
    edit_exports("study", "deleted")
    assert list(read_generations("study")) == (
        [] if edit_name == "deleted" else [pytest.approx(row) for row in original_rows]
    )


@pytest.mark.parametrize(("truncated_bytes", "kept_count"), [(1, 2), (5, 1)])
def test_journal_keeps_complete_lines_when_truncated(truncated_bytes, kept_count):
    path = Path("journal")
    records = [{"a": -math.inf}, {"b": "x" * 100_000}]
    append_records(path, records)
    path.write_bytes(path.read_bytes()[:-truncated_bytes])
    assert list(read_records(path)) == records[:kept_count]
    append_records(path, [{"c": 3}])
    assert list(read_records(path)) == [*records[:kept_count], {"c": 3}]
    for line in path.read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


def test_appendable_csv_adds_columns_and_preserves_numbers(tmp_path):
    rows = [{"a": -0.1 - 0.2}, {"a": 2**64, "b": True}, {"c": float("-inf")}]
    table = AppendableCsv(tmp_path / "grown.csv")
    for row in rows:
        table.append([row])
    write_csv(tmp_path / "expected.csv", rows)
    assert (tmp_path / "grown.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()
    assert list(read_csv(tmp_path / "grown.csv")) == rows


def test_format_1_run_recovers_history_when_column_name_contains_other_delimiter():
    path = Path(shutil.copytree(FORMAT_1 / "blue-cma", "run"), "history.csv")
    expected = list(read_csv(path))
    header, *lines = path.read_text().replace(",", ";").splitlines()
    path.write_text("\n".join([f"{header};notes, mine", *lines]))
    assert bs.load_run("run").history == expected
