import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import guidejax as gj
from guidejax.gaussian.box import log_probability
from guidejax.gaussian.covariance import LowRank
from guidejax.gaussian.interval import Interval, mixture_score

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
def test_agrees_with_scipy_under_vmap(x64):
    problems = [problem(seed) for seed in range(8)]
    with jax.enable_x64(x64):
        found = jax.jit(jax.vmap(box))(*map(np.array, zip(*problems, strict=True)))
    assert found.dtype == (np.float64 if x64 else np.float32)
    np.testing.assert_allclose(found, [scipy_answer(*each) for each in problems], atol=0.02)


@pytest.mark.parametrize("rho", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("ends", [(-2, 2), (-1, 1), (5, np.inf), (-np.inf, -40), (39, 41)])
def test_agrees_with_quadrature_at_100_points_even_40_sigma_out(rho, ends):
    found = box(*map(float, ends), 0.0, rho + (1 - rho) * np.eye(100))
    assert found == pytest.approx(equicorrelated(*ends, rho, 100), abs=0.05)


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
        slopes = jax.jit(jax.grad(along))(np.zeros(4))
        differences = [(along(step) - along(-step)) / 2e-6 for step in 1e-6 * np.eye(4)]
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
    with pytest.raises(gj.InputError, match="shapes"):
        box(np.zeros(3), np.ones(3), mean, covariance)


def test_low_rank_with_heavy_tails_agrees_with_simulation():
    rng = np.random.default_rng(0)
    factor, noise, edge = rng.normal(size=(3, 10)), np.full(10, 0.1), jnp.full(10, 3.0)
    draws = rng.normal(size=(200_000, 3)) @ factor + noise**0.5 * rng.normal(size=(200_000, 10))
    inside = (abs(draws * rng.lognormal(0, 0.6, (200_000, 1))) < 3).all(1)
    covariance = LowRank(jnp.asarray(factor), jnp.asarray(noise))
    found = log_probability(-edge, edge, covariance, 0.6, points=1024, pivots=None)
    assert np.exp(found) == pytest.approx(inside.mean(), abs=0.006)


def test_intervals_agree_with_scipy():
    rng = np.random.default_rng(0)
    lower = np.float32(rng.normal(size=2000) * 10 ** rng.uniform(-1, 1.7, 2000))
    upper, share = np.float32(lower + 10 ** rng.uniform(-4, 1, 2000)), rng.uniform(0.01, 0.99, 2000)
    interval = jax.jit(Interval.of)(lower, upper)
    lower, upper = lower.astype(float), upper.astype(float)
    np.testing.assert_allclose(interval.log_mass, log_mass(lower, upper), rtol=1e-5, atol=3e-4)
    exact = stats.truncnorm.ppf(share, lower, upper)
    np.testing.assert_allclose(interval.quantile(np.float32(share)), exact, atol=2e-4)


def test_mixture_score_agrees_with_scipy():
    first, second, log_odds = np.random.default_rng(0).normal(0, 2, (3, 200))
    mixed = special.expit([-log_odds, log_odds]) * special.ndtr([first, second])
    found = jax.jit(mixture_score)(first, second, log_odds)
    np.testing.assert_allclose(found, special.ndtri(mixed.sum(0)), atol=2e-4)


def test_joining_some_pivots_is_having_only_those():
    factor = np.random.default_rng(0).normal(size=(4, 10))
    box = np.full(10, -2.0), np.full(10, 3.0), LowRank(factor, np.full(10, 0.1))
    few, joined, whole = (
        float(log_probability(*box, points=2048, pivots=pivots, joined=count))
        for pivots, count in [(2, None), (10, 2), (10, 10)]
    )
    assert joined == pytest.approx(few, abs=0.01)
    assert abs(whole - few) > 0.05
