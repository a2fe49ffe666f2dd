"""The entry point. It returns on success and raises on failure, which is what a Databricks wheel task needs."""

import re
import sys

from cqr_spark.cli.arguments import parse
from cqr_spark.cli.console import console
from cqr_spark.errors import CQRError


def main(argv: list[str] | None = None) -> None:
    verbose = False
    try:
        with console():
            job = parse(sys.argv[1:] if argv is None else argv)
            verbose = job.verbose
            from cqr_spark.cli.run import run

            run(job)
    except KeyboardInterrupt:
        raise SystemExit("Interrupted.") from None
    except Exception as error:
        from_spark = type(error).__module__.startswith(("pyspark", "py4j"))
        if verbose or not (from_spark or isinstance(error, CQRError | OSError)):
            raise
        raise SystemExit(f"error: {_root_cause(str(error)) if from_spark else error}") from None


def _root_cause(trace: str) -> str:
    """The lines of a Java or Python stack trace that say what went wrong."""
    if ours := re.search(r"CQRError: ([^\n]+)", trace):
        return ours[1]
    causes = re.findall(r"^(?:Caused by: |: )?(?:[\w.$]+(?:Exception|Error): )+(.+)", trace, re.MULTILINE)
    lines = list(dict.fromkeys([*causes[:1], *causes[-1:]])) or trace.strip().splitlines()[:1]
    return f"Spark failed: {' '.join(line[:500] for line in lines)}\nRun with --verbose for the whole trace."
