"""A table of parameters whose curves are elsewhere: one file a run, or a second table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.readers.cells import NUMBER
from guidejax.readers.curves import AXIS, NO_CURVE, Curve, curve_in, is_counter, read_curve, unit_of
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.layout import Choices, Runs
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.long import read_long, run_columns
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.parameters import ID, file_columns
from guidejax.readers.statements import statements, subject
from guidejax.readers.sweeps import with_stated
from guidejax.readers.table import Column, NoTableError, Remarks, Table
from guidejax.readers.wide import is_wide, rows_as_curves

SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".rpt", ".out", ".asc", ".xy", ".prn", ".xlsx"}
SUFFIXES |= {".xls", ".xlsm", ".ods", ".jdx", ".dx", ".jcamp", ".ts"}
SUFFIXES |= {f".s{ports}p" for ports in range(1, 100)}
_IGNORED = re.compile(r"\.|~\$|(readme|licen[cs]e)\b", re.IGNORECASE)
_PARAMETER_TABLE = re.compile(r"\D*(param|design|doe|input|runs|samples|manifest|index)\D*")


def _files(folder: Path, suffixes: set[str] = SUFFIXES) -> list[Path]:
    """The data files in a folder, two levels down. If no suffix is a known one, all are."""
    found = (path for depth in ("*", "*/*", "*/*/*") for path in folder.glob(depth))
    paths = list(islice(found, LIMITS["files"] + 1))
    require_within(folder, len(paths), "files")
    paths = [
        path
        for path in sorted(paths)
        if path.is_file() and not any(map(_IGNORED.match, path.relative_to(folder).parts))
    ]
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
    names, curves, remarks = _read_files(folder, files, choices, options)
    said = [statements("\t".join(text for _, text in lines)) for lines in remarks]
    paths = np.array([path.relative_to(folder).as_posix() for path in files], object)
    table = replace(Table.of(folder, {"file": paths}, "file"), remarks=remarks[0] if files else ())
    table = with_stated(table, pd.DataFrame(said), np.arange(len(files)))
    if not table.stated:
        raise InputError(
            f"Cannot tell which file in {folder} is the table of parameters, and the files state "
            f"none. Give that file, and the curves' folder with {option('curves')}."
        )
    if len(names) > 1:
        raise table.error(f"its files hold different responses: {listed(names)}. Keep one kind.")
    return Runs(table, list(table.stated), "".join(names), curves)


def curves_in_folder(
    table: Table, own_path: Path, folder: Path, choices: Choices, options: FileOptions
) -> Runs:
    """The runs' curves, from the files that one column names or numbers."""
    named = {Path(cell).suffix.lower() for c in file_columns(table) for cell in table.text(c)}
    files = [path for path in _files(folder, SUFFIXES | named) if not path.samefile(own_path)]
    paths = [path.relative_to(folder) for path in files]
    spellings = [
        (p.as_posix(), f"{folder.name}/{p.as_posix()}", p.name, p.stem, p.parent.name)
        for p in paths
    ]
    matches = _match(table, choices.run, spellings, str(folder))
    names, found, _ = _read_files(
        folder, [files[m] for m in matches if m is not None], choices, options
    )
    in_turn = iter(found)
    curves = [NO_CURVE if match is None else next(in_turn) for match in matches]
    return Runs(table, choices.free(table), min(names, default=""), curves)


def _read_files(
    folder: Path, files: list[Path], choices: Choices, options: FileOptions
) -> tuple[set[str], list[Curve], list[Remarks]]:
    """The names that the files give their response, and each file's curve and remarks."""
    require_within(folder, sum(path.stat().st_size for path in files), "bytes")
    names, curves, remarks = set(), [NO_CURVE] * len(files), []
    first_units: dict[str, tuple[str, str]] = {}
    for index, path in enumerate(files):
        try:
            table = read_table(path, **options)
        except NoTableError as error:
            remarks.append(error.remarks)
            continue
        numbers = (table.kinds == NUMBER.encode()).sum(1)
        if (numbers >= min(2, len(table.names))).sum() < 2:  # Only settings or a message.
            remarks.append(table.remarks)
            continue
        remarks.append([(line, text) for line, text in table.remarks if line <= table.lines[0]])
        curves[index], columns = curve_in(table, choices.x, choices.y, choices.branch)
        names.add(subject(table.name(columns[1])))
        for axis, column in zip("xy", columns, strict=True):
            unit = unit_of(table, column)
            if unit and unit != (first := first_units.setdefault(axis, (unit, table.source)))[0]:
                raise table.error(f"{axis} is in {unit}, but in {first[0]} in {first[1]}.")
    return names, curves, remarks


def curves_in_table(table: Table, other: Table, choices: Choices) -> Runs:
    """The runs' curves, from a table with one row a point, one row a run or one column a run."""
    own = Choices(x=choices.x, y=choices.y, branch=choices.branch)
    keys = run_columns(other, choices.run if choices.run in other.names else None)
    if is_wide(other, list(other.columns)) and not other.named(AXIS, [0]) and own.x is None:
        _, free, name, curves, _ = rows_as_curves(other, own._replace(response=own.y))
        if not free and len(other) == len(table):
            table.notes.append(f"The rows of {other.source} have no names: paired them in order.")
            return Runs(table, choices.free(table), name, curves)
        names = list(other.text(free[0])) if free else []
    elif keys:
        firsts, _, name, curves, _ = read_long(other, keys[:1], own)
        names = list(firsts.text(keys[0]))
    else:
        across = 0 if own.x is None else other.find(own.x, "x")
        columns = [c for c in own.free(other) if c != across]
        name, x, names = "", other.numbers(across), [other.names[c] for c in columns]
        curves = [read_curve(x, other.numbers(c), own.branch, other.source) for c in columns]
    matches = _match(table, choices.run, [(name,) for name in names], other.source)
    return Runs(
        table, choices.free(table), name, [NO_CURVE if m is None else curves[m] for m in matches]
    )


def _match(
    table: Table, run: Column | None, spellings: Sequence[tuple[str, ...]], source: str
) -> list[int | None]:
    """For each row, the curve that it names, given the ways to spell each curve's name."""
    by_name, by_number = defaultdict(set), defaultdict(set)
    for index, names in enumerate(spellings):
        for name in filter(None, names):
            by_name[name.casefold()].add(index)
            for number in re.findall(r"\d{1,18}", re.sub(r"\.[a-zA-Z]\w*$", "", name))[-1:]:
                by_number[str(int(number))].add(index)

    def claims(column: int) -> list[set[int]]:
        keys = [key.casefold().replace("\\", "/").removeprefix("./") for key in table.text(column)]
        found = [by_name.get(key) or by_name.get(key.rpartition("/")[2], set()) for key in keys]
        if not table.is_numeric(column) or any(found):
            return found
        is_id = run is not None or table.named(ID, [column]) or is_counter(table.numbers(column))
        numbers = (re.sub(r"^0+(?=\d)|\.0$", "", key) for key in keys)
        return [by_number.get(number, set()) for number in numbers] if is_id else found

    columns = list(table.columns) if run is None else [table.find(run, "run")]
    found = {column: claims(column) for column in columns}
    reach = {column: len({next(iter(c)) for c in found[column] if c}) for column in columns}
    key = max(
        columns, key=lambda c: (reach[c], not table.is_numeric(c), bool(table.named(ID, [c])))
    )
    if 2 * reach[key] < min(len(table), len(spellings)) or not reach[key]:
        examples = listed(names[0] for names in spellings) or "it has none"
        raise table.error(
            f"no column names the curves in {source}: {examples}. "
            f"Add a column of their names or numbers, and give it with {option('run')}."
        )
    matches = [next(iter(claim), None) for claim in found[key]]
    uses = Counter(matches)
    for row, claim in enumerate(found[key]):
        if len(claim) > 1 or (claim and uses[matches[row]] > 1):
            raise table.error(
                f"{table.cells[row, key]!r} does not name one curve of its own in {source}. Add a "
                f"column of file names, and give it with {option('run')}.",
                row,
            )
    spare = [names[0] for index, names in enumerate(spellings) if index not in uses]
    if spare and None in uses and table.is_numeric(key):
        ids, numbers = np.unique(table.numbers(key)), np.unique([int(n) for n in by_number])
        if len(ids) == len(numbers) and np.ptp(ids - numbers) == 0:
            raise table.error(
                f"{table.shown([key])} counts from {ids[0]:g}, but the curves in {source} count "
                f"from {numbers[0]}. Number them alike."
            )
    if spare:
        warn(table.notes, f"Left out {len(spare):,} curve(s) that no run names: {listed(spare)}.")
    table.notes.append(f"Matched the curves in {source} by {table.shown([key])}.")
    return matches
