import numpy as np
import pandas as pd
import pytest

import guidejax as gj

X = np.linspace(0, 1, 15)


def lab_sheet(n, seed):
    """Tubes, with a mass that follows from the drawing and a peak that follows from the curve."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "metal": rng.choice(["Al", "Fe"], n),
            "wall": rng.choice([1, 1.2, 1.5, 1.8, 2, 2.5], n),
            "bore": rng.uniform(30, 90, n),
            "fill": rng.uniform(0, 1, n),
        }
    )
    iron = (table.metal == "Fe").to_numpy()
    level = (1 + iron) * table.wall**1.5 * table.bore**0.5 * rng.lognormal(0, 0.08, n)
    curves = np.outer(level, np.sin(3 * X)) + 5 * np.outer(table.fill, X)
    mass = (2.7 + 5 * iron) * table.wall * table.bore + 0.02 * table.fill * table.bore**2
    return table.assign(mass=mass, peak=curves.max(1), area=curves.mean(1)), curves


@pytest.mark.parametrize(("n", "seed"), [(60, 0), (150, 1), (400, 2)])
def test_results_are_no_parameters_wherever_they_stand(n, seed):
    table, curves = lab_sheet(n, seed)
    table = table[np.random.default_rng(seed).permutation(table.columns)]
    with pytest.warns(UserWarning, match="cannot be chosen freely.*--parameters"):
        data = gj.Dataset(table, curves, failed=table[:2])
    assert set(data.space.names) == set(data.failed) == {"metal", "wall", "bore", "fill"}
    kept = gj.Dataset(table, curves, parameters=["wall", "Mass"])
    assert kept.space.names == ("wall", "mass")


def test_of_two_columns_in_step_the_one_read_off_the_curve_is_the_result():
    rng = np.random.default_rng(0)
    load, lag = rng.uniform(1, 3, (2, 80, 1))
    curves = load * rng.normal(1, 0.02, (80, 1)) * np.exp(-lag * X)
    table = pd.DataFrame({"peak": curves.max(1), "load": load[:, 0], "lag": lag[:, 0]})
    with pytest.warns(UserWarning, match="peak follows"):
        assert gj.Dataset(table, curves).space.names == ("load", "lag")


def test_an_array_with_a_result_is_refused_since_its_columns_count_by_position():
    table, curves = lab_sheet(100, 0)
    with pytest.raises(gj.InputError, match="x4 follows"):
        gj.Dataset(table[["wall", "bore", "fill", "area"]].to_numpy(), curves)


@pytest.mark.parametrize("scheme", ["independent", "correlated", "ordered", "mixture", "grid"])
def test_parameters_that_merely_go_together_are_kept(scheme):
    rng = np.random.default_rng(0)
    designs = {
        "independent": rng.random((30, 6)),
        "correlated": rng.normal(size=(200, 6)).cumsum(1),
        "ordered": np.sort(rng.random((200, 4))),
        "mixture": rng.dirichlet(np.ones(4), 200),
        "grid": np.indices((5, 5, 5)).reshape(3, -1).T + 0.5,
    }[scheme]
    # The curve's peak is the first parameter, exactly.
    data = gj.Dataset(designs, designs[:, :1] * np.exp(-abs(designs[:, 1:2]) * X))
    assert data.designs.shape == designs.shape


@pytest.mark.parametrize(("dimension", "error"), [(2, 0.002), (3, 0.01), (5, 0.003), (12, 0.02)])
def test_near_replicates_share_a_group_and_independent_runs_do_not(dimension, error):
    rng = np.random.default_rng(dimension)
    designs = rng.random((40, dimension)).repeat(3, 0) + rng.normal(0, error, (120, dimension))
    curves = rng.random((120, 3))
    groups = gj.Dataset(designs, curves).groups.reshape(40, 3)
    assert (groups == groups[:, :1]).all()
    assert len(np.unique(groups)) >= 35
    assert len(np.unique(gj.Dataset(rng.random((120, dimension)), curves).groups)) == 120


def test_a_column_of_specimens_ties_runs_together():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Specimen": np.arange(40) // 2, "a": rng.random(40)})
    curves = rng.random((40, 3))
    with pytest.warns(UserWarning, match="names the specimens"):
        guessed = gj.Dataset(table, curves)
    named = gj.Dataset(table.rename(columns={"Specimen": "cast"}), curves, groups="cast")
    for data in guessed, named:
        assert data.space.names == ("a",)
        np.testing.assert_array_equal(data.groups, table.Specimen)
    with pytest.raises(gj.InputError, match="groups='lot'"):
        gj.Dataset(table, curves, groups="lot")


def test_a_few_stock_values_are_pointed_out():
    table, curves = lab_sheet(60, 0)
    (note,) = gj.Dataset(table.iloc[:, :4], curves).notes
    assert "only 6 values of wall" in note
    assert "wall=1,1.2,1.5,1.8,2,2.5" in note
