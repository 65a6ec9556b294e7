"""The language of requirements, against plain NumPy."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import guidejax as gj
from guidejax.problem.checklist import Checklist

X = np.array([0, 1, 2, 4, 8.0])
RNG = np.random.default_rng(0)
F, G, MASS = RNG.normal(size=(30, 5)), RNG.normal(size=(30, 3)), RNG.uniform(1, 2, 30)
DESIGNS = pd.DataFrame(
    {"a": RNG.random(30), "n": RNG.integers(1, 5, 30), "metal": RNG.choice(["Au", "Ag"], 30)}
)
DATA = gj.Dataset(
    DESIGNS, {"F": F, "G": G, "mass (g)": MASS}, {"F": X, "G": [1, 2, 3]}, parameters=list(DESIGNS)
)
A, N = DESIGNS.a.to_numpy(), DESIGNS.n.to_numpy()
FROM_3 = np.c_[(F[:, 2] + F[:, 3]) / 2, F[:, 3:]]


def checklist(*require, **more):
    return Checklist(gj.Spec(require, **more), DATA.space, DATA.layout)


def margins(*require, values=DATA.values, **more):
    return checklist(*require, **more).margins(DATA.space.vectors(DESIGNS), values)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max(F) <= 1", 1 - F.max(1)),
        ("1 < min(F[1:4])", F[:, 1:4].min(1) - 1),
        ("F[3:] >= -2", FROM_3.min(1) + 2),
        ("integral(F[3:]) >= 0", np.trapezoid(FROM_3, [3, 4, 8])),
        ("mean(F^2) >= a", np.trapezoid(F**2, X) / 8 - A),
        ("ptp(G) <= 2 * `mass (g)`", 2 * MASS - np.ptp(G, axis=1)),
        ("argmax(F) - argmin(G) >= 0.5", X[F.argmax(1)] - G.argmin(1) - 1.5),
        ("at(F, 5) / mass (g) <= 0", -(0.75 * F[:, 3] + 0.25 * F[:, 4]) / MASS),
        ("at(F, 8 * a) >= 0", [np.interp(8 * a, X, f) for a, f in zip(A, F, strict=True)]),
        ("abs(max(G) - 1) <= 0.5", 0.5 - abs(G.max(1) - 1)),
        ("0 <= max(F[:2]) <= 1", np.minimum(F[:, :3].max(1), 1 - F[:, :3].max(1))),
        ("max(abs(F[1:2] - G[1:2])) <= 1", 1 - abs(F[:, 1:3] - G[:, :2]).max(1)),
        ("max(max(G), a) <= 1", 1 - np.maximum(G.max(1), A)),
        (
            "metal == 'Au' or min(G) >= 9",
            np.maximum(np.where(DESIGNS.metal == "Au", 1, -1), G.min(1) - 9),
        ),
    ],
)
def test_a_margin_is_what_numpy_gives_and_depends_only_on_the_needed_points(text, expected):
    np.testing.assert_allclose(margins(text)[:, 0], expected, atol=1e-9)
    others_changed = np.where(checklist(text).needed, DATA.values, 99)
    np.testing.assert_allclose(margins(text, values=others_changed)[:, 0], expected, atol=1e-9)


def test_a_slice_needs_only_its_own_points_and_their_neighbours():
    assert checklist("max(F[1:3]) <= 1").needs["F"].tolist() == [0, 1, 1, 1, 0]


def test_a_tie_counts_as_the_comparison_says():
    found = gj.metrics.margins(gj.Spec(["n <= 3", "n < 3"]), DATA)
    assert (found >= 0).to_dict("list") == {"n <= 3": list(N <= 3), "n < 3": list(N < 3)}


def test_a_function_and_a_band_have_margins_and_a_lacking_response_has_none():
    def peak(responses, parameters):
        return parameters["a"] - jnp.max(responses["F"])

    values = DATA.values.copy()
    values[0, :5] = np.nan
    band = {"G": gj.Target.bands([(2, 3, None, 1)])}
    found = margins(peak, "argmax(F) <= 9", bands=band, values=values)
    assert checklist(peak, bands=band).names == ["peak", "G"]
    assert np.isnan(found[0]).tolist() == [1, 1, 0]
    np.testing.assert_allclose(found[1:, 0], (A - F.max(1))[1:], atol=1e-6)
    np.testing.assert_allclose(found[:, 2], 1 - G[:, 1:].max(1))


def test_a_spec_is_echoed_as_it_was_asked():
    spec = gj.Spec(
        "max(F) <= 55",
        bands={"F": gj.Target.bands([(14, 80, 26, None)])},
        conditions={"temp": [-20, 60]},
        scatter={"a": 0.05, "b": "5%", "c": "5%"},
        minimise="mass",
    )
    assert spec.describe() == [
        "require: max(F) <= 55",
        "F: at least 26 from x = 14 to 80",
        "at every temp of: -20, 60",
        "made to ±0.05: a",
        "made to ±5%: b, c",
        "minimise: mass",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "asks for nothing"),
        ({"require": "max(H) < 1"}, "H is not one of the parameters or responses"),
        ({"require": "max(F)"}, "there must be a comparison"),
        ({"require": "max(F[2:20]) < 1"}, "x = 20 lies beyond the curve"),
        ({"require": "max(F[4:2]) < 1"}, "ends before it starts"),
        ({"require": "F[2] < 1"}, r"at\(y, 1\)"),
        ({"require": "integral(a) < 1"}, "needs a curve"),
        ({"require": "max(F - G) < 1"}, "different grids"),
        ({"require": "max(F) == 1"}, "never exactly equal"),
        ({"require": "__import__('os').getcwd() < 1"}, "__import__ is not one"),
        ({"require": [gj.Target([1, 2], 1)]}, "goes in bands"),
        ({"require": lambda responses, _: responses["H"]}, "KeyError"),
        ({"require": lambda responses, _: responses["F"].max() < 1}, "must return a margin"),
        ({"minimise": "F"}, "a whole curve"),
        ({"bands": gj.Target([1, 2], 1)}, "must name its curve"),
        ({"bands": {"mass (g)": gj.Target([1], 1)}}, "is a number"),
        ({"require": "a < 1", "conditions": {"T": [1]}}, "'T' is not one of the parameters"),
        ({"require": "a < 1", "conditions": {"metal": ["Cu"]}}, "'Cu'"),
        ({"require": "a < 1", "conditions": {"a": []}}, "list of its values"),
        ({"require": "a < 1", "conditions": {"a": range(9), "n": range(9)}}, "limit is 64"),
        ({"require": "a < 1", "scatter": {"metal": 1}}, "is a label"),
        ({"require": "a < 1", "scatter": {"a": -1}}, "0 or more"),
        ({"require": "a < 1", "scatter": {"a": "wide"}}, "not a number"),
        ({"require": "a < 1", "scatter": {"a": dist.Normal(np.zeros(2))}}, "scalar"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(gj.InputError, match=cause):
        Checklist(gj.Spec(**arguments), DATA.space, DATA.layout)
