import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import guidejax as gj
from guidejax.gaussian.box import log_probability
from guidejax.gaussian.cholesky import argmax, factorise
from guidejax.gaussian.chunking import NUMBERS_PER_CORE, chunked_with_gradient
from guidejax.gaussian.covariance import LowRank
from guidejax.gaussian.estimate import Estimate
from guidejax.gaussian.interval import Interval, mixture_score
from guidejax.runtime.threads import cores

box = gj.box_log_probability


def log_mass(lower, upper):
    far, near = special.log_ndtr([np.minimum(lower, -upper), np.minimum(upper, -lower)])
    return near + np.log1p(-np.exp(far - near))


def equicorrelated(lower, upper, rho, k):
    """Given the common factor, the variables are independent."""
    z, step = np.linspace(-160, 160, 64_001, retstep=True)
    given = log_mass(*((end - rho**0.5 * z) / (1 - rho) ** 0.5 for end in (lower, upper)))
    return special.logsumexp(k * given + stats.norm.logpdf(z)) + np.log(step)


def problem(seed, k=12):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(k, k + seed % 5)) * rng.uniform(0.1, 0.5, (k, 1))
    lower, upper = -rng.uniform(0.5, 3, k), rng.uniform(0.5, 3, k)
    lower[seed % k], upper[(seed + 3) % k] = -np.inf, np.inf
    return lower, upper, 0.3 * rng.normal(size=k), factor @ factor.T + 0.02 * np.eye(k)


def scipy_answer(lower, upper, mean, covariance):
    settings = {"lower_limit": lower, "maxpts": 20_000, "rng": 0}
    return np.log(stats.multivariate_normal.cdf(upper, mean, covariance, **settings))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_agrees_with_scipy_under_vmap(x64):
    problems = [problem(seed) for seed in range(8)]
    with jax.enable_x64(x64):
        found = jax.jit(jax.vmap(box))(*map(np.array, zip(*problems, strict=True)))
    assert found.dtype == (np.float64 if x64 else np.float32)
    np.testing.assert_allclose(found, [scipy_answer(*each) for each in problems], atol=0.02)


@pytest.mark.parametrize("rho", [0.1, 0.5, 0.9])
@pytest.mark.parametrize(
    "ends", [(-2, 2), (-1, 1), (0, np.inf), (5, np.inf), (-np.inf, -40), (39, 41)]
)
def test_agrees_with_quadrature_at_100_points_even_40_sigma_out(rho, ends):
    found = box(*map(float, ends), 0.0, rho + (1 - rho) * np.eye(100))
    assert found == pytest.approx(equicorrelated(*ends, rho, 100), abs=0.05)


@pytest.mark.slow
def test_the_defaults_serve_1200_variables():
    k, steps = 1200, np.arange(1.0, 1201)
    orthant = box(0.0, np.inf, 0.0, 0.1 + 0.9 * np.eye(k))
    assert orthant == pytest.approx(equicorrelated(0, np.inf, 0.1, k), abs=0.04)
    # A random walk stays positive with probability C(2k, k) / 4ᵏ, by Sparre Andersen's theorem.
    walk = box(0.0, np.inf, 0.0, np.minimum.outer(steps, steps))
    assert walk == pytest.approx(stats.binom.logpmf(k, 2 * k, 0.5), abs=0.04)


def test_the_error_estimate_covers_the_error_and_is_not_far_above_it():
    rng, scores = np.random.default_rng(0), []
    for rho, lower, width in rng.uniform([0.1, -2.5, 3], [0.9, 0, 5], (20, 3)):
        covariance = rho + (1 - rho) * np.eye(100)
        found, error = box(lower, lower + width, 0.0, covariance, return_error=True)
        scores.append(abs(found - equicorrelated(lower, lower + width, rho, 100)) / error)
    assert 0.5 < max(scores) < 3


def test_a_tilt_that_is_not_found_does_no_harm():
    """On a singular covariance far out in a tail, Newton's method overflows."""
    rng, s = np.random.default_rng(0), np.linspace(0, 1, 100)
    for length, width, size in rng.uniform([0.05, 0.05, 3], [0.5, 1, 40], (60, 3)):
        covariance = np.exp(-(((s[:, None] - s) / length) ** 2))
        mean = size * covariance[rng.integers(100)]
        found = box(-width, width, mean, covariance)
        # The bounds on the worst variable alone give most of log p, and cap it.
        cap = log_mass(-width - size, width - size)
        assert 2 * cap - 100 < found < cap + 0.1


@pytest.mark.parametrize("shift", [0, 3, 40, -40])
def test_diagonal_is_exact(shift):
    lower, upper, mean, covariance = problem(1)
    std = np.sqrt(covariance.diagonal())
    mean = mean + shift * std
    exact = log_mass((lower - mean) / std, (upper - mean) / std).sum()
    assert box(lower, upper, mean, np.diag(std**2)) == pytest.approx(exact, rel=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_rank_one_is_exact(seed):
    lower, upper, *_ = problem(seed)
    loading = np.random.default_rng(seed).normal(size=12)
    mean = 40 * (seed % 2) * loading
    ends = np.sort([(lower - mean) / loading, (upper - mean) / loading], axis=0)
    exact = log_mass(ends[0].max(), ends[1].min())
    assert box(lower, upper, mean, np.outer(loading, loading)) == pytest.approx(exact, rel=1e-4)


@pytest.mark.parametrize("pivots", [None, 13, 0])
@pytest.mark.slow
def test_gradient_matches_finite_differences(pivots):
    lower, upper, mean, covariance = problem(2, k=15)
    rng = np.random.default_rng(0)
    turn = 0.01 * rng.normal(size=(15, 15))
    directions = *rng.normal(size=(3, 15)), turn + turn.T

    def along(steps):
        ends = (lower, upper, mean, covariance)
        moved = (x + steps[i] * directions[i] for i, x in enumerate(ends))
        return box(*moved, pivots=pivots, points=64)

    with jax.enable_x64(True):
        both = jax.jit(jax.value_and_grad(along))
        slopes = both(np.zeros(4))[1]
        differences = [(both(step)[0] - both(-step)[0]) / 2e-6 for step in 1e-6 * np.eye(4)]
    np.testing.assert_allclose(slopes, differences, rtol=1e-4, atol=1e-7)


def test_gradients_are_right_far_out_and_finite_at_infinite_bounds_and_zero_variance():
    slope = jax.jit(jax.grad(box, argnums=(0, 1, 2, 3)))
    covariance = np.diag([1.0, 4, 0])
    covariance[0, 1] = covariance[1, 0] = 1
    found = slope(np.array([40, -np.inf, -1]), np.full(3, np.inf), np.zeros(3), covariance)
    assert all(np.isfinite(part).all() for part in found)
    np.testing.assert_allclose(found[2], [40.025, 0, 0], atol=0.02)


def test_few_pivots_suit_a_smooth_covariance_and_not_a_rough_one():
    s = np.linspace(0, 1, 100)
    apart = abs(s[:, None] - s)
    smooth, rough = np.exp(-((apart / 0.25) ** 2)) + 1e-4 * np.eye(100), np.exp(-10 * apart)
    gaps = [box(-2.0, 2.0, 0.0, c, pivots=16) - box(-2.0, 2.0, 0.0, c) for c in (smooth, rough)]
    assert abs(gaps[0]) < 0.02
    assert gaps[1] < -0.1


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    lower, upper, mean, covariance = problem(3)
    scaled = box(unit * lower, unit * upper, unit * mean, unit**2 * covariance)
    assert scaled == pytest.approx(box(lower, upper, mean, covariance).item(), abs=1e-4)


def test_edge_cases():
    *_, mean, covariance = problem(0)
    assert box(-np.inf, np.inf, mean, covariance) == 0
    assert box(1.0, -1.0, mean, covariance) == -np.inf
    assert np.isnan(box(np.nan, 1.0, mean, covariance))
    assert box(-9.0, 9.0, mean, 0 * covariance) == 0
    assert box(8.0, 9.0, mean, 0 * covariance) == -np.inf
    assert box(1.0, -1.0, mean, covariance, return_error=True) == (-np.inf, 0)
    with pytest.raises(gj.InputError, match="shapes"):
        box(np.zeros(3), np.ones(3), mean, covariance)


def test_low_rank_with_heavy_tails_agrees_with_simulation():
    rng = np.random.default_rng(0)
    factor, noise, edge = rng.normal(size=(4, 10)), np.full(10, 0.1), jnp.full(10, 3.0)
    draws = rng.normal(size=(200_000, 4)) @ factor + noise**0.5 * rng.normal(size=(200_000, 10))
    inside = (abs(draws * rng.lognormal(0, 0.6, (200_000, 1))) < 3).all(1)
    covariance = LowRank(jnp.asarray(factor), jnp.asarray(noise))
    found = log_probability(-edge, edge, covariance, 0.6, points=2048, pivots=10, used_pivots=10)
    assert np.exp(found) == pytest.approx(inside.mean(), abs=0.006)


def test_intervals_agree_with_scipy():
    rng = np.random.default_rng(0)
    lower = np.float32(rng.normal(size=2000) * 10 ** rng.uniform(-1, 1.7, 2000))
    upper, share = np.float32(lower + 10 ** rng.uniform(-4, 1, 2000)), rng.uniform(0.01, 0.99, 2000)

    @jax.jit
    def measure(lower, upper, share):
        interval = Interval.of(lower, upper)
        return interval.log_mass, interval.quantile(share)

    found, quantile = measure(lower, upper, share)
    lower, upper = lower.astype(float), upper.astype(float)
    np.testing.assert_allclose(found, log_mass(lower, upper), rtol=1e-5, atol=3e-4)
    exact = stats.truncnorm.ppf(share, lower, upper)
    np.testing.assert_allclose(quantile, exact, atol=2e-4)


def test_mixture_score_agrees_with_scipy():
    first, second, log_odds = np.random.default_rng(0).normal(0, 2, (3, 200))
    mixed = special.expit([-log_odds, log_odds]) * special.ndtr([first, second])
    found = jax.jit(mixture_score)(first, second, log_odds)
    np.testing.assert_allclose(found, special.ndtri(mixed.sum(0)), atol=2e-4)


def test_joining_some_pivots_is_having_only_those():
    factor = np.random.default_rng(0).normal(size=(4, 10))
    box = np.full(10, -2.0), np.full(10, 3.0), LowRank(factor, np.full(10, 0.1)), 0.0
    few, used_pivots, whole = (
        float(log_probability(*box, points=2048, pivots=pivots, used_pivots=count))
        for pivots, count in [(2, None), (10, 2), (10, 10)]
    )
    assert used_pivots == pytest.approx(few, abs=0.01)
    assert abs(whole - few) > 0.05


@pytest.mark.parametrize("size", [1, 64, 65])
def test_argmax_takes_the_first_of_the_greatest(size):
    values = np.random.default_rng(size).integers(0, 9, (50, size)) / 7
    np.testing.assert_array_equal(jax.jit(jax.vmap(argmax))(values), values.argmax(1))


def test_chunks_change_no_value_or_derivative():
    def plain(x, shared):
        return Estimate(jnp.sin(x * shared).sum(), x.max())

    def everything(function):
        def value(x, shared):
            return function(x, shared)[0]

        def total(xs, shared):
            return jax.vmap(value, (0, None))(xs, shared).sum()

        def twice(x, shared):
            return jax.grad(lambda x: jax.grad(value)(x, shared).sum())(x)

        def each(xs, shared):
            batched = [jax.vmap(f, (0, None))(xs, shared) for f in (function, twice)]
            return batched, jax.grad(total, (0, 1))(xs, shared)

        return jax.jit(jax.vmap(each))

    rng = np.random.default_rng(0)
    arguments = rng.normal(size=(2, 7, 4)), rng.normal(size=(2, 4))
    in_threes = chunked_with_gradient(plain, cores() * NUMBERS_PER_CORE // 3)
    found, exact = (jax.tree.leaves(everything(f)(*arguments)) for f in (in_threes, plain))
    for ours, theirs in zip(found, exact, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_partial_factor_gives_the_pivots_rows_and_every_variance():
    correlation, edge = np.corrcoef(np.random.default_rng(0).normal(size=(6, 9))), jnp.ones(6)
    order, loadings, scale, is_pivot = jax.jit(
        lambda matrix: factorise(-edge, edge, lambda row: matrix[row], 3)
    )(correlation)
    whole = loadings + np.eye(6)[order] * scale
    rebuilt = whole.T @ whole + np.diag(np.where(is_pivot, 0, scale**2))
    np.testing.assert_allclose(rebuilt[order], correlation[order], atol=1e-5)
    np.testing.assert_allclose(rebuilt.diagonal(), 1, atol=1e-5)
