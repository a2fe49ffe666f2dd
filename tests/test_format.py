"""The stored format, and what all kinds of model share."""

import dataclasses
from pathlib import Path
from pkgutil import resolve_name

import pytest

from cqr_spark import CQRError, CQRModel, Model, load
from cqr_spark.runtime.blobs import pack
from cqr_spark.scoring.tasks import Predict
from cqr_spark.storage import format

KEPT = Path(__file__).parent / "format_1"


def test_the_format_lists_every_field_of_its_classes():
    """If this fails, a saved class has changed. Change `PARTS` to match, and add a migration."""
    for home, fields in format.PARTS.values():
        assert [field.name for field in dataclasses.fields(resolve_name(f"cqr_spark.{home}"))] == fields.split()


@pytest.mark.parametrize(
    ("name", "targets"), [("from_csv", ["price"]), ("forecaster", ["y"]), ("cells", ["CD4", "G0"])]
)
def test_each_kind_opens_by_one_load_and_is_whole_when_saved_again(tmp_path, name, targets):
    model = load(KEPT / name / "model")
    assert isinstance(model, Model) and model.targets == targets == list(model.thresholds["target"].unique())
    assert model.summary["calibration_rows"] > 0 and model.features and model.settings["n_clusters"] == 4
    assert len(model.clusters(target=targets[0], alpha=0.1)) == 4
    model.save(tmp_path)
    assert pack(type(model).load(tmp_path)) == pack(model)


def test_migrations_run_in_a_chain_from_the_version_that_was_saved(monkeypatch):
    def rename(tree):
        tree["fields"]["summary"]["dict"]["seen"] = tree["fields"]["file_memory"]["dict"]["drop_units"]

    monkeypatch.setattr(format, "MIGRATIONS", [*format.MIGRATIONS, rename])
    assert load(KEPT / "from_csv/model").summary["seen"] == ["age"]


def test_only_listed_classes_are_saved_or_made(model):
    with pytest.raises(CQRError, match="Predict, which is no part of the stored format"):
        format.encode(Predict(model.state.scorer))
    with pytest.raises(CQRError, match="that this version lacks"):
        format.decode({"model.json": b'{"class": "pathlib:Path", "fields": {}}'}, format.version())
    with pytest.raises(CQRError, match="holds a CellModel, not a CQRModel"):
        CQRModel.load(KEPT / "cells/model")
