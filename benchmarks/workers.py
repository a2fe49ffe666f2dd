"""`transform` on a standalone cluster of one worker, and of two, each held to one core. Run `make archive` first."""

import os
import sys
import tempfile
from pathlib import Path

ROWS = 4_000_000


def inside(folder):
    """Run by spark-submit."""
    import time

    from cqr_spark import CQRModel
    from cqr_spark.engines.spark.session import get_session

    scored = CQRModel.load(f"{folder}/_model").transform(get_session().read.parquet(folder))
    for _ in range(2):  # The first run unpacks the environment and compiles the kernels.
        start = time.perf_counter()
        scored.write.format("noop").mode("overwrite").save()
    print(round(ROWS / (time.perf_counter() - start)))


if __name__ == "__main__" and sys.argv[1:]:
    inside(sys.argv[1])
elif __name__ == "__main__":
    import psutil

    from benchmarks.spark_peers import parquet
    from benchmarks.synthetic import quantile_trio, table
    from benchmarks.timing import quick_session, show
    from cqr_spark import CQR, Pretrained
    from tests.deployment.cluster import standalone, submit

    with parquet(ROWS) as data:
        with quick_session():
            CQR(target="y", quantile_model=Pretrained(*quantile_trio(table(50_000)))).fit(table(2_000, seed=2)).save(
                f"{data}/_model"
            )
        results = []
        for workers in (1, 2):
            with tempfile.TemporaryDirectory() as folder, standalone(Path(folder), workers) as master:
                # Left free, one worker's JVM and Python would use two cores between them.
                own = [one for one in psutil.Process().children() if "deploy.worker" in " ".join(one.cmdline())]
                for worker, core in zip(own, sorted(os.sched_getaffinity(0))[:workers], strict=True):
                    for thread in worker.threads():
                        os.sched_setaffinity(thread.id, [core])
                results.append({"workers": workers, "rows/s": int(submit(master, __file__, data).stdout.split()[-1])})
    show(results)
