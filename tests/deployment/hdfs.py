"""HDFS on loopback: one name node and one data node."""

import subprocess
import time
from contextlib import contextmanager

from tests.deployment import jars
from tests.deployment.cluster import ENVIRONMENT, SPARK, free_port, run


@contextmanager
def hdfs(folder):
    """Yields its URI."""
    uri, log, started = f"hdfs://127.0.0.1:{free_port()}", folder / "hdfs.log", []
    listeners = ["namenode.http-address", "datanode.address", "datanode.ipc.address", "datanode.http.address"]
    conf = {f"dfs.{name}": f"127.0.0.1:{free_port()}" for name in listeners}
    conf |= {"fs.defaultFS": uri, "hadoop.tmp.dir": folder / "hdfs", "dfs.datanode.hostname": "127.0.0.1"}
    conf |= {"dfs.namenode.datanode.registration.ip-hostname-check": "false", "dfs.replication.max": 10}
    properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in conf.items())
    (folder / "core-site.xml").write_text(f"<configuration>{properties}</configuration>")
    (folder / "hdfs-site.xml").write_text(f"<configuration>{properties}</configuration>")
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dorg.apache.logging.log4j.level=INFO"]
    java += ["-cp", ":".join(map(str, [folder, *jars.hdfs_servers(), SPARK / "jars/*"]))]
    name_node, data_node = (
        f"org.apache.hadoop.hdfs.server.{name}" for name in ("namenode.NameNode", "datanode.DataNode")
    )
    run([*java, name_node, "-format", "-nonInteractive"])
    try:
        with log.open("w") as out:
            started += [
                subprocess.Popen([*java, node], env=ENVIRONMENT, stdout=out, stderr=out)
                for node in (name_node, data_node)
            ]
        deadline = time.monotonic() + 120
        while "Successfully sent block report" not in log.read_text():
            assert time.monotonic() < deadline and all(one.poll() is None for one in started), log.read_text()[-5000:]
            time.sleep(0.3)
        yield uri
    finally:
        for process in started:
            process.terminate()
            process.wait(60)
