"""The stored format: which parts a saved model has, and how those of each earlier version become today's.

A saved part is a tag and named fields. Classes may move and be renamed, since only `PARTS` says which one a tag is. To
change a tag or a field, change it here, and append a function to `MIGRATIONS`; that raises the version.
"""

import json
from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import Any

from cqr_spark.errors import CQRError
from cqr_spark.runtime.blobs import ROOT, from_blobs, to_blobs

PARTS = {
    "model": ("model:CQRModel", "settings summary state file_memory"),
    "state": ("scoring.state:State", "scorer localisations taught bins adaptive_alphas distributions background"),
    "distribution": (
        "conformal.distributions:Distribution",
        "least_slope limits lean step pile roots nodes shapes pulls on_pile",
    ),
    "background": ("scoring.attribution:Background", "x stand_ins"),
    "taught": ("scoring.state:Taught", "guarded rows strangers doubts"),
    "trained rows": ("scoring.trained_rows:TrainedRows", "encoder targets hashes complete"),
    "strangers": ("scoring.state:Strangers", "features reach always"),
    "feature bins": ("scoring.feature_bins:FeatureBins", "features cuts counts"),
    "trends": ("doubt.trends:Trends", "features edges spread lines lever carried"),
    "doubt": (
        "doubt.widening:Doubt",
        "guesses safe suspect seen strength rarely_missing null_code sway stretch least_reach own",
    ),
    "guesses": ("doubt.guesses:Guesses", "features quantiles categorical spread precision predictors"),
    "predictor": ("doubt.guesses:Predictor", "place booster errors"),
    "scorer": ("scoring.scorer:Scorer", "quantiles groups thresholds name_targets name_levels gives_caveats doubt"),
    "quantiles": ("scoring.scorer:Quantiles", "targets rule encoder bands time_zone trends weight"),
    "rule": ("conformal.intervals:Rule", "score tails alphas floor ceiling integer min_width centre logged"),
    "thresholds": ("conformal.thresholds:Thresholds", "counts alphas source q baseline weights"),
    "column": ("schema.columns:Column", "name kind"),
    "categories": ("schema.categories:Categories", "values typed"),
    "groups": ("schema.categories:Groups", "columns categories members"),
    "feature": ("schema.encoding:Feature", "column size categories calendar digits"),
    "encoder": ("schema.encoding:Encoder", "features time_col"),
    "precomputed band": ("quantile_models.bands:PrecomputedBand", "parts"),
    "booster band": ("quantile_models.bands:BoosterBand", "boosters levels used shift scale"),
    "location-scale band": (
        "quantile_models.location_scale.band:LocationScaleBand",
        "used warp linear linear_weight network network_weight centre centre_weights scale scale_unit edges",
    ),
    "around band": ("quantile_models.around.band:AroundBand", "target source errors stand_in offsets usual used"),
    "column source": ("quantile_models.around.sources:ColumnSource", "columns"),
    "booster source": ("quantile_models.around.sources:BoosterSource", "encoder booster"),
    "object source": ("quantile_models.around.sources:ObjectSource", "estimator inputs sizes"),
    "typed column": ("quantile_models.around.frames:TypedColumn", "column dtype categories null_is_none time_zone"),
    "estimator": ("quantile_models.around.estimators:SavedEstimator", "skops"),
    "warp": ("quantile_models.location_scale.warp:Warp", "least greatest origin bend mean spread"),
    "linear part": ("quantile_models.location_scale.linear:LinearPart", "numeric standard pairs slopes"),
    "network": ("quantile_models.location_scale.network:Network", "one_hot weights biases"),
    "localisation": ("localise.localisation:Localisation", "clusters counts weights sizes min_neighbours steps"),
    "clusters": ("localise.clusters:Clusters", "embedding centroids radius sampled"),
    "embedding": ("localise.embedding:Embedding", "numeric mean spread one_hot weight"),
    "score counts": (
        "localise.counts:ScoreCounts",
        "pool score cluster count covered unclustered pools clusters weight",
    ),
    "forecaster": (
        "forecasting.fitted:FittedForecaster",
        "settings recipe limits pooled model file_memory",
    ),
    "forecast recipe": (
        "forecasting.recipe:Recipe",
        "frequency time_zone season describer covariates stretches holidays judges usual mean_factors",
    ),
    "frequency": ("forecasting.frequency:Frequency", "unit every day_rule listed local closed"),
    "parts of a month": ("forecasting.calendars:PartsOfMonth", "rules"),
    "retail periods": ("forecasting.calendars:RetailPeriods", "weeks year_end latest label"),
    "holidays": ("forecasting.public_holidays:Holidays", "places names"),
    "smoothed features": ("forecasting.describers:Smoothed", "drivers holidays effects"),
    "lag features": ("forecasting.lag_features:Lags", ""),
    "driver": ("forecasting.describers:Driver", "column categories logged often_null"),
    "effects": ("forecasting.effects:Effects", "multiplies slopes variances"),
    "covariate": ("forecasting.rows:Covariate", "name column role"),
    "stretches": ("forecasting.stretches:Stretches", "ends levels usual"),
    "judges": ("forecasting.training:Judges", "bands until by_series"),
    "network band": (
        "forecasting.band:NetworkBand",
        "network levels numeric standard one_hot own_row pull stretch prior caution",
    ),
    "quantile network": ("forecasting.network:QuantileNetwork", "weights biases"),
    "forecast limits": ("forecasting.own_units:Limits", "floor ceiling integer"),
    "cell model": ("singlecell.model:CellModel", "preparation model file_memory watched"),
    "cell features": (
        "singlecell.preparation:Preparation",
        "targets expression embedding holds detected remembered reference scales",
    ),
    "cell reference": (
        "singlecell.reference:Reference",
        "holds total genes ids embedding states profiles limits type_of types label agreement",
    ),
    "cell embedding": ("singlecell.embedding:Embedding", "centre chosen weights loadings unit usual most"),
    "cell states": ("singlecell.states:States", "weights biases"),
    "cell profiles": ("singlecell.likeness:Profiles", "centres shares"),
    "cell limits": ("singlecell.likeness:Limits", "knots"),
    "cell values": ("singlecell.values:Values", "holds base has_counts total is_whole"),
    "cell scales": ("singlecell.measured:Scales", "values panel counts whole top gates"),
    "mixture band": ("singlecell.mixture:MixtureBand", "levels means points shares inputs centres slopes"),
    "cell band": ("singlecell.band:CellBand", "inner row span logged grows deepest start slope"),
    "rate band": ("singlecell.rates:RateBand", "levels row rates inputs centres slopes dispersions"),
    "cell target": ("singlecell.targets:Target", "kind name label"),
    "expression": ("singlecell.expression:Expression", "holds genes shares size chosen components"),
}
"""For each tag: the class in this package that it becomes, and its fields."""


def _from_1(tree: dict) -> None:
    """A table model's fitted parts move into a `state`, and what it knew of its CSV files to the top.

    It has no trends and no doubts until it is recalibrated, so its intervals stay as they were.
    """
    top = tree["fields"]
    model = top["model"]["fields"] if "model" in top else top
    model["state"] = {
        "class": "state",
        "fields": {name: model.pop(name) for name in ("scorer", "localisations", "adaptive_alphas")},
    }
    guarded, state = tree["class"] != "forecaster", model["state"]["fields"]
    state["taught"] = {"class": "taught", "fields": {"guarded": guarded}}
    state["scorer"]["fields"]["gives_caveats"] = guarded
    state["scorer"]["fields"]["quantiles"]["fields"]["rule"]["fields"]["centre"] = "format 1"
    model["file_memory"] = {"dict": {}}
    top["file_memory"] = model["summary"]["dict"].pop("csv", {"dict": {}})
    if tree["class"] == "cell model":
        top["preparation"] = top.pop("features")
    if tree["class"] == "forecaster":
        _forecaster_from_1(top, state["scorer"]["fields"])


def _forecaster_from_1(top: dict, scorer: dict) -> None:
    """It keeps its own features, and a clock that skips no step and counts hours without daylight saving."""

    def part(tag: str, **fields: Any) -> dict:
        return {"class": tag, "fields": fields}

    settings, frequency, covariates = top["settings"]["dict"], top["frequency"]["fields"], []
    frequency["day_rule"] = "day 31" if frequency.pop("month_end") else "day 1"
    frequency["local"] = frequency["unit"] != "microsecond"
    roles = {f"{name} (static)": (name, "static") for name in settings["static"]}
    roles |= {f"{name} (known)": (name, "known") for name in settings["known"]}
    roles |= {f"{name} (a season before)": (name, "before") for name in settings["known"]}
    features = scorer["quantiles"]["fields"]["encoder"]["fields"]["features"]
    for column in (own for one in features if (own := one["fields"]["column"]["fields"])["name"] in roles):
        name, role = roles[column["name"]]
        own = part("column", name=name, kind=column["kind"])
        covariates.append(part("covariate", name=column["name"], column=own, role=role))
    scorer["groups"]["fields"]["columns"][0]["fields"]["name"] = "stretch"
    top["recipe"] = part(
        "forecast recipe",
        **{name: top.pop(name) for name in ("frequency", "time_zone", "season")},
        describer=part("lag features"),
        covariates=covariates,
        stretches=part("stretches", ends=[list(range(1, settings["horizon"] + 1))]),
    )


MIGRATIONS: list[Callable[[dict], None]] = [_from_1]
"""The first turns the tree of format 1 into that of format 2, in place, and so on."""


def version() -> int:
    """Return the format that this release writes."""
    return len(MIGRATIONS) + 1


def encode(model: Any) -> dict[str, bytes]:
    """Turn a model into blobs of today's format."""
    by_class = {f"cqr_spark.{home}": (tag, fields.split()) for tag, (home, fields) in PARTS.items()}

    def describe(kind: type) -> tuple[str, list[str]]:
        kind = getattr(kind, "stored_as", kind)
        if (found := by_class.get(f"{kind.__module__}:{kind.__qualname__}")) is None:
            raise CQRError(f"The model holds a {kind.__name__}, which is no part of the stored format.")
        return found

    return to_blobs(model, describe)


def decode(blobs: Mapping[str, bytes], saved_as: int) -> Any:
    """Build a model from blobs of this or any earlier format. No class but those in `PARTS` is ever made."""
    tree = json.loads(blobs[ROOT])
    for migrate in MIGRATIONS[saved_as - 1 :]:
        migrate(tree)
    return from_blobs(tree, blobs, _class_of)


def _class_of(tag: str) -> Callable[..., Any]:
    if tag not in PARTS:
        raise CQRError(f"The model has a part, {tag!r}, that this version lacks. Upgrade cqr-spark.")
    try:
        return resolve_name(f"cqr_spark.{PARTS[tag][0]}")
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("pyspark"):
            raise
        raise CQRError(f"A {tag} needs pyspark. Install cqr-spark with its `spark` extra.") from None
