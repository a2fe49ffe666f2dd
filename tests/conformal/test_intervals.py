import numpy as np
import pytest
from scipy.stats import binomtest

from cqr_spark.conformal.intervals import Rule
from cqr_spark.conformal.metrics import holm, wilson_interval
from cqr_spark.conformal.ranks import conformal_rank, level_label, rows_needed
from tests import oracles


def rule(score="cqr", alphas=(0.1,), integer=False):
    limits = np.array([-np.inf]), np.array([np.inf])
    return Rule(score, "symmetric", list(alphas), *limits, np.array([integer]), np.array([1e-12]))


def test_rank_is_exact_where_floats_are_not():
    assert conformal_rank(149, 0.18) == 123
    for alpha in (0.01, 0.05, 0.1, 0.18, 0.3, 1 / 3):
        assert all(conformal_rank(n, alpha) == oracles.rank(n, alpha) for n in range(1, 400))
        assert rows_needed(alpha) == next(n for n in range(1, 400) if oracles.rank(n, alpha) <= n)


def test_levels_are_named_by_their_coverage():
    assert [level_label(alpha) for alpha in (0.2, 0.025, 1 - 0.9)] == ["80", "97_5", "90"]


@pytest.mark.parametrize("score", ["cqr", "cqr_scaled", "absolute"])
def test_a_row_whose_score_is_the_threshold_is_inside(score):
    rng = np.random.default_rng(0)
    band = np.sort(rng.normal(size=(20_000, 1, 1, 3)) * 10.0 ** rng.integers(-3, 6, (20_000, 1, 1, 1)))
    y = np.round(rng.normal(size=(20_000, 1)) * 100, 1)
    (scores,) = rule(score).scores(band, y)
    lower, upper = rule(score).intervals(band, np.stack([scores, scores], axis=-1))
    assert ((lower[:, 0] <= y) & (y <= upper[:, 0])).all()


def test_an_interval_turned_inside_out_becomes_its_midpoint():
    lower, upper = rule().intervals(np.array([[[[0.0, 0.2, 2.0]]]]), np.full((1, 1, 1, 2), -3.0))
    assert lower.item() == upper.item() == pytest.approx(1.0)


def test_rounding_loses_no_whole_number():
    band = np.sort(np.random.default_rng(1).integers(-20, 20, (2000, 1, 1, 3)) / 4)
    lower, upper = rule(integer=True).intervals(band, np.zeros((1, 1, 1, 2)))
    assert (lower <= np.ceil(band[..., 0])).all() and (upper >= np.floor(band[..., 2])).all()
    assert (lower % 1 == 0).all() and (np.abs(upper - band[..., 2]) <= 0.5).all()


def test_mean_coverage_over_many_draws_is_k_over_n_plus_one():
    rng, n, covered = np.random.default_rng(2), 24, []
    band = np.tile([-1.0, 0.0, 1.0], (n + 200, 1, 1, 1))
    for _ in range(3000):
        y = rng.standard_t(3, (n + 200, 1))
        q = np.sort(rule().scores(band[:n], y[:n])[0].ravel())[conformal_rank(n, 0.1) - 1]
        lower, upper = rule().intervals(band[n:], np.full((1, 1, 1, 2), q))
        covered.append(np.mean((lower[:, 0] <= y[n:]) & (y[n:] <= upper[:, 0])))
    assert np.mean(covered) == pytest.approx(23 / 25, abs=4 * np.std(covered) / np.sqrt(3000))


def test_confidence_intervals_and_adjustment_match_references():
    assert wilson_interval(np.array(83), np.array(97.0)) == pytest.approx(
        binomtest(83, 97).proportion_ci(method="wilson")
    )
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])
