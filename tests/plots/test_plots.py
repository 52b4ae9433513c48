import io
import sys

import numpy as np
import pytest

import bluesane as bs
from bluesane.plots import style
from bluesane.plots.network import MAX_EDGES, draw_network
from bluesane.plots.saved import make_run_figures
from bluesane.plots.study import make_study_figures

pytest.importorskip("matplotlib")


def get_lines(figure):
    return {line.get_label(): line for line in figure.axes[0].lines}


def make_figures(*runs):
    """Return a study's figure factories. Each run is (arm, solved, [(evaluations, fitness) by generation])."""
    rows = []
    histories = []
    for arm, solved, history in runs:
        evaluations, fitness = history[-1]
        row = {"algorithm": arm, "task": "", "solved": solved, "fitness": fitness, "generations": len(history)}
        rows.append(row | {"evaluations": evaluations, "evaluations_to_solve": evaluations if solved else None})
        histories.append(
            [{"evaluations": evaluations, "fitness": fitness, "hidden": 5} for evaluations, fitness in history]
        )
    return make_study_figures(bs.Study(rows, len(rows)), zip(rows, histories, strict=True))


def test_run_figures_show_history():
    result = bs.evolve("thesis", "bluesane", seed=1, generations=20)
    factories = make_run_figures(result.history, result.policy)
    curves = get_lines(factories["fitness"]())
    for name, column in [("champion", "fitness"), ("generation's best", "best"), ("generation's mean", "mean")]:
        assert curves[name].get_ydata().tolist() == result.history.column(column).tolist()
    assert factories["hidden"]().axes[0].lines[0].get_ydata()[:-1].tolist() == result.history.column("hidden").tolist()
    stress = result.history.column("stress")
    assert factories["stress"]().axes[0].dataLim.intervaly == pytest.approx([stress.min(), stress.max()])


def test_network_edges_show_sign_and_magnitude():
    from matplotlib.colors import to_hex

    network = bs.Networks([[[4, 0], [0, -2]]], [[[1], [0]]], recurrent_weights=[[[0, 0], [3, 0]]])
    incoming, outgoing = draw_network(network).axes[0].collections
    # Sources from the top: two inputs, then the two neurons' last activations.
    heights = [segment[:, 1].tolist() for segment in incoming.get_segments()]
    assert heights == [[0.625, 0.25], [0.375, 0.25], [0.875, 0.75]]
    assert [to_hex(color).upper() for color in incoming.get_colors()] == [style.ORANGE, style.BLUE, style.BLUE]
    assert np.diff(incoming.get_linewidths()).tolist() == pytest.approx([0.7, 0.7])
    assert len(outgoing.get_segments()) == 1


@pytest.mark.parametrize("hidden", [0, 1])
def test_network_direct_links_span_graph(hidden):
    layer = np.zeros((1, hidden, 2)), np.zeros((1, hidden, 1))
    axes = draw_network(bs.Networks(*layer, direct_weights=[[[0], [-5]]], output_bias=[[1]])).axes[0]
    (links,) = axes.collections
    # Sources from the top: two inputs, then the bias.
    np.testing.assert_allclose(links.get_segments(), [[[0, 1 / 6], [2, 0.5]], [[0, 0.5], [2, 0.5]]])
    assert axes.get_title("left") == f"2-{'1-' * hidden}1 with direct links, tanh"


def test_network_title_counts_omitted_edges(random_networks):
    axes = draw_network(random_networks(1, 100, 500)).axes[0]
    assert len(axes.collections[0].get_segments()) == MAX_EDGES
    assert f"{50_000 - MAX_EDGES:,} weakest" in axes.get_title("left")


def test_study_curves_include_finished_and_unsolved_runs():
    factories = make_figures(
        ("a", True, [(10, 1), (20, 9)]), ("a", True, [(10, 2), (20, 3), (30, 9)]), ("a", False, [(10, 3), (40, 4)])
    )
    x, median = get_lines(factories["fitness"]())["a"].get_data()
    assert np.interp([15, 25, 39], x, median).tolist() == [2, 3, 9]
    costs, percentages = get_lines(factories["solved"]())["a"].get_data()
    assert (list(costs), list(percentages)) == ([0, 20, 30, 40], pytest.approx([0, 100 / 3, 200 / 3, 200 / 3]))


def test_band_is_median_confidence_interval():
    (band,) = make_figures(*[("a", False, [(10, n), (20, n)]) for n in range(1, 31)])["fitness"]().axes[0].collections
    assert set(band.get_paths()[0].vertices[:, 1]) == {10, 21}


def test_study_curves_show_best_median_and_worst_arms():
    factories = make_figures(*[(f"arm {n}", False, [(10, n)]) for n in range(9)])
    assert list(get_lines(factories["fitness"]())) == ["arm 0", "arm 4", "arm 8"]
    assert [text.get_text() for text in factories["ranking"]().axes[0].get_yticklabels()][:2] == ["arm 8", "arm 7"]


def draw_sweep(**vary):
    study = bs.compare("thesis", ["sane", "esp"], vary=vary, runs=2, generations=2, jobs=1)
    figure = make_study_figures(study, [])["sweep"]()
    figure.savefig(io.BytesIO(), format="svg")
    assert figure.get_figwidth() <= 3.5
    return {row["algorithm"]: row["fitness_mean"] for row in study.rows}, figure


def test_sweep_of_one_setting_is_line_plot():
    means, figure = draw_sweep(hidden=[8, 2, 4])
    for arm in ("sane", "esp"):
        assert get_lines(figure)[arm].get_xydata().tolist() == [[n, means[f"{arm}:hidden={n}"]] for n in (2, 4, 8)]


def test_sweep_of_two_settings_is_heat_map():
    means, figure = draw_sweep(bias=[True, False], hidden=[8, 2, 4])
    expected = [[means[f"esp:bias={bias},hidden={n}"] for bias in ("true", "false")] for n in (2, 4, 8)]
    assert figure.axes[1].images[0].get_array().tolist() == expected


def test_figure_accepts_special_label_and_negative_fitness():
    name = r"_$\oops{$"
    figure = make_figures((name, False, [(10, -5)]))["fitness"]()
    figure.savefig(io.BytesIO(), format="svg")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [name]
    assert figure.axes[0].get_yscale() == "linear"


@pytest.mark.parametrize("file_format", ["png", "pdf", "svg"])
def test_save_figure_is_reproducible(tmp_path, random_networks, file_format):
    network = random_networks(1, 2, 2)
    first, second = (
        style.save_figure(draw_network(network), tmp_path / f"{name}.{file_format}").read_bytes() for name in "ab"
    )
    assert first == second
    assert file_format.encode() in first[:400].lower()


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (["run", "thesis", "--generations", 1], ["fitness", "hidden", "network", "stress"]),
        (["compare", "single-pole", "-a", "sane", "-a", "esp", "--runs", 2], ["fitness", "hidden", "solved"]),
        (
            ["compare", "thesis", "esp-java", "-a", "sane", "--runs", 1, "--generations", 1],
            ["fitness-esp-java", "fitness-thesis", "hidden-esp-java", "hidden-thesis"],
        ),
    ],
)
def test_plot_draws_saved_directory(cli, tmp_path, command, names):
    assert cli(*command, "--seed", 1, "--out", tmp_path)[0] == 0
    (tmp_path / "fitness.svg").write_text("from before the run was resumed")
    assert cli("plot", tmp_path, "--format", "svg")[0] == 0
    assert sorted(path.stem for path in tmp_path.glob("*.svg") if "<svg" in path.read_text("utf-8")) == names


def test_plot_errors_name_cause(cli, tmp_path, monkeypatch):
    def get_plot_error(*arguments):
        status, _, errors = cli("plot", *arguments)
        assert status == 2
        return errors

    run = tmp_path / "run"
    cli("run", "thesis", "--generations", 2, "--out", run)
    assert "has no result.json" in get_plot_error(tmp_path)
    (tmp_path / "hidden.png").write_text("mine")
    assert "--overwrite" in get_plot_error(run, "--out", tmp_path)
    assert (tmp_path / "hidden.png").read_text() == "mine"
    for damaged in ("", "generation\n1\n", '{"generation": 1, "mean": "high"}\n'):
        (run / "history.jsonl").write_text(damaged)
        assert "history.jsonl" in get_plot_error(run)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in get_plot_error(run)


@pytest.mark.filterwarnings("default")
@pytest.mark.usefixtures("in_scratch")
def test_plot_warns_when_glyph_is_missing(cli):
    pytest.importorskip("matplotlib")
    bs.compare("thesis", {"日": "sane", "plain": "esp"}, runs=1, generations=2, jobs=1, out="study")
    status, _, errors = cli("plot", "study", "--format", "svg")
    assert status == 0
    assert errors.startswith("bluesane: warning: Glyph")
    assert "savefig" not in errors
