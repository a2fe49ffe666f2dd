"""Finding the running SparkSession, or starting one."""

import logging
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cqr_spark.errors import CQRError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LOCAL = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": str(4 * (os.cpu_count() or 1)),
    # These two let the JVM and Python workers overlap their work better. Older versions ignore the second.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "4096",
    "spark.python.unix.domain.socket.enabled": str(sys.platform == "linux").lower(),
}
_JVM = "spark.driver.defaultJavaOptions"
SMALL_JOB = {
    _JVM: "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
}
"""For a local job on a few megabytes, where optimising code and plans takes longer than running them."""
_ANYWHERE = {
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}


def running_session() -> "SparkSession | None":
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise CQRError(
            "This needs pyspark. Install cqr-spark with its `spark` extra, or run it on a cluster."
        ) from None
    try:
        return SparkSession.active()
    except Exception:  # The class of "no active session" differs between versions.
        return None


def get_session(
    conf: dict[str, str] | None = None, *, quiet: bool = True, if_local: dict[str, str] | None = None
) -> "SparkSession":
    """With no master configured, this is ``local[*]``, bound to loopback, and `if_local` gives further defaults."""
    if spark := running_session():
        return spark
    from pyspark.sql import SparkSession

    conf, builder = dict(conf or {}), SparkSession.builder
    if not ({"SPARK_REMOTE", "DATABRICKS_RUNTIME_VERSION"} & set(os.environ) or "spark.remote" in conf):
        conf = _launch_jvm(conf, quiet, if_local or {}) | conf
    for key, value in conf.items():
        builder = builder.config(key, value)
    spark = builder.getOrCreate()
    if quiet:
        for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
            logging.getLogger(name).disabled = True
    return spark


@contextmanager
def job_session(conf: dict[str, str], **options: Any) -> Iterator["SparkSession"]:
    """A session that is stopped afterwards only if it was started here."""
    ours = running_session() is None and "DATABRICKS_RUNTIME_VERSION" not in os.environ
    spark = get_session(conf, **options)
    try:
        yield spark
    finally:
        if ours:
            spark.stop()


def _launch_jvm(conf: dict[str, str], quiet: bool, if_local: dict[str, str]) -> dict[str, str]:
    """Start or join the JVM, which alone knows what spark-submit and spark-defaults.conf set, and give our defaults."""
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    gateway: Any = SparkContext._gateway
    if gateway is None and "PYSPARK_GATEWAY_PORT" not in os.environ:
        os.environ.setdefault("SPARK_DRIVER_MEMORY", "2g")
        try:
            for_jvm = conf if _jvm_is_tuned(conf) else {_JVM: if_local.get(_JVM, "-XX:+UseParallelGC")} | conf
            streams = {"stderr": subprocess.DEVNULL} if quiet else None
            gateway = launch_gateway(SparkConf().setAll(list(for_jvm.items())), streams)
        except Exception as error:
            raise CQRError(_why_no_jvm()) from error
    SparkContext._ensure_initialized(gateway=gateway)
    given = dict(SparkConf().getAll())
    defaults = _ANYWHERE | ({"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"} if quiet else {})
    if given.get("spark.master", "local").startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        defaults |= _LOCAL | if_local
    given.pop("spark.ui.showConsoleProgress", None)  # pyspark's launcher sets this one itself.
    return {key: value for key, value in defaults.items() if key not in given}


def _jvm_is_tuned(conf: dict[str, str]) -> bool:
    """Whether the user may have chosen a garbage collector. The JVM refuses to start with two."""
    places = {"SPARK_HOME", "SPARK_CONF_DIR", "SPARK_SUBMIT_OPTS", "PYSPARK_SUBMIT_ARGS"}
    places |= {"JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"}
    return "spark.driver.extraJavaOptions" in conf or bool(places & set(os.environ))


def _why_no_jvm() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    answer = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', answer)
    if not version or int(version[1]) < 17:
        return "Spark needs Java 17 or later, which was not found. Install it, or point JAVA_HOME at it."
    return "Spark did not start. Run the command with --verbose to see why."


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise a `CQRError` from an executor as itself, without the stack traces that Spark wraps it in."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, CQRError) and (found := re.search(r"CQRError: ([^\n]+)", str(error))):
            raise CQRError(found[1]) from None
        raise
