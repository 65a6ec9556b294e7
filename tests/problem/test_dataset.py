import numpy as np
import pandas as pd
import pytest

import guidejax as gj


def inferred(**columns):
    designs = pd.DataFrame(columns)
    return gj.Dataset(designs, np.ones((len(designs), 2))).space


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_kinds_are_inferred(rng):
    space = inferred(
        plain=rng.uniform(4e6, 6e6, 200).round(),
        rate=10 ** rng.uniform(-4, 0, 200),
        layers=rng.integers(1, 6, 200),
        metal=rng.choice(["Au", "Ag"], 200),
        angle=rng.uniform(20, 70, 200) * (rng.random(200) < 0.7),
        constant=3.0,
    )
    kinds = space.parameters
    assert (type(kinds["plain"]), kinds["plain"].log, kinds["rate"].log) == (gj.Real, False, True)
    assert kinds["layers"] == gj.Integer(1, 5)
    assert kinds["metal"].labels == ("Ag", "Au")
    assert np.ravel(kinds["angle"].pieces) == pytest.approx([0, 0, 20, 70], abs=1)
    assert kinds["constant"] == gj.Real(3, 3)


@pytest.mark.parametrize("seed", range(20))
def test_independent_columns_show_no_pattern(seed):
    rng = np.random.default_rng(seed)
    runs, width = rng.integers(12, 400), rng.integers(1, 9)
    space = gj.Dataset(rng.random((runs, width)), np.ones((runs, 2))).space
    assert (space.relations, space.inferred.anchors) == ((), None)
    assert not any(kind.gaps or kind.log for kind in space.parameters.values())


def test_relations_are_found_and_can_be_released(rng):
    low, middle, high = np.sort(rng.random((3, 150)), axis=0)
    a, b, c = (100 * rng.dirichlet([2, 2, 2], 150)).round(1).T
    space = inferred(low=low, middle=middle, high=high, a=a, b=b, c=c)
    assert space.relations == ("a + b + c == 100", "low < middle", "middle < high")
    draws = space.sample(100)
    np.testing.assert_allclose(draws.a + draws.b + draws.c, 100)
    assert (draws.low < draws.high).all()
    free = space.release().sample(100)
    assert (free.low > free.high).any()


def test_a_capped_total_is_found(rng):
    a, b, c, _ = rng.dirichlet(np.ones(4), 300).T
    assert inferred(a=a, b=b, c=c).relations == ("a + b + c <= 1",)


def test_designs_stay_near_runs_that_lie_on_a_ring(rng):
    turn = rng.uniform(0, 2 * np.pi, 300)
    draws = inferred(x=np.cos(turn), y=np.sin(turn)).bound(x=(-1.01, 0.5)).sample(300)
    assert abs(np.hypot(draws.x, draws.y) - 1).max() < 0.2


def test_widening_respects_sign_and_the_users_bounds(rng):
    a, b, c = rng.uniform(1, 5, (3, 200))
    wide = inferred(a=a, b=b - 3, c=c).bound(c=(2, 3)).widen().parameters
    assert (wide["a"].low, wide["a"].high) == pytest.approx((0, a.mean() + 4 * a.std()))
    assert wide["b"].low == pytest.approx(b.mean() - 3 - 4 * b.std())
    assert wide["c"] == gj.Real(2, 3)


def test_an_inferred_integer_gives_way(rng):
    space = inferred(thickness=rng.integers(1, 5, 50))
    assert set(space.fix(thickness=1.5).sample(3).thickness) == {1.5}
    assert space.bound(thickness=(2, None)).widen().parameters["thickness"].pieces[0][1] > 4
    celsius = rng.uniform(0, 200, 60)
    twins = inferred(c=celsius.round(), f=(1.8 * celsius + 32).round()).sample(100)
    assert np.ptp(twins.c) > 150
    np.testing.assert_allclose(twins.f, 1.8 * twins.c + 32, atol=1.5)


def test_identical_designs_share_a_group_and_the_grid_is_sorted():
    data = gj.Dataset([[1, 2], [3, 4], [1, 2]], [[1, 2], [3, 4], [5, 6]], [9, 8])
    assert data.groups[0] == data.groups[2] != data.groups[1]
    assert (data.grid.tolist(), data.responses[0].tolist()) == ([8, 9], [2, 1])


@pytest.mark.parametrize(
    ("designs", "responses", "grid", "cause"),
    [
        ([[1], [2]], [[1, 2], [3, np.nan]], None, "NaN.*row 1, column 1"),
        ([[1], [np.nan]], [[1], [2]], None, "'x1' is NaN.*row 1"),
        ([[1], [2]], [[1, 2]], None, "2 designs but 1 curves"),
        ([[1], [2]], [1, 2], None, "runs, points"),
        ([[1], [2]], [[1, 2], [3]], None, "regular array"),
        ([[1]], [[1, 2]], [0, 1, 2], "grid"),
        ([[1]], [[1, 2]], [0, 0], "more than once"),
        ([[1]], np.ones((1, 20_001)), None, "the limit is 20,000"),
    ],
)
def test_bad_input_names_its_cause(designs, responses, grid, cause):
    with pytest.raises(gj.InputError, match=cause):
        gj.Dataset(designs, responses, grid)


def named_runs():
    rng = np.random.default_rng(0)
    designs = pd.DataFrame(rng.random((20, 2)), columns=["a", "b"])
    return designs, {"F": rng.random((20, 3)), "G": rng.random((20, 2)), "mass": rng.random(20)}


def test_named_responses_keep_their_own_grids():
    designs, responses = named_runs()
    data = gj.Dataset(designs, responses, {"F": [3, 2, 1], "G": [10, 20]})
    assert {name: grid.tolist() for name, grid in data.grid.items()} == {
        "F": [1, 2, 3],
        "G": [10, 20],
    }
    np.testing.assert_array_equal(data[2:5].responses["F"], responses["F"][2:5, ::-1])
    np.testing.assert_array_equal(data.responses["mass"], responses["mass"])
    assert list(data.to_pandas()) == ["a", "b", "F_1", "F_2", "F_3", "G_10", "G_20", "mass"]


def test_a_run_that_lacks_a_response_keeps_the_others_and_one_that_lacks_all_failed():
    designs, responses = named_runs()
    responses["F"][[0, 1]] = responses["G"][1] = responses["mass"][1] = np.nan
    data = gj.Dataset(designs, responses)
    assert (len(data), len(data.only("F")), len(data.only("mass"))) == (19, 18, 19)
    np.testing.assert_allclose(data.failed, designs[1:2])
    further = np.array([[1, np.nan, 1, 2, 2, 3], [np.nan] * 6])
    grown = data.extended(np.full((2, 2), 0.5), further)
    assert (len(grown), len(grown.failed)) == (20, 2)
    np.testing.assert_array_equal(grown.values[-1], [np.nan] * 3 + [2, 2, 3])


@pytest.mark.parametrize(
    ("change", "grid", "cause"),
    [
        ({"mass": np.ones(3)}, None, "mass has 3"),
        ({"mass": np.full(20, np.nan)}, None, "'mass' is NaN in every run"),
        ({"G": np.c_[np.ones(20), np.full(20, np.nan)]}, None, "'G' has NaN at some points"),
        ({}, {"F": [1, 2, 3]}, "no entry for the curve 'G'"),
        ({}, {"f": [1, 2, 3]}, "grid names 'f'"),
        ({}, [1, 2, 3], "the curve 'G' has 2 points"),
    ],
)
def test_bad_named_responses_name_their_cause(change, grid, cause):
    designs, responses = named_runs()
    with pytest.raises(gj.InputError, match=cause):
        gj.Dataset(designs, responses | change, grid)
