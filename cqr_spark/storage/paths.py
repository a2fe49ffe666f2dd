"""Reading a location: an ordinary path, a URI or a catalog table. Nothing here opens a file system but the driver's."""

import os
import posixpath
import re
from pathlib import Path, PurePath
from urllib.parse import unquote

from cqr_spark.errors import CQRError

Location = str | os.PathLike[str]
TABLE = "table:"
_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(?://([^/]*)|(?=/))(.*)", re.DOTALL)
_ONE_NAMESPACE = ("hdfs", "webhdfs", "swebhdfs", "viewfs")
"""Schemes whose host has many spellings, or is left out."""


def is_ordinary(location: Location) -> bool:
    """Whether this is a plain path, and not ``s3://…``, ``file:/…`` or ``table:…``."""
    return not (_URI.match(os.fspath(location)) or os.fspath(location).startswith(TABLE))


def local_path(location: Location) -> Path | None:
    """The path on the driver that a location names, or None if it names something else."""
    uri = _URI.match(os.fspath(location))
    if uri is None:
        return Path(location).expanduser().resolve() if is_ordinary(location) else None
    scheme, host, path = uri.groups()
    if scheme.lower() == "dbfs" and path.startswith("/Volumes/"):
        return Path(path)
    if scheme.lower() != "file" or host not in (None, "", "localhost"):
        return None
    path = re.sub(r"^/(?=[A-Za-z]:/)", "", path) if os.name == "nt" else path
    # Python writes a space in a URI as %20, and Spark takes those three characters as they are.
    escaped = re.match(r".*%[^/]*", path)
    return Path(path if not escaped or Path(escaped[0]).exists() else unquote(path)).resolve()


def path_within(uri: str) -> str:
    """A URI without its scheme and host."""
    found = _URI.match(uri)
    return posixpath.normpath("/" + (found[3] if found else uri).lstrip("/"))


def file_uri(path: PurePath) -> str:
    """A path as Spark must be given it. Without a scheme it would look on the cluster's default file system."""
    name = path.as_posix()
    return name if name.startswith("/Volumes/") else f"file://{'' if name.startswith('/') else '/'}{name}"


def for_spark(location: Location, *, reading: bool = False) -> str:
    """What to give Spark's reader or writer. The name of a file that exists is never taken as a pattern."""
    path = local_path(location)
    if path is None:
        return os.fspath(location)
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", file_uri(path)) if reading and path.exists() else file_uri(path)


def refuse_overlap(output: str, **inputs: str | None) -> None:
    """Refuse to write to, above or inside something that the job reads, however each is spelt."""
    for role, location in inputs.items():
        if location and overlap(output, location):
            raise CQRError(f"The output {output!r} is, holds or lies inside the {role} {location!r}. Write elsewhere.")


def overlap(one: str, other: str) -> bool:
    """Whether two locations are the same, or one lies inside the other."""
    return all(ours == theirs for ours, theirs in zip(_parts(one), _parts(other)))


def is_same(one: str, other: str) -> bool:
    return _parts(one) == _parts(other)


def _parts(location: str) -> tuple[str, ...]:
    if location.startswith(TABLE):  # Backwards, since a name may leave out its catalog and schema.
        return TABLE, *location.removeprefix(TABLE).casefold().replace("`", "").split(".")[::-1]
    if path := local_path(re.sub(r"^dbfs:/+(?!Volumes/)", "/dbfs/", location)):
        return path.parts
    scheme, host = re.split(r":/*|/", location.lower(), maxsplit=2)[:2]
    return "hdfs" if scheme in _ONE_NAMESPACE else f"//{host}", *filter(None, path_within(location).split("/"))
