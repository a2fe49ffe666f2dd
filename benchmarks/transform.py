"""`transform` of 4,000,000 × 20 Parquet rows, beside MAPIE in a pandas UDF on the same boosters."""

from mapie.regression import ConformalizedQuantileRegressor

from benchmarks.spark_peers import do_nothing, drain, mapie_in_udf, parquet
from benchmarks.synthetic import quantile_trio, table
from benchmarks.timing import best, seconds, show
from cqr_spark import CQR, Pretrained
from cqr_spark.engines.spark.session import get_session

ROWS = 4_000_000

if __name__ == "__main__":
    spark, calibration = get_session(), table(10_000, seed=2)
    trio = [model.set_params(n_jobs=1) for model in quantile_trio(table(50_000))]
    ours = CQR(target="y", quantile_model=Pretrained(*trio)).fit(calibration)
    peer = ConformalizedQuantileRegressor(trio, prefit=True).conformalize(
        calibration.drop(columns="y"), calibration["y"]
    )
    with parquet(ROWS) as folder:
        rows = spark.read.parquet(folder)
        times = {
            "nothing": best(lambda: drain(do_nothing(rows))),
            "cqr_spark": best(lambda: drain(ours.transform(rows))),
        }
        drain(mapie_in_udf(rows.limit(1000), peer))  # Loads the libraries in a worker.
        times["MAPIE"] = seconds(lambda: drain(mapie_in_udf(rows, peer)))
    show(
        {
            "UDF": name,
            "rows/s": round(ROWS / time),
            "× MAPIE": times["MAPIE"] / time,
            "share of nothing": times["nothing"] / time,
        }
        for name, time in times.items()
    )
