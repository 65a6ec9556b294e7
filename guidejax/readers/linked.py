"""Runs whose curves are in files of their own, or in a second table."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from guidejax.readers.cells import NUMBER
from guidejax.readers.curves import NO_CURVE, X_NAME, curve_in, read_curve
from guidejax.readers.families import is_wide
from guidejax.readers.finder import FileOptions, find_table
from guidejax.readers.forms import Curves, RunOptions, Runs
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.long import read_long, run_columns
from guidejax.readers.matching import match_curves
from guidejax.readers.messages import refusal
from guidejax.readers.parameters import file_columns
from guidejax.readers.standards import STANDARD_SUFFIXES
from guidejax.readers.statements import statements, subject
from guidejax.readers.sweeps import with_stated
from guidejax.readers.table import Column, Table, as_series
from guidejax.readers.wide import read_wide

SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".rpt", ".out", ".asc", ".xy", ".prn"}
SUFFIXES |= {".xlsx", ".xls", ".xlsm", ".ods", *STANDARD_SUFFIXES}
_IGNORED = re.compile(r"\.|~\$|(readme|licen[cs]e)\b", re.IGNORECASE)  # ~$ is Excel's lock.
_PARAMETER_TABLE = re.compile(r"\D*(param|design|doe|input|runs|samples|manifest|index)\D*")


def parameter_file(folder: Path) -> Path | None:
    """The table of parameters in a folder that also holds the curves, if one stands out."""
    files = [p for p in _files(folder) if p.parent == folder and p.suffix.lower() in SUFFIXES]
    uses = Counter(re.sub(r"\d+", "", path.name) for path in files)
    unnumbered = [path for path in files if uses[re.sub(r"\d+", "", path.name)] == 1]
    found = [p for p in unnumbered if _PARAMETER_TABLE.fullmatch(p.stem.lower())] or unnumbered
    return found[0] if len(found) == 1 else None


def runs_in_files(folder: Path, options: RunOptions, file_options: FileOptions) -> Runs:
    """A run from each file, whose own `name=value` text gives its parameters."""
    files = _files(folder)
    responses, remarks = _read_files(folder, files, options, file_options, same_names=True)
    names = as_series("file", [str(path.relative_to(folder)) for path in files])
    rows = np.arange(len(files))
    table = Table(str(folder), rows, [names], remarks=[*enumerate(remarks)], row_word="file")
    table = with_stated(table, list(map(statements, remarks)), rows)
    if not table.stated:
        raise refusal(
            f"Cannot tell which file in {folder} is the table of parameters, and the files state "
            "none. Give that file, and the curves' folder with --curves."
        )
    return Runs(table, table.stated, responses)


def curves_in_folder(
    table: Table, own_path: Path, folder: Path, options: RunOptions, file_options: FileOptions
) -> Runs:
    """The runs' curves, from the files that one column names or numbers."""
    named = {Path(cell).suffix.lower() for c in file_columns(table) for cell in table.text(c)}
    files = [path for path in _files(folder, SUFFIXES | named) if not path.samefile(own_path)]
    spellings = [
        (p.as_posix(), f"{folder.name}/{p.as_posix()}", p.name, p.stem, p.parent.name)
        for p in (path.relative_to(folder) for path in files)
    ]
    matches = match_curves(table, options.run, spellings, str(folder))
    paths = [None if match is None else files[match] for match in matches]
    responses, _ = _read_files(folder, paths, options, file_options, same_names=False)
    return Runs(table, options.unassigned(table), responses)


def _files(folder: Path, suffixes: set[str] = SUFFIXES) -> list[Path]:
    """The data files in a folder and two levels below. All count unless two have these suffixes."""
    found = (path for depth in ("*", "*/*", "*/*/*") for path in folder.glob(depth))
    paths = sorted(islice(found, LIMITS["files"] + 1))
    require_within(folder, len(paths), "files")
    visible = (p for p in paths if not any(map(_IGNORED.match, p.relative_to(folder).parts)))
    files = list(filter(Path.is_file, visible))
    known = [path for path in files if path.suffix.lower() in suffixes]
    return known if len(known) > 1 else files


def _read_files(
    folder: Path,
    paths: Sequence[Path | None],
    options: RunOptions,
    file_options: FileOptions,
    same_names: bool,
) -> tuple[list[Curves | None], list[str]]:
    """Each output's curves, if the files hold it, and the remarks above each file's data.

    Args:
        same_names: Whether all must give a response one name, since no table vouches for them.
    """
    require_within(folder, sum(path.stat().st_size for path in paths if path), "bytes")
    responses: list[Curves | None] = [None] * len(options.outputs)
    remarks, example = [], Table(str(folder), np.zeros(0))
    for run, path in enumerate(paths):
        table = find_table(path, file_options) if path else Table("", np.zeros(0))
        has_points = _has_points(table)
        above = [text for line, text in table.remarks if not has_points or line <= table.lines[0]]
        remarks.append("\t".join(above))
        if not has_points:
            continue
        example = table
        for at, y in enumerate(options.outputs):
            if y is None or table.matches(y):
                curve, columns = curve_in(table, options.x, y, options.branch)
                x_title, y_title = (subject(table.title(column)) for column in columns)
                runs, known = responses[at] or Curves([NO_CURVE] * len(paths), (x_title, y_title))
                axes = _title(table, "x", known[0], x_title), _title(table, "y", known[1], y_title)
                if same_names and y_title != known[1]:
                    raise table.error(f"it holds {y_title!r}, unlike the others. Keep one kind.")
                runs[run] = curve
                responses[at] = Curves(runs, axes)
    if not any(responses):
        raise example.error(
            f"found no curve. Its columns are {example.shown(example.columns) or 'none'}; choose "
            "among them with --outputs."
        )
    return responses, remarks


def _has_points(table: Table) -> bool:
    """Whether two rows hold an x and a y. A failed run may leave a message with numbers in it."""
    numbers = np.sum([table.holds(column, NUMBER) for column in table.columns], axis=0)
    return bool(np.sum(numbers >= min(2, len(table.columns))) > 1)


def _title(table: Table, axis: str, known: str, own: str) -> str:
    """The first title of an axis that states a unit. No later file may state another."""
    known_unit, unit = (re.findall(r"[(\[]([^()\[\]]+)[)\]]$", title) for title in (known, own))
    if known_unit and unit and unit != known_unit:
        raise table.error(f"{axis} is in {unit[0]}, but in {known_unit[0]} in the files before it.")
    return own if unit and not known_unit else known


def curves_in_table(table: Table, other: Table, options: RunOptions) -> Runs:
    """The runs' curves, from the `other` table. An output that it lacks is in the first."""
    outputs = [y for y in options.outputs if y is None or other.matches(y) or not table.matches(y)]
    own = RunOptions(outputs, options.outputs_given, x=options.x, branch=options.branch)
    names, responses = _named_curves(
        other, own, options.run if options.run in other.names else None
    )
    matches: Sequence[int | None] = range(len(table))
    if names or len(other) != len(table):
        matches = match_curves(table, options.run, [(name,) for name in names], other.source)
    else:
        table.notes.append(f"The rows of {other.source} have no names: paired them in order.")
    by_output = {
        str(y): curves._replace(runs=[NO_CURVE if m is None else curves.runs[m] for m in matches])
        for y, curves in zip(outputs, responses, strict=False)
        if curves
    }
    return Runs(table, options.unassigned(table), [by_output.get(str(y)) for y in options.outputs])


def _named_curves(
    table: Table, options: RunOptions, run: Column | None
) -> tuple[list[str], list[Curves | None]]:
    """Runs' names and responses, with one row a run, one row a point, or else one column a run."""
    keys = run_columns(table, run)[:1]
    if is_wide(table, table.columns) and not table.is_named(0, X_NAME) and options.x is None:
        _, others, responses, _ = read_wide(table, options._replace(parameters=[]))
        return list(table.text(others[0])) if others else [], responses
    if keys and (runs := read_long(table, keys, options)):
        return list(runs.table.text(keys[0])), runs.responses
    x_column = table.find(options.x or 0, "x")
    x, columns = table.numbers(x_column), [c for c in options.unassigned(table) if c != x_column]
    curves = [read_curve(x, table.numbers(c), options.branch, table.source) for c in columns]
    return [table.names[c] for c in columns], [Curves(curves, (table.title(x_column), ""))]
