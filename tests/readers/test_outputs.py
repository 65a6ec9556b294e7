"""Several named responses read back from every layout, and a run may lack some of them."""

import numpy as np
import pandas as pd
import pytest

from guidejax.errors import InputError
from guidejax.problem.dataset import Dataset
from guidejax.readers.runs import read_dataset

GRIDS = {"F": np.array([-1, 1e-5, 2.5, 4]), "u": np.array([2.5, 4, 7])}
OUTPUTS = ["F", "u", "mass_g"]


def points(responses, run):
    """One run's curves against one x, with blanks where a curve has no point."""
    curves = {name: pd.Series(responses[name][run], grid) for name, grid in GRIDS.items()}
    return pd.DataFrame(curves).rename_axis("time").reset_index()


def long_table(designs, responses):
    runs = (points(responses, n).assign(run=n, **designs.iloc[n]) for n in designs.index)
    return pd.concat(runs)


def as_wide(saved, designs, responses):
    return saved(Dataset(designs, responses, GRIDS).to_pandas().to_csv(index=False)), {}


def as_long(saved, designs, responses):
    return saved(long_table(designs.assign(mass_g=responses["mass_g"]), responses).to_csv()), {}


def as_long_without_runs(saved, designs, responses):
    table = long_table(designs.assign(mass_g=responses["mass_g"]), responses)
    return saved(table.drop(columns="run").to_csv(index=False)), {}


def as_second_table(saved, designs, responses):
    curves = saved(long_table(designs[[]], responses).to_csv(index=False), "curves.csv")
    table = designs.assign(mass_g=responses["mass_g"]).rename_axis("run")
    return saved(table.to_csv()), {"curves": curves}


def as_linked_files(saved, designs, responses):
    for run in designs.index:
        table = points(responses, run).dropna(axis=1, how="all")
        saved(table.to_csv(index=False), f"curves/job{run}.csv")
    table = designs.assign(mass_g=responses["mass_g"]).rename_axis("run")
    return saved(table.to_csv(), "parameters.csv").parent, {}


def blocks(designs, responses):
    for run, (a, b) in enumerate(designs.values):
        mass = f"{responses['mass_g'][run]}g".replace("nang", "nan")
        yield f"# a={a}; b={b}; mass_g={mass}\n" + points(responses, run).to_csv(index=False)


def as_blocks(saved, designs, responses):
    return saved("".join(blocks(designs, responses))), {}


def as_stating_files(saved, designs, responses):
    paths = [saved(text, f"job{n}.csv") for n, text in enumerate(blocks(designs, responses))]
    return paths[0].parent, {}


def as_columns(saved, designs, responses):
    runs = [
        points(responses, run)
        .assign(mass_g=responses["mass_g"][run])
        .set_index("time")
        .add_suffix(f" - a='{a}mm' b='{b}mm'")
        for run, (a, b) in enumerate(designs.values)
    ]
    return saved(pd.concat(runs, axis=1).to_csv()), {}


def as_arrays(saved, designs, responses):
    path = saved("", "runs.npz")
    np.savez(path, X=designs, names=["a", "b"], grid=GRIDS["F"], u_grid=GRIDS["u"], **responses)
    return path, {}


LAYOUTS = [as_wide, as_long, as_long_without_runs, as_second_table, as_linked_files]
LAYOUTS += [as_blocks, as_stating_files, as_columns, as_arrays]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_named_responses_read_back(saved, layout, seed):
    rng = np.random.default_rng(seed)
    designs = pd.DataFrame(rng.uniform(1, 9, (7, 2)).round(2), columns=["a", "b"])
    responses = {name: rng.normal(size=(7, len(grid))).round(4) for name, grid in GRIDS.items()}
    responses["mass_g"] = rng.uniform(50, 90, 7).round(1)
    for name, run in zip(OUTPUTS, rng.permutation(7), strict=False):
        responses[name][run] = np.nan
    path, options = layout(saved, designs, responses)
    with pytest.warns(UserWarning, match="Kept 1 of 7 runs without"):
        data = read_dataset(path, outputs=["F,u,mass_g", OUTPUTS][seed], **options)
    pd.testing.assert_frame_equal(data.designs, designs)
    np.testing.assert_equal(data.responses, responses)
    np.testing.assert_equal(data.grid, GRIDS)


SHEET = """a,F_0mm,F_1mm,F_3mm,"p, f=1kHz","p, f=2kHz",mass (g)
-,kN,kN,kN,Pa,Pa,-
1,1,2,3,4,5,9
2,2,,4,5,6,7
4,0,1,1,2,3,5
5,,,,,,
7,3,1,2,2,4,6
"""


def test_each_response_has_its_own_axes_grid_and_gaps(saved):
    with pytest.warns(UserWarning, match="1 of 5 runs (as failed.*line 6|without F: line 4)"):
        data = read_dataset(saved(SHEET), outputs=["F", "p", "mass (g)"], grid={"F": "0:3:4"})
    assert {response.name: response.axes for response in data.layout} == {
        "F": ("x (mm)", "F (kN)"),
        "p": ("f (kHz)", "p (Pa)"),
        "mass": ("", "mass (g)"),
    }
    np.testing.assert_equal(data.responses["F"][:2], [[1, 2, 2.5, 3], [np.nan] * 4])
    assert (data.grid["p"].tolist(), data.failed.a.tolist()) == ([1, 2], [5])


def test_a_lone_number_is_named_and_a_lone_curve_is_not(saved):
    path = saved("a,0,1,3,mass\n1,1,2,3,9\n2,2,3,4,7\n4,0,1,1,5\n")
    data = read_dataset(path, outputs="mass")
    assert (list(data.designs), data.responses["mass"].tolist()) == (["a"], [9, 7, 5])
    assert read_dataset(path, outputs=["y"], parameters="a").responses.shape == (3, 3)
    assert list(read_dataset(path, outputs="y,mass").responses) == ["y", "mass"]
    with pytest.raises(InputError, match="no columns match 'weight'"):
        read_dataset(path, outputs="y,weight")
    with pytest.raises(InputError, match="would be named 'mass'"):
        read_dataset(path, outputs="mass,mass")


def test_a_table_may_hold_numbers_alone(saved):
    path = saved("a,b,mass,cost\n1,5,9,2\n2,3,7,4\n4,8,5,3\n")
    data = read_dataset(path, outputs="mass,cost")
    assert (list(data.designs), data.responses["cost"].tolist()) == (["a", "b"], [2, 4, 3])
    with pytest.raises(InputError, match="name the curve's columns"):
        read_dataset(path, y="mass")


def test_parts_of_complex_responses(saved):
    for n in (1, 2, 4):
        rows = "".join(f"{f} -{n * f} 0 -{n + f} {10 * f} 0 0 0 0\n" for f in (1, 2))
        folder = saved(f"! gap={n}\n# GHz S DB R 50\n{rows}", f"net/f{n}.s2p").parent
    data = read_dataset(folder, outputs="s11,s21 phase")
    assert data.responses["s11"][:, 1].tolist() == [-2, -4, -8]
    assert data.responses["s21_phase"][0].tolist() == [10, 20]
    assert data.layout["s11"].axes == ("frequency (GHz)", "s11")
    with pytest.raises(InputError, match=r"Its columns are 'frequency \(GHz\)', 's11'"):
        read_dataset(folder, outputs="s31")
    steps = "".join(f"R={n}\n1\t{3 * n}+{4 * n}i\n2\t0+1i\n" for n in (1, 2, 4))
    data = read_dataset(saved("f\tV(a,b)\n" + steps), outputs="V(a,b) magnitude,V(a,b) imag")
    assert [own[2, 0] for own in data.responses.values()] == [20, 16]


def test_a_note_says_how_to_ask_for_a_result_that_was_left_out(saved):
    a, b, *curve = np.random.default_rng(1).random((5, 80)).round(4)
    table = pd.DataFrame({"a": a, "b": b, "mass_g": (1 + a) * (1 + b)})
    path = saved(table.assign(F_0=curve[0], F_2=curve[1], F_5=curve[2]).to_csv(index=False))
    with pytest.warns(UserWarning, match="mass_g"):
        assert "--outputs (outputs= in Python) 'F,mass_g'" in read_dataset(path).notes[-1]
    np.testing.assert_allclose(
        read_dataset(path, outputs="F,mass_g").responses["mass_g"], table.mass_g
    )
