"""A Gaussian mixture fitted to particles, and moves that leave it invariant."""

import math
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from guidejax.runtime.control import numerics, repeat
from guidejax.runtime.linear import eigh

EM_STEPS = 2
SAMPLES_PER_DIMENSION = 12  # What a component needs for its covariance.
MOST_COMPONENTS = 8
MOST_DIMENSIONS = 24  # Beyond these, EM cannot tell components apart, and one is fitted.
SHRINKAGE = (
    0.3  # The covariance of all samples counts in a component as so many samples a dimension.
)
BROAD_WEIGHT = 0.04  # That of one wider component, which keeps the tails from being sticky.
BROAD_WIDENING = 1.5  # Its standard deviations are 1 + this / √d times those of all the samples.
LEAST_VARIANCE = 1e-12
LONE_VARIANCE = 1e-2  # Where all the samples are copies of one.
LEAST_LOG_SHARE = -30  # Keeps clear of subnormal numbers, which are slow.
MOST_NOISE_RATIO = 0.7  # Of √(d / n). At 1, the range of noise would reach down to 0.


class Mixture(NamedTuple):
    """Each covariance is `root @ root.T`, and each whitener is the inverse of its root."""

    log_weights: Float[Any, " c"]
    means: Float[Any, "c d"]
    roots: Float[Any, "c d d"]
    whiteners: Float[Any, "c d d"]
    log_volumes: Float[Any, " c"]

    @classmethod
    def fit(cls, samples: Float[Any, "n d"], uniforms: Float[Any, " n"]) -> Mixture:
        """A few steps of EM. The `uniforms` choose where they start.

        Copies of a sample must lie side by side.
        """
        xp, (count, size) = numerics(), samples.shape
        components = min(count // (SAMPLES_PER_DIMENSION * size), MOST_COMPONENTS)
        distinct = (samples != xp.roll(samples, 1, axis=0)).any(1).mean(dtype=samples.dtype)
        variances = xp.where(distinct > 0, samples.var(0), LONE_VARIANCE)
        everything = xp.ones((1, count), samples.dtype)
        # With too few samples to have a shape, the covariance falls back on its diagonal.
        diagonal_share = 1 / (1 + (distinct * count / (size + 2)) ** 4)
        mean, covariance = _moments(samples, everything)
        floor = LEAST_VARIANCE * xp.eye(size, dtype=samples.dtype)
        covariance = (1 - diagonal_share) * covariance + diagonal_share * xp.diag(variances) + floor
        parts = whole = _denoised_mixture(
            xp.ones(1, samples.dtype), mean, covariance, distinct * count
        )

        def maximise(shares: Float[Any, "c n"]) -> Mixture:
            totals = shares.sum(1) + 1e-6
            means, own = _moments(samples, shares)
            shrinkage = (SHRINKAGE * size / (SHRINKAGE * size + distinct * totals))[:, None, None]
            shrunk = (1 - shrinkage) * (own + floor) + shrinkage * covariance
            return _denoised_mixture(totals / count, means, shrunk, distinct * totals[:, None])

        if components > 1 and size <= MOST_DIMENSIONS:
            scaled = samples / xp.sqrt(variances + LEAST_VARIANCE)
            parts = maximise(_nearest_seeds(scaled, uniforms[:components]))
            parts = repeat(EM_STEPS, lambda _, now: maximise(_shares(now.joint(samples))[0]), parts)
        widening = 1 + BROAD_WIDENING / size**0.5
        broad = cls(
            whole.log_weights + math.log(BROAD_WEIGHT),
            whole.means,
            whole.roots * widening,
            whole.whiteners / widening,
            whole.log_volumes + size * math.log(widening),
        )
        return cls(*map(xp.concatenate, zip(parts, broad, strict=True)))

    def joint(self, samples: Float[Any, "n d"]) -> Float[Any, "c n"]:
        """The log of each component's weight times its density, up to a constant."""
        white = self.whiteners @ (samples.T - self.means[..., None])
        return (self.log_weights - self.log_volumes)[:, None] - (white * white).sum(1) / 2

    def propose(
        self,
        samples: Float[Any, "n d"],
        step_size: Float[Any, " n"],
        fresh: Bool[Any, " n"],
        uniforms: Float[Any, " n"],
        noise: Float[Any, "n d"],
    ) -> tuple[Float[Any, "n d"], Float[Any, " n"]]:
        """For each sample, a Crank–Nicolson step within its own component, or else a fresh draw.

        The step is x′ = μ + √(1 − step²) (x − μ) + step · root · noise, for standard normal noise.
        The `uniforms` choose the component. Also returns log q(x | x′) − log q(x′ | x).
        """
        xp = numerics()
        shares, before = _shares(self.joint(samples))
        chosen = _choose(xp.where(fresh, xp.exp(self.log_weights)[:, None], shares), uniforms)
        step_size, means = xp.where(fresh, 1, step_size)[:, None], self.means[chosen]
        kicks = (noise @ self.roots.mT)[chosen, xp.arange(len(samples))]
        moved = means + xp.sqrt(1 - step_size**2) * (samples - means) + step_size * kicks
        return moved, before - _shares(self.joint(moved))[1]


def _shares(joint: Float[Any, "c n"]) -> tuple[Float[Any, "c n"], Float[Any, " n"]]:
    """Each component's share of each sample, and the log of the sample's density."""
    xp, top = numerics(), joint.max(0)
    densities = xp.exp(xp.maximum(joint - top, LEAST_LOG_SHARE))
    return densities / densities.sum(0), top + xp.log(densities.sum(0))


def _choose(weights: Float[Any, "c *n"], uniforms: Float[Any, "*n"]) -> Int[Any, "*n"]:
    """An index, in proportion to its weight, from one uniform number."""
    totals = weights.cumsum(0)
    return (totals[:-1] < uniforms * totals[-1]).sum(0)


def _nearest_seeds(samples: Float[Any, "n d"], uniforms: Float[Any, " c"]) -> Float[Any, "c n"]:
    """Which seed each sample is nearest to. The seeds are drawn by k-means++."""
    xp = numerics()

    def add_seed(index: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        least, nearest = state
        offsets = samples - samples[_choose(least, uniforms[index])]
        distances = xp.einsum("nd,nd->n", offsets, offsets)
        return xp.minimum(least, distances), xp.where(distances < least, index, nearest)

    first = xp.full(len(samples), 1e20, samples.dtype), xp.zeros(len(samples), int)
    nearest = repeat(len(uniforms), add_seed, first)[1]
    return (nearest == xp.arange(len(uniforms))[:, None]).astype(samples.dtype)


def _moments(
    samples: Float[Any, "n d"], weights: Float[Any, "c n"]
) -> tuple[Float[Any, "c d"], Float[Any, "c d d"]]:
    weights = (weights + 1e-9) / (weights + 1e-9).sum(1, keepdims=True)
    means = weights @ samples
    centred = samples.T - means[..., None]
    return means, (centred * weights[:, None]) @ centred.mT


def _denoised_mixture(
    weights: Float[Any, " c"],
    means: Float[Any, "c d"],
    covariances: Float[Any, "c d d"],
    counts: Any,
) -> Mixture:
    """The mixture whose covariances were estimated from `counts` samples.

    A correlation matrix's eigenvalues within the Marchenko–Pastur range of their median are taken
    for sampling noise, and replaced by their mean.
    """
    xp, size = numerics(), means.shape[1]
    std = xp.sqrt(xp.diagonal(covariances, axis1=1, axis2=2))[..., None]
    values, vectors = eigh(covariances / std / std.mT)
    ratio = xp.minimum(xp.sqrt(size / (counts + 1)), MOST_NOISE_RATIO)
    relative = values / values[:, size // 2, None]
    noise = ((1 - ratio) ** 2 <= relative) & (relative <= (1 + ratio) ** 2)
    level = (values * noise).sum(1) / xp.maximum(noise.sum(1, dtype=values.dtype), 1)
    values = xp.maximum(xp.where(noise, level[:, None], values), xp.finfo(values.dtype).eps)
    lengths = xp.sqrt(values)[:, None]
    log_volumes = xp.log(std * lengths.mT).sum((1, 2))
    return Mixture(
        xp.log(weights), means, std * vectors * lengths, (vectors / std / lengths).mT, log_volumes
    )
