"""The `.gjx` container: a zip of one JSON manifest and `.npy` arrays. Nothing in it can run."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from guidejax.errors import InputError
from guidejax.storage.files import FilePath, atomic_file

MANIFEST = "manifest.json"
MAX_UNPACKED_BYTES = 2 * 2**30


def write_archive(
    path: FilePath, kind: str, version: int, content: Any, arrays: Mapping[str, Any]
) -> None:
    """Write JSON `content` and named arrays. The same input gives the same bytes."""
    manifest = json.dumps({"format": kind, "version": version, "content": content}, indent=1)
    with atomic_file(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest, zipfile.ZIP_DEFLATED)
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.save(buffer, np.asarray(array), allow_pickle=False)
            entry = zipfile.ZipInfo(f"{name}.npy")
            archive.writestr(entry, buffer.getvalue(), zipfile.ZIP_DEFLATED)


@contextmanager
def read_archive(
    path: FilePath, kind: str, version: int
) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """Yield the content and the arrays. A failure to use them in the block counts as damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to more than the limit of 2 GiB.")
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["format"] != kind:
                raise InputError(f"{path} holds a {manifest['format']}, not a {kind}.")
            if manifest["version"] > version:
                raise InputError(
                    f"{path} was saved by a newer guidejax (format {manifest['version']}; "
                    f"this one reads up to {version}). Upgrade guidejax."
                )
            names = [name for name in archive.namelist() if name != MANIFEST]
            arrays = {name.removesuffix(".npy"): _array(archive.read(name)) for name in names}
        yield manifest["content"], arrays
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except _DAMAGE as error:
        raise InputError(f"{path} is damaged, or is not a {kind} ({error}).") from error


_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
    MemoryError,
)


def _array(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)
