import json
import subprocess
import sys

import pytest

from hpsearch.base.errors import InputError, RunError
from hpsearch.models.export.folder import read_folder
from hpsearch.storage import export_folder
from hpsearch.storage.export_folder import replacing


def write(best, text):
    with replacing(best) as draft:
        (draft / "file").write_text(text)


@pytest.fixture(params=["one step", "two steps"])
def best(request, tmp_path, monkeypatch):
    if request.param == "two steps":
        monkeypatch.setattr(export_folder, "_exchange", lambda *_: False)
    write(tmp_path / "best", "old")
    return tmp_path / "best"


def test_replaced_whole_and_nothing_left_over(best):
    (best / "stale").touch()
    write(best, "new")
    assert {path.name: path.read_text() for path in best.glob("[!.]*")} == {"file": "new"}
    assert [path for path in best.parent.iterdir() if path.is_dir()] == [best]


def test_a_full_disk_leaves_the_earlier_export(best):
    with pytest.raises(RunError, match="No space left"), replacing(best) as draft:
        (draft / "file").symlink_to("/dev/full")
        (draft / "file").write_text("new")
    assert (best / "file").read_text() == "old"


def test_a_kill_leaves_the_earlier_export_and_no_lock(best):
    script = f"""
import os, pathlib
from hpsearch.storage.export_folder import replacing
with replacing(pathlib.Path({str(best)!r})) as draft:
    (draft / "half").touch()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert (best / "file").read_text() == "old"
    write(best, "new")
    assert [path.name for path in best.glob("[!.]*")] == ["file"]


def test_a_kill_between_two_renames_is_undone(best):
    best.rename(best.with_name(".best.previous"))
    with pytest.raises(ZeroDivisionError), replacing(best):
        _ = 1 / 0
    assert (best / "file").read_text() == "old"


@pytest.mark.parametrize(
    ("info", "message"), [(json.dumps({"format_version": 99}), "newer hpsearch"), ("{", "damaged")]
)
def test_unreadable_folders_are_explained(tmp_path, info, message):
    (tmp_path / "info.json").write_text(info)
    with pytest.raises(InputError, match=message):
        read_folder(tmp_path)


@pytest.mark.parametrize("name", ["info.json", "assets/encoding.json"])
@pytest.mark.parametrize("content", ["", "{}", "[]"])
def test_a_damaged_description_is_named_in_one_line(tmp_path, name, content):
    (tmp_path / "assets").mkdir()
    (tmp_path / "info.json").write_text('{"format_version": 2}')
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=rf"^\S*/{name} is damaged\. Restore it .*again\.$"):
        read_folder(tmp_path)
