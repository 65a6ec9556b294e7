from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr

import guidejax as gj
from guidejax.model.fitting import train
from guidejax.model.fitting.choice import blend_weights
from guidejax.model.fitting.extrapolation import find_extent
from guidejax.surrogates.base import Moments, Predictor, Runs

TINY = gj.MLP(members=2, steps=240, widths=(32,))


def band_claims(model, designs, curves, rng):
    """Whole, one-sided and partial bands around other runs' curves."""
    claims, outcomes = [], []
    for index, curve in enumerate(curves[:45]):
        width = np.full(len(curve), rng.uniform(0.03, 0.25))
        width[: 8 * (index % 3 == 2)] = np.inf
        band = gj.Target.between(curve - width, None if index % 3 == 1 else curve + width)
        claims.append(gj.probability(model, band, designs))
        outcomes.append(band.contains(curves))
    return np.ravel(claims), np.ravel(outcomes)


class Overconfident(gj.Surrogate):
    """A straight-line fit that claims to be all but exact."""

    def train(self, runs, key):
        terms = np.c_[runs.features, np.ones(len(runs.features))]
        return Linear(np.linalg.lstsq(terms, runs.responses)[0])


class Linear(Predictor):
    weights: np.ndarray

    def __call__(self, features):
        mean = jnp.append(features, 1) @ self.weights
        return Moments(mean, jnp.full_like(mean, 1e-4), jnp.zeros((0, len(mean))))


@pytest.mark.parametrize("surrogate", [gj.GP(), Overconfident()], ids=["gp", "user's own"])
@pytest.mark.slow
def test_probabilities_come_true_on_new_noisy_runs(surrogate, simulate):
    rng = np.random.default_rng(1)
    designs = rng.uniform(0.5, 1.5, (500, 3))
    curves = (
        simulate(designs) + 0.02 * rng.standard_t(4, (500, 1)) + 0.005 * rng.normal(size=(500, 12))
    )
    model = gj.fit(gj.Dataset(designs[:300], curves[:300]), surrogate)
    claims, outcomes = band_claims(model, designs[300:], curves[300:], rng)
    unsure = (claims > 0.05) & (claims < 0.95)
    assert gj.metrics.calibration(claims[unsure], outcomes[unsure]).error < 0.07
    assert outcomes[claims > 0.9].mean() > claims[claims > 0.9].mean() - 0.03
    errors = model.predict(designs[300:]).mean - curves[300:]
    assert model.validation.rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.2)


@pytest.mark.usefixtures("brief_calibration")
def test_the_default_drops_a_hopeless_candidate_early_and_says_what_it_kept(
    runs, simulate, monkeypatch
):
    trainings = []

    class Counted(Overconfident):
        def train(self, runs, key):
            trainings.append(len(runs.features))
            return super().train(runs, key)

    candidates = {"line": Counted(), "GP": gj.GP()}
    monkeypatch.setattr("guidejax.model.fitting.training.default_candidates", lambda _: candidates)
    model = gj.fit(runs)
    assert trainings == [96]
    assert model.validation.surrogate == "GP"
    assert model.validation.scores["GP"] < model.validation.scores["line"]
    assert "Surrogate: GP. The errors in a first trial were: line" in str(model.validation)
    designs = runs.space.sample(50)
    assert abs(model.predict(designs).mean - simulate(designs)).mean() < 0.01


def test_candidates_that_err_independently_are_blended():
    errors = np.random.default_rng(0).normal(size=(3, 200, 5)) * [[[1]], [[1]], [[6]]]
    kept, weights = blend_weights([Moments(None, None, None)] * 3, errors)
    assert kept == [0, 1]
    np.testing.assert_allclose(weights, 0.5, atol=0.05)


@pytest.mark.slow
def test_claims_follow_noise_that_grows_with_a_parameter(simulate):
    rng = np.random.default_rng(0)

    def noise(designs):
        return 0.006 * 15 ** (designs[:, 2:] - 0.5)

    designs = rng.uniform(0.5, 1.5, (400, 3))
    curves = simulate(designs) + noise(designs) * rng.normal(size=(400, 12))
    model = gj.fit(gj.Dataset(designs, curves), gj.GP())
    for level in (0.6, 1.0, 1.4):
        design = np.array([[1, 1, level]])
        target = gj.Target(simulate(design)[0], 0.05)
        exact = (2 * ndtr(0.05 / noise(design).item()) - 1) ** 12
        assert gj.probability(model, target, design) == pytest.approx(exact, abs=0.15)


@pytest.mark.slow
def test_the_verdict_gives_tolerances_that_hold_and_says_if_runs_would_help(model, simulate):
    rng = np.random.default_rng(0)
    designs = rng.uniform(0.5, 1.5, (500, 3))
    # The noise is all in the second half of the curve.
    curves = simulate(designs) + 0.05 * rng.normal(size=(500, 12)) * (np.arange(12) > 5)
    noisy = gj.fit(gj.Dataset(designs[:200], curves[:200]), gj.GP())
    validation, errors = noisy.validation, abs(noisy.predict(designs[200:]).mean - curves[200:])
    assert (errors.max(1) < validation.tolerance).mean() == pytest.approx(0.8, abs=0.1)
    np.testing.assert_allclose(validation.along[1, 6:], 1.28 * 0.05, rtol=0.25)
    assert "From x = 0 to 2" in validation.verdict
    assert "would help little" in validation.verdict
    exact = gj.fit(gj.Dataset(designs[:60], simulate(designs[:60])), gj.GP())
    assert "More runs would help:" in exact.validation.verdict


@pytest.mark.slow
def test_the_error_beyond_the_data_is_measured_on_the_runs():
    x = np.random.default_rng(0).uniform(0, 1, (200, 2))
    noise = np.random.default_rng(1).normal(0, 0.01, (200, 12))

    def widening(curves):
        model = gj.fit(gj.Dataset(x, curves + noise), Overconfident())
        inside, beyond = model.predict([[0.5, 0.5], [1.3, 1.3]]).std.mean(1)
        return beyond / inside

    # A straight line goes on as it was, and a bend surprises it.
    line = x @ np.linspace([1, 0], [0, 1], 12).T
    assert widening(line) < 1.8 < 3 < widening(line + 2 * (x[:, :1] - 0.5) ** 2)


@pytest.mark.parametrize("surrogate", [gj.GP(), TINY], ids=["gp", "mlp"])
@pytest.mark.slow
def test_units_change_no_answer(surrogate, runs, target, monkeypatch):
    monkeypatch.setattr("guidejax.surrogates.training.STAGES", 4)

    def answers(design_unit, response_unit, offset=0):
        designs = runs.designs * design_unit + offset
        model = gj.fit(gj.Dataset(designs, runs.responses * response_unit), surrogate)
        band = gj.Target(target.curve * response_unit, 0.05 * response_unit)
        return gj.probability(model, band, designs), model.predict(designs).std / response_unit

    plain = answers(1, 1)
    assert plain[0].max() > 0.5
    for scaled in answers(1e-6, 1e6), answers(1e6, 1e-6, offset=1e11):
        np.testing.assert_allclose(scaled[0], plain[0], atol=0.03)
        assert abs(np.log(scaled[1] / plain[1])).mean() < 0.03  # Rounding moves each by some.


@pytest.mark.slow
def test_a_constant_column_and_a_point_that_never_varies(runs, target):
    curves = runs.responses.copy()
    curves[:, 0] = 0.25
    model = gj.fit(gj.Dataset(runs.designs.assign(oven=180.0), curves), gj.GP())
    designs = pd.DataFrame({"x1": 1.1, "x2": 0.9, "x3": 1.0, "oven": [180, 400]})

    def chance(first, width):
        band = gj.Target([first, *target.curve[1:]], [width] + [0.05] * 11)
        return gj.probability(model, band, designs)

    assert chance(0.25, 0)[0] > 0.9
    assert chance(0.25, 0)[1] < 0.1  # No run says what another oven would do.
    assert chance(0.3, 0.01)[0] == 0
    assert model.predict(designs).mean[:, 0] == pytest.approx(0.25)


def test_noise_gets_a_plain_verdict_even_with_replicates(model):
    rng = np.random.default_rng(0)
    designs, curves = (
        rng.random((40, 3)).repeat(3, axis=0),
        rng.normal(size=(40, 12)).repeat(3, axis=0),
    )
    assert (
        "cannot support design" in gj.fit(gj.Dataset(designs, curves), gj.GP()).validation.verdict
    )
    assert "supports design" in model.validation.verdict


def test_the_error_grows_beyond_the_data(model):
    std = model.predict([[1, 1, x] for x in (1, 1.6, 2, 3)]).std.mean(1)
    assert (np.diff(std) > 0).all()
    assert std[-1] > 3 * std[0]


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_a_seed_reproduces_the_model(runs):
    brief = replace(TINY, steps=8)
    first, again, other = (
        gj.fit(runs, brief, seed=s).predict(runs.designs).mean for s in (0, 0, 1)
    )
    np.testing.assert_array_equal(first, again)
    assert (first != other).any()


def test_unusable_data_is_refused(runs):
    with pytest.raises(gj.InputError, match="5 distinct"):
        gj.fit(runs[:5])
    with pytest.raises(gj.InputError, match="same curve"):
        gj.fit(gj.Dataset(runs.designs, np.ones((120, 3))))
    with pytest.raises(gj.InputError, match="instance"):
        gj.fit(runs, gj.MLP)


@pytest.mark.slow
def test_a_gp_on_a_dozen_runs_knows_what_it_has_not_seen():
    scores = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        a = rng.random((12, 1))
        model = gj.fit(gj.Dataset(a, 2 * a + rng.normal(0, 0.02, a.shape)), gj.GP())
        prediction = model.predict([[1.6], [2.9]])
        scores.append(abs(prediction.mean - [[3.2], [5.8]]) / prediction.std)
    assert np.max(scores) < 3


@pytest.mark.usefixtures("brief_calibration")
def test_a_falling_grid_cannot_mirror_a_target(runs):
    falling = runs.grid[::-1]
    model = gj.fit(gj.Dataset(runs.designs, runs.responses, falling), gj.GP())
    assert gj.probability(model, gj.Target(runs.responses[0], 0.1, falling), runs.designs[:1]) > 0.9
    with pytest.raises(gj.InputError, match="back to front"):
        gj.probability(model, gj.Target(runs.responses[0], 0.1), runs.designs[:1])


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_a_warm_start_is_never_scored_on_a_run_that_it_has_seen(runs):
    class Remembering(Overconfident):
        def train(self, runs, key):
            return self.retrain(runs, key, None)

        def retrain(self, runs, key, previous):
            predictor = super().train(runs, key)
            lineages[id(predictor)] = [*lineages.get(id(previous), []), set(runs.groups)]
            return predictor

    lineages = {}
    first = train(runs[:83], Remembering(), 0)
    second = train(runs[:], Remembering(), 0, first)
    for predictor in second.responses[0].trained.choice.predictors["Remembering"]:
        before, after = lineages[id(predictor)]
        assert before == after & set(range(83))
        assert len(after) in (96, 120)


def test_a_few_runs_far_out_do_not_stretch_the_known_ground():
    rng = np.random.default_rng(0)
    bulk, strays = rng.uniform(-1.7, 1.7, (1000, 8)), rng.choice([-4, 4], (30, 8))

    def extent(features):
        curves = np.zeros((len(features), 1))
        return find_extent(Runs(features, curves, None, *np.ones((3, 1))))

    for features in (bulk, np.vstack([bulk, strays])):
        np.testing.assert_array_equal(extent(features).high, bulk.max(0))
    assert (extent(np.vstack([bulk[:100], abs(strays)])).high == 4).all()
