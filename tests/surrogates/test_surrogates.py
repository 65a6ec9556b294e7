from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from scipy.optimize import approx_fprime

import guidejax as gj
from benchmarks.jobs import filter_runs
from guidejax.runtime.batching import batch_map
from guidejax.storage.trees import flatten, unflatten
from guidejax.surrogates import training
from guidejax.surrogates.base import Runs
from guidejax.surrogates.correlation import fit_gamma, kernel_samples
from guidejax.surrogates.ensemble import Sizes
from guidejax.surrogates.jumps import find_jumps
from guidejax.surrogates.matern import marginal_cost

GRID = np.linspace(0, 1, 24)
SMALL = {"members": 2, "steps": 600}
SURROGATES = {
    "mlp": gj.MLP(widths=(32, 32), **SMALL),
    "field": gj.NeuralField(encoder=(16,), width=16, depth=1, **SMALL),
    "lstm": gj.LSTM(encoder=(16,), units=(16,), dense=(16,), length=4, **SMALL),
    "paper": gj.LSTM.paper(units=(16, 8), dense=(16, 16), steps=400, learning_rate=0.02),
    "gp": gj.GP(),
    "sparse gp": gj.GP(inducing=30),
}


def problem(n, seed, breaks):
    x = np.random.default_rng(seed).uniform(-1.7, 1.7, (n, 2))
    curves = 3 + 0.5 * x[:, :1] + np.sin(2 * GRID + 0.3 * x[:, 1:])
    return x, curves * (0.5 + 0.15 * x[:, 1:] > GRID) if breaks else curves


def moments_of(features, predictor):
    return predictor(features)


def predict(predictor, features):
    """Predictors of one shape share their compiled code."""
    return batch_map(moments_of, features, predictor, chunk=50)


@cache
def train(surrogate, breaks=False, offset=0):
    x, curves = problem(200, 0, breaks)
    centre, scale = curves.mean(0), np.maximum(curves.std(0), 1e-3)
    grid = (GRID - GRID.mean()) / GRID.std()
    runs = Runs(
        x,
        (curves - centre) / scale,
        np.arange(200),
        grid,
        centre + offset,
        scale,
        find_jumps(curves),
    )
    return surrogate.train(runs, jax.random.key(0)), runs


def checked_mean(predictor, features):
    """The mean, once it is seen to survive saving and to come with an error."""
    arrays = {}
    restored = unflatten(flatten(predictor, arrays), arrays)
    moments = predict(predictor, features)
    assert (moments.std > 0).all()
    np.testing.assert_array_equal(moments.mean, predict(restored, features).mean)
    return moments.mean


# The field has a harder test of its own.
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=[] if "gp" in n else pytest.mark.slow)
        for n in SURROGATES
        if n != "field"
    ],
)
def test_learns_unseen_curves_and_survives_saving(name):
    predictor, runs = train(SURROGATES[name])
    x, curves = problem(50, 1, breaks=False)
    errors = runs.centre + runs.scale * checked_mean(predictor, x) - curves
    assert np.sqrt(np.mean(errors**2)) < (0.3 if name == "paper" else 0.1) * curves.std(0).mean()


@pytest.mark.parametrize("name", ["mlp", "field", "lstm"])
@pytest.mark.slow
def test_networks_place_a_jump(name):
    predictor, _ = train(SURROGATES[name], breaks=True)
    x, curves = problem(50, 1, breaks=True)
    jump = predict(predictor, x).jump
    assert abs((jump.log_odds > 0).sum(1) - (curves == 0).sum(1)).max() <= 1


@pytest.mark.slow
def test_a_field_learns_a_moving_peak_on_a_logarithmic_grid():
    grid = np.geomspace(1, 100, 101)  # An odd length, which its stride of 2 does not divide.
    x = np.random.default_rng(0).uniform(-1.7, 1.7, (90, 2))
    curves = (2 + x[:, 1:] / 2) / (1 + ((np.log10(grid) - 1 - x[:, :1] / 2) / 0.05) ** 2)
    centre, scale = curves.mean(0), curves.std(0)
    runs = Runs(x, (curves - centre) / scale, np.arange(90), grid, centre, scale)

    def error(surrogate):
        predictor = surrogate.train(runs.take(np.arange(60)), jax.random.key(0))
        mean = checked_mean(predictor, x[60:])
        return np.sqrt(np.mean((centre + scale * mean - curves[60:]) ** 2))

    assert error(gj.NeuralField(members=1)) < 0.1 * error(gj.GP())


@pytest.mark.parametrize("name", ["mlp", "field"])
@pytest.mark.slow
def test_a_warm_start_goes_on_from_the_earlier_weights(name):
    trained, runs = train(SURROGATES[name], breaks=True)
    brief, key = replace(SURROGATES[name], steps=20), jax.random.key(0)

    def error(predictor):
        return abs(predict(predictor, runs.features).mean - runs.responses).mean()

    assert error(brief.retrain(runs, key, trained)) < 0.2 * error(brief.train(runs, key))


def test_only_a_lasting_step_whose_place_varies_is_a_jump():
    x, broken = problem(100, 0, breaks=True)
    np.testing.assert_array_equal(find_jumps(broken), (broken > 0).sum(1))
    smooth = problem(100, 0, breaks=False)[1]
    spike = 5 * (np.arange(24) == (12 + 4 * x[:, 1:]).round())
    noise = np.random.default_rng(0).normal(size=smooth.shape)
    assert all(
        find_jumps(c) is None for c in (smooth, smooth * (GRID < 0.5), smooth + spike, noise)
    )


def test_the_steep_sides_of_a_filters_notches_are_no_jumps():
    assert find_jumps(filter_runs(0, 200).responses["s11"]) is None


def test_a_steep_rise_that_all_runs_share_does_not_hide_their_breaks():
    places = np.arange(10, 35)
    curves = np.minimum(0.7 * np.arange(40), 1) * (np.arange(40) < places[:, None])
    np.testing.assert_array_equal(find_jumps(curves), places)


def test_the_papers_network_is_that_of_section_4_3():
    settings = gj.LSTM.paper()
    network = jax.eval_shape(lambda: settings.initial_weights(jax.random.key(0), Sizes(10, 100, 1)))
    lstm = 4 * 256 * (11 + 256 + 1) + 4 * 128 * (256 + 128 + 1)
    dense = 129 * 256 + 257 * 256 + 257
    assert sum(leaf.size for leaf in jax.tree.leaves(network)) == lstm + dense
    assert (settings.dropout, settings.masks, settings.batch_size) == (0.2, 30, 64)
    with pytest.raises(gj.InputError, match="softplus"):
        train(settings, offset=-10)


def test_the_written_gradient_of_the_marginal_likelihood_is_right():
    rng = np.random.default_rng(0)
    logs = rng.normal(size=5)
    data = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), np.array([2, 0.5])
    expected = approx_fprime(logs, lambda at: marginal_cost(at, *data)[0])
    np.testing.assert_allclose(marginal_cost(logs, *data)[1], expected, atol=1e-4)


def test_gamma_is_recovered_from_curves_that_have_it():
    grid = np.linspace(-1.7, 1.7, 40)
    samples = kernel_samples(grid, 2.0)
    np.testing.assert_allclose(
        samples.T @ samples, np.exp(-2 * (grid[:, None] - grid) ** 2), atol=1e-6
    )
    curves = np.random.default_rng(0).normal(size=(4000, len(samples))) @ samples
    assert fit_gamma(grid, curves * (2 + grid)) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gj.MLP(members=0),
        lambda: gj.LSTM(dropout=1),
        lambda: gj.GP(inducing=1.5),
        lambda: gj.NeuralField(width=0),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(gj.InputError, match="must"):
        make()


def spy_on_calls(monkeypatch):
    """A list that gains the name of each compiled function that training calls."""
    calls = []

    def spy(function, *arguments, **settings):
        calls.append(function.__name__)
        return batch_map(function, *arguments, **settings)

    monkeypatch.setattr(training, "batch_map", spy)
    return calls


@pytest.mark.slow
def test_stages_that_are_cut_to_save_memory_end_in_the_same_weights(monkeypatch):
    whole, runs = train(SURROGATES["mlp"])
    calls = spy_on_calls(monkeypatch)
    monkeypatch.setattr(training, "MAX_WEIGHTS_A_CALL", 20_000)
    cut = SURROGATES["mlp"].train(runs, jax.random.key(0))
    assert len(calls) > 2 * training.STAGES
    jax.tree.map(np.testing.assert_array_equal, cut.weights, whole.weights)


@pytest.mark.slow
def test_an_accelerator_trains_in_one_trip(monkeypatch):
    calls = spy_on_calls(monkeypatch)
    monkeypatch.setattr(training, "on_accelerator", lambda: True)
    predictor, runs = train(gj.MLP(widths=(24,), **SMALL))
    assert calls == ["_start", "_advance"]
    predicted = predict(predictor, runs.features).mean
    assert (predicted - runs.responses).std() < 0.1
