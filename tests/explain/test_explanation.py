import io
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot

from stream_explainer import Explainer

NAMES = [f"<b>$\\frac{{m{index}$ & co" for index in range(8)]


@pytest.fixture(scope="module")
def explainer(data, forest):
    return Explainer(forest).fit(*data, metric_names=NAMES)


def test_repr_lists_metrics_and_gains(data, explainer):
    explanation = explainer.explain(data[0][2], "healthy")
    summary, *lines = repr(explanation).splitlines()
    assert "makes the answer 'healthy'" in summary
    assert [line.strip().rsplit("  ", 1) for line in lines] == [
        [NAMES[index], f"{gain:+.2f}"]
        for index, gain in zip(explanation.indices, explanation.gains, strict=True)
    ]


def test_html_escapes_metric_names(data, explainer):
    explanation = explainer.explain(data[0][2], "healthy")
    page = ElementTree.fromstring(f"<div>{explanation._repr_html_()}</div>")
    assert [cell.text for cell in page.findall(".//tr/td[1]")] == explanation.names
    assert len(page.findall(".//polyline")) == 2 * len(explanation.indices)


@pytest.mark.parametrize("index", [0, 2])
def test_plot_draws_both_series(data, explainer, index):
    explanation = explainer.explain(data[0][index], "healthy")
    figure = explanation.plot()
    figure.savefig(io.BytesIO())
    pyplot.close(figure)
    for axes, metric in zip(figure.axes, explanation.indices, strict=True):
        assert axes.get_title().startswith(NAMES[metric])
        drawn = [line.get_ydata() for line in axes.lines]
        np.testing.assert_array_equal(drawn, data[0][[index, explanation.distractor_index], metric])
