"""Whole specifications, on a model whose answers are known."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.special import ndtr

import guidejax as gj

X = np.linspace(0, 1, 11)
# The errors of F are smooth, and that of the mass goes with them.
LOADINGS = np.vstack([np.append(np.full(11, 0.04), 0.03), np.append(0.05 * (X - 0.5), 0)])
COVARIANCE = LOADINGS.T @ LOADINGS + 0.01**2 * np.eye(12)
SPACE = gj.Space({"a": (0, 1), "b": (0, 1), "temp": (0, 1)})
DESIGNS = np.array([[0.5, 0.5, 0], [0.54, 0.44, 0], [0.47, 0.56, 0.1], [0.6, 0.5, 0.3]])
AT_BOTH = {"temp": [0, 1]}
QUICK = {"sampler": gj.SMC(256)}


def means(x):
    """A peak of height 1 + a at x = b, which warmth lowers, and a mass."""
    a, b, temp = x[..., :1], x[..., 1:2], x[..., 2:]
    return (1 + a - 0.1 * temp) * (1 - (X - b) ** 2), 1 + 2 * a[..., 0]


@pytest.fixture(scope="module")
def model():
    def function(x):
        return dict(zip(("F", "mass"), means(x), strict=True)), COVARIANCE

    return gj.Model.from_function(function, SPACE, {"F": X})


def simulate(runs, seed=0):
    errors = np.random.default_rng(seed).multivariate_normal(
        np.zeros(12), COVARIANCE, runs.shape[:-1]
    )
    curves, mass = means(runs)
    return curves + errors[..., :11], mass + errors[..., 11]


def many(designs, count=40_000):
    return np.repeat(np.asarray(designs, float)[:, None], count, axis=1)


def area(responses, parameters):
    return jnp.trapezoid(responses["F"], X) - 1.35


@pytest.mark.slow
def test_each_kind_of_requirement_and_all_together_have_the_simulated_probability(model):
    spec = gj.Spec(
        ["max(F) <= 1.56", "0.5 <= argmax(F) <= 0.6", "at(F, 0.25) / mass >= 0.7", area],
        bands={"F": gj.Target.bands([(0, 0.3, 1.05, None), (0.8, 1, None, 1.45)])},
    )
    curves, mass = simulate(many(DESIGNS))
    holds = np.stack(
        [
            curves.max(-1) <= 1.56,
            np.isin(curves.argmax(-1), [5, 6]),
            curves[..., 2:4].mean(-1) / mass >= 0.7,
            np.trapezoid(curves, X) >= 1.35,
            (curves[..., :4] >= 1.05).all(-1) & (curves[..., 8:] <= 1.45).all(-1),
        ],
        axis=-1,
    )
    found = gj.posterior(model, spec).assess(DESIGNS)
    assert holds.all(-1).mean(1).max() > 0.2
    np.testing.assert_allclose(found.requirements, holds.mean(1), atol=0.015)
    np.testing.assert_allclose(found.probability, holds.all(-1).mean(1), atol=0.015)


def test_under_conditions_and_scatter_the_probability_is_the_yield(model):
    scatter = {"a": "10%", "b": dist.Normal(0, 0.05)}
    spec = gj.Spec(["at(F, 0.3) >= 1.25", "a <= 0.54"], conditions=AT_BOTH, scatter=scatter)
    rng, parts = np.random.default_rng(1), many(DESIGNS)
    parts[..., 0] *= 1 + rng.uniform(-0.1, 0.1, parts.shape[:2])
    parts[..., 1] += rng.normal(0, 0.05, parts.shape[:2])
    passes = parts[..., 0] <= 0.54
    for temp in (0, 1):
        parts[..., 2] = temp
        passes &= simulate(parts, temp)[0][..., 3] >= 1.25
    np.testing.assert_allclose(
        gj.probability(model, spec, DESIGNS[:, :2]), passes.mean(1), atol=0.015
    )


def test_scatter_sends_the_designs_from_a_narrow_peak_to_a_broad_one():
    def peaks(x):
        height = jnp.exp(-(((x - 0.2) / 0.03) ** 2)) + jnp.exp(-(((x - 0.7) / 0.15) ** 2))
        return height, 1e-4 * jnp.eye(1)

    model = gj.Model.from_function(peaks, gj.Space({"a": (0, 1)}), [0])
    result = gj.design(model, gj.Spec("max(y) >= 0.5", scatter={"a": 0.06}), 10, **QUICK)
    assert len(result.designs) == 10
    assert (abs(result.designs.a - 0.7) < 0.075).all()
    assert np.ptp(result.designs.a) > 0.08
    assert "expected yield" in result.message
    assert result.sensitivity.loc["a", "loss_if_moved"] > 0.02


def tube(least=1.3, most=2.5):
    return gj.Spec([f"at(F, 0.5) >= {least}", f"mass <= {most}"], conditions=AT_BOTH)


@pytest.mark.slow
def test_an_objective_gives_the_best_designs_that_are_still_probable(model, compilations):
    result = gj.design(model, tube(), 10, minimise="mass", **QUICK)
    # When warm, the peak of 0.9 + a must clear 1.3 by 1.28 errors.
    lightest = 1 + 2 * (0.4 + 1.2816 * np.sqrt(COVARIANCE[5, 5]))
    assert lightest - 0.004 < result.objectives["mass"][0] < lightest + 0.01
    assert result.objectives["mass"].is_monotonic_increasing
    assert result.objectives["mass"].max() < lightest + 0.04
    assert len(result.designs.drop_duplicates()) == 10
    assert result.probability.min() >= 0.9
    columns = ["a", "b", "probability", "mass", "at(F, 0.5) >= 1.3", "mass <= 2.5"]
    assert list(result.to_pandas()) == columns
    assert "limited most by 'at(F, 0.5) >= 1.3'" in result.message
    assert result.prediction["F"].mean.shape == (20, 11)
    assert result.sensitivity.index[0] == "a"
    compilations.clear()
    assert gj.design(model, tube(1.4), 10, minimise="mass", **QUICK).objectives["mass"][0] > 2
    assert not compilations


@pytest.mark.slow
def test_two_objectives_give_designs_along_their_trade_off(model):
    result = gj.design(model, tube(), 12, minimise="mass", maximise="at(F, 0.5)", **QUICK)
    mass, height = result.objectives.to_numpy().T
    assert len(mass) == 12
    assert (np.diff(mass) > 0).all()
    assert mass[0] < 1.93
    assert mass[-1] > 2.43
    assert np.diff(mass).max() < 0.12
    # On the trade-off the peak lies at 0.5, and it is the warm one that counts.
    np.testing.assert_allclose(height, 0.9 + (mass - 1) / 2, atol=0.005)


@pytest.mark.slow
def test_a_refusal_names_the_conflict_and_the_least_that_must_give(model):
    result = gj.design(model, tube(1.6, 2), min_probability=0.9, **QUICK)
    assert not result.found
    assert "'at(F, 0.5) >= 1.6' and 'mass <= 2' conflict" in result.message
    # By the means alone, one must give 0.2 or the other 0.4. The errors add to that.
    height, mass = result.relaxations.values()
    assert 0.26 < height < 0.32
    assert 0.52 < mass < 0.64
    assert gj.design(model, tube(1.6, 2.01 + mass), 1, min_probability=0.9, **QUICK).found
    alone = gj.design(model, tube(2.5), **QUICK)
    assert "No design meets 'at(F, 0.5) >= 2.5', even with nothing else asked" in alone.message
    assert list(alone.relaxations) == ["at(F, 0.5) >= 2.5"]
    both = gj.design(model, tube(2.5, 0.5), **QUICK)
    assert "No design meets 'at(F, 0.5) >= 2.5' and 'mass <= 0.5'" in both.message
    assert "'mass <= 0.5' by 0.5" in both.message
    assert not both.relaxations


def test_a_constraint_that_names_a_condition_holds_at_each(model):
    posterior = gj.posterior(
        model, gj.Spec("mass <= 9", conditions=AT_BOTH), SPACE.constrain("a + 0.3 * temp < 0.8")
    )
    found = posterior.assess(np.array([[0.49, 0.5], [0.51, 0.5]]))
    np.testing.assert_allclose(found.probability, [1, 0], atol=1e-6)


def test_the_likelihood_of_a_derived_quantity_has_the_right_value_and_slope(model):
    posterior, std = gj.posterior(model, gj.Spec("mass <= 2")), np.sqrt(COVARIANCE[11, 11])
    value, slope = jax.jit(jax.value_and_grad(lambda x: posterior.log_likelihood(x)))(
        jnp.array([0.49, 0.5, 0])
    )
    assert np.exp(value) == pytest.approx(ndtr(0.02 / std), abs=0.01)
    exact = -2 / std * np.exp(-((0.02 / std) ** 2) / 2) / np.sqrt(2 * np.pi) / ndtr(0.02 / std)
    np.testing.assert_allclose(slope, [exact, 0, 0], rtol=0.1)


def test_a_spec_of_one_band_is_that_target(line_model):
    target, designs = (
        gj.Target([0.3, 0.8], 0.03, [0, 1]),
        pd.DataFrame({"a": [0.3, 0.31], "b": 0.5}),
    )
    np.testing.assert_array_equal(
        gj.probability(line_model, gj.Spec(bands={"y": target}), designs),
        gj.probability(line_model, target, designs),
    )
