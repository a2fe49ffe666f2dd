"""Making up the rows that `attribute` compares a row with. None of them is a user's row."""

import numpy as np

from cqr_spark.doubt.guesses import learn_guesses
from cqr_spark.fitting.samples import LabelledSample
from cqr_spark.scoring.attribution import Background, Widths
from cqr_spark.scoring.scorer import Scorer

_ROWS, _VALUES = 256, 250_000


def learn_background(scorer: Scorer, sample: LabelledSample) -> Background:
    """Draw from each feature's quantiles, related as their ranks are, and missing as often as they are."""
    quantiles, x, stand_ins = scorer.quantiles, sample.x, []
    if quantiles.bands[0].given:
        from cqr_spark.quantile_models.boosting import Trainer  # LightGBM is slow to import, and scoring needs none.

        trainer, band = (
            Trainer(list(quantiles.encoder.categories), 0, 2, 63),
            quantiles.band(sample.inputs, x.shape[1])[1],
        )
        for t in range(len(quantiles.targets)):
            own = Widths(scorer.only(t), [])
            widths = own.of_band(band[:, [t]], own.thresholds)
            known = np.isfinite(widths[0])
            stand_ins.append([trainer.imitate(x[:, known], one[known]) for one in widths])
    read = [*quantiles.ranked(), *quantiles.trends.features, *(j for own in stand_ins for one in own for j in one.used)]
    features = np.array(list(dict.fromkeys(read)) or [0], np.int64)
    categorical = np.isin(features, list(quantiles.encoder.categories))
    guesses = learn_guesses(
        x, np.nan_to_num(sample.y[:, 0] - np.nanmean(sample.y[:, 0])), features, categorical, x[:, :0]
    )
    rows = int(np.clip(_VALUES // len(x), 32, _ROWS))
    drawn = guesses.draw(np.zeros((len(x), 1)), np.ones((len(features), 1), bool), rows)[:, :, 0]
    turns = np.random.RandomState(0).rand(len(features), rows).argsort(axis=1)
    missing = turns + 0.5 < rows * np.isnan(x[features]).mean(axis=1, keepdims=True)
    drawn[features] = np.where(missing, np.nan, drawn[features])
    return Background(drawn, stand_ins)
