"""Size limits, which are checked before the costly work starts."""

import zipfile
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


def require_within(source: object, count: int, what: str) -> None:
    if count > LIMITS[what]:
        raise InputError(
            f"{source} holds {count:,} {what} or more, and the limit is {LIMITS[what]:,}. Keep "
            "fewer runs, or fewer points of each curve."
        )


def require_small_file(path: Path) -> None:
    """Note the file as an input, and check its size: on disk and, if it is a zip, unpacked."""
    if not path.is_file():
        cause = "it is a folder" if path.is_dir() else "there is no such file"
        raise InputError(f"Cannot read {path}: {cause}.")
    note_input(path)
    require_within(path, path.stat().st_size, "bytes")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(entry.file_size for entry in archive.infolist())
        require_within(path, unpacked, "unpacked bytes")
