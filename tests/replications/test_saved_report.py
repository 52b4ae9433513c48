"""A replication from Python, and its report from saved runs."""

import csv
import io
import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import bluesane as bs
from bluesane.reporting.document import Paragraph, format_code_span, render_document

pytestmark = pytest.mark.usefixtures("in_scratch")
FORMAT_2 = Path(__file__).parents[1] / "data/format-2/replications"
OPTIONS = {"original": True, "runs": 2, "settings": {"generations": 4}, "figure_format": None, "jobs": 1}


def replicate_thesis(**changes):
    return bs.replicate_paper("thesis", **OPTIONS | changes)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    path = tmp_path_factory.mktemp("replication")
    replicate_thesis(runs=4, out=path)
    return path


def test_markdown_report_equals_saved_file(directory, cli):
    before = {path: path.read_bytes() for path in directory.iterdir()}
    assert cli("report", directory, "--format", "markdown")[1] == (directory / "report.md").read_text("utf-8")
    assert {path: path.read_bytes() for path in directory.iterdir()} == before


@pytest.mark.parametrize(
    "option", ["--json", "--cells", *(f"--format={name}" for name in ("text", "latex", "html", "csv"))]
)
def test_report_has_published_values_and_paired_test(option, directory, cli):
    output = cli("report", directory, option)[1]
    for text in ("33.9", "46.7", "38.5", "Wilcoxon"):
        assert text in output
    assert "Mann-Whitney" not in output
    assert "**" not in output


@pytest.mark.parametrize("option", ["--as-study", "--baseline=SANE", "--measure=best"])
def test_report_gives_study_tables_on_request(option, directory, cli):
    assert "Mann-Whitney" in cli("report", directory, option, "--full")[1]
    assert "published_mean" not in cli("report", directory, option, "--format=csv")[1]
    assert "--cells needs a replication" in cli("report", directory, option, "--cells")[2]


def test_flat_rows_extend_those_of_study(directory):
    report = bs.load_replication(directory)
    for row, study_row in zip(report.rows, bs.load_study(directory).rows, strict=True):
        assert row.items() > study_row.items()
    assert [row["published_mean"] for row in report.rows] == [33.9, 46.7, 38.5]
    p_values = [cell["value"] for cell in report.cells if cell["column"] == "p"]
    assert [row["replication_p"] for row in report.rows[1:]] == pytest.approx(p_values, abs=0.005)


def test_cells_have_numeric_estimates(directory, cli):
    rows = csv.DictReader(io.StringIO(cli("report", directory, "--cells")[1]))
    values = {(row["label"], row["column"]): row["value"] for row in rows}
    measured = [run["last_best"] for run in bs.load_study(directory).runs if run["algorithm"] == "SANE"]
    assert float(values["SANE, ours", "mean"]) == pytest.approx(np.mean(measured), abs=0.051)
    assert float(values["experiment 1, thesis", "gain, %"]) == 37.8
    assert values["experiment 2, thesis", "final hidden"] == ""


def test_report_states_low_power(directory):
    assert "power of these tests is low" in str(bs.load_replication(directory))


@pytest.mark.slow
def test_plot_adds_figures_of_paper(directory, cli):
    pytest.importorskip("matplotlib")
    assert cli("plot", directory, "--out", "figures", "--format=svg")[0] == 0
    assert {"fitness", "figures-5-10-figure1-velocity-half"} < {path.stem for path in Path("figures").iterdir()}


def test_merged_shards_equal_complete_replication(directory):
    replicate_thesis(out="first")
    replicate_thesis(out="second", seed=1002)
    assert str(bs.load_replication("second", "first")) == str(bs.load_replication(directory))
    replicate_thesis(out="other", seed=1004, readings="figure1-blind-half")
    with pytest.raises(bs.BluesaneError, match="replications differ"):
        bs.load_replication("first", "other")


def test_unfinished_replication_is_reported_on_finished_seeds(cli):
    report = bs.load_replication(shutil.copytree(FORMAT_2 / "thesis", "thesis"))  # 7 of 9 runs
    assert "cover 2 of 3 runs an arm" in str(report)
    assert {row["value"] for row in report.cells if row["column"] == "runs"} == {2, 10}
    status, output, errors = cli("report", shutil.copytree(FORMAT_2 / "rezaee", "rezaee"))
    assert status == 0
    assert "mean rank" in output
    assert "need 2 runs of every arm" in errors


def test_load_replication_does_not_run_code_in_settings(directory):
    Path("situation.py").write_text("raise SystemExit")
    path = Path(shutil.copytree(directory, "copy")) / "manifest.json"
    manifest = json.loads(path.read_bytes())
    manifest["replication"]["settings"]["size.new_situation"] = "situation.py"
    path.write_text(json.dumps(manifest))
    assert bs.load_replication("copy").cells == bs.load_replication(directory).cells


def test_replicate_paper_without_out_writes_nothing_and_plots(tmp_path, capsys):
    report = replicate_thesis()
    assert list(tmp_path.iterdir()) == []
    assert capsys.readouterr() == ("", "")
    assert len(list(ElementTree.fromstring(report._repr_html_()).iter("table"))) == 1
    pytest.importorskip("matplotlib")
    mean_line = bs.plot_results(report)["figures-11-12-figure1-velocity-half"].axes[0].lines[0]
    sizes = [run["last_hidden"] for run in report.study.runs if run["algorithm"] == "experiment 2"]
    assert mean_line.get_ydata()[-1] == np.mean(sizes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"figure_format": "gif"}, "figure_format"), ({"settings": [1]}, "must be a dict"), ({"readings": 3}, "readings")],
)
def test_replicate_paper_rejects_invalid_argument(changes, message):
    with pytest.raises(bs.BluesaneError, match=message):
        replicate_thesis(**changes)


@pytest.mark.parametrize("text", ["a`b", "`**<b>**``", r"50% \x_$"])
def test_code_span_keeps_user_text(text):
    blocks = [Paragraph(f"**Note.** It has {format_code_span(text)}, *too*.")]
    root = ElementTree.fromstring(render_document(blocks, "html"))
    assert [(element.tag, element.text) for element in root[0]] == [("b", "Note."), ("code", text), ("i", "too")]
