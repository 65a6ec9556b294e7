import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import guidejax as gj

MIXED = gj.Space(
    {
        "a": (0, 1),
        "rate": gj.Real(1e-3, 1, log=True),
        "layers": gj.Integer(1, 4),
        "metal": ["Au", "Ag"],
        "gauge": [1, 2, 5],
        "angle (°)": gj.Real(0, 70, gaps=[(0, 20)]),
    }
)
BOX = gj.Space({"a": (0, 1), "b": (0, 1), "c": (0, 1)})


def test_each_kind_is_drawn_evenly():
    draws = MIXED.sample(4000)
    assert stats.kstest(draws.a, "uniform").pvalue > 0.001
    assert stats.kstest(draws.rate, stats.loguniform(1e-3, 1).cdf).pvalue > 0.001
    for name, values in {"layers": [1, 2, 3, 4], "metal": ["Au", "Ag"], "gauge": [1, 2, 5]}.items():
        shares = draws[name].value_counts(normalize=True).to_dict()
        assert shares == pytest.approx(dict.fromkeys(values, 1 / len(values)), abs=0.03)
    angle = draws["angle (°)"]
    assert ((angle == 0) | angle.between(20, 70)).all()
    assert 0.4 < (angle == 0).mean() < 0.6
    assert MIXED.contains(draws).all()


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("a / rate < 3", lambda d: d.a / d.rate < 3),
        ("0.2 < a^2 <= sqrt(rate)", lambda d: (d.a**2 > 0.2) & (d.a**2 <= d.rate**0.5)),
        ("metal == 'Au' or layers > 2", lambda d: (d.metal == "Au") | (d.layers > 2)),
        (
            "layers != gauge and angle (°) >= 30",
            lambda d: (d.layers != d.gauge) & (d["angle (°)"] >= 30),
        ),
        ("layers + gauge == 6", lambda d: d.layers + d.gauge == 6),
        ("max(a, `rate`) < -(-0.5)", lambda d: np.maximum(d.a, d.rate) < 0.5),
    ],
)
def test_constraints_mean_what_they_say(text, holds):
    space, draws = MIXED.constrain(text), MIXED.sample(500)
    np.testing.assert_array_equal(space.contains(draws), holds(draws))
    assert holds(space.sample(50)).all()


def test_an_equality_leaves_a_uniform_simplex():
    draws = BOX.constrain("a + b + c == 1").sample(3000)
    np.testing.assert_allclose(draws.sum(axis=1), 1, atol=1e-12)
    assert all(stats.kstest(draws[name], stats.beta(1, 2).cdf).pvalue > 0.001 for name in "abc")


def test_two_equalities_and_a_definition():
    space = gj.Space(dict.fromkeys("abcde", (0, 3)), ["a + b == 2", "b - c == 0.5", "e == a * d"])
    d = space.sample(20)
    np.testing.assert_allclose([d.a + d.b - 2, d.b - d.c - 0.5, d.e - d.a * d.d], 0, atol=1e-12)


@pytest.mark.slow
def test_a_sliver_of_the_box_is_still_found_and_evenly_filled():
    names = [f"x{i}" for i in range(11)]
    draws = gj.Space(dict.fromkeys(names, (0, 1)), [" < ".join(names)]).sample(2000)
    assert (np.diff(draws) > 0).all()
    np.testing.assert_allclose(draws.mean(), np.arange(1, 12) / 12, atol=0.04)


def test_a_prior_is_cut_to_the_bounds():
    prior = {"a": dist.Normal(0.9, 0.1), "b": dist.Uniform(0.2, 0.4)}
    draws = gj.Space(BOX.parameters, prior=prior).sample(2000)
    exact = stats.truncnorm(-9, 1, 0.9, 0.1)
    assert (draws.a.mean(), draws.a.std()) == pytest.approx((exact.mean(), exact.std()), abs=0.01)
    assert draws.b.between(0.2, 0.4).all()


def test_a_prior_over_labels():
    space = gj.Space(
        {"metal": ["Au", "Ag"]}, prior={"metal": dist.Categorical(np.array([0.8, 0.2]))}
    )
    assert (space.sample(2000).metal == "Au").mean() == pytest.approx(0.8, abs=0.04)


def test_new_spaces_from_old():
    space = MIXED.fix(a=0.5, metal="Ag").bound(rate=(0.1, None), layers=(2, 9))
    draws = space.sample(200)
    assert set(draws.a) == {0.5}
    assert set(draws.metal) == {"Ag"}
    assert draws.rate.min() > 0.1
    assert set(draws.layers) == set(range(2, 10))
    assert MIXED.parameters["a"] == gj.Real(0, 1)


def test_a_search_range_keeps_the_kind_and_invents_no_choice():
    search = gj.Space({"layers": (2, 3), "gauge": (0, 4), "angle (°)": (0, 30)})
    draws = MIXED.narrow(search).sample(200)
    assert (set(draws.layers), set(draws.gauge)) == ({2, 3}, {1, 2})
    assert not draws["angle (°)"].between(0, 20, "neither").any()
    assert set(gj.Space({"t": [0.3, 0.9, 1.7]}).sample(50).t) == {0.3, 0.9, 1.7}


def test_an_equality_is_solved_for_a_parameter_that_can_take_it():
    blend = gj.Space({"a": gj.Real(0, 70, gaps=[(0, 20)]), "b": (0, 60), "c": (0, 60)})
    assert (blend.constrain("a + b + c == 100").sample(300).a == 0).mean() > 0.05
    stack = gj.Space({"n": gj.Integer(2, 6), "L": (1, 10), "t": (1, 1.5)}, ["n == L / t"])
    assert stack.sample(500).n.value_counts().min() > 70
    plate = BOX.constrain("a == b * c").fix(a=0.2).sample(20)
    np.testing.assert_allclose(plate.b * plate.c, 0.2)


def test_designs_are_matched_by_name():
    table = pd.DataFrame({"note": ["x"], "C ": [3], "b": [2], "a": [1]})
    np.testing.assert_array_equal(BOX.vectors(table), [[1, 2, 3]])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gj.Space({}), "empty"),
        (lambda: gj.Space({"a": (1, 0)}), "'a'.*empty"),
        (lambda: gj.Space({"a": []}), "empty"),
        (lambda: gj.Space({"a": (0, np.inf)}), "finite"),
        (lambda: gj.Real(0, 1, log=True), "above 0"),
        (lambda: BOX.constrain("a + b > 3").sample(1), "empty.*a \\+ b > 3"),
        (lambda: BOX.constrain("a == 0.2", "a == 0.3").sample(1), "empty"),
        (lambda: BOX.constrain("a**2 + b**2 == 0.1").sample(1), "Cannot solve"),
        (lambda: BOX.constrain("a < z"), "z is not one of the parameters"),
        (lambda: BOX.constrain("a + b"), "comparison"),
        (lambda: BOX.constrain("a < "), "Cannot read"),
        (lambda: BOX.constrain("__import__('os').getcwd() < a"), "not one of the parameters"),
        (lambda: BOX.constrain("a.real < 1"), "not arithmetic"),
        (lambda: MIXED.constrain("metal > 1"), "labels"),
        (lambda: MIXED.fix(metal="Pt"), "'Pt'"),
        (lambda: BOX.fix(z=1), "'z'"),
        (lambda: BOX.vectors(np.zeros((2, 4))), "shape"),
        (lambda: BOX.vectors([[0, np.nan, 0]]), "'b'.*Row 0.*NaN"),
        (lambda: gj.Space(BOX.parameters, prior={"z": dist.Normal()}), "'z'"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(gj.InputError, match=cause):
        make()
