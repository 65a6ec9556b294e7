import numpy as np
import pytest

import guidejax as gj

TABLE = "name,0,0.5,1\nsoft,0.1,0.25,0.5\nstiff,1,2.5,4\n"
FORMS = {
    "plain": TABLE,
    "semicolons": TABLE.replace(",", ";").replace(".", ","),
    "title and gaps": "Wanted curves\n\n" + TABLE.replace("\nstiff", "\n\nstiff"),
    "prefixed, falling": "F_1,F_0.5,F_0,Specimen\n0.5,0.25,0.1,soft\n4,2.5,1,stiff\n",
    "text before the names": "batch,ID,0,0.5,1\nb,soft,0.1,0.25,0.5\nc,stiff,1,2.5,4\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_targets(saved, form):
    targets = gj.read_targets(saved(FORMS[form]), "10%")
    assert list(targets) == ["soft", "stiff"]
    np.testing.assert_array_equal(targets["soft"].grid, [0, 0.5, 1])
    np.testing.assert_allclose(targets["soft"].lower, [0.05, 0.2, 0.45])
    np.testing.assert_allclose(targets["stiff"].upper, [1.4, 2.9, 4.4])


def test_rows_have_their_own_tolerances_and_a_blank_frees_its_point(saved):
    path = saved("tolerance,y_0,y_0.5,y_1\n0.1,1,2,3\n0.5,4,,6\n")
    with pytest.warns(UserWarning, match=r"line\(s\) 3 free"):
        targets = gj.read_targets(path)
    np.testing.assert_allclose(targets["1"].upper, [1.1, 2.1, 3.1])
    np.testing.assert_allclose(targets["2"].lower, [3.5, -np.inf, 5.5])


def test_a_point_with_a_spoilt_heading_does_not_vanish_silently(saved):
    with pytest.warns(UserWarning, match="left out 'O'"):
        gj.read_targets(saved("name,O,0.5,1,2\na,1,2,3,4\nb,2,3,4,5\n"), 0.1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace("stiff", "soft"), "several rows are named 'soft'"),
        (TABLE.replace("2.5", "#N/A"), r"line 3: '0.5' has no finite value"),
        ("name,tol,0,0.5,1\na,1,1,2,3\nb,,2,3,4\n", r"line 3: 'tol' has no finite"),
        ("name,tol,0,0.5,1\na,1,1,2,3\nb,-1,2,3,4\n", "line 3: The tolerance must not be negative"),
        ("0,0.5,1\n1,2,3\n2,3,4\n", "found no header"),
        ("x,y\n0,1\n1,2\n2,3\n", "found no curve"),
    ],
)
def test_a_bad_table_names_its_cause(saved, text, cause):
    with pytest.raises(gj.InputError, match=cause):
        gj.read_targets(saved(text))


def test_the_reader_of_one_target_points_here(saved):
    with pytest.raises(gj.InputError, match="--rows"):
        gj.read_target(saved(TABLE + "mid,1,2,3\n"), "10%")
