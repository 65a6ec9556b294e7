"""The one rule for what results may replace, for every command and every `save`.

- Nothing is replaced unless the user says so, but a resumed job replaces its own unchanged results.
- An input is never replaced. Nor is a table of runs that holds a row which would be lost.
- A folder holds one set of results: earlier ones that the new do not replace are removed, unless
  the user has changed them or reads from them.

A command checks before its work, and the check is made again as the files take their places.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from guidejax.errors import InputError
from guidejax.storage.earlier import RUNS, digest, earlier_results
from guidejax.storage.files import FilePath, atomic_folder, nearest_existing
from guidejax.storage.inputs import identity, input_error, is_input, note_input

FORCE = "--force (overwrite=True in Python)"


class Inputs:
    """What a command will read: files, and in any folders the files that have these suffixes."""

    def __init__(self, *paths: Path | None, suffixes: Collection[str] = ()):
        given = [path for path in paths if path is not None]
        self._folders = [path for path in given if path.is_dir()]
        self._files = {identity(path) for path in given if path.is_file()}
        self._suffixes = suffixes
        for path in filter(Path.is_file, given):
            note_input(path)

    def require_apart(self, path: Path, *, is_result: bool = False) -> None:
        """Refuse a place that is an input, or where the next run would read the file as one.

        Args:
            is_result: Whether the file that is there now is an earlier result.
        """
        if identity(path) in self._files:
            raise input_error(path)
        if path.suffix.lower() not in self._suffixes:
            return
        for folder in self._folders:
            parents = [identity(parent) for parent in path.resolve().parents]
            # A new file in a subfolder is taken for neither the table nor one of its curves.
            at_risk = parents if path.exists() and not is_result else parents[:1]
            if identity(folder) in at_risk:
                raise InputError(
                    f"{path} would be among the input files in {folder}. Choose a place outside it."
                )


def check_files(*paths: FilePath | None, overwrite: bool, inputs: Inputs | None = None) -> None:
    """Refuse places that cannot take these files. None stands for one that was not asked for."""
    places = [Path(path) for path in paths if path is not None]
    if len({os.path.normcase(place.resolve()) for place in places}) < len(places):
        raise InputError(f"Two results cannot both go to {places[-1]}. Choose another name.")
    for place in places:
        (inputs or Inputs()).require_apart(place)
        _check_place(place, folder=False, overwrite=overwrite)


def check_folder(
    folder: Path,
    names: Iterable[str],
    *,
    overwrite: bool,
    resuming: bool = False,
    inputs: Inputs | None = None,
) -> None:
    """Refuse a folder that cannot take files of these names.

    Args:
        resuming: Whether the job goes on from earlier results, and so may replace them.
    """
    _check_place(folder, folder=True, overwrite=overwrite or resuming)
    _superseded(folder, dict.fromkeys(folder / name for name in names), overwrite, inputs)


@contextmanager
def results_folder(folder: FilePath, *, overwrite: bool, resuming: bool = False) -> Iterator[Path]:
    """Yield a scratch folder, whose files become the results in `folder` if the block succeeds."""
    place = Path(folder)
    _check_place(place, folder=True, overwrite=overwrite or resuming)
    with atomic_folder(place, lambda drafts: _superseded(place, drafts, overwrite)) as scratch:
        yield scratch


def _superseded(
    folder: Path, drafts: Mapping[Path, Path | None], overwrite: bool, inputs: Inputs | None = None
) -> list[Path]:
    """Check that each place may be written, and list the earlier results that are to go.

    Args:
        drafts: For each place, the file that is to move there, or None before it is written.
    """
    earlier = earlier_results(folder, {place.parent for place in drafts})

    def is_unchanged_result(path: Path) -> bool:
        return path in earlier and earlier[path] in (None, digest(path))

    for place, draft in drafts.items():
        _check_place(place, folder=False, overwrite=True)
        is_result = is_unchanged_result(place)
        (inputs or Inputs()).require_apart(place, is_result=is_result)
        if not place.exists():
            continue
        is_replaceable = is_result
        # Without a digest, only the new table can show that no row of the old one is lost.
        if place.name == RUNS and draft is not None and not (is_result and earlier[place]):
            is_replaceable = _lines(place) <= _lines(draft)
        if not is_replaceable:
            _protect_users_file(place, overwrite)
    stale = [path for path in earlier if path not in drafts]
    if tables_of_runs := [path for path in stale if path.name == RUNS]:
        raise InputError(
            f"{tables_of_runs[0].parent} holds the runs of a closed loop, which do not belong "
            "with these results. Choose another folder."
        )
    return [path for path in stale if is_unchanged_result(path) and not is_input(path)]


def _protect_users_file(place: Path, overwrite: bool) -> None:
    """A file that the user made or changed goes only with `overwrite`; runs and inputs never do."""
    if place.name == RUNS:
        raise InputError(
            f"{place} is not as guidejax wrote it, and may hold runs that would be lost. Move "
            "it elsewhere and try again. To learn from its rows, give it as the runs."
        )
    if is_input(place):
        raise input_error(place)
    if not overwrite:
        raise InputError(
            f"{place} is not as guidejax wrote it. Move it, or replace it with {FORCE}."
        )


def _lines(path: Path) -> set[bytes]:
    return set(path.read_bytes().splitlines())


def _check_place(path: Path, *, folder: bool, overwrite: bool) -> None:
    """Refuse a place that cannot be written, is of the wrong kind, or is taken."""
    nearest = nearest_existing(path)
    if not os.access(nearest if nearest.is_dir() else nearest.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission is denied.")
    if nearest != path:
        if not nearest.is_dir():
            raise InputError(f"Cannot write {path}: {nearest} is a file, not a folder.")
    elif not (path.is_dir() if folder else path.is_file()):
        found = "folder" if path.is_dir() else "file" if path.is_file() else "device or a pipe"
        wanted = "folder" if folder else "file"
        raise InputError(f"{path} is a {found}. Give the name of a {wanted}.")
    elif not overwrite and (not folder or any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another name, or replace it with {FORCE}.")
