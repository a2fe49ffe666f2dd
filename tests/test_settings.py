import pytest

from cqr_spark import CQR, CQRError, LightGBMQuantiles, Pretrained
from cqr_spark.forecasting import Forecaster


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"alpha": 0}, "strictly between 0 and 1"),
        ({"alpha": 90}, "strictly between 0 and 1"),
        ({"alpha": float("nan")}, "strictly between 0 and 1"),
        ({"alpha": [0.1, 0.1]}, "different values"),
        ({"alpha": [i / 200 for i in range(1, 60)]}, "limit is 50 levels"),
        ({"alhpa": 0.1}, "Did you mean 'alpha'"),
        ({"tails": "both"}, "'symmetric', 'asymmetric', 'upper' or 'lower', and got 'both'"),
        ({"floor": 3, "ceiling": 1}, "floor must be below ceiling"),
        ({"calibrate_by": "Y"}, "cannot also be in calibrate_by"),
        ({"floor": {"z": 0}}, "not a target"),
        ({"quantile_model": {"kind": "lightgbm", "objective": "l2"}}, "'objective' cannot be among"),
    ],
)
def test_bad_settings_name_the_cause(settings, words):
    with pytest.raises(CQRError, match=words):
        CQR(target="y", **settings)


def test_quantile_models_are_checked_when_made():
    with pytest.raises(CQRError, match="'alpha' cannot be among"):
        LightGBMQuantiles(alpha=0.05)
    with pytest.raises(CQRError, match="use Precomputed"):
        Pretrained(object(), object())


@pytest.mark.parametrize("role", ["known", "static", "series_col"])
def test_a_forecaster_never_reads_its_target_as_something_else(role):
    with pytest.raises(CQRError, match=f"' Y' cannot also be in {role}"):
        Forecaster(target="y", time_col="t", horizon=1, **{role: " Y"})


def test_an_alpha_above_a_half_is_probably_a_coverage():
    with pytest.warns(UserWarning, match="use alpha=0.1"):
        CQR(target="y", alpha=0.9)
