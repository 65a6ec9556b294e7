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
from guidejax.storage.earlier import JOURNAL
from guidejax.storage.files import FilePath, atomic_file, writing_to

KIND = "guidejax journal"
VERSION = 2
MAX_GIB = 2

Entry = dict[str, Any]
Migration = Callable[[list[Entry]], list[Entry]]


class Journal:
    """A file that several processes may read and append to, one at a time.

    Args:
        from_format_1: Turns the entries of a file in format 1 into those of today. Such a file is
            left as it is until the first entry is appended, and is then rewritten whole.
    """

    def __init__(self, path: FilePath, from_format_1: Migration):
        self.path, self._from_format_1 = Path(path), from_format_1
        self._file = self.path.resolve()
        self._lock = FileLock(self._file.with_name(f".{self._file.name}.lock"), thread_local=False)
        self._entries_seen = 0
        # The byte at which the last whole entry ends. A line that a kill cut short may follow it.
        self._end = 0
        self._stamp_seen: tuple[int, int] | None = None
        self._migrated: list[Entry] | None = None  # Entries that are still in format 1 on the disk.

    @contextmanager
    def locked(self, wait: float) -> Iterator[list[Entry]]:
        """Keep other processes out, and yield the entries that this object has not yet seen.

        Args:
            wait: The seconds to wait for another process to let go.
        """
        if not self._lock.is_locked:
            check_files(self._file, overwrite=True)
        with writing_to(self.path):
            try:
                self._lock.acquire(timeout=wait)
            except Timeout:
                raise InputError(f"{self.path} is in use by another loop.") from None
        try:
            yield self._unseen_entries()
        finally:
            self._lock.release()

    def append(self, entry: Entry) -> None:
        """Write one entry. The journal must be locked."""
        if self._migrated is not None:
            self._rewrite(self._migrated)
            self._migrated = None
        with writing_to(self.path), self._file.open("r+b") as file:
            file.seek(self._end)
            file.write(b"\n" + _line(entry))
            file.truncate()
            os.fsync(file.fileno())
            self._end = file.tell() - 1
        self._entries_seen += 1
        self._stamp_seen = self._stamp()

    def _unseen_entries(self) -> list[Entry]:
        """What others have appended since this object last looked. A new journal is begun."""
        if not self._entries_seen and not (self._file.exists() and self._file.stat().st_size):
            self._rewrite([])
        if self._file.exists() and self._stamp() == self._stamp_seen:
            return []
        version, entries, self._end = _read(self._file) if self._file.exists() else (0, [], 0)
        self._migrated = None
        if version == 1:
            with damage_named(self.path):
                entries = self._migrated = self._from_format_1(entries)
        if len(entries) < self._entries_seen:
            raise InputError(f"{self.path} was removed or cut short while the loop had it open.")
        unseen, self._entries_seen = entries[self._entries_seen :], len(entries)
        self._stamp_seen = self._stamp()
        return unseen

    def _rewrite(self, entries: list[Entry]) -> None:
        content = b"".join(map(_line, [{"format": KIND, "version": VERSION}, *entries]))
        with atomic_file(self._file) as draft:
            draft.write_bytes(content)
        self._end = len(content) - 1

    def _stamp(self) -> tuple[int, int]:
        """The file's size and time, which show whether it has changed."""
        status = self._file.stat()
        return status.st_size, status.st_mtime_ns


@contextmanager
def damage_named(path: FilePath) -> Iterator[None]:
    """Report an entry that lacks a key, or holds the wrong kind of value, as damage to the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path} cannot be resumed. {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}).") from None


@contextmanager
def spare_journal() -> Iterator[Path]:
    """A place for a journal that nobody asked for. It stays only if an error would lose runs."""
    path = Path(tempfile.mkdtemp(prefix="guidejax-")) / JOURNAL
    keep = False
    try:
        yield path
    except BaseException as error:
        if keep := path.exists() and any(entry.get("responses") for entry in _read(path)[1]):
            error.add_note(f"The finished runs are kept. To resume, give journal={str(path)!r}.")
        raise
    finally:
        if not keep:
            shutil.rmtree(path.parent)


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, allow_nan=False).encode() + b"\n"


def _read(path: Path) -> tuple[int, list[Entry], int]:
    """The format's version, the entries, and where the last whole one ends."""
    if path.stat().st_size > MAX_GIB * 2**30:
        raise InputError(f"{path} is larger than a journal's limit of {MAX_GIB} GiB.")
    lines = path.read_bytes().split(b"\n")
    header, *entries = parsed = list(map(_parse, lines))
    if header is None or header.get("format") != KIND:
        raise InputError(f"{path} exists and is not a journal. Choose another name.")
    if header.get("version") not in range(1, VERSION + 1):
        raise InputError(f"{path} was written by a newer guidejax. Upgrade guidejax.")
    # Only the last line, which has no newline, may have been cut short.
    for number, (line, entry) in enumerate(zip(lines[:-1], parsed, strict=False), 1):
        if entry is None and line.strip():
            raise InputError(f"Line {number} of {path} is damaged. Delete that line to go on.")
    last = max(index for index, entry in enumerate(parsed) if entry is not None)
    end = len(b"\n".join(lines[: last + 1]))
    return header["version"], [entry for entry in entries if entry is not None], end


def _parse(line: bytes) -> Entry | None:
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry if isinstance(entry, dict) else None
