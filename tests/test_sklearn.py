import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from cqr_spark import CQR, CQRError, LightGBMQuantiles
from cqr_spark.sklearn import CQRRegressor
from tests.tables_for_tests import QUICK, houses

ROWS, NEW = houses(1500), houses(3000, seed=1)
NUMBERS = ["area", "age"]


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_own_checks_pass_but_for_one(monkeypatch):
    """A weight of 2 is not two copies of a row, since a split treats copies as one. Its forests are exempt too."""
    for name in ("check_sample_weight_equivalence_on_dense_data", "check_sample_weights_invariance"):
        monkeypatch.setattr(estimator_checks, name, lambda *_, **__: None, raising=False)
    estimator_checks.check_estimator(CQRRegressor(quantile_model=QUICK, n_clusters=2))


def test_a_frame_gives_the_bounds_of_cqr():
    settings = {"alpha": [0.1, 0.5], "calibrate_by": "town", "quantile_model": QUICK}
    regressor = clone(CQRRegressor(**settings)).fit(ROWS.drop(columns="price"), ROWS["price"])
    expected, x = CQR(target="price", **settings).fit(ROWS).transform(NEW), NEW.drop(columns="price")
    np.testing.assert_array_equal(regressor.predict(x), expected["prediction"])
    np.testing.assert_array_equal(regressor.predict_interval(x)[:, :, 1], expected[["lower_50", "upper_50"]])


def test_a_grid_search_over_a_pipeline_picks_the_better_model_and_covers():
    pipeline = make_pipeline(StandardScaler(), CQRRegressor(alpha=0.2))
    grid = {"cqrregressor__quantile_model": [LightGBMQuantiles(n_estimators=1), QUICK]}
    best = GridSearchCV(pipeline, grid, cv=2).fit(ROWS[NUMBERS], ROWS["price"]).best_estimator_
    lower, upper = best[-1].predict_interval(best[:-1].transform(NEW[NUMBERS])).T
    assert best[-1].quantile_model == QUICK
    assert NEW["price"].between(lower, upper).mean() == pytest.approx(0.8, abs=0.06)  # 375 rows calibrate.


def test_too_few_rows_give_a_centre_and_no_interval():
    x, y = ROWS[NUMBERS].to_numpy()[:20], ROWS["price"].to_numpy()[:20]
    with pytest.warns(UserWarning, match="Too few calibration rows"):
        regressor = CQRRegressor().fit(x, y)
    assert np.corrcoef(regressor.predict(x), y)[0, 1] > 0.7
    with pytest.raises(CQRError, match="needs at least 9"):
        regressor.predict_interval(x)


def test_a_table_keeps_column_names_that_are_numbers():
    rows = ROWS[["price", *NUMBERS]].set_axis([0, 1, 2], axis=1)
    regressor = CQRRegressor(quantile_model=QUICK, exclude=[2]).fit(rows[[1, 2]], rows[0])
    expected = CQR(target="price", features=["area"], quantile_model=QUICK).fit(ROWS)
    assert regressor.model_.features == ["1"]
    assert np.corrcoef(regressor.predict(rows[[1, 2]]), expected.transform(ROWS)["prediction"])[0, 1] > 0.95
    np.testing.assert_array_equal(regressor.model_.transform(rows)["prediction"], regressor.predict(rows[[1, 2]]))
    with pytest.raises(CQRError, match="not in the order"):
        regressor.predict(rows[[2, 1]])
