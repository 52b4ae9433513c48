"""Other programs' results."""

import math

import pytest

import bluesane as bs
from bluesane.studies import csv_import

HEADER = "algorithm,seed,solved,evaluations,fitness\n"
PLAIN_CSV = HEADER + "my neat,1,true,1200,1234.5\nmy neat,2,false,50000,-0.25\n"


@pytest.fixture
def load(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "external.csv").write_bytes(text.encode(encoding))
        return bs.load_study(tmp_path / "external.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV,
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n", "\r"),
        PLAIN_CSV.replace(",", "\t"),
        PLAIN_CSV.replace(",", " , ").replace("my neat", "my\u00a0neat"),
        "Results of each algorithm,,,,\n,,,,\n" + PLAIN_CSV.replace("\n", ",,\n") + ",,,,\n\n",
        PLAIN_CSV.replace("\nmy neat,2", f"\n{HEADER}my neat,2"),
        "sep=;\nAlgorithm;Seed;Solved;Evaluations;Fitness\nmy neat;1;WAHR;1.200;1.234,5\nmy neat;2;FALSCH;50.000;-0,25",
        HEADER + '"my neat",1.0,1,"1,200","1,234.50"\n="my neat",2.0,0,5.00E+04,\u22120.25\n',
        ",fitness,note,seed,evaluations,solved,algorithm\n0,1234.5,x,1,1 200,Yes,my neat\n1,-.25,,2,50 000,no,my neat",
    ],
)
def test_import_reads_csv_dialects(text, load):
    columns = ("algorithm", "seed", "solved", "evaluations", "evaluations_to_solve", "fitness")
    runs = [tuple(run[name] for name in columns) for run in load(text).runs]
    assert runs == [("my neat", 1, True, 1200, 1200, 1234.5), ("my neat", 2, False, 50_000, None, -0.25)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        (HEADER, "no runs"),
        ("algorithm,seed,evaluations\na,1,5", "needs the columns"),
        ("algorithm,seed,fitness,Fitness\na,1,5,6", "two columns named `fitness`"),
        ("algorithm;seed;fitness\na;1;1.234", "line 2: 1.234 could be 1.234 or 1234.0"),
        ('algorithm,seed,fitness\na,1,"1,234"', "could be"),
        ("algorithm;seed;fitness\na;1;1.5\na;2;1,5", "line 3: 1,5 has another decimal mark than 1.5 in line 2"),
        ("algorithm,seed,fitness\na,1,1,5", "line 2 has 4 cells"),
        (PLAIN_CSV + "my neat,3,true,12", "line 4 has 4 cells"),
        (PLAIN_CSV + "my neat,2,true,1,1", "lines 3 and 4 both"),
        (PLAIN_CSV + ",3,true,1,1", "line 4 has no algorithm"),
        (PLAIN_CSV + "Total,,,51200,", "line 4 has no seed"),
        (PLAIN_CSV + "Total,3,true,51200,1234.25", "line 4 seems to hold totals"),
        (PLAIN_CSV + "**my neat**,3,true,1,1", "use one spelling"),
        (PLAIN_CSV + "<b>myneat</b>&nbsp;,3,true,1,1", "use one spelling"),
        (PLAIN_CSV + '"my neat\nrerun",3,true,1,1', "line 5: algorithm has a line break"),
        (PLAIN_CSV + "My NEAT.,3,true,1,1", "use one spelling"),
        (PLAIN_CSV + "my neat,3,false,NA,1", "an unsolved run needs"),
        (PLAIN_CSV + "my neat,3,true,1,nan", "line 4 has no fitness"),
        (PLAIN_CSV + "my neat,3,maybe,1,1", "true or false"),
        (PLAIN_CSV + "my neat,3,true,-1,1", "an integer from 0"),
        (PLAIN_CSV + "my neat,3,true,1,50%", "must be a number"),
        (PLAIN_CSV + "my neat,3,true,1,1e999", "must be a number"),
        (PLAIN_CSV + '"my neat,3,true,1,1', "end of data"),
    ],
)
def test_import_rejects_invalid_or_ambiguous_data(text, message, load):
    with pytest.raises(bs.BluesaneError, match=message):
        load(text)


def test_import_rejects_other_encoding(load):
    with pytest.raises(bs.BluesaneError, match="UTF-8"):
        load(PLAIN_CSV, "utf-16")


def test_import_preserves_labels_and_precision(load):
    runs = load(f"algorithm,seed,fitness\n007,{2**64 - 1},{0.1 + 0.2}\nNA,-1,-inf\n1e3,0,1.234").runs
    expected = [("007", 2**64 - 1, 0.1 + 0.2), ("NA", -1, -math.inf), ("1e3", 0, 1.234)]
    assert [(run["algorithm"], run["seed"], run["fitness"]) for run in runs] == expected


def test_arms_are_tested_on_common_quantity(load):
    rows = [f"costs,{n},1,{100 + n},\nscores,{n},,,{n}\nboth,{n},0,{900 + n},{50 + n}\n" for n in range(8)]
    study = load(HEADER + "".join(rows))
    verdicts = [each["verdict"] for entry in study.summary for each in entry["comparisons"]]
    assert [(each["measure"], each["better"]) for each in verdicts] == [
        (None, None),
        ("evaluations", "costs"),
        ("fitness", "both"),
    ]
    assert "no one ranking" in study.table(full=True)


def make_csv(column, values):
    """Return two arms, each of which has a run with a distinct seed for each of `values` in `column`."""
    lines = [f"{arm},{seed},{seed},{value}" for arm in "ab" for seed, value in enumerate(values)]
    return "\n".join([f"algorithm,seed,fitness,{column}", *lines])


@pytest.mark.parametrize(
    "column", ["env", "Dataset", "Data set", "EnvName", "env_id", "Environment", "config.env", "problem", "task_id"]
)
def test_import_reads_task_from_synonym(column, load):
    rows = load(make_csv(column, ["small"] * 3 + ["large"] * 2)).rows
    assert [(row["task"], row["runs"]) for row in rows] == [("small", 3)] * 2 + [("large", 2)] * 2


def test_import_does_not_test_across_tasks(load):
    study = load("algorithm,seed,fitness,env\n" + "".join(f"a,{n},{n},x\nb,{n},{50 + n},y\n" for n in range(8)))
    assert [entry["comparisons"] for entry in study.summary] == [[], []]


def test_import_joins_task_columns_that_subdivide(load):
    study = load(make_csv("suite,dataset,task", ["uci,iris,classify", "uci,wine,classify"]))
    assert {row["task"] for row in study.rows} == {"classify dataset=iris", "classify dataset=wine"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_csv("arena", ["x", "y", "x", "x", "y"]), "column `arena` splits .* 'x' and 'y'.* `task`"),
        (make_csv("dimension", [10, 100, 10, 100]), "column `dimension` splits"),
        (make_csv("dimension", [10] * 3 + [100] * 4), "column `dimension` splits"),
        (make_csv("", ["x", "x", "y", "y"]), "column `#4` splits"),
        ("algorithm,seed,fitness,size\na,1,5,10\na,1,6,20", "differ in the unknown column `size`"),
        (make_csv("env", ["x", ""]), "line 3 has no task"),
        (make_csv("env,Env", ["x,y"]), "two columns named `env`"),
    ],
)
def test_import_rejects_column_that_makes_rows_ambiguous(text, message, load):
    with pytest.raises(bs.BluesaneError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("library", ["neat-python"] * 4),
        ("log", ["1.txt", "2.txt", "3.txt", "4.txt"]),
        ("species", [3, 4, 3, 5]),
        ("env_steps", [100, 250, 170, 90]),
        ("hostname", ["x", "x", "y", "y"]),
        ("stop_reason", ["goal", "goal", "budget", "budget"]),
        ("interrupted", ["false", "false", "false", "true"]),
    ],
)
def test_import_ignores_descriptive_column(column, values, load):
    assert [row["runs"] for row in load(make_csv(column, values)).rows] == [4, 4]


@pytest.mark.parametrize(
    ("task_count", "arm_count", "message"),
    [(1, 101, "101 arms on one task"), (101, 1, "101 tasks"), (29, 69, "2,001 arms over all tasks")],
)
def test_import_rejects_too_many_arms(task_count, arm_count, message, load):
    lines = [f"arm{arm},1,0,task{task}" for task in range(task_count) for arm in range(arm_count)]
    with pytest.raises(bs.BluesaneError, match=message):
        load("\n".join(["algorithm,seed,fitness,env", *lines]))
    assert len(load("\n".join(["algorithm,seed,fitness,env", *lines[1:]])).runs) == len(lines) - 1


@pytest.mark.parametrize(
    ("padding", "count", "message"),
    [
        (" ", csv_import.MAX_BYTES, "limit of 32 MiB"),
        ("\n", csv_import.MAX_LINES, "limit of 200,000 lines"),
        (",", csv_import.MAX_COLUMNS, "1,001 columns"),
    ],
)
def test_import_rejects_oversized_file(padding, count, message, load):
    with pytest.raises(bs.BluesaneError, match=message):
        load(PLAIN_CSV + padding * count)
