"""A standalone master and its workers on loopback, from pyspark's own `spark-class`."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pyspark

ROOT = Path(__file__).parents[2]
SPARK = Path(pyspark.__file__).parent
BARE_PYTHON = sys._base_executable
"""The interpreter that the virtual environment was made from, which lacks our package."""
ENVIRONMENT = {
    key: value for key, value in os.environ.items() if not key.startswith(("PYSPARK", "SPARK", "PYTHONPATH"))
}
ENVIRONMENT |= {"SPARK_HOME": str(SPARK), "SPARK_LOCAL_IP": "127.0.0.1"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@contextmanager
def standalone(folder, workers=2):
    """Yields the master's URL. Each worker has one core."""
    started, port, log = [], free_port(), folder / "cluster.log"
    quick = "-Dspark.master.rest.enabled=false -XX:TieredStopAtLevel=1"

    def start(name, *arguments):
        command = [SPARK / "bin/spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1"]
        with log.open("a") as out:
            environment = ENVIRONMENT | {"SPARK_DAEMON_JAVA_OPTS": quick}
            started.append(
                subprocess.Popen(
                    [*command, "--webui-port", free_port(), *arguments], env=environment, stdout=out, stderr=out
                )
            )

    def wait_for(words, count):
        deadline = time.monotonic() + 120
        while log.read_text().count(words) < count:
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.3)

    try:
        start("master.Master", "--port", port)
        wait_for("ALIVE", 1)
        for i in range(workers):
            start(
                "worker.Worker",
                "--cores",
                "1",
                "--memory",
                "2g",
                "--work-dir",
                folder / f"w{i}",
                f"spark://127.0.0.1:{port}",
            )
        wait_for("Successfully registered with master", workers)
        yield f"spark://127.0.0.1:{port}"
    finally:
        for process in reversed(started):
            process.terminate()
            process.wait(60)


@contextmanager
def connect_server(folder, more=None, spark=SPARK, python=sys.executable):
    """Yields the URL of a Spark Connect server in a process of its own. A client waits for it to start."""
    port = free_port()
    conf = {"spark.connect.grpc.binding.address": "127.0.0.1", "spark.connect.grpc.binding.port": port}
    conf |= {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2"} | (more or {})
    command = [spark / "bin/spark-submit", "--master", "local[2]", "--driver-java-options", "-XX:TieredStopAtLevel=1"]
    command += [word for key, value in conf.items() for word in ("--conf", f"{key}={value}")]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    environment = ENVIRONMENT | {"PYSPARK_PYTHON": str(python), "SPARK_HOME": str(spark)}
    with (folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)
    try:
        yield f"sc://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)


def submit(master, *arguments, cwd=ROOT):
    """The command in `docs/deployment.md`, bound to loopback."""
    command = [SPARK / "bin/spark-submit", "--master", master]
    if master.startswith("spark:"):
        command += [
            "--archives",
            f"{ROOT}/dist/environment.tar.gz#environment",
            "--conf",
            "spark.executorEnv.PYTHONPATH=environment",
        ]
        command += ["--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"]
    python = BARE_PYTHON if master.startswith("spark:") else sys.executable
    environment = ENVIRONMENT | {"PYSPARK_DRIVER_PYTHON": sys.executable, "PYSPARK_PYTHON": python}
    return run([*command, *arguments], env=environment, cwd=cwd)


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **{"env": ENVIRONMENT} | options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done
