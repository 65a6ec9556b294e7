"""Ordinary files that invite a wrong reading give the right one, or a question."""

import numpy as np
import pandas as pd
import pytest

from guidejax.errors import InputError
from guidejax.readers.runs import read_dataset
from guidejax.readers.targets import read_target

POLAR = """  angle    Top Sep  Low Sep    peak   centre
 ------- --------- -------- ------- --------
    0.00    0.9000   0.3000  -1.000   0.2500
    1.00    0.8000   0.4000  -1.500   0.2520
    2.00    0.7000   0.5000  -2.500   0.2540
"""


def runs(count=24, **columns):
    """A table with these columns, one more parameter and a curve."""
    rng = np.random.default_rng(0)
    given = {name: np.resize(values, count) for name, values in columns.items()}
    rest = dict(zip(["a", "10", "20", "40"], rng.random((4, count)).round(4), strict=True))
    return pd.DataFrame(given | rest)


def test_dashes_under_a_header_show_its_columns(saved):
    path = saved(POLAR.replace("Sep  Low", "Sep Low").replace("Sep    peak", "Sep     peak"))
    assert read_target(path, x="angle", y="peak").curve.tolist() == [-1, -1.5, -2.5]
    assert read_target(path, x="angle", y="Low Sep").curve.tolist() == [0.3, 0.4, 0.5]


def test_more_names_than_columns_are_refused(saved):
    path = saved("angle Top Sep peak centre\n0 0.9 -1 0.25\n1 0.8 -2 0.26\n2 0.7 -4 0.27\n")
    with pytest.raises(InputError, match=r"5 names over 4 columns.*--lines"):
        read_target(path, x="angle", y="peak")
    assert read_target(path, x=0, y=2, lines="2:").curve.tolist() == [-1, -2, -4]


@pytest.mark.parametrize("points", [3, 4, 6, 11, 40])
@pytest.mark.parametrize("curves", [2, 5, 30])
@pytest.mark.parametrize("form", ["stacked", "own grids", "there and back", "interleaved"])
def test_several_curves_are_never_averaged(saved, points, curves, form):
    x = np.tile(np.linspace(0, 1, points), (curves, 1))
    if form == "own grids":
        x += np.random.default_rng(0).uniform(0, 0.2 / points, x.shape)
    if form == "there and back":
        x[1::2] = x[1::2, ::-1]
    y = 1 - np.exp(-(x + 0.3) * np.linspace(0.5, 4, curves)[:, None])
    x, y = (x.T, y.T) if form == "interleaved" else (x, y)
    path = saved("t,v\n" + "".join(f"{a},{b}\n" for a, b in zip(x.flat, y.flat, strict=True)))
    with pytest.raises(InputError, match="--branch"):
        read_target(path, 1)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("optical path", [0.5, 1.25, 2.0]),
        ("path", [1, 2, 5]),
        ("flow_path", ["straight", "serpentine"]),
        ("anneal status", ["annealed", "as built"]),
        ("tube ID", [10, 12, 16]),
        ("mix ratio", ["50:50", "10:30", "20:40"]),
        ("layup", ["0/90/45", "10/10/30"]),
        ("material", [f"M{n}" for n in range(14)]),
        ("grade", np.repeat(["HD", "MD", "SD"], 8)),
        ("grade", ["HD", "MD"] * 11 + ["HD", "SD"]),
        ("finish", np.repeat(["Fine", "Average"], 12)),
    ],
)
def test_ordinary_columns_and_rows_are_kept(saved, name, values):
    table = runs(**{name: values})
    data = read_dataset(saved(table.to_csv(index=False)))
    assert data.designs.to_dict("list") == table[[name, "a"]].to_dict("list")


def test_a_summary_below_labels_that_look_like_one_is_left_out(saved):
    table = runs(grade=np.repeat(["HD", "SD"], 12))
    data = read_dataset(saved(table.to_csv(index=False) + "Mean,1,2,3,4\nMax,2,3,4,5\n"))
    assert data.designs.grade.tolist() == table.grade.tolist()


@pytest.mark.parametrize("values", [range(1, 25), ["", "", "waxed"]])
def test_a_column_that_is_left_out_in_doubt_gives_a_warning(saved, values):
    with pytest.warns(UserWarning, match="Not parameters: 'n'"):
        assert list(read_dataset(saved(runs(n=values).to_csv(index=False))).designs) == ["a"]


def test_part_of_a_name_makes_no_bound(saved):
    path = saved("t,mean of core,max of core,max of wall\n0,300,301,300\n1,310,315,304\n")
    assert read_target(path, "10%", x=0, y=1).curve.tolist() == [300, 310]
    path = saved("time_min,heat\n0,1\n1,3\n2,4\n")
    assert read_target(path, 1).curve.tolist() == [1, 3, 4]
    with pytest.raises(InputError, match="'time_min' could be a bound or a curve"):
        read_target(path)


@pytest.mark.parametrize("names", ["F_min,F_max", "lower limit,max_dB", "low,high", "ymin,y max"])
def test_names_of_bounds(saved, names):
    target = read_target(saved(f"x,{names}\n0,1,2\n1,3,5\n"))
    assert (target.lower.tolist(), target.upper.tolist()) == ([1, 3], [2, 5])


def test_values_and_names_together_say_which_column_is_x(saved):
    rows = "1.2,10\n3.4,15\n6.1,20\n2,25\n-3.5,30\n"
    assert read_target(saved("gain_db,frequency_hz\n" + rows)).grid.tolist() == [10, 15, 20, 25, 30]
    assert read_target(saved("volts,displacement\n0,1\n1,3\n2,4\n")).curve.tolist() == [1, 3, 4]
    with pytest.raises(InputError, match="either of 'p', 'q' could be x"):
        read_target(saved("p,q\n" + rows))


@pytest.mark.parametrize("left", ["angle lift\n----- ----\n", "Diverged at step 12\n", ""])
def test_a_file_without_points_is_a_failed_run(saved, left):
    preamble = (
        "Solver 6.99\n\n1 1 Reynolds number fixed\nspeed = 17.0  level = 4.0\nRe = 1 M = 2\n\n"
    )
    for n in range(6):
        points = f"angle lift\n----- ----\n0 {n}\n1 {n + 2}\n2 {n + 3}\n"
        saved(preamble + (left if n == 4 else points), f"case{n}.txt")
    table = saved("file,camber\n" + "".join(f"case{n}.txt,{n / 2}\n" for n in range(6)))
    with pytest.warns(UserWarning, match="1 of 6 runs.*case4.txt"):
        data = read_dataset(table, x="angle", y="lift")
    assert data.responses[:, 0].tolist() == [0, 1, 2, 3, 5]
    assert data.failed.camber.tolist() == [2]


@pytest.mark.parametrize("names", ["slot,arm,Freq [GHz],loss []", "slot,load rate,u,v"])
def test_a_long_table_needs_no_run_column_and_no_known_names(saved, names):
    rows = [(a, b, x, a * x * x + b) for a in (1, 2, 4) for b in (5, 7) for x in range(2, 7)]
    data = read_dataset(saved(names + "\n" + pd.DataFrame(rows).to_csv(index=False, header=False)))
    assert (data.designs.shape, data.grid.tolist()) == ((6, 2), [2, 3, 4, 5, 6])
    assert data.responses[1].tolist() == [11, 16, 23, 32, 43]


def test_a_first_run_with_a_blank_is_no_header(saved):
    path = saved("a,s10,s20,s40\n,1,2,3\n" + "".join(f"{n / 2},{n},5,7\n" for n in range(6)))
    with pytest.warns(UserWarning, match="1 of 7 runs.*missing parameter"):
        assert read_dataset(path).grid.tolist() == [10, 20, 40]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "UTF8", "utf-16-le", "cp850"])
def test_any_of_pythons_encodings_may_be_named(saved, encoding):
    path = saved("é,y\n0,1\n1,3\n", encoding=encoding)
    assert read_target(path, x="é", encoding=encoding).curve.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("name", "labels", "options"),
    [
        ("specimen", [f"S{n}" for n in range(8)], {}),
        ("Sample ID", range(101, 109), {}),
        ("melt", list("stuvwxyz"), {"groups": "melt"}),
    ],
)
@pytest.mark.parametrize("layout", ["wide", "long"])
def test_a_specimens_runs_are_one_group(saved, name, labels, options, layout):
    table = runs(**{name: np.repeat(labels, 3)}, temp=[-20, 20, 60])
    if layout == "long":
        table = table.melt([name, "temp", "a"], var_name="strain", value_name="stress")
        options = {"groups": name}
    data = read_dataset(saved(table.to_csv(index=False)), **options)
    assert list(data.designs) == ["temp", "a"]
    assert data.groups.tolist() == np.repeat(range(8), 3).tolist()


def test_numbers_that_count_each_designs_repeats_are_no_groups(saved):
    table = runs(sample=range(1, 7)).assign(a=np.repeat([0.1, 0.4, 0.5, 0.9], 6))
    data = read_dataset(saved(table.to_csv(index=False)))
    assert data.groups.tolist() == np.repeat(range(4), 6).tolist()


def test_named_parameters_are_kept_though_they_follow_from_others(saved):
    table = runs(80, b=np.random.default_rng(1).random(80).round(4))
    table.insert(2, "mass", (1 + table.a) * (1 + table.b))
    path = saved(table.to_csv(index=False))
    with pytest.warns(UserWarning, match="mass"):
        assert list(read_dataset(path).designs) == ["b", "a"]
    assert list(read_dataset(path, parameters="b:mass").designs) == ["b", "a", "mass"]


@pytest.mark.parametrize(
    ("text", "options", "parameters", "grid"),
    [
        ("d1 mm,d2 mm,y1,y2,y3\n", {}, ["d1 mm", "d2 mm"], [1, 2, 3]),
        ("x1,x2,x3,x4,x5\n", {"parameters": "x1,x2", "response": "x"}, ["x1", "x2"], [3, 4, 5]),
        ("a,s0,s1,s3,s9\n", {"response": np.arange(1, 4)}, ["a"], [0, 1, 3]),
        ("a,y0,y1,y2,y3\n,2,4,7,9\n", {}, ["a"], [2, 4, 7, 9]),
        ("a,b,s0,s1,s3\n\nmm,K,MPa,MPa,MPa\n", {}, ["a", "b"], [0, 1, 3]),
        ("", {"parameters": [0, 1]}, ["column 0", "column 1"], [0, 1, 2]),
    ],
)
def test_parameters_and_points_are_not_mixed_up(saved, text, options, parameters, grid):
    data = read_dataset(saved(text + "1,5,1,2,3\n2,7,2,3,5\n4,6,3,5,6\n"), **options)
    assert (list(data.designs), data.grid.tolist(), len(data)) == (parameters, grid, 3)


@pytest.mark.parametrize("between", ["page 2\n", "\nr0,Au,,,\n", "r0,Au,crashed,crashed,crashed\n"])
@pytest.mark.filterwarnings("ignore:Left out 1 of 5 runs")
def test_the_last_runs_are_no_footer(saved, between):
    text = f"id,m,0,1,3\nr1,Au,1,2,3\nr2,Ag,2,3,5\nr3,Au,3,5,6\n{between}r4,Ag,4,5,9\n"
    assert read_dataset(saved(text)).responses[:, 0].tolist() == [1, 2, 3, 4]


BODY = "1,5,1,2,3,4\n2,7,2,3,5,4\n4,6,3,5,6,9\n"


@pytest.mark.parametrize(
    "header",
    [
        "a,b,about 0.0,0.5,1,2",
        "a,b,0.0 approx,0.5,1,2",
        "a,b,~3 nm,2 nm,1.5 nm,1 nm",
        "a,b,F_0?,F_2,F_4,F_8",
        "0.5,1,2,about 4,a,b",
    ],
)
def test_a_mistyped_heading_at_an_end_of_the_curve_is_no_parameter(saved, header):
    path = saved(f"{header}\n{BODY}")
    with pytest.raises(InputError, match=r"could be a point of the curve.*--parameters"):
        read_dataset(path)
    with pytest.warns(UserWarning, match="could be a point of the curve"):
        assert len(read_dataset(path, parameters="a,b").grid) == 3


@pytest.mark.parametrize(
    "names", ["a,layer 1,layer 2", "a,b,stage 2 heat", "a,b,SiO2", "a,b,d (10^-3 m)", "a,b,T 300"]
)
def test_a_parameter_beside_the_curve_may_have_a_number_in_its_name(saved, names):
    assert list(read_dataset(saved(f"{names},10,20,40\n{BODY}")).designs) == names.split(",")


def test_a_column_of_mistyped_numbers_is_named(saved):
    with pytest.raises(InputError, match=r"'\(2.0\)' in 'y' is not a number"):
        read_target(saved("x,y\n0,(2.0)\n1,(3.5)\n2,(4.0)\n"))


def test_a_header_may_state_its_blocks_parameters(saved):
    data = read_dataset(saved("".join(f"x,y (T={t})\n0,{t}\n1,2\n" for t in (20, 30, 50))))
    assert data.designs["T"].tolist() == data.responses[:, 0].tolist() == [20, 30, 50]
