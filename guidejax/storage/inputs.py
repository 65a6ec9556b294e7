"""Input files: the error if one cannot be read, and a list of them, so that none is replaced."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from guidejax.errors import InputError

# Links and letter case give a file many names, so it is known by its device, its inode, the time
# of its last change and its size.
Identity = tuple[int, int, int, int]

# What parsers raise when a file is cut short or is of another kind.
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    SyntaxError,
)

_in_this_process: set[Identity] = set()
_noted: ContextVar[set[Identity]] = ContextVar("noted", default=_in_this_process)


@contextmanager
def reading(path: object, kind: str, *damage: type[Exception]) -> Iterator[None]:
    """Turn a failure in the block into an error that names the file.

    Args:
        kind: What the file should be, such as "an image".
        damage: Further exceptions by which this kind's parser reports a damaged file.
    """
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE + damage as error:
        raise InputError(f"{path} is damaged, or is not {kind} ({error}).") from error


def identity(path: Path) -> Identity | None:
    """The same under all of a file's names, until it is changed. None if there is no such file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size
    return None


def note_input(path: Path) -> None:
    """Protect the file, as it is now, from being replaced by a result."""
    if (known := identity(path)) is not None:
        _noted.get().add(known)


def is_input(path: Path) -> bool:
    return identity(path) in _noted.get()


def input_error(path: Path) -> InputError:
    return InputError(f"{path} is also an input, so it is never replaced. Choose another name.")


@contextmanager
def separate_inputs() -> Iterator[None]:
    """Give the block its own list of inputs, as a command has when Python calls it."""
    token = _noted.set(set())
    try:
        yield
    finally:
        _noted.reset(token)
