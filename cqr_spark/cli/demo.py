"""The demo: a toy whose truth is known, and a real table, each from fitting to a report."""

import logging
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession
from sklearn.datasets import load_diabetes

from cqr_spark.cli.options import Demo
from cqr_spark.cli.toy import toy_table
from cqr_spark.engines.spark.exchange import collect
from cqr_spark.engines.spark.frames import as_spark
from cqr_spark.estimator import CQR
from cqr_spark.model import CQRModel
from cqr_spark.report import band
from cqr_spark.report.style import png
from cqr_spark.results import Evaluation
from cqr_spark.storage.files import new_file

log = logging.getLogger("cqr_spark")


def demo(spark: SparkSession, job: Demo) -> str:
    folder = Path(job.output)
    log.info("The toy: y = 2x·sin(x) + 10, with noise that grows with x")
    train, test = toy_table(12_000, seed=0), toy_table(10_000, seed=1)
    models = {score: CQR(target="y", conformity_score=score).fit(train) for score in ("cqr", "absolute")}
    toy = models["cqr"].evaluate(test, by="x")
    toy.save(folder / "toy", overwrite=True)
    models["cqr"].save(folder / "toy_model", overwrite=True)
    with new_file(folder / "toy.png", overwrite=True) as file:
        file.write_bytes(png(band(models["cqr"], toy.sample, "x")))

    log.info("The diabetes table that scikit-learn ships (Efron et al., 2004)")
    table = load_diabetes(as_frame=True, scaled=False).frame.sample(frac=1, random_state=0)
    diabetes = CQR(target="target").fit(table[:340]).evaluate(table[340:])
    diabetes.save(folder / "diabetes", overwrite=True)

    return f"""
90% intervals on the toy, by decile of x. CQR widens with the noise; a fixed width cannot.

{_deciles(toy)}

How much of each width comes from being calibrated together with rows unlike it:

{_explanations(models, test)}

A fixed width (`absolute`) overpays where the noise is low and is too narrow where it is high.
`cqr` has already adapted, so little is left to explain.

Diabetes, on held-out patients: coverage {diabetes.coverage:.1%}, mean width {diabetes.mean_width:.0f}.

Reports: {folder / "toy" / "report.html"} and {folder / "diabetes" / "report.html"}"""


def _deciles(evaluation: Evaluation) -> str:
    columns = {"decile of x": [*range(1, 11), "all"]}
    for method, name in (("cqr", "CQR"), ("fixed_width", "fixed")):
        rows = pd.concat([evaluation.by("x", method), evaluation.by("overall", method)])
        columns[f"{name} coverage"] = [f"{value:.1%}" for value in rows["coverage"]]
        columns[f"{name} width"] = [f"{value:.1f}" for value in rows["mean_width"]]
    return pd.DataFrame(columns).to_string(index=False)


def _explanations(models: dict[str, CQRModel], test: pd.DataFrame) -> str:
    rows = []
    for score, model in models.items():
        means = ["avg(reducible_share)", "avg(understated / (upper - lower))", "avg(int(significant))"]
        found = collect(model.explain(as_spark(test)).selectExpr(*means)).iloc[0]
        rows.append([score, *(f"{value:.1%}" for value in found)])
    return pd.DataFrame(rows, columns=["score", "reducible", "understated", "significant rows"]).to_string(index=False)
