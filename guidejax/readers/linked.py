"""Runs whose curves are in files of their own, or in a second table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from guidejax.readers.cells import NUMBER
from guidejax.readers.curves import AXIS, NO_CURVE, curve_in, is_counter, read_curve
from guidejax.readers.finder import FileOptions, find_table
from guidejax.readers.layout import Choices, Curves, Runs
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.long import read_long, run_columns
from guidejax.readers.messages import listed, refusal, warn
from guidejax.readers.parameters import ID, file_columns
from guidejax.readers.statements import statements, subject
from guidejax.readers.sweeps import with_stated
from guidejax.readers.table import Column, Table
from guidejax.readers.wide import is_wide, read_wide

SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".rpt", ".out", ".asc", ".xy", ".prn", ".xlsx"}
SUFFIXES |= {".xls", ".xlsm", ".ods", ".jdx", ".dx", ".jcamp", ".ts"}
SUFFIXES |= {f".s{ports}p" for ports in range(1, 100)}
_IGNORED = re.compile(r"\.|~\$|(readme|licen[cs]e)\b", re.IGNORECASE)
_PARAMETER_TABLE = re.compile(r"\D*(param|design|doe|input|runs|samples|manifest|index)\D*")


def _files(folder: Path, suffixes: set[str] = SUFFIXES) -> list[Path]:
    """The data files in a folder, two levels down. If no suffix is a known one, all are."""
    found = (path for depth in ("*", "*/*", "*/*/*") for path in folder.glob(depth))
    paths = sorted(islice(found, LIMITS["files"] + 1))
    require_within(folder, len(paths), "files")
    shown = (p for p in paths if not any(map(_IGNORED.match, p.relative_to(folder).parts)))
    paths = list(filter(Path.is_file, shown))
    known = [path for path in paths if path.suffix.lower() in suffixes]
    return known if known[1:] else paths


def parameter_file(folder: Path) -> Path | None:
    """The table of parameters in a folder that also holds the curves, if one stands out."""
    files = [p for p in _files(folder) if p.parent == folder and p.suffix.lower() in SUFFIXES]
    series = Counter(re.sub(r"\d+", "", path.name) for path in files)
    alone = [path for path in files if series[re.sub(r"\d+", "", path.name)] == 1]
    named = [path for path in alone if _PARAMETER_TABLE.fullmatch(path.stem.lower())]
    return found[0] if len(found := named or alone) == 1 else None


def runs_in_files(folder: Path, choices: Choices, options: FileOptions) -> Runs:
    """A run from each file, whose own `name=value` text gives its parameters."""
    files = _files(folder)
    responses, headings = _read_files(folder, files, choices, options, are_alike=True)
    names, remarks = [str(path.relative_to(folder)) for path in files], [*enumerate(headings)]
    table = Table(str(folder), np.arange(len(files)), remarks=remarks, row_word="file")
    table = table.extended({"file": np.array(names, object)})
    if not (table := with_stated(table, list(map(statements, headings)), table.lines)).stated:
        raise refusal(
            f"Cannot tell which file in {folder} is the table of parameters, and the files state "
            "none. Give that file, and the curves' folder with --curves."
        )
    return Runs(table, list(table.stated), responses)


def curves_in_folder(
    table: Table, own_path: Path, folder: Path, choices: Choices, options: FileOptions
) -> Runs:
    """The runs' curves, from the files that one column names or numbers."""
    named = {Path(cell).suffix.lower() for c in file_columns(table) for cell in table.text(c)}
    files = [path for path in _files(folder, SUFFIXES | named) if not path.samefile(own_path)]
    spellings = [
        (p.as_posix(), f"{folder.name}/{p.as_posix()}", p.name, p.stem, p.parent.name)
        for p in (path.relative_to(folder) for path in files)
    ]
    matches = _match(table, choices.run, spellings, str(folder))
    paths = [None if match is None else files[match] for match in matches]
    return Runs(table, choices.free(table), _read_files(folder, paths, choices, options)[0])


def _read_files(
    folder: Path,
    paths: Sequence[Path | None],
    choices: Choices,
    options: FileOptions,
    are_alike: bool = False,
) -> tuple[list[Curves | None], list[str]]:
    """Each output's curves, if the files hold it, and the remarks above each file's data.

    With `are_alike`, for files that no table lists, all must give a response the same name.
    """
    require_within(folder, sum(path.stat().st_size for path in paths if path), "bytes")
    responses: list[Curves | None] = [None] * len(choices.outputs)
    units: dict[int, dict[str, str]] = defaultdict(dict)
    headings, example = [], Table(str(folder), np.zeros(0))
    for run, path in enumerate(paths):
        table = find_table(path, options) if path else Table("", np.zeros(0))
        numbers = np.sum([table.holds(column, NUMBER) for column in table.columns], axis=0)
        has_points = np.sum(numbers >= min(2, len(table.names))) > 1  # Not just a message.
        example, end = (table, table.lines[0]) if has_points else (example, np.inf)
        headings.append("\t".join(text for line, text in table.remarks if line <= end))
        for at, y in enumerate(choices.outputs):
            if has_points and (y is None or table.matches(y)):
                curve, (across, up) = curve_in(table, choices.x, y, choices.branch)
                axes = subject(table.label(across)), subject(table.label(up))
                response = responses[at] = responses[at] or Curves([NO_CURVE] * len(paths), axes)
                _require_one_unit(table, "x", axes[0], units[at])
                _require_one_unit(table, "y", axes[1], units[at])
                if are_alike and axes[1] != response.axes[1]:
                    raise table.error(f"it holds {axes[1]!r}, unlike the others. Keep one kind.")
                response.runs[run] = curve
    if not any(responses):
        raise example.error(
            f"found no curve. Its columns are {example.shown(example.columns) or 'none'}; choose "
            "among them with --outputs."
        )
    return responses, headings


def _require_one_unit(table: Table, axis: str, title: str, seen: dict[str, str]) -> None:
    """A file's unit for an axis must be the one that the files before it stated."""
    for unit in re.findall(r"[(\[]([^()\[\]]+)[)\]]$", title):
        if seen.setdefault(axis, unit) != unit:
            raise table.error(f"{axis} is in {unit}, but in {seen[axis]} in the files before it.")


def curves_in_table(table: Table, other: Table, choices: Choices) -> Runs:
    """The runs' curves, from a table with one row a point, one row a run or one column a run."""
    inside = [y for y in choices.outputs if y is None or other.matches(y) or not table.matches(y)]
    own = Choices(inside, choices.are_named, x=choices.x, branch=choices.branch)
    keys = run_columns(other, choices.run if choices.run in other.names else None)[:1]
    if is_wide(other, list(other.columns)) and not other.is_named(0, AXIS) and own.x is None:
        _, free, responses, _ = read_wide(other, own._replace(parameters=[]))
        names = list(other.text(free[0])) if free else []
    elif keys and (runs := read_long(other, keys, own)):
        names, responses = list(runs.table.text(keys[0])), runs.responses
    else:
        across = other.find(own.x or 0, "x")
        columns, x = [c for c in own.free(other) if c != across], other.numbers(across)
        curves = [read_curve(x, other.numbers(c), own.branch, other.source) for c in columns]
        names = [other.names[column] for column in columns]
        responses = [Curves(curves, (other.label(across), ""))]
    matches: Sequence[int | None] = range(len(table))
    if names or len(other) != len(table):
        matches = _match(table, choices.run, [(name,) for name in names], other.source)
    else:
        table.notes.append(f"The rows of {other.source} have no names: paired them in order.")
    matched = {
        str(y): each._replace(runs=[NO_CURVE if m is None else each.runs[m] for m in matches])
        for y, each in zip(inside, responses, strict=False)
        if each
    }
    return Runs(table, choices.free(table), [matched.get(str(y)) for y in choices.outputs])


def _match(
    table: Table, run: Column | None, spellings: Sequence[tuple[str, ...]], source: str
) -> list[int | None]:
    """For each row, the curve that it names, given the ways to spell each curve's name."""
    by_name, by_number = defaultdict(set), defaultdict(set)
    for index, names in enumerate(spellings):
        for name in filter(None, names):
            by_name[name.casefold()].add(index)
            for number in re.findall(r"\d{1,15}", re.sub(r"\.[a-zA-Z]\w*$", "", name))[-1:]:
                by_number[float(number)].add(index)

    def claims(column: int) -> list[set[int]]:
        keys = [key.casefold().replace("\\", "/").removeprefix("./") for key in table.text(column)]
        found = [by_name.get(key) or by_name.get(key.rpartition("/")[2], set()) for key in keys]
        if not table.is_numeric(column) or any(found):
            return found
        numbers = table.numbers(column, skip=~table.holds(column, NUMBER))
        is_id = run is not None or table.is_named(column, ID) or is_counter(numbers)
        return [by_number.get(number, set()) for number in numbers] if is_id else found

    found = {column: claims(column) for column in table.given(run=run) or table.columns}
    reach = {column: len({min(c) for c in found[column] if c}) for column in found}
    key = max(found, key=lambda c: (reach[c], not table.is_numeric(c), table.is_named(c, ID)))
    if 2 * reach[key] < max(1, min(len(table), len(spellings))):
        examples = listed(names[0] for names in spellings) or "it has none"
        raise table.error(
            f"no column names the curves in {source}: {examples}. Add a column of their names or "
            "numbers, and give it with --run."
        )
    matches = [min(claim, default=None) for claim in found[key]]
    uses = Counter(matches)
    for row, claim in enumerate(found[key]):
        if claim and (len(claim) > 1 or uses[matches[row]] > 1):
            raise table.error(
                f"{table.cells[key][row]!r} does not name one curve of its own in {source}. Add a "
                "column of file names, and give it with --run.",
                row,
            )
    spare = [names[0] for index, names in enumerate(spellings) if index not in uses]
    if spare and None in uses and table.is_numeric(key):
        ids, numbers = np.unique(table.numbers(key)), sorted(by_number)
        if len(ids) == len(numbers) and np.ptp(ids - numbers) == 0:
            raise table.error(
                f"{table.shown([key])} counts from {ids[0]:g}, but the curves in {source} count "
                f"from {numbers[0]:g}. Number them alike."
            )
    if spare:
        warn(table.notes, f"Left out {len(spare):,} curve(s) that no run names: {listed(spare)}.")
    table.notes.append(f"Matched the curves in {source} by {table.shown([key])}.")
    return matches
