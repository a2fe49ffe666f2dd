"""A process that is killed while it writes must leave what was there before."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cqr_spark import CQRModel
from cqr_spark.paths import replacing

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
from cqr_spark.paths import replacing
sys.addaudithook(count)
with replacing(Path(sys.argv[1], "out")) as new:
    new.mkdir()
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
from cqr_spark import store
sys.addaudithook(count)
store.save(sys.argv[1], "CQRModel", {"model": "the new one"}, overwrite=True)
"""

    def check():
        loaded = CQRModel.load(tmp_path)
        assert loaded == "the new one" or loaded.thresholds.equals(model.thresholds)

    assert killed_at_each_step(script, tmp_path, check) > 2 and CQRModel.load(tmp_path) == "the new one"
    assert not caplog.text


def test_an_error_while_writing_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyError), replacing(tmp_path / "out") as new:
        new.write_text("half")
        raise KeyError
    assert not list(tmp_path.iterdir())
