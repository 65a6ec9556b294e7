"""A table of parameters whose curves are elsewhere: one file a run, or a second table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from guidejax.errors import InputError
from guidejax.readers.cells import NUMBER
from guidejax.readers.curves import (
    AXIS,
    NO_CURVE,
    Curve,
    curve_in,
    is_counter,
    read_curve,
    unit_of,
)
from guidejax.readers.finder import FileOptions, NoTableError, read_table
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.long import read_long, run_columns
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.parameters import ID, file_columns
from guidejax.readers.table import Column, Table
from guidejax.readers.wide import is_wide, read_wide

SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".rpt", ".out", ".asc", ".xy", ".prn", ".xlsx"}
_PARAMETER_TABLE = re.compile(r"\D*(param|design|doe|input|runs|samples|manifest|index)\D*")


def _files(folder: Path) -> list[Path]:
    """The files in a folder and in its subfolders, two levels down."""
    found = (path for depth in ("*", "*/*", "*/*/*") for path in folder.glob(depth))
    paths = list(islice(found, LIMITS["files"] + 1))
    require_within(folder, len(paths), "files")
    return sorted(
        path
        for path in paths
        if path.is_file()
        and not any(p.startswith((".", "~$")) for p in path.relative_to(folder).parts)
    )


def parameter_file(folder: Path) -> Path:
    """The table of parameters in a folder that also holds the curves."""
    files = [p for p in _files(folder) if p.parent == folder and p.suffix.lower() in SUFFIXES]
    files = [path for path in files if not path.stem.lower().startswith(("readme", "licen"))]
    series = Counter(re.sub(r"\d+", "", path.name) for path in files)
    alone = [path for path in files if series[re.sub(r"\d+", "", path.name)] == 1]
    named = [path for path in alone if _PARAMETER_TABLE.fullmatch(path.stem.lower())]
    if len(found := named or alone) != 1:
        raise InputError(
            f"Cannot tell which file in {folder} is the table of parameters. Give that file, and "
            f"the curves' folder with {option('curves')}."
        )
    return found[0]


def curves_in_folder(
    table: Table,
    own_path: Path,
    folder: Path,
    run: Column | None,
    axes: tuple[Column | None, Column | None],
    branch: str | None,
    options: FileOptions,
) -> list[Curve]:
    """The runs' curves, from the files that one column names or numbers."""
    named = {Path(cell).suffix.lower() for c in file_columns(table) for cell in table.cells[:, c]}
    suffixes = SUFFIXES | named
    files = [p for p in _files(folder) if p.suffix.lower() in suffixes and not p.samefile(own_path)]
    paths = [path.relative_to(folder) for path in files]
    spellings = [
        (
            path.as_posix(),
            f"{folder.name}/{path.as_posix()}",
            path.name,
            path.stem,
            path.parent.name,
        )
        for path in paths
    ]
    matches = _match(table, run, spellings, str(folder))
    require_within(folder, sum(files[m].stat().st_size for m in matches if m is not None), "bytes")
    curves = []
    first_units: dict[str, tuple[str, str]] = {}
    for match in matches:
        if match is None or (found := _table_of_points(files[match], options)) is None:
            curves.append(NO_CURVE)
            continue
        curve, columns = curve_in(found, *axes, branch)
        curves.append(curve)
        for axis, column in zip("xy", columns, strict=True):
            unit = unit_of(found, column)
            if unit and unit != (first := first_units.setdefault(axis, (unit, found.source)))[0]:
                raise found.error(f"{axis} is in {unit}, but in {first[0]} in {first[1]}.")
    return curves


def _table_of_points(path: Path, options: FileOptions) -> Table | None:
    """A run's table, unless its solver left only a header, settings or a message."""
    try:
        table = read_table(path, **options)
    except NoTableError:
        return None
    numbers = (table.kinds == NUMBER.encode()).sum(1)
    return table if (numbers >= min(2, len(table.names))).sum() >= 2 else None


def curves_in_table(
    table: Table,
    other: Table,
    run: Column | None,
    axes: tuple[Column | None, Column | None],
    branch: str | None,
) -> list[Curve]:
    """The runs' curves, from a table with one row a point, one row a run or one column a run."""
    keys = run_columns(other, run if run in other.names else None)
    if is_wide(other, list(other.columns)) and not other.named(AXIS, [0]) and axes[0] is None:
        free, curves = read_wide(other, list(other.columns), None, None, branch)
        if not free and len(other) == len(table):
            table.notes.append(f"The rows of {other.source} have no names: paired them in order.")
            return curves
        names = list(other.text(free[0])) if free else []
    elif keys:
        firsts, _, curves = read_long(other, keys[:1], None, *axes, branch)
        names = list(firsts.text(keys[0]))
    else:
        across = 0 if axes[0] is None else other.find(axes[0], "x")
        columns = [c for c in other.columns if c != across]
        x, names = other.numbers(across), [other.names[c] for c in columns]
        curves = [read_curve(x, other.numbers(c), branch, other.source) for c in columns]
    matches = _match(table, run, [(name,) for name in names], other.source)
    return [NO_CURVE if match is None else curves[match] for match in matches]


def _match(
    table: Table, run: Column | None, spellings: Sequence[tuple[str, ...]], source: str
) -> list[int | None]:
    """For each row, the curve that it names, given the ways to spell each curve's name."""
    by_name, by_number = defaultdict(set), defaultdict(set)
    for index, names in enumerate(spellings):
        for name in filter(None, names):
            by_name[name.casefold()].add(index)
            for number in re.findall(r"\d{1,18}", name)[-1:]:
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
