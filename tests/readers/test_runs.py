import zipfile

import numpy as np
import pandas as pd
import pytest

from guidejax.errors import InputError
from guidejax.readers.limits import LIMITS
from guidejax.readers.runs import read_dataset, read_designs
from guidejax.storage.tables import write_table

A, B = [0.5, 0.1, 0.9, 0.3, 0.7, 0.2], [3.5, 9.5, 1.5, 7.5, 2.5, 8.5]
CURVES = np.outer(A, [1, 4, 2]) + np.array(B)[:, None]
TABLE = pd.DataFrame({"a": A, "b": B, **dict(zip(["0", "0.5", "2"], CURVES.T, strict=True))})
LONG = TABLE.assign(run=range(6)).melt(["run", "a", "b"], var_name="strain", value_name="stress")
BODY = TABLE.to_csv(index=False, header=False)


def text(table):
    return table.to_csv(index=False)


def numbered(prefix, count, seed=0):
    values = np.random.default_rng(seed).random((6, count))
    return pd.DataFrame(values, columns=[f"{prefix}{i + 1}" for i in range(count)])


def check(data, rows=slice(None)):
    assert data.designs.to_dict("list") == TABLE[["a", "b"]].iloc[rows].to_dict("list")
    assert data.grid.tolist() == [0, 0.5, 2]
    np.testing.assert_allclose(data.responses, CURVES[rows])


FORMS = {
    "pandas index": TABLE.to_csv(),
    "savetxt": "# a b 0 0.5 2\n" + BODY.replace(",", " "),
    "groups above": "Inputs,,Stress,,\n" + text(TABLE),
    "filled groups above": "in,in,out,out,out\n" + text(TABLE),
    "names above the grid": "a,b,Stress,,\n,,0,0.5,2\n" + BODY,
    "names above units and grid": "a,b,s1,s2,s3\nmm,K,0,0.5,2\n" + BODY,
    "appended twice": text(TABLE) * 2,
    "appended halves": text(TABLE[:3]) + text(TABLE[3:]),
    "summary": text(TABLE.assign(id=list("uvwxyz")).iloc[:, [5, *range(5)]]) + "Mean,1,2,3,4,5\n",
    "curve first": text(TABLE.iloc[:, [2, 3, 4, 0, 1]]),
    "empty point": text(TABLE.assign(**{"3": np.nan})),
    "p for point": "a,b,s0,s0p5,s2\n" + BODY,
    "units in cells": text(TABLE.assign(a=[f"{a} mm" for a in A])),
    "bookkeeping": text(
        TABLE.assign(
            RunID=[11, 12, 14, 15, 18, 19],
            tag=list("uvwxyz"),
            day=["2024-01-01", "2024-01-02"] * 3,
            Comments=["fine", "cracked"] * 3,
            extra=["", "", "odd", "", "", ""],
            lab="north",
        )
    ),
    "long": text(LONG),
    "long without a run": text(LONG.drop(columns="run")),
    "long with replicates": text(LONG.assign(run=1).rename(columns={"run": "replicate"})),
    "long with merged cells": text(
        LONG.sort_values(["run", "strain"]).pipe(
            lambda t: t.assign(**t[["run", "a", "b"]].mask(t.run.duplicated()))
        )
    ),
    "long with y first": text(LONG.iloc[:, [0, 1, 2, 4, 3]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_runs(saved, form):
    check(read_dataset(saved(FORMS[form])))


def test_names_that_look_like_units_are_not_replaced_by_a_title(saved):
    assert list(read_dataset(saved(f"Site,north\nT,V,0,0.5,2\n{BODY}")).designs) == ["T", "V"]


def test_skipped_columns_are_noted(saved):
    notes = " ".join(read_dataset(saved(FORMS["bookkeeping"])).notes)
    assert all(name in notes for name in ("RunID", "tag", "day", "Comments", "extra", "lab"))


@pytest.mark.parametrize(
    ("column", "values", "kept"),
    [
        ("index", [1.4, 1.5] * 6, True),
        ("sample_thickness", [*range(3, 15)], True),
        ("sample", ["Au", "Ag"] * 6, True),
        ("ID", [10, 12, 14] * 4, True),
        ("id", np.repeat(range(6), 2), False),
        ("layers", [1, 2, 3] * 4, True),
        ("sample", [*"uuvvwwxxyyzz"], False),
    ],
)
def test_an_id_is_told_by_its_values_too(saved, column, values, kept):
    table = TABLE.loc[np.repeat(range(6), 2)]
    table.insert(0, column, values)
    assert (column in read_dataset(saved(text(table))).designs) == kept


def test_labels_stay_text(saved):
    path = saved("m,g,0,1,2\nNa,304,1,2,3\nNone,316L,2,3,4\nNa,316,3,4,5\nnone,304,4,5,6\n")
    with pytest.raises(InputError, match=r"line 3: '316L'.*--categorical"):
        read_dataset(path)
    designs = read_dataset(path, categorical="g").designs
    assert designs.to_dict("list") == {"m": ["Na", "None"] * 2, "g": ["304", "316L", "316", "304"]}


@pytest.mark.parametrize(
    ("names", "grid"),
    [
        ("Stress_1,Stress_2,Stress_3", [1, 2, 3]),
        ("200 Hz |p2|^2,250 Hz |p2|^2,400 Hz |p2|^2", [200, 250, 400]),
        ("x-1,x0,x2", [-1, 0, 2]),
        ("cp-1,cp-2,cp-4", [1, 2, 4]),
        ("S11_2.4GHz,S11_2.5GHz,S11_3GHz", [2.4, 2.5, 3]),
        ("E_1e-3 (J/m2),E_1e-2 (J/m2),E_1e-1 (J/m2)", [0.001, 0.01, 0.1]),
    ],
)
def test_grids_in_names(saved, names, grid):
    assert read_dataset(saved(f"a,b,{names}\n{BODY}")).grid.tolist() == grid


def test_counted_columns(saved):
    data = read_dataset(saved(text(numbered("x", 7).join(numbered("y", 20)))))
    assert (data.designs.shape, data.responses.shape) == ((6, 7), (6, 20))
    sizes = numbered("", 3).set_axis(["D10", "D50", "D90"], axis=1)
    assert list(read_dataset(saved(text(sizes.join(numbered("y", 20))))).designs) == list(sizes)


@pytest.mark.parametrize(
    ("table", "message", "choice", "shape"),
    [
        (numbered("t_", 7).join(numbered("q", 8)), "--response", {"response": "Q"}, (7, 8)),
        (numbered("t_", 8).join(numbered("y", 4)), "'t_1', 'y1'", {"parameters": "0:7"}, (8, 4)),
        (TABLE.set_axis(list("abRGB"), axis=1), "no curve", {"response": ["R", "G", "B"]}, (2, 3)),
        (TABLE.assign(peak=B), "'peak'.*--parameters", {"parameters": "A, b"}, (2, 3)),
        (LONG.assign(time=range(18)), "--x", {"x": "strain", "y": "stress"}, (2, 3)),
        (LONG.rename(columns={"run": "k", "stress": "q"}), "--x", {"run": "k"}, (2, 3)),
        (
            TABLE.assign(b=[1, 2, 3, None, None, None]),
            "'b' has no value",
            {"parameters": [0]},
            (1, 3),
        ),
    ],
)
def test_an_option_settles_each_ambiguity(saved, table, message, choice, shape):
    with pytest.raises(InputError, match=message):
        read_dataset(saved(text(table)))
    data = read_dataset(saved(text(table)), **choice)
    assert (data.designs.shape[1], len(data.grid)) == shape


def test_each_run_may_have_its_own_x_columns(saved):
    x = pd.DataFrame([[0, 0.5, 2]] * 6, columns=["e1", "e2", "e3"])
    path = saved(text(TABLE.set_axis(["a", "b", "s1", "s2", "s3"], axis=1).join(x)))
    check(read_dataset(path, x="e", y="s"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BODY, "no header"),
        ("a,b,0,0.5,2\n", "no rows of data|no header"),
        ("a,b,0,0.5,2\nabout " + BODY, "line 2: 'about 0.5' in 'a'"),
        ("a,b,s0,s5,s9\nabout " + BODY, "line 2: 'about 0.5' in 'a'"),
        (text(TABLE) + "1,2,3,4?,5\n", r"line 8: '4\?'"),
        ("a,a,0,0.5,2\n" + BODY, "several columns are named 'a'"),
        ("a,N/A,0,0.5,2\n" + BODY, "'N/A' needs a name"),
        ("a,－０．５,0,0.5,2\n" + BODY, "needs a name"),
        ("a,b,0,1,1\n" + BODY, "holds 1 more than once"),
        (text(TABLE.assign(a=["1 mm", "2 cm"] * 3)), "mixes cm, mm"),
        (text(TABLE.assign(a=[f"{a}±0.1" for a in A])), "line 2: '0.5±0.1' in 'a'"),
        (text(TABLE.assign(a=["Co", "CO"] * 3)), "both 'Co' and 'CO'"),
        (text(LONG.assign(a=[7, *LONG.a[1:]])), "'a' changes within the run"),
    ],
)
def test_refusals_name_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset(saved(content))


@pytest.mark.parametrize(
    "row",
    ["1,2,NaN,NaN,NaN", "1,2", "1,2,3,#DIV/0!,5", "1,2,3,inf,5", "1,2,did not run", ",2,9,4,5"],
)
@pytest.mark.parametrize("line", [2, 4, 8])
def test_failed_runs_are_counted_and_named(saved, row, line):
    lines = text(TABLE).splitlines()
    lines.insert(line - 1, row)
    with pytest.warns(UserWarning, match=f"1 of 7 runs.*line {line}") as caught:
        data = read_dataset(saved("\n".join(lines)))
    check(data)
    assert str(caught[0].message) in data.notes


def test_a_status_column_marks_failed_runs(saved):
    with pytest.warns(UserWarning, match="1 of 6 runs"):
        data = read_dataset(saved(text(TABLE.assign(status=["FAILED"] + ["ok"] * 5))))
    check(data, slice(1, None))


def ragged(axes):
    rows = (f"{n},{n % 4 + n / 7},{x},{n * x}\n" for n, axis in enumerate(axes) for x in axis)
    return "run,a,x,y\n" + "".join(rows)


def test_ragged_grids_are_resampled_and_a_short_run_does_not_crop_them(saved):
    axes = [np.linspace(0, 4 + n / 100, 20 + n) for n in range(9)] + [np.linspace(0, 1, 5)]
    with pytest.warns(UserWarning, match=r"1 of 10 runs.*: 9 \(line"):
        data = read_dataset(saved(ragged(axes)))
    assert (data.grid[0], data.grid[-1]) == (0, 4)
    np.testing.assert_allclose(data.responses, np.outer(range(9), data.grid))
    assert any("resampled" in note for note in data.notes)


def test_resampling_keeps_a_logarithmic_sweep(saved):
    data = read_dataset(saved(ragged([np.geomspace(1, 1e4, 30 + n) for n in range(6)])))
    assert np.diff(np.log10(data.grid)).max() < 0.2


def test_curves_that_end_at_fracture(saved):
    path = saved(ragged([np.arange(end + 1) for end in (1, 1, 1, 4, 4, 4, 5, 6)]))
    with pytest.raises(InputError, match=r"share little.*--fill"):
        read_dataset(path)
    assert read_dataset(path, fill=0).responses[3].tolist() == [0, 3, 6, 9, 12, 0, 0]
    assert read_dataset(path, grid="0:1:3").responses[4].tolist() == [0, 2, 4]


@pytest.fixture
def folder(saved, tmp_path):
    for run, curve in enumerate(CURVES):
        points = pd.DataFrame({"u (mm)": [0, 0.5, 2], "F (N)": curve})
        saved(text(points), f"curves/job-{run + 8}.csv")
    return tmp_path / "curves"


def parameter_table(saved, **key):
    return saved(text(TABLE[["a", "b"]].assign(**key)), "doe.csv")


def test_files_are_matched_by_name_or_number_and_never_by_order(saved, folder):
    check(read_dataset(parameter_table(saved, run=range(8, 14)), curves=folder))
    check(read_dataset(parameter_table(saved, file=[f"curves\\job-{n}.csv" for n in range(8, 14)])))
    with pytest.raises(InputError, match="no column names the curves"):
        read_dataset(parameter_table(saved), curves=folder)
    with pytest.raises(InputError, match=r"counts from 7.*from 8"):
        read_dataset(parameter_table(saved, run=range(7, 13)), curves=folder)


def test_missing_and_empty_files_are_failed_runs(saved, folder):
    (folder / "job-8.csv").unlink()
    (folder / "job-9.csv").write_text("u,F\n")
    with pytest.warns(UserWarning, match=r"2 of 6 runs.*8 \(line 2\), 9 \(line 3\)"):
        check(read_dataset(parameter_table(saved, run=range(8, 14)).parent), slice(2, None))


def test_an_axis_takes_its_unit_from_any_file(saved, folder):
    saved("u,F\n0,1\n0.5,3\n2,2\n", "curves/job-8.csv")
    (response,) = read_dataset(parameter_table(saved, run=range(8, 14)), curves=folder).layout
    assert response.axes == ("u (mm)", "F (N)")


def test_files_must_agree_on_units(saved, folder):
    saved("u,F\n0,1\n2,2\n", "curves/job-8.csv")
    saved("u (mm),F (kN)\n0,1\n2,2\n", "curves/job-10.csv")
    with pytest.raises(InputError, match="y is in kN, but in N"):
        read_dataset(parameter_table(saved, run=range(8, 14)), curves=folder)


@pytest.mark.parametrize(
    "curves",
    [
        LONG[["run", "strain", "stress"]],
        LONG.pivot(index="strain", columns="run", values="stress").reset_index(),
        TABLE.iloc[:, 2:].reset_index(names="run")[::-1],
        TABLE.iloc[:, 2:].add_prefix("y_"),
    ],
)
def test_curves_in_a_second_table(saved, curves):
    check(read_dataset(parameter_table(saved, run=range(6)), curves=saved(text(curves))))


def test_arrays(tmp_path):
    path, designs = tmp_path / "runs.npz", np.c_[A, B]
    steps = np.dstack([designs[:, None].repeat(3, 1), np.tile([0, 0.5, 2], (6, 1))])
    np.savez(path, X_train=steps, y_train=CURVES[..., None], names=["a", "b"])
    check(read_dataset(path))
    np.savez(path, X=designs, y=np.where(np.arange(6)[:, None] == 4, np.nan, CURVES))
    with pytest.warns(UserWarning, match="1 of 6 runs.*index 4"):
        assert read_dataset(path, parameters="x2").designs.x2.tolist() == B[:4] + B[5:]
    for arrays, message in [
        ({"X": designs.astype(object), "y": CURVES}, "plain arrays"),
        ({"X": designs, "y": CURVES.T}, r"\(6, 2\).*\(3, 6\)"),
        ({"X_train": steps[..., ::-1], "y_train": CURVES}, "last column"),
        ({"other": designs}, "holds other"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=message):
            read_dataset(path)


@pytest.mark.parametrize(
    "columns",
    [
        {"=cmd()": ["@SUM(A1)", "-x", "<b>"], "a, b": [1.125, -2e-9, 3], "n": [1, 2, 3]},
        {"a": [1.5]},
        {"layer thickness": [1, 2]},
        {"metal": ["Au", "Ag"], "shape": ["round bar", "flat"]},
        {"p": ["A", "C"], "q": ["C", "A"], "n": [1, 2]},
        {"case": ["base", "other", "min", "max"], "a": [1.5, 2, 0, 3]},
        {"colour": ["#ff0000", "#00ff00"], "a": [1, 2], "b": [3, 4]},
        {"m": [1, 2], "T": [1, 300]},
    ],
)
def test_designs_that_guidejax_writes_read_back(tmp_path, columns):
    write_table(pd.DataFrame(columns), tmp_path / "designs.csv")
    assert read_designs(tmp_path / "designs.csv").to_dict("list") == columns


@pytest.mark.parametrize("limit", ["bytes", "lines", "cells", "columns", "files"])
def test_limits(saved, folder, monkeypatch, limit):
    path = parameter_table(saved, run=range(8, 14))
    monkeypatch.setitem(LIMITS, limit, 2)
    with pytest.raises(InputError, match=f"{limit} or more, and the limit is 2"):
        read_dataset(path, curves=folder)


@pytest.mark.parametrize("name", ["runs.xlsx", "runs.npz"])
def test_archives_are_measured_before_they_are_unpacked(tmp_path, monkeypatch, name):
    with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("X.npy", bytes(10_000))
    monkeypatch.setitem(LIMITS, "unpacked bytes", 9_999)
    with pytest.raises(InputError, match="10,000 unpacked bytes"):
        read_dataset(tmp_path / name)
