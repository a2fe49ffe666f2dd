import sys

import pytest
from lightgbm.basic import _ConfigAliases

from cqr_spark import CQR, CQRError, load, quantile_models
from cqr_spark.quantile_models import parameters
from tests.tables_for_tests import houses

STUMPS = """
from cqr_spark.quantile_models.bands import BoosterBand, split_features
from cqr_spark.quantile_models.choice import Trained

class CHOICE(Trained):
    kind: str = "stumps"

    def fit_band(self, training, target, threads):
        trainer, x, y, _ = training.of(target, threads)
        boosters = [trainer.train({"num_leaves": 2}, x, y)]
        return BoosterBand(boosters, [[0, 0, 0]], split_features(boosters))
"""


def test_a_new_quantile_model_is_one_file(tmp_path, monkeypatch):
    (tmp_path / "stumps.py").write_text(STUMPS)
    monkeypatch.setattr(quantile_models, "__path__", [*quantile_models.__path__, str(tmp_path)])
    CQR(target="price", quantile_model="stumps").fit(houses(2000)).save(tmp_path / "m")
    del sys.modules["cqr_spark.quantile_models.stumps"]
    assert load(tmp_path / "m").evaluate(houses(2000, seed=1)).coverage == pytest.approx(0.9, abs=0.04)
    with pytest.raises(CQRError, match="Did you mean 'lightgbm'"):
        CQR(target="price", quantile_model="lightgmb")


def test_the_names_of_parameters_are_lightgbms_own(monkeypatch):
    for name, aliases in _ConfigAliases._get_all_param_aliases().items():
        assert set(aliases) <= parameters.names_of(name)
    monkeypatch.setattr(parameters, "_by_name", dict)
    parameters.check_names({"num_leaves": 3})  # As a parameter of a later version would be.
