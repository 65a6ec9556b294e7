"""The `.gjx` container: a zip of one JSON manifest and `.npy` arrays. Nothing in it can run."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from guidejax.errors import InputError
from guidejax.storage.files import FilePath, atomic_file
from guidejax.storage.inputs import reading

MANIFEST = "manifest.json"
MAX_UNPACKED_GIB = 2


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
    """Yield the content and the arrays. A failure to use them in the block counts as damage.

    Args:
        kind: What the file must hold.
        version: The newest format that the caller can read.
    """
    with reading(path, f"a {kind}", AttributeError, RuntimeError, MemoryError):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_GIB * 2**30:
                raise InputError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED_GIB} GiB."
                )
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


def _array(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)
