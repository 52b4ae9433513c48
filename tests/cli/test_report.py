import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import bluesane as bs
from bluesane.storage.csv_export import read_csv

pytestmark = pytest.mark.usefixtures("in_scratch")
FORMAT_1 = Path(__file__).parents[1] / "data" / "format-1" / "study"
LABELS = ["=1+1", "-2", "a|b", "*x* _y_", "[a](b)", "<b>&amp;", r"50% $#{~^}\input", "(μ,λ)--ES", "größe", '1. "q"']


def run_shard(out, task="thesis", arms=("sane", "esp"), **changes):
    return bs.compare(task, arms, **{"runs": 2, "generations": 2, "jobs": 1, "out": out} | changes)


def drop_seconds(data):
    if isinstance(data, dict):
        return {key: drop_seconds(value) for key, value in data.items() if key != "seconds"}
    return list(map(drop_seconds, data)) if isinstance(data, list) else data


def test_merged_shards_equal_complete_study(cli):
    design = {"task": ["thesis", "single-pole"], "vary": {"hidden": [2, 3]}, "baseline": "esp", "measure": "last"}
    design["settings"] = {"max_steps": 100}
    complete = run_shard("complete", runs=7, **design)
    for seed, runs in ((1, 2), (3, 4), (7, 1)):
        run_shard(f"s{seed}", seed=seed, runs=runs, **design)
    merged = json.loads(cli("report", "s3", "s7", "s1", "--json")[1])
    assert (drop_seconds(merged["runs"]), drop_seconds(merged["summary"])) == (
        drop_seconds(complete.runs),
        drop_seconds(complete.summary),
    )
    for format in ("markdown", "latex"):
        assert cli("report", "s7", "s1", "s3", "--format", format)[1] == complete.table(format) + "\n"


def test_load_study_merges_arms_and_tasks():
    complete = run_shard("complete", ["thesis", "esp-java"])
    shards = [(f"{arm}-{task}", task, arm) for arm in ("sane", "esp") for task in ("thesis", "esp-java")]
    for shard in shards:
        run_shard(*shard)
    assert drop_seconds(bs.load_study(*(name for name, *_ in shards)).summary) == drop_seconds(complete.summary)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 2}, "the seeds overlap: a and b both ran sane with the seed 2"),
        ({"generations": 3}, "generations is 2 in one and 3 in the other"),
        ({"settings": {"hidden": 4}}, "hidden is 5 in one and 4 in the other"),
        ({"settings": {"half_lengths": [1, 2]}}, "half_lengths is 0.07,0.05 in one and 1.0,2.0"),
        ({"arms": {"sane": "bluesane"}}, "blueprints is none in one and SizeBlueprint"),
    ],
)
def test_report_rejects_incompatible_shards(changes, message, cli):
    run_shard("a")
    run_shard("b", **{"seed": 3} | changes)
    status, output, errors = cli("report", "a", "b")
    assert (status, output, message in errors) == (2, "", True)


def test_report_rejects_duplicate_runs(cli):
    run_shard("a", arms=["sane", "sane"])
    run_shard("b", arms=["sane", "sane"], seed=3)  # the seeds of the first one's control
    run_shard("c", arms=["sane", "sane"], seed=5)
    assert [cli("report", "a", other)[0] for other in ("a", "b", "c", "a/runs.csv")] == [2, 2, 0, 2]


def test_report_rejects_changed_task_code(cli):
    code = "import bluesane as bs\ntask = bs.FunctionTask(lambda network: network([{}])[0], 1, 1)\n"
    for seed, observation in ((1, 1.0), (3, 1.0), (5, 2.0)):
        Path("mine.py").write_text(code.format(observation) + f"# shard {seed}\n")
        run_shard(f"s{seed}", "mine.py", seed=seed)
    assert cli("report", "s1", "s3")[0] == 0
    assert "code is not the same" in cli("report", "s1", "s5")[2]


def test_report_merges_external_csv(cli):
    run_shard("study", "single-pole", ["sane"], runs=8, generations=20, settings={"max_steps": 100})
    Path("external.csv").write_text(
        "algorithm,seed,solved,evaluations\n" + "".join(f"neat,{n},1,9{n}00\n" for n in range(8))
    )
    assert cli("report", "study", "external.csv")[1].startswith("sane is better than neat in evaluations to solve")
    for format in ("text", "markdown", "latex", "csv"):
        assert cli("report", "external.csv", "study", "--full", "--measure=last", "--format", format)[0] == 0
    run_shard("more", "thesis", ["sane"])
    assert "needs a column `task`" in cli("report", "study", "more", "external.csv")[2]


def test_report_of_runs_csv_equals_report_of_study(cli):
    run_shard("study", ["thesis", "esp-java"], {"=a": "sane", "007": "esp"}, runs=6)
    assert cli("report", "study/runs.csv", "--format=csv") == cli("report", "study", "--format=csv")


def test_report_supports_both_measures_in_format_1(cli):
    directory = shutil.copytree(FORMAT_1, "old")
    last = [row["best"] for row in read_csv("old/generations.csv") if row["generation"] == 3]
    assert [
        run["last_best"] for run in json.loads(cli("report", directory, "--measure=last", "--json")[1])["runs"]
    ] == last
    Path("old/generations.csv").unlink()
    assert "can only be best" in cli("report", directory, "--measure=last")[2]
    assert [row["fitness_mean"] for row in bs.load_study(directory).rows] == [52, 63]


@pytest.fixture
def labeled_study():
    with open("labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerow(["task", "algorithm", "seed", "fitness"])
        csv.writer(file).writerows([task, label, 1, -n] for task in LABELS[5:7] for n, label in enumerate(LABELS))
    return bs.load_study("labels.csv")


def test_csv_escapes_labels(labeled_study):
    cells = [row["algorithm"] for row in csv.DictReader(io.StringIO(labeled_study.table("csv")))]
    assert cells[: len(LABELS)] == ["'=1+1", "'-2", *LABELS[2:]]


def test_markdown_escapes_labels(labeled_study):
    parser = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"])
    tokens = parser.parse(labeled_study.table("markdown", full=True))
    spans = [child for token in tokens for child in token.children or ()]
    assert {span.type for span in spans} == {"text", "strong_open", "strong_close"}
    assert set(LABELS) <= {span.content for span in spans}


def test_latex_escapes_labels(labeled_study):
    table = labeled_study.table("latex", full=True)
    assert r"50\% \$\#\{\textasciitilde{}\textasciicircum{}\}\textbackslash{}input" in table
    if not (
        shutil.which("pdflatex") and shutil.which("kpsewhich") and not subprocess.call(["kpsewhich", "booktabs.sty"])
    ):
        pytest.skip("needs pdflatex and booktabs")
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    Path("paper.tex").write_text(f"{preamble}\n{table}\n\\end{{document}}\n", encoding="utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"], check=True, stdin=subprocess.DEVNULL)


def test_report_rejects_source_without_study(cli):
    bs.evolve("thesis", generations=1, out="run")
    for source, message in [
        ("run", "one run, not a study"),
        ("missing", "not a directory"),
        ("missing.csv", "No such file"),
    ]:
        status, _, errors = cli("report", source)
        assert (status, message in errors) == (2, True)


def write_runs(path, header, rows):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return path


def test_ranking_is_unaffected_by_early_stopping_arm(tmp_path):
    costs = {"slow": (True, 3000), "quick": (True, 1000), "stopped": (False, 471)}
    rows = [(arm, seed, solved, cost + seed) for arm, (solved, cost) in costs.items() for seed in range(30)]
    study = bs.load_study(write_runs(tmp_path / "r.csv", "algorithm,seed,solved,evaluations", rows))
    actual = {row["algorithm"]: (row["rank"], row["score"], row["capped"]) for row in study.rows}
    assert actual == {
        "quick": (1, pytest.approx(1014.5), False),
        "slow": (2, pytest.approx(3014.5), False),
        "stopped": (3, 500, True),
    }


def test_table_qualifies_misleading_first_rank(tmp_path):
    rows = [("capped", seed, seed < 8, 100 + seed if seed < 8 else 160) for seed in range(30)]
    rows += [(arm, seed, True, 1000 + seed) for arm in ("sure", "other") for seed in range(30)]
    table = bs.load_study(write_runs(tmp_path / "r.csv", "algorithm,seed,solved,evaluations", rows)).table()
    assert "capped ranks first, but only up to where it gave up: sure spent more" in table
    rows = [(arm, seed, level + seed / 100) for arm, level in zip("ABC", (5, 6, 1), strict=True) for seed in range(30)]
    table = bs.load_study(write_runs(tmp_path / "r.csv", "algorithm,seed,fitness", [*rows, ("B", 99, -500)])).table()
    assert "A ranks first, but the runs of B are shown to be better" in table


def test_table_adds_digits_to_distinguish_arms(tmp_path):
    rows = [(arm, seed, level + seed * 1e-6) for arm, level in [("A", 0.9998), ("B", 0.9999)] for seed in range(21)]
    table = bs.load_study(write_runs(tmp_path / "r.csv", "algorithm,seed,fitness", rows)).table()
    assert "0.99981 [0.999807, 0.999813]" in table


def test_csv_import_requires_last_best_in_all_or_no_runs(tmp_path):
    header = "algorithm,seed,fitness,last_best"
    rows = [("A", 1, 5, 4), ("A", 2, 7, 6), ("B", 1, 8, ""), ("B", 2, 9, "")]
    study = bs.load_study(write_runs(tmp_path / "r.csv", header, rows), measure="last")
    assert [row["score"] for row in study.rows] == [5, 8.5]
    for extra, cause in [(("A", 3, 1, ""), "line 6 has no last_best"), (("A", 3, 1e308, 1), "line 6: fitness")]:
        with pytest.raises(bs.BluesaneError, match=cause):
            bs.load_study(write_runs(tmp_path / "r.csv", header, [*rows, extra]))


def test_table_shows_no_goal_when_task_has_none(cli):
    arguments = "Pendulum-v1", "--generations", 2
    table = cli("compare", *arguments, "--vary", "gravity=9.8,10", "--runs", 2, "--jobs", 1)[1]
    assert (table.count("no goal"), table.count("0/2")) == (1, 1)
    assert "the task has no goal" in cli("run", *arguments, "--set", "gravity=9.8")[1]


def test_latex_captions_explain_only_shown_columns():
    rows = [[arm, seed, "true", cost + seed] for arm, cost in (("a", 100), ("b", 900)) for seed in range(30)]
    write_runs(Path("runs.csv"), "algorithm,seed,solved,evaluations", rows)
    _, ranking, tests = bs.load_study("runs.csv").table("latex").split(r"\begin{table}")
    assert ("confidence" in ranking, "Holm" in ranking, "Fitness" in ranking) == (True, False, False)
    assert ("confidence" in tests, "Holm" in tests, "unknown" in ranking + tests) == (False, True, False)
    assert r"Mann-Whitney &   1.00 & 1.7$\times10^{-17}$" in tests  # 2 / C(60, 30)
    assert r"\label{tab:30-runs-an-arm-1}" in ranking


def test_restricted_mean_is_hidden_when_arm_solved_nothing():
    rows = [["quick", seed, seed < 5, 10 + seed] for seed in range(6)] + [["slow", n, True, 90 + n] for n in range(6)]
    write_runs(Path("runs.csv"), "algorithm,seed,solved,evaluations", rows)
    lines = bs.load_study("runs.csv").table(full=True).splitlines()
    assert [line.split()[0] for line in lines if line.endswith("none solved by then")] == ["slow"]
