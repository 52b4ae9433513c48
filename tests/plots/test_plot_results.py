import itertools
from xml.etree import ElementTree

import numpy as np
import pytest

import bluesane as bs
from bluesane.plots.network import draw_network
from bluesane.studies import histories

pytest.importorskip("matplotlib")
pytestmark = pytest.mark.usefixtures("in_scratch")


def get_curves(figure):
    return {line.get_label(): line.get_xydata().tolist() for line in figure.axes[0].lines}


def run_study(**changes):
    return bs.compare("thesis", ["sane", "bluesane"], **{"runs": 2, "generations": 3, "jobs": 1} | changes)


def test_plot_results_accepts_each_form_of_run():
    result = bs.evolve("thesis", "sane", seed=1, generations=3, out="run")
    expected = [[row["generation"], row["fitness"]] for row in result.history]
    for source in (result, "run", result.history):
        assert get_curves(bs.plot_results(source)["fitness"])["champion"] == expected
    figures = bs.plot_results(result.policy)
    assert list(figures) == ["network"]
    assert figures["network"]._repr_png_()[0].startswith(b"\x89PNG")
    assert ElementTree.fromstring(figures._repr_html_()).get("src").startswith("data:image/png;base64,iVBOR")


def test_study_in_memory_has_same_curves_as_saved_one():
    saved = run_study(out="study")
    expected, *others = (
        {name: get_curves(figure) for name, figure in bs.plot_results(source).items()}
        for source in ("study", saved, run_study())
    )
    assert list(expected) == ["fitness", "hidden", "stress"]
    assert others == [expected] * 2


def test_plot_results_rejects_study_whose_directory_was_overwritten():
    run_study(out="study")
    study = bs.load_study("study")
    run_study(out="study", overwrite=True, generations=2)
    with pytest.raises(bs.BluesaneError, match="no longer holds"):
        bs.plot_results(study)


def test_study_drops_all_histories_beyond_memory_limit(monkeypatch):
    monkeypatch.setattr(histories, "MAX_RECORDED_GENERATIONS", 7)
    with pytest.warns(UserWarning, match="saved with out="):
        assert list(run_study().histories) == []


@pytest.mark.parametrize(
    ("source", "message"), [(3, "type int"), (bs.History(), "nothing to draw"), ("x", "directory")]
)
def test_plot_results_rejects_invalid_source(source, message):
    with pytest.raises(bs.BluesaneError, match=message):
        bs.plot_results(source)


def test_cascade_figure_numbers_nodes_and_separates_links():
    # Every neuron feeds all later ones, so the nodes are collinear, and straight links would coincide.
    network = bs.Networks(np.zeros((1, 4, 1)), np.zeros((1, 4, 1)), cascade_weights=[np.tril(np.ones((4, 4)), -1)])
    axes = draw_network(network).axes[0]
    nodes = {text.get_text(): text.get_position() for text in axes.texts if text.get_text().isdigit()}
    assert list(nodes) == ["1", "2", "3", "4"]
    paths = axes.collections[0].get_segments()
    assert len(paths) == 6
    for path, (x, y) in itertools.product(paths, nodes.values()):
        assert not path[0, 0] < x < path[-1, 0] or abs(np.interp(x, *path.T) - y) > 0.05
    for path, other in itertools.permutations(paths, 2):
        x, y = path[len(path) // 2]
        assert abs(np.interp(x, *other.T, left=np.inf, right=np.inf) - y) > 0.02
