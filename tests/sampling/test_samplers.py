"""Every sampler against posteriors that are known by quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy.special import ndtr

import guidejax as gj
from guidejax.sampling.base import Draws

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


def shifted(a, metal):
    return a * (1 + metal)


SKEWED = known(
    skewed, gj.Space({"a": (0, 2), "b": (0, 1)}, ["b < a"], {"a": dist.Exponential(1.5)})
)
MIXED = known(shifted, gj.Space({"a": (0, 1), "metal": ["Au", "Ag", "Cu"]}))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name)
def test_a_skewed_constrained_posterior(sampler):
    result = gj.design(SKEWED, gj.Target.between([0.2], [1.4]), 5, sampler=sampler)
    a, b = grid = np.meshgrid(np.linspace(0, 2, 1001), np.linspace(0, 1, 501))
    weights = likelihood(skewed(a, b), 0.2, 1.4) * np.exp(-1.5 * a) * (b < a)
    for draws, values in zip(result.draws.to_numpy().T, grid, strict=True):
        mean = np.average(values, weights=weights)
        std = np.average((values - mean) ** 2, weights=weights) ** 0.5
        assert (draws.mean(), draws.std()) == pytest.approx((mean, std), abs=0.15 * std)
    assert (result.draws.b < result.draws.a).all()
    assert result.diagnostics["r_hat"] < 1.05
    assert "poor" not in result.message


@pytest.mark.parametrize("sampler", SAMPLERS, ids=name)
@pytest.mark.slow
def test_labels_get_their_weights(sampler):
    result = gj.design(MIXED, gj.Target.between([0.1], [0.9]), 5, sampler=sampler)
    masses = likelihood(shifted(np.linspace(0, 1, 2001), np.arange(3)[:, None]), 0.1, 0.9).sum(1)
    shares = result.draws.metal.value_counts(normalize=True)[["Au", "Ag", "Cu"]]
    np.testing.assert_allclose(shares, masses / masses.sum(), atol=0.07)


def test_smc_weighs_two_separate_regions():
    def valleys(a, b):
        return jnp.where(a < 0, 40 * abs(a + 0.6), 10 * abs(a - 0.5)) + 20 * abs(b)

    result = gj.design(known(valleys, gj.Space({"a": (-1, 1), "b": (-1, 1)})), gj.Target([0], 0.3))
    assert (result.draws.a < 0).mean() == pytest.approx(0.2, abs=0.04)
    assert result.diagnostics["stages"] > 1
    area = 2 * (0.3**2 + NOISE**2) / 20 * (1 / 40 + 1 / 10)
    assert result.diagnostics["log_evidence"] == pytest.approx(np.log(area / 4), abs=0.25)
    assert 0 < (result.designs.a < 0).mean() < 1


def test_a_users_own_sampler_runs_and_poor_mixing_is_reported():
    class Stuck(gj.Sampler):
        def sample(self, density, starts, key):
            return Draws(np.repeat(starts[:4, None], 10, axis=1))

    result = gj.design(MIXED, gj.Target.between([0.1], [0.9]), 5, sampler=Stuck())
    assert result.found
    assert "sampling was poor (R-hat" in result.message
