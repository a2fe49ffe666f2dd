import lightgbm
import numpy as np
import pytest

from cqr_spark.trees.forest import Forest


def train(x, y, rounds=10, categorical="auto", **params):
    data = lightgbm.Dataset(x, y, categorical_feature=categorical, params={"verbose": -1} | params)
    return lightgbm.train({"verbose": -1, "num_threads": 1} | params, data, rounds)


def assert_same_bits(boosters, x):
    found = Forest([booster.model_to_string().encode() for booster in boosters]).predict(x.T)
    np.testing.assert_array_equal(found, [booster.predict(x) for booster in boosters])


@pytest.mark.parametrize("seed", range(30))
def test_random_models_equal_lightgbm_bit_for_bit(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(1500, 5))
    x[:, 3], x[:, 4] = rng.integers(6, size=1500), rng.integers(150, size=1500)
    y = np.exp(np.sin(x).sum(axis=1) / 2 + rng.normal(0, 0.3, 1500))
    x[rng.random(x.shape) < rng.choice([0, 0.2])] = np.nan
    x[rng.random(x.shape) < rng.choice([0, 0.2])] = 0
    boosters = []
    for _ in range(3):
        params = {
            "objective": rng.choice(["l2", "quantile", "gamma", "huber", "poisson"]),
            "num_leaves": int(rng.choice([2, 31, 300])),
            "max_bin": int(rng.choice([15, 255, 1000])),
            "zero_as_missing": bool(rng.random() < 0.3),
            "use_missing": bool(rng.random() < 0.85),
            **{"min_data_in_leaf": 1, "min_data_in_bin": 1, "min_data_per_group": 2, "cat_smooth": 1},
        }
        boosters.append(train(x, y, int(rng.integers(1, 12)), [3, 4] if rng.random() < 0.7 else [], **params))

    cuts = np.concatenate([b.trees_to_dataframe().query("decision_type == '<='")["threshold"] for b in boosters])
    cuts = cuts.astype(float)
    odd = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-36, -1e-36, 2e-35, -0.5, -1, 2.7, 149, 150, 1e12]
    for values in (odd, np.concatenate([odd, cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)])):
        new = np.where(rng.random((700, 5)) < 0.5, x[:700], rng.choice(values, (700, 5)))
        assert_same_bits(boosters, new)
    assert_same_bits(boosters, x.astype(np.float32))


@pytest.mark.parametrize("leaves", [254, 255, 256, 511, 700])
def test_trees_that_are_cut_into_pieces(leaves):
    x = np.random.default_rng(leaves).normal(size=(9000, 3))
    booster = train(x, np.sin(9 * x).sum(axis=1), 3, num_leaves=leaves, min_data_in_leaf=1)
    assert {tree["num_leaves"] for tree in booster.dump_model()["tree_info"]} == {leaves}
    assert_same_bits([booster], x)


@pytest.mark.parametrize("spread", [1e-30, 1.0, 1e30])
def test_cuts_that_crowd_at_one_end_of_a_feature(spread):
    rng = np.random.default_rng(0)
    x = spread * rng.lognormal(0, 4, (2000, 2)) * [1, -1]
    assert_same_bits([train(x, np.sin(np.log(np.abs(x))).sum(axis=1), 20, min_data_in_leaf=2)], x)


def test_thousands_of_thresholds_and_leaves():
    x = np.random.default_rng(0).normal(size=(8000, 1))
    booster = train(x, np.sin(40 * x[:, 0]), 2, num_leaves=3000, max_bin=5000, min_data_in_leaf=1, min_data_in_bin=1)
    assert booster.trees_to_dataframe()["threshold"].nunique() > 2000
    assert_same_bits([booster], x + 1e-4)


def test_thousands_of_features_of_which_trees_use_few():
    x = np.random.default_rng(0).normal(size=(300, 3000))
    assert_same_bits([train(x, x[:, 2999] + x[:, 7], 3, num_leaves=4, max_bin=7)], x)


def test_stumps_no_rows_and_trees_that_only_lightgbm_can_evaluate():
    x = np.random.default_rng(0).normal(size=(300, 2))
    forest = {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1}
    odd = [train(x, x[:, 0] ** 2, **params) for params in ({"linear_tree": True}, {"reg_sqrt": True}, forest, {})]
    constant = train(x, np.full(300, 3.0))
    assert_same_bits([constant], x)
    assert_same_bits([constant, *odd], x)
    assert Forest([booster.model_to_string().encode() for booster in odd]).predict(np.empty((2, 0))).shape == (4, 0)
