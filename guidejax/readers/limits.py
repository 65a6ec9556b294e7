"""Size limits, which are checked before the costly work starts."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from guidejax.errors import InputError
from guidejax.storage.inputs import note_input

LIMITS = {
    "bytes": 500_000_000,
    "unpacked bytes": 500_000_000,
    "lines": 5_000_000,
    "cells": 30_000_000,
    "columns": 25_000,
    "files": 100_000,
}
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError, SyntaxError)


def require_within(source: object, count: int, what: str) -> None:
    if count > LIMITS[what]:
        raise InputError(
            f"{source} holds {count:,} {what} or more, and the limit is {LIMITS[what]:,}. Keep "
            "fewer runs, or fewer points of each curve."
        )


def require_small_file(path: Path) -> None:
    """Check a file's size on disk and, for a workbook or an `.npz`, unpacked."""
    if not path.is_file():
        cause = "it is a folder" if path.is_dir() else "there is no such file"
        raise InputError(f"Cannot read {path}: {cause}.")
    note_input(path)
    require_within(path, path.stat().st_size, "bytes")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        require_within(path, unpacked, "unpacked bytes")


@contextmanager
def reading(path: Path, kind: str, *damage: type[Exception]) -> Iterator[None]:
    """Check a file's size, and turn a failure to read it as this `kind` into a message."""
    try:
        require_small_file(path)
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except DAMAGE + damage as error:
        raise InputError(f"{path} is damaged, or is not {kind} ({error}).") from error
