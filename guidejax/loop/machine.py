"""Failures that are the machine's, and say nothing of the design that met them."""

import errno
import os
import tempfile

from guidejax.storage.files import FilePath

DISK_FULL = errno.ENOSPC, errno.EDQUOT
EXHAUSTED = *DISK_FULL, errno.EMFILE, errno.ENFILE
LEAST_ROOM = 2**20  # Bytes. With less, a solver's failure is put down to the disk.


class MachineError(RuntimeError):
    """A run could not be made. It is not recorded, and the loop stops."""


def blames_machine(failure: str) -> bool:
    """Whether a failure quotes the system's words for a resource that has run out."""
    return any(f"[Errno {code}]" in failure or os.strerror(code) in failure for code in EXHAUSTED)


def require_room(folder: FilePath) -> None:
    """Only a write can tell, since a quota does not show in a disk's free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(LEAST_ROOM))  # Zeros would take no room on a compressing disk.
    except OSError as error:
        if error.errno in EXHAUSTED:
            raise MachineError(f"{error.strerror}, in {os.path.abspath(folder)}") from error
