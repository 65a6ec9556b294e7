"""Writing files so that all of them are replaced, or none. `destinations` says which may be.

A file is first written as a draft, in a scratch folder, and then moved to its place.
"""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path

from guidejax.errors import InputError
from guidejax.storage.inputs import input_error, is_input

FilePath = str | PathLike[str]

# Given exactly 0o700, as by `mkdtemp`, Windows makes an owner-only ACL that files keep when they
# are moved out. It ignores any other mode, and the sticky bit changes nothing elsewhere.
PRIVATE = stat.S_ISVTX | stat.S_IRWXU


@contextmanager
def atomic_file(path: FilePath) -> Iterator[Path]:
    """Yield the path of a draft, which replaces `path` if the block succeeds."""
    with atomic_files(path) as (draft,):
        yield draft


@contextmanager
def atomic_files(*paths: FilePath) -> Iterator[list[Path]]:
    """Yield the path of a draft for each. If the block succeeds, they all take their places."""
    places = list(map(Path, paths))
    for place in filter(is_input, places):
        raise input_error(place)
    with writing_to(" and ".join(map(str, places))), ExitStack() as stack:
        drafts = {
            place: stack.enter_context(_scratch(place.parent)) / place.name for place in places
        }
        yield list(drafts.values())
        _swap(drafts)


@contextmanager
def atomic_folder(
    folder: FilePath, superseded: Callable[[dict[Path, Path]], Iterable[Path]] = lambda drafts: ()
) -> Iterator[Path]:
    """Yield a scratch folder, whose files all move into `folder` if the block succeeds.

    Args:
        superseded: A function from the drafts, by their places, to the old files to remove.
    """
    folder = Path(folder)
    with writing_to(folder), _scratch(folder) as scratch:
        yield scratch
        files = sorted(filter(Path.is_file, scratch.rglob("*")))
        drafts = {folder / file.relative_to(scratch): file for file in files}
        stale = list(superseded(drafts))
        _swap(drafts, stale)
    for emptied in {file.parent for file in stale} - {folder}:
        with suppress(OSError):  # It still holds something.
            emptied.rmdir()


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Report the system's refusal under the user's name for the place, and not a draft's."""
    try:
        yield
    except (OSError, _WriteError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        reason = getattr(cause, "strerror", None) or cause
        raise _WriteError(f"Cannot write to {place}: {reason}.") from cause


def new_folder(parent: Path, prefix: str, mode: int = 0o777) -> Path:
    """A folder of a name that no other process will choose."""
    folder = parent / f"{prefix}{secrets.token_hex(6)}"
    folder.mkdir(mode)
    return folder


def nearest_existing(path: Path) -> Path:
    """The path if it exists, or else the closest of its parents that does."""
    return next(place for place in (path, *path.absolute().parents) if place.exists())


class _WriteError(InputError):
    """The system refused a write. Its error is the cause."""


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """A scratch folder on the same disk as `folder`, so that a move is only a change of name."""
    scratch = new_folder(nearest_existing(folder), ".guidejax-", PRIVATE)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _swap(drafts: Mapping[Path, Path], stale: Sequence[Path] = ()) -> None:
    """Move each draft to its place and remove the stale files; or, on any error, undo it all."""
    for place, draft in drafts.items():
        if place.exists():
            _inherit_permissions(draft, place)
    if len(drafts) == 1 and not stale:
        # A lone file is replaced in one step, so that not even a kill leaves its place empty.
        ((place, draft),) = drafts.items()
        _move(draft, place)
    else:
        _swap_several(drafts, stale)


def _swap_several(drafts: Mapping[Path, Path], stale: Sequence[Path]) -> None:
    """Set the old files aside in backup folders, which go once every draft is in its place."""
    leaving = [path for path in (*drafts, *stale) if os.path.lexists(path)]
    backups: dict[Path, Path] = {}
    moves = []
    try:
        for place in leaving:
            if place.parent not in backups:
                backups[place.parent] = new_folder(place.parent, ".guidejax-replaced-", PRIVATE)
            moves.append((place, backups[place.parent] / place.name))
            _move(*moves[-1])
        for place, draft in drafts.items():
            moves.append((draft, place))
            _move(*moves[-1])
    except BaseException as error:
        # Should this fail in turn, the backups stay, with the old files in them.
        for source, destination in reversed(moves):
            if not os.path.lexists(source):
                destination.rename(source)
        for backup in backups.values():
            backup.rmdir()
        if isinstance(error, OSError):
            raise InputError(
                f"Cannot replace {place}: {error.strerror or error}. Close it if another program "
                "has it open. No file was changed."
            ) from error
        raise
    for backup in backups.values():
        shutil.rmtree(backup, ignore_errors=True)


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)


def _inherit_permissions(draft: Path, old: Path) -> None:
    """Give the draft the old file's owner and permissions, so that it gains no new reader."""
    old_status, draft_status = old.stat(), draft.stat()
    if not stat.S_ISREG(old_status.st_mode):
        raise InputError(f"{old} is not a plain file, so it is not replaced. Choose another name.")
    with suppress(PermissionError):  # Some disks, such as FAT and shared ones, keep no permissions.
        shutil.copystat(old, draft)  # With any access list, and with the times, which are undone.
        os.utime(draft)
    if old_status.st_gid != draft_status.st_gid:
        try:
            shutil.chown(draft, group=old_status.st_gid)
        except PermissionError:
            draft.chmod(stat.S_IMODE(old_status.st_mode) & ~stat.S_IRWXG)
    if old_status.st_uid != draft_status.st_uid:
        with suppress(PermissionError):  # Only an administrator may give a file away.
            shutil.chown(draft, user=old_status.st_uid)
