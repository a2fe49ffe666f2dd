"""Jars from Maven, fetched with the Ivy that pyspark ships."""

from tests.deployment.cluster import ROOT, SPARK, run

_DELTA = {"4.3": "4.5.0"}
"""The release of Delta for each minor version of Spark."""


def fetch(coordinates):
    """The paths of `group:artifact:version`, which is kept in `build/jars`."""
    folder = ROOT / "build/jars" / coordinates.replace(":", "_")
    if not (folder / "done").exists():
        command = ["java", "-jar", *SPARK.glob("jars/ivy-*.jar"), "-cache", ROOT / "build/ivy", "-notransitive"]
        command += ["-retrieve", f"{folder}/[artifact]-[revision].[ext]", "-types", "jar", "-confs", "default"]
        command += ["-dependency", *coordinates.split(":")]
        run(command)
        (folder / "done").touch()
    return sorted(folder.glob("*.jar"))


def delta():
    """Without the Unity Catalog clients that it depends on, which only tables of that catalog need."""
    spark = _version("spark-core").rpartition(".")[0]
    names = [f"spark_{spark}_2.13", "storage", "kernel-api", "kernel-defaults", "kernel-unitycatalog"]
    return [jar for name in names for jar in fetch(f"io.delta:delta-{name}:{_DELTA.get(spark, 'latest.release')}")]


def hdfs_servers():
    return fetch(f"org.apache.hadoop:hadoop-client-minicluster:{_version('hadoop-client-api')}")


def _version(name):
    return next(SPARK.glob(f"jars/{name}*.jar")).stem.rpartition("-")[2]
