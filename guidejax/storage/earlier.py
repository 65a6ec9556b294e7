"""Which files in a folder are earlier results. Each set of results has one that lists the rest."""

import csv
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

RECORD = "run.json"  # Of one target. It lists the files that were written with it.
SUMMARY = "summary.csv"  # Of many targets. It lists their folders.
IMAGE_TABLE = "microstructures.csv"  # It lists its images.
DESIGN_FILES = "designs.csv", "curves.csv", "report.html", RECORD
RUNS = "runs.csv"
LOOP_FILES = *DESIGN_FILES, "simulated.csv", "history.csv", RUNS
LOOP_MODEL, JOURNAL = "model.gjx", "journal.jsonl"

Digests = dict[Path, str | None]  # Each file's digest when it was written, if that was recorded.


def digest(path: Path) -> str:
    """The file's SHA-256, which shows later whether it has been changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def earlier_results(folder: Path, subfolders: Iterable[Path] = ()) -> Digests:
    """The results in the folder, in these subfolders and in those that its summary lists."""
    found = _images(folder)
    targets = _rows(folder / SUMMARY, "target", "folder", "found")
    if targets:
        found[folder / SUMMARY] = None
    # Only a plain name that is no link counts, so that no table can point outside the folder.
    listed = (folder / row["folder"] for row in targets if re.fullmatch(r"[\w-]+", row["folder"]))
    for place in {folder, *subfolders, *(place for place in listed if not place.is_symlink())}:
        found |= _recorded(place)
    return {path: written for path, written in found.items() if path.is_file()}


def _recorded(folder: Path) -> Digests:
    """The folder's record and the files that it lists; none if guidejax did not write it."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if "guidejax" not in record:
            return {}
        files = dict(record.get("files") or dict.fromkeys(_unlisted(folder, record["settings"])))
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return {}
    files[RECORD] = None
    return {path: files[path.name] for path in folder.iterdir() if path.name in files}


def _unlisted(folder: Path, settings: dict[str, object]) -> tuple[str, ...]:
    """The files that came with a record of the first release, which has no list."""
    if "budget" in settings:
        return (*LOOP_FILES, LOOP_MODEL) if (folder / JOURNAL).exists() else LOOP_FILES
    was_simulated = _rows(folder / "designs.csv", "feasible")
    return (*DESIGN_FILES, "simulated.csv") if was_simulated else DESIGN_FILES


def _images(folder: Path) -> Digests:
    """The table of microstructures, the images and volumes that it lists, and their report."""
    rows = _rows(folder / IMAGE_TABLE, "file", "kx", "ky")
    pattern = r"image-\d+\.png|volume-\d+\.tif"
    names = [row["file"] for row in rows if re.fullmatch(pattern, row["file"])]
    names += [name.replace(".tif", ".stl") for name in names if name.endswith(".tif")]
    if not names:
        return {}
    picture = "coverage.pdf" if "weight" in rows[0] else "report.html"
    return dict.fromkeys(folder / name for name in (*names, IMAGE_TABLE, picture))


def _rows(table: Path, *columns: str) -> list[dict[str, str]]:
    """A table's rows, if it is there and has these columns."""
    try:
        with table.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = csv.DictReader(file, restval="")
            return list(rows) if set(columns) <= set(rows.fieldnames or ()) else []
    except OSError, csv.Error:
        return []
