"""The labels of a log axis."""

import itertools
import shutil

import pytest

from hpsearch.base.listener import TrialRecord
from hpsearch.base.trial import Outcome
from hpsearch.config.dimensions import Range
from hpsearch.reporting.report import figures
from hpsearch.reporting.report.page import plotly_script

LABELS = {
    (1e-5, 0.1): "1e-5 1e-4 0.001 0.01 0.1",
    (1e-4, 1e-2): "1e-4 3e-4 0.001 0.003 0.01",
    (1e-5, 3e-4): "1e-5 2e-5 5e-5 1e-4 2e-4",
    (1e-12, 1e3): "1e-12 1e-8 1e-4 1",
    (32, 512): "50 100 200 500",
    (0.9, 0.999): "0.9 0.948 0.999",
    (0.01, 0.01): "0.01",
}
DRAW = """async figure => {
    await Plotly.newPlot("chart", figure.data, {...figure.layout, width: 300, height: 240});
    const labels = [...document.querySelectorAll(".xtick text")];
    return labels.map(label => label.getBoundingClientRect()).map(box => [box.left, box.right]);
}"""


def chart_over(ends):
    trials = [TrialRecord(i, {"x": x}, 0, Outcome.COMPLETED, i) for i, x in enumerate(ends)]
    return figures.slice_of(trials, "rmse", trials[0], "x", Range(*ends, log=True))


@pytest.mark.parametrize("ends", LABELS, ids=str)
def test_a_log_axis_has_a_few_round_labels(ends):
    axis = chart_over(ends)["layout"]["xaxis"]
    assert axis["ticktext"] == LABELS[ends].split()
    assert axis["tickvals"] == [float(label) for label in axis["ticktext"]]


@pytest.mark.slow
def test_they_stay_apart_in_a_narrow_chart_in_a_browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_context(offline=True).new_page()
        page.set_content(f'{plotly_script().decode()}<div id="chart"></div>')
        for ends, labels in LABELS.items():
            boxes = page.evaluate(DRAW, chart_over(ends))
            assert len(boxes) == len(labels.split())
            assert all(right < left for (_, right), (left, _) in itertools.pairwise(boxes)), ends
