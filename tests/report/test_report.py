import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from cqr_spark import CQR, report
from tests.tables_for_tests import QUICK, houses

HOSTILE = "<script>document.title='run'</script>$\\frac{$"


@pytest.fixture(scope="module")
def evaluation():
    rows = houses(1600).replace({"town": {"Aue": HOSTILE + "!"}}).rename(columns={"area": HOSTILE, "price": "<b>y</b>"})
    return (
        CQR(target="<b>y</b>", calibrate_by="town", quantile_model=QUICK)
        .fit(rows[:1000])
        .evaluate(rows[1000:], by=HOSTILE)
    )


@pytest.fixture(scope="module")
def page(evaluation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    evaluation.save(folder)
    return folder / "report.html"


def test_the_page_is_self_contained_opens_with_a_verdict_and_keeps_text_as_text(page, evaluation):
    html = page.read_text()
    assert html.index("Coverage holds") < html.index("<h2>Metrics")
    assert all(source.startswith("data:image/png") for source in re.findall(r'(?:src|href)="([^"]*)', html))
    for shown in (html, evaluation._repr_html_(), evaluation.model._repr_html_()):
        assert "<script" not in shown and "<b>y" not in shown and "&lt;b&gt;y" in shown


def test_the_page_gives_the_widest_rows_reasons_before_localisation_and_a_calibration_curve(page, evaluation):
    html = page.read_text()
    assert html.index("Which features widen") < html.index("town = Celle: +") < html.index("What calibration adds")
    curve = report.calibration_curve(evaluation.model, evaluation.sample).axes[0].lines[0]
    out = evaluation.model.transform(evaluation.sample, quantiles=0.3)
    assert "The calibration curve" in html
    assert dict(curve.get_xydata())[0.3] == pytest.approx((out["<b>y</b>"] <= out["p30"]).mean())


def test_chromium_loads_the_page(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser:
        pytest.skip("no browser")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + (" no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else "")
    command = [browser, *(f"--{flag}" for flag in flags.split()), "--host-resolver-rules=MAP * ~NOTFOUND"]
    dom = subprocess.run(
        [*command, f"--user-data-dir={tmp_path}", page.as_uri()], capture_output=True, text=True, timeout=90
    ).stdout
    assert "<title>Prediction intervals for" in dom and dom.count("<img") == 10
    assert "<script" not in dom.replace("&lt;", "")


def test_the_verdict_says_when_coverage_is_too_low(model):
    rows = houses(500, seed=2)
    assert "Coverage is too low" in model.evaluate(rows.assign(price=rows["price"] + 3))._repr_html_()


def test_figures_draw_the_models_own_numbers(model):
    rows = houses(300, seed=2)
    out = model.explain(rows, trace=True)
    missed = report.band(model, rows, "area").axes[0].collections[-1].get_offsets()
    np.testing.assert_allclose(missed[:, 0], np.sort(out["area"][~out["price"].between(out["lower"], out["upper"])]))
    lower, upper = (line.get_ydata() for line in report.explanation_panels(model, rows[:1]).axes[0].lines[:2])
    np.testing.assert_allclose(upper - lower, out["width_path"][0])
