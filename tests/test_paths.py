"""A process that is killed while it writes must leave what was there before."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PureWindowsPath

import pytest

from cqr_spark import CQRError, CQRModel, load
from cqr_spark.storage.files import staged
from cqr_spark.storage.paths import file_uri, local_path, overlap

KEPT = Path(__file__).parent / "format_1/model"
DIE_AT = """
import os, signal, sys
from pathlib import Path
left = int(sys.argv[2])
def count(event, arguments):
    global left
    if event in ("open", "os.rename", "os.mkdir", "shutil.rmtree", "os.rmdir") and sys.argv[1] in str(arguments[0]):
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
"""


def killed_at_each_step(script, folder, check):
    """Kills the script before its first file operation, then before its second, and so on until it finishes."""
    for step in range(50):
        code = subprocess.run([sys.executable, "-c", DIE_AT + script, str(folder), str(step)]).returncode
        assert code in (0, -signal.SIGKILL)
        check()
        if code == 0:
            return step
    pytest.fail("the script never finished")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere there is an instant between two renames")
def test_an_output_folder_is_always_the_old_one_or_the_new(tmp_path):
    script = """
from cqr_spark.storage.files import staged
sys.addaudithook(count)
with staged(Path(sys.argv[1], "out"), True, "a|b") as new:
    (new := Path(new)).mkdir()
    for name in "ab":
        (new / name).write_text("new")
"""
    (tmp_path / "out").mkdir()
    (tmp_path / "out/a").write_text("old")

    def check():
        assert [file.read_text() for file in (tmp_path / "out").iterdir()] in (["old"], ["new", "new"])

    assert killed_at_each_step(script, tmp_path, check) > 3 and (tmp_path / "out/b").exists()


def test_a_model_always_loads_while_it_is_overwritten(tmp_path, caplog):
    model = CQRModel.load(KEPT)
    model.save(tmp_path)
    script = """
from cqr_spark.storage import store
sys.addaudithook(count)
store.save(sys.argv[1], "the new one", overwrite=True)
"""

    def check():
        loaded = load(tmp_path)
        assert loaded == "the new one" or loaded.thresholds.equals(model.thresholds)

    assert killed_at_each_step(script, tmp_path, check) > 2 and load(tmp_path) == "the new one"
    assert not caplog.text


def test_an_error_while_writing_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyError), staged(tmp_path / "out", False) as new:
        Path(new).write_text("half")
        raise KeyError
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("as_folder", [False, True])
def test_of_two_writers_to_a_new_path_the_later_is_refused(tmp_path, as_folder):
    def write(place, text):
        file = Path(place, "part") if as_folder else Path(place)
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)

    with pytest.raises(CQRError, match="already exists"), staged(tmp_path / "out", False) as slow:
        with staged(tmp_path / "out", False) as quick:
            write(quick, "quick")
        write(slow, "slow")
    assert [file.read_text() for file in tmp_path.rglob("*") if file.is_file()] == ["quick"]


def test_a_file_that_arrives_during_an_overwrite_is_spared(tmp_path):
    (tmp_path / "out").mkdir()
    with pytest.raises(CQRError, match="no part of an output"), staged(tmp_path / "out", True, "part") as new:
        Path(new).mkdir()
        (tmp_path / "out/notes").write_text("keep")
    assert (tmp_path / "out/notes").exists()


@pytest.mark.parametrize("overwrite", [False, True])
def test_every_save_that_succeeds_at_the_same_moment_is_kept(tmp_path, overwrite):
    model = CQRModel.load(KEPT)
    for attempt in range(5):
        with ThreadPoolExecutor(4) as pool:
            saves = [pool.submit(model.save, tmp_path / str(attempt), overwrite=overwrite) for _ in range(4)]
        refused = [str(save.exception()) for save in saves if save.exception()]
        assert len(refused) == (0 if overwrite else 3) and all("already exists" in words for words in refused)
        assert len(list(tmp_path.glob(f"{attempt}/*/*"))) == 4 - len(refused)


@pytest.mark.parametrize("left", [b"PAR1", b"", None])
def test_a_damaged_generation_is_an_error_and_an_earlier_one_can_be_named(tmp_path, left):
    model = CQRModel.load(KEPT)
    for _ in range(2):
        model.save(tmp_path, overwrite=True)
    (file,) = tmp_path.glob("generation=2/*")
    file.unlink() if left is None else file.write_bytes(left)
    with pytest.raises(CQRError, match=r"damaged: generation 2 .*--generation 1"):
        CQRModel.load(tmp_path)
    assert CQRModel.load(tmp_path, generation=1).thresholds.equals(model.thresholds)


def test_a_save_that_spark_never_finished_is_no_damage(tmp_path):
    model = CQRModel.load(KEPT)
    model.save(tmp_path)
    (tmp_path / "generation=2/_temporary/0").mkdir(parents=True)
    assert CQRModel.load(tmp_path).thresholds.equals(model.thresholds)


def test_paths_and_uris_are_understood_in_each_spelling(tmp_path):
    assert file_uri(PureWindowsPath(r"C:\my data\a")) == "file:///C:/my data/a"
    assert local_path((tmp_path / "a b").as_uri()) == local_path(f"file:{tmp_path}/a b") == tmp_path / "a b"
    same = [
        ("hdfs:///a/b", "hdfs://nn:8020/a/./c/../b/x"),
        ("s3://b/a", "s3a://b/a/"),
        ("dbfs:/Volumes/a", "/Volumes/a/b"),
    ]
    assert all(overlap(*pair) for pair in same)
    assert not any(overlap(*pair) for pair in [("s3://b/a", "s3://c/a"), ("hdfs:///a", "/a"), ("/a/b", "/a/bc")])
