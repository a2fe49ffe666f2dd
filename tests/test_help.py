"""What `help`, tab completion and a notebook show."""

import doctest
import importlib
import inspect
import logging
import pydoc
import sys
from types import SimpleNamespace

import pytest

import cqr_spark
from cqr_spark import CQR, CQRModel
from cqr_spark.forecasting import Forecaster
from cqr_spark.forecasting.settings import ForecastSettings
from cqr_spark.settings import DriftSettings, Settings
from cqr_spark.singlecell import CellCQR, CellModel
from cqr_spark.singlecell.settings import CellInput, CellSettings
from tests.tables_for_tests import houses

CHOICES = ["lightgbm", "location_scale", "precomputed", "pretrained"]


@pytest.mark.parametrize(
    ("subject", "group"),
    [
        *[(CQR, Settings), (Forecaster, ForecastSettings), (CellCQR, CellSettings)],
        *[(CQRModel.monitor, DriftSettings), (CellModel.transform, CellInput)],
    ],
)
def test_every_setting_is_in_the_signature_and_described(subject, group):
    shown = " ".join(pydoc.render_doc(subject, renderer=pydoc.plaintext).replace("|", "").split())
    assert set(group.model_fields) <= set(inspect.signature(subject).parameters) and "{settings}" not in shown
    assert all(field.description[:30] in shown for field in group.model_fields.values())


@pytest.mark.parametrize(
    "name", ["estimator", "model", "results", "sklearn", "ml", *(f"quantile_models.{kind}" for kind in CHOICES)]
)
def test_the_examples_in_docstrings_run(name, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {name: getattr(cqr_spark, name) for name in dir(cqr_spark)}
    names |= {"houses": houses(400), "new_houses": houses(500, seed=2), "model": model}
    result = doctest.testmod(importlib.import_module(f"cqr_spark.{name}"), extraglobs=names)
    assert result.attempted and not result.failed


def test_only_a_notebook_is_told_the_stages_and_what_was_chosen(monkeypatch, capsys):
    estimator = CQR(target="price")
    estimator.fit(houses(100))
    assert capsys.readouterr().out == ""
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=object))
    estimator.fit(houses(100))
    shown = capsys.readouterr().out
    assert all(
        words in shown for words in ("Features (categories): 'town'", "Chosen for 'price': a centre", "Calibrating")
    )
    assert not logging.getLogger("cqr_spark").handlers
