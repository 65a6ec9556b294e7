"""Atomic writes: a reader sees the old file or the new one, never a part."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from guidejax.errors import InputError

FilePath = str | PathLike[str]


def check_destination(path: FilePath, *, folder: bool, overwrite: bool) -> None:
    """Refuse, before any work is done, a place that cannot take the results."""
    path = Path(path)
    nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not os.access(nearest if nearest.is_dir() else nearest.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission is denied.")
    if nearest != path:
        if not nearest.is_dir():
            raise InputError(f"Cannot write {path}: {nearest} is a file, not a folder.")
    elif path.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise InputError(f"{path} is a {found}. Give the name of a {wanted}.")
    elif not overwrite and (not folder or any(path.iterdir())):
        raise InputError(
            f"{path} already exists. Choose another name, or replace it with --force "
            "(overwrite=True in Python)."
        )


@contextmanager
def atomic_file(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` if the block succeeds."""
    path = Path(path)
    with atomic_folder(path.parent) as scratch:
        yield scratch / path.name


@contextmanager
def atomic_folder(folder: FilePath) -> Iterator[Path]:
    """Yield a scratch folder, whose files move into `folder` if the block succeeds.

    Other files in `folder` are left alone.
    """
    folder = Path(folder)
    try:
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        scratch = Path(tempfile.mkdtemp(prefix=".guidejax-", dir=nearest))
        try:
            yield scratch
            folder.mkdir(parents=True, exist_ok=True)
            for file in scratch.iterdir():
                file.replace(folder / file.name)
        finally:
            shutil.rmtree(scratch)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from error
