import bluesane as bs
from bluesane.replications.thesis.questions import QUESTIONS


def test_report_answers_every_question_from_saved_runs(cli, tmp_path):
    options = ["--runs", 2, "--set", "max_evaluations=400", "--set", "max_steps=300", "--jobs", 1, "--no-figures"]
    status, output, _ = cli("replicate", "thesis-questions", *options, "--out", tmp_path)
    assert status == 0
    assert [line[3:] for line in output.splitlines() if line.startswith("## ")] == [each.text for each in QUESTIONS]
    runs = [run for run in bs.load_study(tmp_path).runs if (run["task"], run["algorithm"]) == ("double-pole", "eant")]
    row = next(line for line in output.splitlines() if line.replace(" ", "").startswith("|double-pole|eant|"))
    assert f" {sum(run['solved'] for run in runs)}/2 " in row
    assert f" {sum(run['evaluations_to_solve'] or run['evaluations'] for run in runs) / 2:,.0f}" in row
    assert cli("report", tmp_path, "--format=markdown")[1] == output
    assert cli("resume", tmp_path, "--jobs", 1)[1] == output
