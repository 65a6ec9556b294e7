"""Answers that depend only on their arguments and on the installed code, kept between processes.

JAX's compile cache is looked up by the traced program, so it saves no tracing. This store is looked
up by the arguments instead. It knows functions and classes only by name, which is safe for
guidejax's own, since their source is part of every key. So only the command line turns it on.
"""

import hashlib
import io
import os
import pickle
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

# The libraries whose code can end up in a traced program.
TRACED_LIBRARIES = "blackjax equinox flax jax jaxlib numpy numpyro optax scipy"

_folder: Path | None = None


@contextmanager
def stored_in(folder: Path) -> Iterator[None]:
    """Within this, in all threads, `memoised` keeps its answers in the folder, if that exists."""
    global _folder
    before, _folder = _folder, folder
    try:
        yield
    finally:
        _folder = before


def entry_for(*arguments: Any) -> Path | None:
    """The file for an answer, or `None` if the store is off or an argument has no lasting name."""
    if _folder is None:
        return None
    buffer = io.BytesIO()
    try:
        _KeyWriter(buffer).dump((_installed_code(), arguments))
    except pickle.PicklingError, AttributeError, TypeError, ValueError:
        return None
    return _folder / f"traced-{hashlib.sha256(buffer.getvalue()).hexdigest()}-cache"


def memoised(entry: Path | None, compute: Callable[[], bytes]) -> bytes:
    """What the entry holds. If it is missing or damaged, it is computed and written."""
    if entry is None:
        return compute()
    with suppress(OSError, zlib.error):
        return zlib.decompress(entry.read_bytes())
    answer = compute()
    with suppress(OSError):  # A cache that cannot be written only costs time.
        with tempfile.NamedTemporaryFile(dir=entry.parent, suffix="-cache", delete=False) as file:
            file.write(zlib.compress(answer, 1))
        os.replace(file.name, entry)
    return answer


class _KeyWriter(pickle.Pickler):
    """Gives equal values the same bytes in every process. They are hashed, and never loaded."""

    def __init__(self, file: io.BytesIO):
        super().__init__(file)
        self.fast = True  # Otherwise the bytes would depend on which equal objects are identical.

    def persistent_id(self, value: Any) -> Any:
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else None


@cache
def _installed_code() -> tuple[Any, ...]:
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        source.update(path.read_bytes())
    settings = sorted(pair for pair in os.environ.items() if pair[0].startswith("JAX_"))
    return source.digest(), [version(name) for name in TRACED_LIBRARIES.split()], settings
