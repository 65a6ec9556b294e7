"""The files that were read as input, which no result may replace."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from guidejax.errors import InputError

# A file is known by what it is, since links and letter case give it many names.
Identity = tuple[int, int, int, int]

_in_this_process: set[Identity] = set()
_noted: ContextVar[set[Identity]] = ContextVar("noted", default=_in_this_process)


def identity(path: Path) -> Identity | None:
    """The same under all of a file's names, until it is changed. None if there is no such file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size
    return None


def note_input(path: Path) -> None:
    if (known := identity(path)) is not None:
        _noted.get().add(known)


def is_input(path: Path) -> bool:
    return identity(path) in _noted.get()


def input_error(path: Path) -> InputError:
    return InputError(f"{path} is also an input, so it is never replaced. Choose another name.")


@contextmanager
def separate_inputs() -> Iterator[None]:
    """For one command, whose inputs are not those of the process that calls it."""
    token = _noted.set(set())
    try:
        yield
    finally:
        _noted.reset(token)
