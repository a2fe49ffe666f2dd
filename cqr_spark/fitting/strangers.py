"""Patients, customers and the like, who have many rows each. Only the user knows whether new rows are of new ones."""

import logging
import re

import numpy as np
import pandas as pd

from cqr_spark.quantile_models.training import Training
from cqr_spark.schema.encoding import MOST_CATEGORIES, Encoder
from cqr_spark.schema.keys import MANY_THINGS, names_things
from cqr_spark.scoring.scorer import Quantiles
from cqr_spark.scoring.state import Strangers
from cqr_spark.trees.forest import Forest

log = logging.getLogger("cqr_spark")
_MOST_COLUMNS, _ROWS, _FEATURES, _FOLDS = 2, 6_000, 30, 4
_TREES = {"num_iterations": 40, "learning_rate": 0.25, "num_leaves": 24, "min_data_in_leaf": 5, "max_bin": 63}
"""As eager to learn each one's own level from its other features as the model itself is."""
_AMOUNT = re.compile(r"-?\d[\d.,]* ?[^\W\d][^\d]{0,11}|[$€£¥₹] ?\d[\d.,]*")
_ALIKE = 0.15
"""A column counts if its values explain this share of the variance of held-out errors."""


def ask_about(named: dict[str, int], strangers: Strangers | None, encoder: Encoder, rows: int) -> list[str]:
    """Ask about the `named` columns, which come with their numbers of values, and about those of `strangers`."""
    found = {encoder.names[j]: len(encoder.categories[j].values) for j in (strangers.features if strangers else [])}
    for j, known in encoder.categories.items():
        amounts = [value for value in known.values if value and _AMOUNT.fullmatch(value)]
        if len(amounts) >= max(MANY_THINGS, 0.9 * len(known.values)) and not names_things(name := encoder.names[j]):
            found.pop(name, None)
            log.warning(
                f"{name!r} holds text such as {amounts[0]!r}, so each value is a category. If these are amounts, "
                "convert them to numbers for sharper intervals."
            )
    for name, count in (found | named).items():
        log.warning(
            f"{name!r} looks like a patient, customer or the like: it has {count:,} values, with about "
            f"{rows / count:,.0f} rows each. If new rows will come from new values of it, set split_by={name!r}."
        )
    return list(found | named)


def find_strangers(quantiles: Quantiles, training: Training) -> Strangers | None:
    """Hold out whole values of each likely column, and measure the errors that quick trees then make."""
    encoder, ranked = quantiles.encoder, quantiles.ranked().tolist()
    many = [j for j in [*ranked, *encoder.categories] if j in encoder.categories]
    many = [j for j in dict.fromkeys(many) if len(encoder.categories[j].values) >= MANY_THINGS]
    named = [j for j in many if names_things(encoder.names[j])]
    found = []
    for j in list(dict.fromkeys([*named, *(j for j in many if j in ranked[:5])]))[:_MOST_COLUMNS]:
        known = ~np.isnan(training.x[j])
        errors, codes = _held_out_errors(training, j, [i for i in ranked[:_FEATURES] if i != j], np.flatnonzero(known))
        if j in named or _explained(errors[0], codes) > _ALIKE:
            levels = np.clip(1 - 2 * quantiles.rule.shares, 0, 1)
            reach = np.nan_to_num(np.nanquantile(np.abs(errors), levels, axis=1).T) * (levels > 0)
            always = j in named and known.mean() > 0.7 and len(encoder.categories[j].values) < MOST_CATEGORIES
            found.append((j, reach, always))
    return Strangers(*map(np.array, zip(*found))) if found else None


def _held_out_errors(training: Training, j: int, others: list[int], rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``errors[target, row]``, and each row's value of the column."""
    rows = rows[:_ROWS]
    codes, x = training.x[j, rows], training.x[:, rows][others] if others else np.zeros((1, len(rows)))
    trainer = training.trainer([i for i, row in enumerate(others) if row in training.categorical], 1)
    errors = np.full((len(training.y), len(rows)), np.nan)
    for y, own in zip(training.y[:, rows], errors):
        for held in (codes % _FOLDS == fold for fold in range(_FOLDS)):
            if (train := ~held & np.isfinite(y)).any():
                shift, scale = np.median(y[train]), y[train].std() or 1.0
                booster = trainer.train(_TREES, x[:, train], (y[train] - shift) / scale)
                own[held] = y[held] - shift - scale * Forest([booster]).predict(x[:, held])[0]
    return errors, codes


def _explained(errors: np.ndarray, codes: np.ndarray) -> float:
    ranks = pd.Series(errors).rank(pct=True).dropna()
    within = (ranks - ranks.groupby(codes[ranks.index]).transform("mean")) ** 2
    return float(1 - 12 * within.sum() / max(len(ranks) - len(np.unique(codes)), 1))
