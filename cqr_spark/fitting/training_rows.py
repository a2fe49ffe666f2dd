"""From a table to the encoded rows that train: which columns are features, and which rows are only copies."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cqr_spark.conformal.ranks import tail_share
from cqr_spark.engines.pandas.totals import numbered
from cqr_spark.engines.protocol import Table
from cqr_spark.errors import CQRError, listing
from cqr_spark.fitting.copies import Likeness, compare_rows
from cqr_spark.fitting.labels import Labels
from cqr_spark.fitting.samples import sample_rows
from cqr_spark.fitting.splits import Split, split_rows, survey_rows, time_of
from cqr_spark.quantile_models.choice import Source
from cqr_spark.schema.columns import Column, Inputs, missing_places, take
from cqr_spark.schema.encoding import Encoder, learn_encoder
from cqr_spark.schema.features import choose_features, with_dates_read
from cqr_spark.schema.keys import MANY_THINGS, find_keys, names_things
from cqr_spark.schema.seasons import without_false_seasons
from cqr_spark.scoring.scorer import unique
from cqr_spark.scoring.trained_rows import TrainedRows, row_hashes
from cqr_spark.settings import Settings

if TYPE_CHECKING:
    from cqr_spark.quantile_models.training import Training

log = logging.getLogger("cqr_spark")
_KEY = "a row number or key; name it in `features` to use it"
_FEWEST_ORIGINALS = 30
_STRETCHES = 60
"""With `time_col` as a feature, time is cut into this many stretches, which are dealt to the folds at random."""


@dataclass(frozen=True)
class TrainingRows:
    """Rows in random order."""

    encoder: Encoder
    training: "Training"
    earlier: np.ndarray | None
    """With `time_col`, the rows that do not calibrate."""
    calibration: Table
    trained: TrainedRows | None
    things: dict[str, int]
    """The columns whose names suggest patients or the like, with the number of values of each."""
    summary: dict[str, Any]


def gather_rows(
    table: Table, calibration: Table | None, s: Settings, guarded: bool, sources: Sequence[Source]
) -> TrainingRows:
    from cqr_spark.quantile_models.training import Training  # LightGBM is slow to import, and scoring needs none.

    header, weight = table.header, weight_column(s)
    labels = Labels(s.targets, [source.columns for source in sources] or [[] for _ in s.targets], weight)
    # Columns of predictions tell rows apart as features do. They become features only where there is no other.
    given = unique([Column(header.find(column.name), "number") for own in labels.given for column in own])
    columns, left_out = choose_features(header, s, s.features)
    _require_features(columns := unique(columns + given), left_out)
    labels.check_weights(table)
    log.info("Splitting the table")
    things = [name for name, kind in header.kinds.items() if kind in ("number", "text") and names_things(str(name))]
    things = [name for name in things[:10] if guarded and not s.split_by and not s.time_col and name not in s.targets]
    survey = survey_rows(table, columns, labels, s.time_col, things)
    rows = table.where(labels.any(table))
    named = {header.find(name) for name in [*(s.features or []), *s.categorical, *filter(None, [s.time_col])]}
    named |= {column.name for column in given}

    columns, keys, likeness = _look_at_sample(rows, survey.labelled, survey.width, columns, named, s)
    _require_features(columns, left_out := left_out | dict.fromkeys(keys, _KEY))
    if s.time_col and [one.name for one in likeness.differing] == [header.find(s.time_col)]:
        log.warning(
            f"Many rows are copies of others at another {s.time_col!r}. If new rows will not be such copies, the "
            "intervals will be too narrow: keep one of each, or leave time_col out."
        )
    shared = [column for column in columns if column.name not in {one.name for one in likeness.differing}] or columns
    survey = replace(survey, repeats=survey.repeats or bool(keys or likeness.differing))
    split = split_rows(rows, calibration, columns, shared, likeness.coarse, labels, survey, s)
    reads = [column for source in sources for column in source.reads]
    inputs, y, more, count = _fetch(split, unique(columns + reads), labels, s)
    unit, time = more["unit"], more.get("time")
    predictions = np.array([source.predict(inputs, len(unit)) for source in sources]) if sources else None

    inputs = with_dates_read(inputs, columns, set(map(header.find, s.categorical)))
    encoder, unusable = learn_encoder(list(inputs), inputs, named)
    encoder = Encoder([one for one in encoder.features if one.column not in given] or encoder.features)
    encoder = replace(encoder, time_col=s.time_col and header.find(s.time_col))
    announce(encoder, left_out := left_out | unusable)
    _require_features(encoder.features, left_out)
    encoder, x = without_false_seasons(encoder, encoder.encode(inputs, len(unit)), y)
    if time is not None and guarded and encoder.time_row is not None:
        stretch = np.searchsorted(np.sort(time), time) * _STRETCHES // len(time)
        unit = np.random.default_rng(s.seed).permutation(_STRETCHES)[stretch].astype(float)

    summary = {"training_rows": count, "unlabelled_rows": survey.left_out, "columns_left_out": left_out}
    if count > len(unit):
        log.info(f"{count - len(unit):,} of {count:,} training rows are copies of others. Each is learnt from once.")
        summary["training_copies"] = count - len(unit)
    hashes = _telling_hashes(x, y, likeness.coarse, count) if guarded else np.empty(0)
    trained = TrainedRows(encoder, s.targets, hashes, True) if len(hashes) else None
    different = survey.labelled * len(unit) / max(count, 1)
    many = {name: n for name, n in survey.distinct.items() if MANY_THINGS <= n <= different / 2.5}
    earlier = None if split.latest_from is None or time is None else time < split.latest_from
    levels = [level for alpha in s.alphas for share in [tail_share(alpha, s.tails)] for level in (share, 1 - share)]
    weights = more["weight"] if weight and np.ptp(more["weight"]) else None
    training = Training(
        s.targets, np.ascontiguousarray(x), y, unit, list(encoder.categories), levels, s.seed, weights, predictions
    )
    return TrainingRows(encoder, training, earlier, split.calibration, trained, many, summary)


def weight_column(s: Settings) -> Column | None:
    return Column(s.weight_col, "number") if s.weight_col else None


def _look_at_sample(
    rows: Table, n: int, width: int, columns: list[Column], named: set[str], s: Settings
) -> tuple[list[Column], list[str], Likeness]:
    """Return the features, without keys and with numbered things as categories; the keys; and what copies share."""
    targets = [Column(target, "number") for target in s.targets]
    sample = sample_rows(rows, n, columns + targets, width, s.seed)
    y = np.array([sample.inputs[target] for target in targets])
    likeness = compare_rows(sample.inputs, columns, y, sample.rate)
    unnamed = [column for column in columns if column.name not in named]
    originals = take({column: sample.inputs[column] for column in columns}, likeness.originals)
    keys, things = find_keys(originals, columns, y[0, likeness.originals], sample.rate)
    keys = [name for name in keys if Column(name, "number") in unnamed]
    kept = [column for column in columns if column.name not in keys]
    if keys and kept:
        likeness = compare_rows(sample.inputs, kept, y, sample.rate)
    as_text = [name for name in things if name not in named or names_things(name)]
    return [Column(one.name, "text") if one.name in as_text else one for one in kept], keys, likeness


def _fetch(
    split: Split, columns: list[Column], labels: Labels, s: Settings
) -> tuple[Inputs, np.ndarray, dict[str, np.ndarray], int]:
    """Return one of each set of copies, in random order; and the count of all.

    The rows come as their inputs, their `y`, and their `unit`, with any `time` and `weight`.
    """
    values = {f"y{t}": value for t, value in enumerate(labels.values(split.training))}
    more = {"unit": split.unit} | dict(zip(["weight"], labels.weights(split.training)))
    more |= {"time": time_of(split.training, s.time_col)} if s.time_col else {}
    inputs, rows = split.training.fetch(columns, order=split.order, origin=split.origin, **values, **more)
    y, found = rows[list(values)].to_numpy(float).T, {name: rows[name].to_numpy(float, copy=True) for name in more}
    # Rows that differ only in their weight, or in which values are missing, have the same place in the order.
    ties = [] if rows["order"].is_unique else missing_places([*(inputs[column] for column in columns), *y])
    order = np.lexsort([found.get("weight", found["unit"]), *ties, rows["order"]])
    if not rows["origin"].is_unique:
        copies = numbered([own[order] for own in (rows["origin"].to_numpy(), found["unit"], *y, *ties)], len(order))[0]
        if len(first := np.sort(np.unique(copies, return_index=True)[1])) >= _FEWEST_ORIGINALS:
            if labels.weight:
                found["weight"][order] = pd.Series(found["weight"][order]).groupby(copies).transform("mean")
            order = order[first]
    return take(inputs, order), y[:, order], {name: own[order] for name, own in found.items()}, len(rows)


def _telling_hashes(x: np.ndarray, y: np.ndarray, coarse: bool, rows: int) -> np.ndarray:
    """Hash the rows that a new row would not equal by chance."""
    if coarse:
        labels, counts = np.unique(row_hashes(y), return_counts=True)
        alone = np.isin(row_hashes(y), labels[counts == 1]) & (np.sum(counts == 1) > 0.5 * rows)
        alone &= np.sum(counts == 2) < 0.02 * np.sum(counts == 1) + 1
    else:
        _, which, counts = np.unique(row_hashes(x), return_inverse=True, return_counts=True)
        alone = counts[which] <= 3
    return np.unique(row_hashes(x, y)[alone])


def _require_features(features: list, left_out: dict[str, str]) -> None:
    if not features:
        reasons = "".join(f" {name!r} was left out: {why}." for name, why in left_out.items())
        raise CQRError(f"No column can serve as a feature.{reasons} Add some, or name them in `features`.")


def announce(encoder: Encoder, left_out: dict[str, str]) -> None:
    words = {"number": "numbers", "text": "categories", "time": "dates", "array": "arrays"}
    for kind, word in words.items():
        if names := [feature.column.name for feature in encoder.features if feature.column.kind == kind]:
            log.info(f"Features ({word}): {listing(names, most=20)}")
    for name, why in left_out.items():
        log.warning(f"Not a feature: {name!r} ({why})")
