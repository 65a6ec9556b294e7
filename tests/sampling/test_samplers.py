"""Every sampler against posteriors that are known by quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import ndtri
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy import signal, special, stats
from scipy.special import ndtr

import guidejax as gj
from guidejax.sampling import level_set
from guidejax.sampling.base import Draws
from guidejax.sampling.diagnostics import convergence
from guidejax.sampling.level_set import Guide
from guidejax.sampling.population import Goal, Level, Tuning, move

SAMPLERS = [gj.SMC(), gj.RandomWalk(), gj.HMC(), gj.NUTS()]
NOISE = 0.08


def name(sampler):
    return type(sampler).__name__


def known(curve, space):
    """A model with one point, whose likelihood is a difference of two normal integrals."""
    return gj.Model.from_function(lambda x: (curve(*x)[None], jnp.eye(1) * NOISE**2), space, [0])


def likelihood(values, low, high):
    return ndtr((high - values) / NOISE) - ndtr((low - values) / NOISE)


def skewed(a, b):
    return a**2 + b


def shifted(a, b, metal):
    return skewed(a, b) + 0.5 * metal


RANGES, PRIOR = {"a": (0, 2), "b": (0, 1)}, {"a": dist.Exponential(1.5)}
SKEWED = known(skewed, gj.Space(RANGES, ["b < a"], PRIOR))
MIXED = known(shifted, gj.Space(RANGES | {"metal": ["Au", "Ag", "Cu"]}, ["b < a"], PRIOR))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name)
@pytest.mark.slow
def test_a_skewed_constrained_posterior_with_labels(sampler):
    result = gj.design(MIXED, gj.Target.between([0.2], [1.4]), 5, sampler=sampler)
    a, b, metal = np.meshgrid(np.linspace(0, 2, 1001), np.linspace(0, 1, 501), range(3))
    weights = likelihood(shifted(a, b, metal), 0.2, 1.4) * np.exp(-1.5 * a) * (b < a)
    for draws, values in (result.draws.a, a), (result.draws.b, b):
        mean = np.average(values, weights=weights)
        std = np.average((values - mean) ** 2, weights=weights) ** 0.5
        assert (draws.mean(), draws.std()) == pytest.approx((mean, std), abs=0.15 * std)
    shares = result.draws.metal.value_counts(normalize=True)[["Au", "Ag", "Cu"]]
    np.testing.assert_allclose(shares, weights.sum((0, 1)) / weights.sum(), atol=0.07)
    assert (result.draws.b < result.draws.a).all()
    assert result.diagnostics["r_hat"] < 1.05
    assert "poor" not in result.message


def test_smc_weighs_two_separate_regions():
    def valleys(a, b):
        return jnp.where(a < 0, 40 * abs(a + 0.6), 10 * abs(a - 0.5)) + 20 * abs(b)

    result = gj.design(known(valleys, gj.Space({"a": (-1, 1), "b": (-1, 1)})), gj.Target([0], 0.3))
    assert (result.draws.a < 0).mean() == pytest.approx(0.2, abs=0.04)
    assert result.diagnostics["stages"] > 1
    area = 2 * (0.3**2 + NOISE**2) / 20 * (1 / 40 + 1 / 10)
    assert result.diagnostics["log_evidence"] == pytest.approx(np.log(area / 4), abs=0.25)
    assert 0 < (result.designs.a < 0).mean() < 1


@pytest.mark.slow
def test_smc_weighs_two_thin_curved_regions_in_32_dimensions():
    """Half of the normal coordinates lie on a sphere, and the others on either of two."""

    def misses(first, second):
        return 10 * (first - 3), 5 * (second - 3) * (second - 4.5)

    def curve(x):
        radii = jnp.linalg.norm(ndtri(x.clip(1e-6, 1 - 1e-6)).reshape(2, 16), axis=1)
        return jnp.stack(misses(*radii)), jnp.eye(2) * NOISE**2

    model = gj.Model.from_function(curve, gj.Space({f"x{i}": (0, 1) for i in range(32)}), [0, 1])
    posterior = gj.posterior(model, gj.Target([0, 0], 0.1), points=1)
    # One run's share of a region has a standard deviation of about 0.06.
    runs = [gj.SMC(1024).sample(posterior, None, jax.random.key(seed)) for seed in range(4)]
    normal = special.ndtri(special.expit([run.positions for run in runs])).reshape(-1, 2, 16)
    (first, second), radius = np.linalg.norm(normal, axis=2).T, np.linspace(2, 6, 40_001)
    masses = [
        likelihood(miss, -0.1, 0.1) * stats.chi(16).pdf(radius) for miss in misses(radius, radius)
    ]
    inner = masses[1][radius < 3.75].sum() / masses[1].sum()
    assert 0.2 < inner < 0.4
    assert (second < 3.75).mean() == pytest.approx(inner, abs=0.08)
    assert first.std() == pytest.approx(np.cov(radius, aweights=masses[0]) ** 0.5, rel=0.1)
    evidence = np.prod([np.trapezoid(mass, radius) for mass in masses])
    for run in runs:
        assert run.statistics["log_evidence"] == pytest.approx(np.log(evidence), abs=0.3)
        assert run.statistics["level_set_moves"] > 0
    assert abs(normal.mean(0)).max() < 0.15


@pytest.mark.slow
def test_the_level_set_move_alone_keeps_a_constrained_one_sided_mixed_posterior():
    def curve(a, b, metal):
        return a**2 + b + 0.3 * metal

    space = gj.Space({"a": (0, 1), "b": (0, 1), "metal": ["Au", "Ag"]}, ["b < a"])
    posterior = gj.posterior(known(curve, space), gj.Target.between([-np.inf], [0.7]), points=1)
    rng, key = np.random.default_rng(0), jax.random.key(0)
    a, b, metal = (cube := rng.random((60_000, 3))).T
    exact = cube[rng.random(len(cube)) < (b < a) * likelihood(curve(a, b, metal > 0.5), -9, 0.7)]
    start = posterior.evaluate_all(special.logit(exact[:2048]))
    points, tuning = start, Tuning.first(posterior)
    for _ in range(8):
        tuning = tuning._replace(rate=np.array([0, 0, 1.0]))
        points, tuning, _ = move(key, points, posterior, tuning, Level(1.0), Goal(0.1, 1e-9))
    assert tuning.steps.tolist() == [0, 0, 8]
    moved = special.expit(points.position)
    np.testing.assert_array_equal(points.position[:, 2], start.position[:, 2])
    assert abs(np.corrcoef(moved[:, 0], exact[:2048, 0])[0, 1]) < 0.3
    for column in range(2):
        assert stats.ks_2samp(moved[:, column], exact[2048:, column]).pvalue > 0.001


@pytest.mark.slow
def test_the_level_set_kernel_runs_a_chain_as_blackjaxs_do():
    posterior = gj.posterior(SKEWED, gj.Target.between([0.9], [1.0]), points=1)
    starts = posterior.initial(jax.random.key(0), 64)
    guide, kernel = Guide.fit(starts, posterior.linearised(starts)), level_set.build_kernel()

    def chain(position, keys):
        def step(state, key):
            return kernel(key, state, posterior, guide, 0.3)

        return jax.lax.scan(step, level_set.init(position, posterior), keys)[0].position

    positions = posterior.initial(jax.random.key(1), 512)
    ends = jax.jit(jax.vmap(chain))(positions, jax.random.split(jax.random.key(2), (512, 150)))
    a, b = np.meshgrid(np.linspace(0, 2, 1001), np.linspace(0, 1, 501))
    weights = likelihood(skewed(a, b), 0.9, 1.0) * np.exp(-1.5 * a) * (b < a)
    exact = [np.average(values, weights=weights) for values in (a, b)]
    np.testing.assert_allclose(posterior.vectors(ends).mean(0), exact, atol=0.03)


@pytest.mark.parametrize(("draws", "memory"), [(41, 1.0), (201, 1.0), (1000, 0.5), (1000, 0.9)])
def test_r_hat_and_the_sample_size_are_numpyros(draws, memory):
    steps = np.random.default_rng(draws).normal(size=(4, draws, 3)) / 9
    chains = signal.lfilter([1], [1, -memory], steps, axis=1)
    halves = special.expit(np.concatenate(np.split(chains[:, : draws // 2 * 2], 2, axis=1)))
    r_hat, ess = convergence(chains)
    assert r_hat == pytest.approx(gelman_rubin(halves).max())
    # NumPyro treats the last lags of the sum apart.
    assert ess == pytest.approx(effective_sample_size(halves).min(), rel=0.03, abs=2)


def test_a_users_own_sampler_runs_and_poor_mixing_is_reported():
    class Stuck(gj.Sampler):
        def sample(self, density, starts, key):
            return Draws(np.repeat(starts[:4, None], 10, axis=1))

    result = gj.design(MIXED, gj.Target.between([0.1], [0.9]), 5, sampler=Stuck())
    assert result.found
    assert "sampling was poor (its chains disagree" in result.message
