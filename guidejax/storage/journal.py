"""An append-only file of JSON lines, each on the disk before the next is made."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from guidejax.errors import InputError
from guidejax.storage.destinations import check_files
from guidejax.storage.files import FilePath, atomic_file, writing_to

KIND = "guidejax journal"
VERSION = 1
MAX_BYTES = 2 * 2**30

Entry = dict[str, Any]


@contextmanager
def open_journal(path: FilePath) -> Iterator[tuple[list[Entry], Callable[[Entry], None]]]:
    """Yield the entries so far, and a function that appends one. One process has it at a time."""
    path = Path(path)
    check_files(path, overwrite=True)
    lock = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock"), timeout=0)
    with writing_to(path):
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{path} is in use by another run of refine.") from None
    try:
        if not path.exists() or not path.stat().st_size:
            with atomic_file(path.resolve()) as scratch:
                scratch.write_bytes(_line({"format": KIND, "version": VERSION}))
        entries, end = _read(path)

        def append(entry: Entry) -> None:
            nonlocal end
            with writing_to(path), path.open("r+b") as file:
                # Past `end` there is only a newline, or a line that was cut short.
                file.seek(end)
                file.write(b"\n" + _line(entry))
                file.truncate()
                os.fsync(file.fileno())
                end = file.tell() - 1

        yield entries, append
    finally:
        lock.release()


@contextmanager
def spare_journal() -> Iterator[Path]:
    """A place for a journal that nobody asked for. It stays only if an error would lose curves."""
    path, keep = Path(tempfile.mkdtemp(prefix="guidejax-")) / "journal.jsonl", False
    try:
        yield path
    except BaseException as error:
        if keep := path.exists() and any("y" in entry for entry in _read(path)[0]):
            error.add_note(f"The finished runs are kept. To resume, give journal={str(path)!r}.")
        raise
    finally:
        if not keep:
            shutil.rmtree(path.parent)


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, allow_nan=False).encode() + b"\n"


def _read(path: Path) -> tuple[list[Entry], int]:
    """The entries, and where the last whole one ends."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than a journal's limit of 2 GiB.")
    lines = path.read_bytes().split(b"\n")
    header, *entries = parsed = list(map(_parse, lines))
    if header is None or header.get("format") != KIND:
        raise InputError(f"{path} exists and is not a journal. Choose another name.")
    if header.get("version") != VERSION:
        raise InputError(f"{path} was written by a newer guidejax. Upgrade guidejax.")
    for number, (line, entry) in enumerate(zip(lines[:-1], parsed, strict=False), 1):
        if entry is None and line.strip():
            raise InputError(f"Line {number} of {path} is damaged. Delete that line to go on.")
    last = max(index for index, entry in enumerate(parsed) if entry is not None)
    return [entry for entry in entries if entry is not None], len(b"\n".join(lines[: last + 1]))


def _parse(line: bytes) -> Entry | None:
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry if isinstance(entry, dict) else None
