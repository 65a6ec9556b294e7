import numpy as np
import openpyxl
import pytest

from guidejax.errors import InputError
from guidejax.readers.targets import read_target

ROWS = "0,0.5\n1,1.5\n2,4\n3,2\n"
FORMS = {
    "no header": ROWS,
    "settings above": "TITLE\t\nNPOINTS\t4\nMINY\t0.5\nXYDATA\n" + ROWS.replace(",", "\t"),
    "settings touch the data": "YUNITS,ABS\nFIRSTX,0\nMINY,0.5\n" + ROWS,
    "numbers in the preamble": "Range\n0,3\nDATA\n" + ROWS,
    "footer": "s1,,\nWavelength (nm),Abs,\n" + ROWS + "\nStart (nm)   0.0\n<Current> , 225.0\n",
    "numbers in the footer": "x,y\n" + ROWS + "\nPeak\n2.1,4.2\n",
    "names, units, remarks": "Stress,,Strain\nMPa,,%\n,,s1\n0.5,,0\n1.5,,1\n4,,2\n2,,3\n",
    "named like a bound": "f,Low pass\n" + ROWS,
    "summary": "x,y\n" + ROWS + "Mean,2\nTotal,8\n",
    "table of results above": "Width,Length\n5,50\n\nStrain,Stress\n%,MPa\n" + ROWS,
    "abaqus": "\n   X    RF2 PI: PART-1\n\n 0.  500.E-03\n 1.  1.5\n 2.  4.\n 3.  2.\n\n" * 3,
    "comsol": "% Model: a.mph\n% Nodes: 4\n% t (s)    Force (N)\n" + ROWS.replace(",", "   "),
    "savetxt": "# x y\n" + ROWS.replace(",", " "),
    "fortran": "0.0D+00 5.0D-01\n1.0D+00 1.5D+00\n2.0D+00 4.0D+00\n3.0D+00 2.0D+00\n",
    "decimal commas": "0,0 0,5\n1,0 1,5\n2,0 4,0\n3,0 2,0\n",
    "comma and tab": ROWS.replace(",", ",\t"),
    "commented out": "x,y\n0,0.5\n1,1.5\n#1.5,9\n# why\n2,4\n3,2\n",
    "page break": "x,y\n0,0.5\n1,1.5\n\nx,y\n2,4\n3,2\n",
    "markdown": "| x | y |\n|---|---|\n| 0 | 0.5 |\n| 1 | 1.5 |\n| 2 | 4 |\n| 3 | 2 |\n",
    "pandas index": ",u,f\n0,0,0.5\n1,1,1.5\n2,2,4\n3,3,2\n",
    "pandas without names": "0,1\n0.0,0.5\n1.0,1.5\n2.0,4.0\n3.0,2.0\n",
    "r": '"u" "f"\n"1" 0 0.5\n"2" 1 1.5\n"3" 2 4\n"4" 3 2\n',
    "labelled points": "a,0,0.5\nb,1,1.5\nc,2,4\nd,3,2\n",
    "y first": "Force (N),Displacement (mm)\n0.5,0\n1.5,1\n4,2\n2,3\n",
    "digitised": "0,0.5\n2,3\n2,5\n1,1.5\n3,2\n",
    "per cent": "strain,stress\n0%,0.5\n1%,1.5\n2%,4\n3%,2\n",
    "one run": "a,b,0,1,2,3\n7,8,0.5,1.5,4,2\n",
    "longer x": "x,y\n" + ROWS + "4,\n5,\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_curve(saved, form):
    target = read_target(saved(FORMS[form]), "10%")
    assert target.grid.tolist() == [0, 1, 2, 3]
    assert target.curve.tolist() == [0.5, 1.5, 4, 2]
    np.testing.assert_allclose(target.tolerance, 0.4)


@pytest.mark.parametrize(
    ("text", "curve"),
    [
        ('x,y\n0,"1,234"\n1,"2,000.5"\n', [1234, 2000.5]),
        ('x,y\n0.5,"1,234"\n1,999\n', [1234, 999]),
        ("x;y\n0,5;1.234\n1;−2,5\n", [1234, -2.5]),
        ("x;y\n0;1,234\n1;1 000,5\n", [1.234, 1000.5]),
        ("x,y\n0,1.234\n1,2.000\n", [1.234, 2]),
        ("y\n1.5\n2\n", [1.5, 2]),
        ("1,2,3,4,5\n6,7,8,9,0\n", [6, 7, 8, 9, 0]),
    ],
)
def test_values(saved, text, curve):
    assert read_target(saved(text)).curve.tolist() == curve


LOOP = "x,y\n0,0\n1,5\n2,8\n3,9\n2,3\n1,1\n0.5,0\n"
TWO_TABLES = "t,a\n0,1\n1,2\n2,3\n\nu,b\n0,7\n1,8\n2,9\n"
POLAR = " alpha  CL  CD\n ----- --- ---\n 0  0.1 0.01\n 1  0.2 0.02\n 2  0.3 0.04\n"


@pytest.mark.parametrize(
    ("text", "message", "choice", "curve"),
    [
        (POLAR, "'alpha', 'CL', 'CD'.*--x .x=.*--y", {"x": "ALPHA", "y": 2}, [0.01, 0.02, 0.04]),
        (POLAR, "--y", {"y": "cl"}, [0.1, 0.2, 0.3]),
        (LOOP, "unloading loop.*--branch", {"branch": "loading"}, [0, 5, 8, 9]),
        (LOOP, "turns back from 3", {"branch": "unloading"}, [0, 1, 3, 9]),
        (LOOP, "--branch", {"branch": "all"}, [0, 0, 3, 5.5, 9]),
        ("x,y\n0,1\n1,2\n2,3\nx,y\n0,5\n1,6\n2,9\n", "second curve", {"lines": "5:"}, [5, 6, 9]),
        (TWO_TABLES, "2:4, 7:9.*--lines", {"lines": (6, 9)}, [7, 8, 9]),
        ("x;y\n1;1,234\n2;2,500\n", "'1,234'.*--decimal", {"decimal": ","}, [1.234, 2.5]),
        ("x;y\n1;1.234\n2;2.500\n", "--decimal", {"decimal": ","}, [1234, 2500]),
        ("x:y\n1:3\n2:4\n", "numbers|--separator", {"separator": ":"}, [3, 4]),
    ],
)
def test_an_option_settles_each_ambiguity(saved, text, message, choice, curve):
    with pytest.raises(InputError, match=message):
        read_target(saved(text))
    assert read_target(saved(text), **choice).curve.tolist() == curve


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of data"),
        ("x,y\n", "no rows of data"),
        ("x,y\n0,1\n1,about 2\n2,3\n", "line 3: 'about 2' in 'y'"),
        ("x,y\n~0,1\n1,2\n2,3\n", "line 2: '~0' in 'x'"),
        ("x,y\n0,1\n1,\n2,3\n", "line 3: 'y' has no finite value"),
        ("x,y\n0,999\n1,1,234.5\n2,3\n", "line 3: it has 3 cells"),
        ("x,y\n0,5%\n1,0.06\n", "percentages"),
        ('x,y,note\n0,1,"\n1,2,a\n2,3,"\n', "line 2: a quotation mark"),
        ("x,y,tolerance\n0,1,5%\n1,2,5%\n", "per cent"),
        ("x,y,lower,upper\n0,5,-1,1\n1,6,-1,1\n", "not offsets"),
        ("x,lower,upper\n0,1,2\n1,3,2\n", "line 3: the lower bound is above"),
        ("\0" * 200, "not UTF-8"),
        ("PK\3\4 broken", "damaged"),
    ],
)
def test_refusals_name_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_target(saved(text))


def test_noise_swapped_rows_and_pieces_out_of_order_are_not_loops(saved):
    x = np.linspace(0, 1, 300) + np.random.default_rng(0).normal(0, 0.005, 300)
    for points in (x, np.r_[0:10, -1:-10:-1], np.r_[0, 6, 2:6, 1, 7], np.r_[30:50, 0:30]):
        target = read_target(saved("".join(f"{v},{v**3}\n" for v in points)))
        np.testing.assert_array_equal(target.grid, np.sort(points))


def test_a_tolerance_column_frees_blank_points_and_yields_to_the_argument(saved):
    path = saved("x,y,Tolerance (MPa)\n0,1,0.5\n1,,\n2,3,1\n")
    assert read_target(path).tolerance.tolist() == [0.5, np.inf, 1]
    with pytest.warns(UserWarning, match="overrides 'tol'"):
        target = read_target(saved("x,y,tol\n0,1,1\n1,2,1\n"), "0.25")
    assert target.tolerance.tolist() == [0.25, 0.25]


def test_bounds_may_be_blank_and_may_step(saved):
    path = saved("nm,Lower,Upper\n400,,0.2\n500,,0.2\n500,0.8,\n600,0.8,\n700,,\n")
    band = read_target(path).on(np.array([400.0, 450, 550, 600, 700]))
    assert band.lower.tolist() == [-np.inf, -np.inf, 0.8, 0.8, -np.inf]
    assert band.upper.tolist() == [0.2, 0.2, np.inf, np.inf, np.inf]
    with pytest.raises(InputError, match="Give no tolerance"):
        read_target(path, 0.1)


@pytest.mark.parametrize("order", [1, -1])
def test_both_rows_of_a_step_hold_where_it_falls_on_a_models_point(saved, order):
    rows = ["0,-1,5", "10,-1,5", "10,-3,2", "20,-3,2"][::order]
    band = read_target(saved("\n".join(["x,lower,upper", *rows]))).on(np.arange(0.0, 21, 5))
    assert (band.lower.tolist(), band.upper.tolist()) == ([-1, -1, -1, -3, -3], [5, 5, 2, 2, 2])


def test_a_curve_may_be_named_like_a_bound(saved):
    assert read_target(saved("t,max stress\n0,1\n1,2\n"), 0.5).lower.tolist() == [0.5, 1.5]


def test_sheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    book.active.append(["Exported", 2024])
    for title, slope in (("First", 1.125), ("Second", 2)):
        sheet = book.create_sheet(title)
        for row in [("x", "y"), *((x, slope * x) for x in (1, 2, 3))]:
            sheet.append(row)
        book.save(path)
        if title == "First":
            assert read_target(path).curve.tolist() == [1.125, 2.25, 3.375]
    with pytest.raises(InputError, match=r"'First'.*'Second'.*--sheet"):
        read_target(path)
    assert read_target(path, sheet="second").curve.tolist() == [2, 4, 6]


def test_a_workbooks_error_is_no_blank_and_a_far_cell_is_refused(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for row in [("x", "y"), (0, 1), (1, 2), (2, 4), (3, "#DIV/0!")]:
        book.active.append(row)
    book.save(path)
    with pytest.warns(UserWarning, match=r"left out line\(s\) 5"):
        assert read_target(path).curve.tolist() == [1, 2, 4]
    book.active["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(InputError, match="limit"):
        read_target(path)


def test_encoding_is_an_option(saved):
    path = saved("波長,吸光度\n" + ROWS, encoding="shift_jis")
    assert read_target(path, x="波長", y="吸光度", encoding="shift_jis").curve[2] == 4
