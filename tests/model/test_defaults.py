"""Tables as labs and solvers leave them, and whether the claims then come true."""

import numpy as np
import pandas as pd
import pytest

import guidejax as gj
from guidejax.model.fitting.outliers import find_outliers
from guidejax.model.fitting.survival import learn_survival
from guidejax.model.scaling import suggest_knee
from guidejax.runtime.batching import batch_map
from tests.conftest import GRID, decay


def likeliest(model, target, count):
    """The best of many random designs and their claims. A search would pick as harshly."""
    designs = model.space.sample(8000)
    claims = gj.probability(model, target, designs)
    best = np.argsort(-claims)[:count]
    return designs.iloc[best], claims[best]


@pytest.mark.slow
def test_designs_avoid_where_runs_failed_also_after_saving(runs, target, simulate, tmp_path):
    def fails(designs):
        return ((designs.x1 > 1.1) & (designs.x3 < 1.1)).to_numpy()

    lost = fails(runs.designs)
    data = gj.Dataset(runs.designs[~lost], runs.responses[~lost], GRID, failed=runs.designs[lost])
    gj.fit(data, gj.GP()).save(tmp_path / "m.gjx")
    model = gj.load(tmp_path / "m.gjx")
    assert len(model.runs.failed) == lost.sum()
    designs, claims = likeliest(model, target, 20)
    worked = target.contains(simulate(designs)) & ~fails(designs)
    assert worked.mean() > claims.mean() - 0.1 > 0.6
    assert likeliest(model, gj.Target(simulate([1.4, 1, 0.6]), 0.03), 1)[1] < 0.3


@pytest.mark.parametrize(("accidents", "corner"), [(0.2, False), (0, True), (0.1, True)])
def test_the_chance_of_ending_well_comes_true(accidents, corner):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, (1400, 4))
    truth = (1 - accidents) * ~(corner & (x[:, 0] + x[:, 1] > 1))
    worked = (rng.random(1400) < truth)[:400]
    survival = learn_survival(x[:400][worked], x[:400][~worked])
    claims = np.exp(batch_map(call, x[400:], survival, chunk=64))
    assert abs(claims - truth[400:]).mean() < 0.07
    assert claims[claims > 0.7].mean() == pytest.approx(truth[400:][claims > 0.7].mean(), abs=0.04)


def call(x, function):
    return function(x)


@pytest.mark.parametrize("spoil", [lambda y: 0 * y - 9999, lambda y: 10 * y + 5])
def test_outliers_are_named_and_spoil_nothing(runs, model, spoil):
    curves = runs.responses.copy()
    curves[[7, 30, 90]] = spoil(curves[[7, 30, 90]])
    with pytest.warns(UserWarning, match="run 8 .*run 31 .*run 91 "):
        spoiled = gj.fit(gj.Dataset(runs.designs, curves, GRID), gj.GP())
    assert spoiled.validation.rmse < 1.2 * model.validation.rmse
    assert "run 8" in str(spoiled.validation)


def test_large_curves_with_a_reason_are_no_outliers():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.7, 1.7, (200, 2))
    steel = np.arange(200) < 3
    rare_label = np.c_[x, steel], decay(1 + x[:, [0, 1, 1]] / 4) * (1 + 300 * steel[:, None])
    resonance = x, (1 + GRID) / (0.01 + ((x - x[0]) ** 2).sum(1, keepdims=True))
    assert not any(find_outliers(*case).any() for case in (rare_label, resonance))


def test_the_first_and_the_last_specimen_to_break_are_no_outliers():
    a, grid = np.random.default_rng(2).uniform(1, 2, (40, 1)), np.linspace(0, 1, 16)
    curves = (a + grid) * (grid < 0.3 + 0.4 * (a - 1))
    features = np.c_[(a - a.mean()) / a.std(), np.random.default_rng(0).normal(size=(40, 3))]
    assert not find_outliers(features, curves).any()
    curves[3] *= 1000
    curves[5] = -9999
    assert np.flatnonzero(find_outliers(features, curves)).tolist() == [3, 5]


@pytest.mark.slow
def test_curves_over_many_decades_are_learnt_on_a_logarithmic_scale(runs, tmp_path):
    def falling(designs):
        a, b, c = np.asarray(designs, float).T[..., None]
        return a * 10 ** (-(3 + 3 * b) * GRID + c * GRID**2)

    gj.fit(gj.Dataset(runs.designs, falling(runs.designs), GRID), gj.GP()).save(tmp_path / "m.gjx")
    model, wanted = gj.load(tmp_path / "m.gjx"), falling([[1.1, 0.9, 1.0]])[0]
    target = gj.Target(wanted, 0.2 * wanted)
    designs, claims = likeliest(model, target, 20)
    assert target.contains(falling(designs)).mean() >= claims.mean() - 0.1 > 0.8
    np.testing.assert_allclose(model.predict([[1.1, 0.9, 1.0]]).mean[0], wanted, rtol=0.03)
    assert suggest_knee(runs.responses) is None


@pytest.mark.slow
def test_a_specimens_luck_is_not_taken_for_skill(simulate):
    rng = np.random.default_rng(3)
    designs = rng.uniform(0.5, 1.5, (40, 3)).repeat(3, 0) + rng.normal(0, 0.004, (120, 3))
    curves = simulate(designs) + rng.normal(0, 0.08, (40, 1)).repeat(3, 0)
    model = gj.fit(gj.Dataset(designs, curves, GRID), gj.GP())
    target = gj.Target(simulate([1, 1, 1]), 0.08)
    designs, claims = likeliest(model, target, 20)
    made = simulate(designs) + rng.normal(0, 0.08, (200, 1, 1))
    assert claims.mean() == pytest.approx(target.contains(made).mean(), abs=0.12)


@pytest.mark.slow
def test_a_rare_label_is_not_beyond_the_data(runs):
    metal = np.where(np.arange(120) < 4, "Pt", "Cu")
    model = gj.fit(gj.Dataset(runs.designs.assign(metal=metal), runs.responses), gj.GP())
    both = pd.DataFrame({"x1": 1, "x2": 1, "x3": 1, "metal": ["Pt", "Cu"]})
    rare, common = model.predict(both).std.mean(1)
    assert rare < 1.5 * common


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_distance_and_advice_follow_a_logarithmic_scale(runs):
    designs = runs.designs.assign(x1=10 ** (3 * runs.designs.x1 - 4.5))
    model = gj.fit(gj.Dataset(designs, runs.responses, GRID), gj.GP())
    assert gj.metrics.distance_outside([[1e-5, 1, 1]], model) == pytest.approx(2 / 3, abs=0.03)
    middling = model.space.fix(x2=1, x3=1)
    refused = gj.design(model, gj.Target(decay(np.array([0.7, 1, 1])), 1e-5), space=middling)
    assert refused.closest.x1[0] == pytest.approx(10**-2.4, rel=0.2)
    assert "bounds" not in refused.message
