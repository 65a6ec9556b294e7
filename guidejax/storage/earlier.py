"""Which files in a folder are guidejax's earlier results, by what those say of themselves."""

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

Digests = dict[Path, str | None]


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def earlier_results(folder: Path, subfolders: Iterable[Path] = ()) -> Digests:
    """Each with its digest as it was written, where that was recorded."""
    found = _images(folder)
    targets = _rows(folder / SUMMARY, "target", "folder", "found")
    if targets:
        found[folder / SUMMARY] = None
    named = (folder / row["folder"] for row in targets if re.fullmatch(r"[\w-]+", row["folder"]))
    for place in {folder, *subfolders, *(place for place in named if not place.is_symlink())}:
        found |= _recorded(place)
    return {path: written for path, written in found.items() if path.is_file()}


def _recorded(folder: Path) -> Digests:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        if "guidejax" not in record:
            return {}
        files = dict(record.get("files") or dict.fromkeys(_unlisted(folder, record["settings"])))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    files[RECORD] = None
    return {path: files[path.name] for path in folder.iterdir() if path.name in files}


def _unlisted(folder: Path, settings: dict[str, object]) -> tuple[str, ...]:
    """The files that came with a record of the first release, which has no list."""
    if "budget" in settings:
        return LOOP_FILES + (LOOP_MODEL,) * (folder / JOURNAL).exists()
    return DESIGN_FILES + ("simulated.csv",) * bool(_rows(folder / "designs.csv", "feasible"))


def _images(folder: Path) -> Digests:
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
    except (OSError, csv.Error):
        return []
