"""Seeded properties: a table written in any supported form reads back the same."""

import csv
import io
from itertools import zip_longest

import numpy as np
import pandas as pd
import pytest
import xlwt

from guidejax.readers.runs import read_dataset, read_designs
from guidejax.readers.targets import read_target

SEEDS = range(40)
PREAMBLES = [
    [],
    [["Tensile tests, série 2"], []],
    [["# Exported 2024-03-01"], ["# Points: 12"]],
    [["Width", 12.5, "mm"], ["Speed", 2, "mm/min"], ["Gauge", 50, "mm"], []],
    [[], ["Operator", "night shift"], ["Count", 3], []],
]
FOOTERS = [
    [],
    [[], []],
    [[], ["End of export"]],
    [[], ["Duration", 12.5], ["Version", "3.00(182)"]],
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def write_workbook(path, rows):
    if path.suffix != ".xls":
        pd.DataFrame(zip_longest(*rows), dtype=object).T.to_excel(path, header=False, index=False)
        return
    book = xlwt.Workbook()
    sheet = book.add_sheet("Runs")
    for line, row in enumerate(rows):
        for column, value in enumerate(row):
            sheet.write(line, column, value)
    book.save(path)


def write(rng, stem, header, rows, units=None):
    """Save a table with a random preamble, footer, dialect and file type."""
    rows = [list(row) for row in rows]
    if rng.random() < 0.5:
        rows.insert(rng.integers(1, len(rows)), [])
    units = [units] if units and rng.random() < 0.5 else []
    rows = [*pick(rng, PREAMBLES), header, *units, *rows, *pick(rng, FOOTERS)]
    if rng.random() < 0.2:
        margin = [None] * rng.integers(3)
        path = stem.with_suffix(pick(rng, [".xlsx", ".xls", ".ods"]))
        write_workbook(path, [margin + row for row in rows])
        return path
    separator, mark = pick(rng, [",.", ",,", ";.", ";,", "\t.", "\t,", "|.", " ."])
    number = pick(rng, ["{!r}", "{:.9E}", "{:.6f}", "{:,.6f}"][: 3 if separator == " " else 4])
    swap = str.maketrans(".,", ",.") if mark == "," else {}
    trailing = [""] * int(separator != " " and rng.random() < 0.3)
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if separator != " " and rng.random() < 0.3 else csv.QUOTE_MINIMAL
    end = pick(rng, ["\n", "\r\n", "\r"])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end).writerows(
        [number.format(c).translate(swap) if isinstance(c, float) else c for c in row] + trailing
        for row in rows
    )
    path = stem.with_suffix(pick(rng, [".csv", ".TXT", ".dat"]))
    path.write_bytes(text.getvalue().encode(pick(rng, ["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return path


def numbers(rng, *shape):
    return (rng.normal(size=shape) * 10.0 ** rng.integers(0, 5)).round(5)


def make_runs(rng):
    runs, points = rng.integers(6, 10), rng.integers(4, 12)
    columns = {
        "thickness_1": numbers(rng, runs),
        "thickness_2": numbers(rng, runs),
        "Température (°C)": rng.permutation(runs) * 5 + 20,
        "metal": rng.permutation(np.resize(["Au", "Ti 6Al", "None"], runs)),
    }
    names = rng.permutation(list(columns))[: rng.integers(1, 5)].tolist()
    grid = (np.cumsum(rng.uniform(0.1, 1, points)) - 1).round(4)
    return pd.DataFrame({name: columns[name] for name in names}), grid, numbers(rng, runs, points)


def as_wide(rng, folder, designs, grid, curves):
    order = pick(rng, [slice(None), slice(None, None, -1)])
    pattern = pick(rng, [None, "stress_{}", "{} nm", "S11({})"])
    points = [pattern.format(x) if pattern else x for x in grid[order].tolist()]
    rows = [
        [f"r{run}", *design, *curve[order].tolist(), pick(rng, ["ok", "redo, soon"])]
        for run, (design, curve) in enumerate(zip(designs.values.tolist(), curves, strict=True))
    ]
    units = ["-"] + ["mm"] * designs.shape[1] + ["MPa"] * len(grid) + ["-"]
    return write(rng, folder / "runs", ["Sample ID", *designs, *points, "Notes"], rows, units)


def as_long(rng, folder, designs, grid, curves):
    rows = [
        [run + 1, *design, grid[point].item(), curves[run, point].item()]
        for point in range(len(grid))
        for run, design in enumerate(designs.values.tolist())
    ]
    if rng.random() < 0.5:
        rows.sort(key=lambda row: row[0])
    return write(rng, folder / "runs", [pick(rng, ["run", "RUN_ID"]), *designs, "u", "F"], rows)


def as_folder(rng, folder, designs, grid, curves):
    (place := folder / pick(rng, [".", "curves"])).mkdir(exist_ok=True)
    style, rows = rng.integers(3), []
    for run, design in enumerate(designs.values.tolist()):
        points = np.c_[grid, curves[run]].tolist()
        path = write(rng, place / f"test_{run + 7:03}", ["Strain", "Stress"], points, ["%", "MPa"])
        rows.append([[run + 7, path.stem, path.name][style], *design])
    write(rng, folder / "parameters", [["run", "name", "file"][style], *designs], rows)
    return folder


def as_arrays(rng, folder, designs, grid, curves):
    table = designs.to_numpy(str if "metal" in designs else float)
    np.savez(folder / "runs.npz", designs=table, responses=curves, grid=grid, names=list(designs))
    return folder / "runs.npz"


@pytest.mark.parametrize(
    ("layout", "seed"),
    [(layout, seed) for layout in (as_wide, as_long) for seed in SEEDS]
    + [(layout, seed) for layout in (as_folder, as_arrays) for seed in SEEDS[::4]],
)
def test_runs_read_back(tmp_path, layout, seed):
    rng = np.random.default_rng(seed)
    designs, grid, curves = make_runs(rng)
    if layout is as_folder:  # Rows of one name and one number look just like the footer.
        designs = designs.assign(a=numbers(rng, len(designs)), b=numbers(rng, len(designs)))
    data = read_dataset(layout(rng, tmp_path, designs, grid, curves))
    pd.testing.assert_frame_equal(data.designs, designs, check_dtype=False, rtol=1e-9)
    np.testing.assert_allclose(data.grid, grid, rtol=1e-9)
    np.testing.assert_allclose(data.responses, curves, rtol=1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_targets_read_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = np.cumsum(rng.uniform(0.1, 90, rng.integers(12, 40))).round(4)
    curve = (np.sin(grid / grid[-1] * 5) * 10.0 ** rng.integers(5)).round(5)
    order = pick(rng, [slice(None), slice(None, None, -1), rng.permutation(len(grid))])
    header = pick(rng, [["Strain (%)", "Stress"], ["X", "Y"], ["Wellenlänge", "E"]])
    path = write(rng, tmp_path / "t", header, np.c_[grid, curve][order].tolist(), ["[%]", "N/mm²"])
    target = read_target(path)
    np.testing.assert_allclose([target.grid, target.curve], [grid, curve], rtol=1e-9)


@pytest.mark.filterwarnings("ignore:.*not data")
@pytest.mark.parametrize("seed", SEEDS)
def test_designs_read_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    designs = make_runs(rng)[0].assign(a=lambda d: numbers(rng, len(d)), b=0.5)
    found = read_designs(write(rng, tmp_path / "d", list(designs), designs.values.tolist()))
    pd.testing.assert_frame_equal(found, designs, check_dtype=False, rtol=1e-9)
