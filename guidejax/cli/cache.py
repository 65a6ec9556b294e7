"""Compiled code, kept between runs of the command line.

JAX's own size limit is not used: it looks over every entry at each write, and one entry that a kill
left without its time stamp makes all later writes fail.
"""

import glob
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from guidejax.runtime.memo import stored_in

MAX_BYTES = 500_000_000
# JAX warns so, compiles again, and stores the code only if no entry is in its way.
UNREADABLE = r"Error reading persistent compilation cache entry for '(.*?)':"


@contextmanager
def compile_cache() -> Iterator[None]:
    """Point JAX, before it is imported, to a cache that is bounded and that mends itself."""
    own = platformdirs.user_cache_path("guidejax") / "compiled"
    folder = Path(os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(own)))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if folder == own:  # A folder of the user's choice may serve other programs too.
        trim(folder, MAX_BYTES)
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        torn = re.match(UNREADABLE, str(message))
        if not (torn and _drop(folder, torn[1])):
            show(message, *details, **named)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", UNREADABLE)
        warnings.showwarning = mend_or_show
        yield


@contextmanager
def trace_cache() -> Iterator[None]:
    """Keep traced programs beside the compiled ones, for a command whose work is soon done."""
    with stored_in(Path(os.environ["JAX_COMPILATION_CACHE_DIR"])):
        yield


def trim(folder: Path, most_bytes: int) -> None:
    """Remove the entries that were used longest ago, until the rest fit."""
    with suppress(OSError):  # Another command may be trimming as well.
        entries = {entry: entry.stat() for entry in folder.glob("*-cache")}
        last_use = {entry: max(s.st_atime, s.st_mtime) for entry, s in entries.items()}
        size = 0
        for entry in sorted(entries, key=last_use.__getitem__, reverse=True):
            if (size := size + entries[entry].st_size) > most_bytes:
                entry.unlink()


def _drop(folder: Path, program: str) -> bool:
    """Remove a program's entries for every shape, since the warning does not say which is torn."""
    entries = list(folder.glob(f"{glob.escape(program)}-*-cache"))
    try:
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
