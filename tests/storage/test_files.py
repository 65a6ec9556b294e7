import errno
import os
import stat
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import guidejax as gj
from guidejax.storage.destinations import check_files, check_folder
from guidejax.storage.files import atomic_file, atomic_folder
from guidejax.storage.tables import write_table, write_tables


def fail_after_writing(writer, name):
    with writer as scratch:
        (scratch / name).write_text("half")
        raise KeyboardInterrupt


def test_an_interrupted_write_leaves_what_was_there(tmp_path):
    (tmp_path / "kept").write_text("old")
    for writer, name in (
        (atomic_file(tmp_path / "kept"), ""),
        (atomic_folder(tmp_path / "a/b"), "x"),
    ):
        with pytest.raises(KeyboardInterrupt):
            fail_after_writing(writer, name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"kept": "old"}


@pytest.mark.parametrize(
    ("name", "folder", "cause"),
    [
        ("file", False, "already exists"),
        (".", True, "already exists"),
        ("file", True, "is a file"),
        (".", False, "is a folder"),
        ("pipe", False, "a pipe"),
        ("file/below", False, "not a folder"),
    ],
)
def test_unusable_destinations_are_refused(tmp_path, name, folder, cause):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "pipe")
    check = partial(check_folder, names=()) if folder else check_files
    with pytest.raises(gj.InputError, match=cause):
        check(tmp_path / name, overwrite=False)


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    write_table(pd.DataFrame({"=A1": ["@SUM(1)", "-x"], "-1.5": [-2.0, 3.0]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["'=A1,-1.5", "'@SUM(1),-2.0", "'-x,3.0"]


def contents(folder):
    return {path: path.is_file() and path.read_text() for path in folder.rglob("*")}


@pytest.mark.parametrize("error", [PermissionError(errno.EACCES, "In use"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing", range(6))
def test_files_are_all_replaced_or_none_whichever_move_fails(tmp_path, monkeypatch, failing, error):
    def save():
        with atomic_folder(tmp_path, lambda _: [tmp_path / "stale"]) as scratch:
            for name in "a", "b", "new":
                (scratch / name).write_text("new")

    def replace(source, destination):
        if next(count) == failing:
            raise error
        os.replace(source, destination)

    for name in "a", "b", "stale":
        (tmp_path / name).write_text("old")
    before, count = contents(tmp_path), iter(range(100))
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises((gj.InputError, KeyboardInterrupt)) as caught:
        save()
    assert contents(tmp_path) == before
    if isinstance(error, OSError):
        assert f"{tmp_path / ['a', 'b', 'stale', 'a', 'b', 'new'][failing]}: In use" in str(
            caught.value
        )
    save()
    assert contents(tmp_path) == {tmp_path / name: "new" for name in ("a", "b", "new")}


def test_tables_in_two_folders_are_written_together(tmp_path):
    (tmp_path / "first.csv").write_text("old")
    (tmp_path / "other/second.csv").mkdir(parents=True)
    before, table = contents(tmp_path), pd.DataFrame({"a": [1]})
    with pytest.raises(gj.InputError, match=r"second\.csv"):
        write_tables({tmp_path / "first.csv": table, tmp_path / "other/second.csv": table})
    assert contents(tmp_path) == before


def test_a_private_file_stays_private_and_a_new_one_is_like_any_other(tmp_path):
    for name in "private", "plain":
        (tmp_path / name).touch()
    (tmp_path / "private").chmod(0o600)
    os.utime(tmp_path / "private", (0, 0))
    with atomic_folder(tmp_path) as scratch:
        # No other user may look in; yet the mode is not the one at which Windows sets an ACL.
        mode = stat.S_IMODE(scratch.stat().st_mode)
        assert (mode & 0o077, mode == 0o700) == (0, False)
        for name in "private", "new":
            (scratch / name).write_text("new")
    write_table(pd.DataFrame({"a": [1]}), tmp_path / "private")
    status = {path.name: path.stat() for path in tmp_path.iterdir()}
    assert stat.S_IMODE(status["private"].st_mode) == 0o600
    assert status["private"].st_mtime >= status["plain"].st_mtime
    assert status["new"].st_mode == status["plain"].st_mode
