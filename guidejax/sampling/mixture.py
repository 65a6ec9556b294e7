"""A Gaussian mixture fitted to particles, and moves that leave it invariant."""

import math
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from guidejax.runtime.control import numerics, repeat
from guidejax.runtime.linear import eigh

EM_STEPS = 2
POINTS_PER_DIMENSION = 12  # What a component needs for its covariance.
MOST_COMPONENTS = 8
MOST_DIMENSIONS = 24  # Beyond these, EM cannot tell components apart, and one is fitted.
SHRINKAGE = 0.3  # The covariance of all points counts in a component as so many points a dimension.
BROAD_WEIGHT = 0.04  # That of one wider component, which keeps the tails from being sticky.
BROAD_WIDENING = 1.5  # Its standard deviations are 1 + this / √d times those of all the points.
LEAST_VARIANCE = 1e-12
LONE_VARIANCE = 1e-2  # Where all the points are copies of one.


class Mixture(NamedTuple):
    """Each covariance is `root @ root.T`, and each whitener is the inverse of its root."""

    log_weights: Float[Any, " c"]
    means: Float[Any, "c d"]
    roots: Float[Any, "c d d"]
    whiteners: Float[Any, "c d d"]
    log_volumes: Float[Any, " c"]

    @classmethod
    def fit(cls, points: Float[Any, "n d"], luck: Float[Any, " n"]) -> "Mixture":
        """A few steps of EM. `luck` is uniform noise, which chooses where they start.

        Copies of a point must lie side by side.
        """
        xp, (count, size) = numerics(), points.shape
        components = min(count // (POINTS_PER_DIMENSION * size), MOST_COMPONENTS)
        distinct = (points != xp.roll(points, 1, axis=0)).any(1).mean(dtype=points.dtype)
        variances = xp.where(distinct > 0, points.var(0), LONE_VARIANCE)
        everything = xp.ones((1, count), points.dtype)
        # With too few points to have a shape, the covariance falls back on its diagonal.
        sparse = 1 / (1 + (distinct * count / (size + 2)) ** 4)
        mean, covariance = _moments(points, everything)
        floor = LEAST_VARIANCE * xp.eye(size, dtype=points.dtype)
        covariance = (1 - sparse) * covariance + sparse * xp.diag(variances) + floor
        parts = whole = _denoised(xp.ones(1, points.dtype), mean, covariance, distinct * count)

        def maximise(shares: Float[Any, "c n"]) -> Mixture:
            totals = shares.sum(1) + 1e-6
            means, own = _moments(points, shares)
            lent = (SHRINKAGE * size / (SHRINKAGE * size + distinct * totals))[:, None, None]
            shrunk = (1 - lent) * (own + floor) + lent * covariance
            return _denoised(totals / count, means, shrunk, distinct * totals[:, None])

        if components > 1 and size <= MOST_DIMENSIONS:
            scaled = points / xp.sqrt(variances + LEAST_VARIANCE)
            parts = maximise(_nearest_seeds(scaled, luck[:components]))
            parts = repeat(EM_STEPS, lambda _, now: maximise(_shares(now.joint(points))[0]), parts)
        widening = 1 + BROAD_WIDENING / size**0.5
        broad = cls(
            whole.log_weights + math.log(BROAD_WEIGHT),
            whole.means,
            whole.roots * widening,
            whole.whiteners / widening,
            whole.log_volumes + size * math.log(widening),
        )
        return cls(*map(xp.concatenate, zip(parts, broad, strict=True)))

    def joint(self, points: Float[Any, "n d"]) -> Float[Any, "c n"]:
        """The log of each component's weight times its density, up to a constant."""
        white = self.whiteners @ (points.T - self.means[..., None])
        return (self.log_weights - self.log_volumes)[:, None] - (white * white).sum(1) / 2

    def propose(
        self,
        points: Float[Any, "n d"],
        step_size: Float[Any, " n"],
        fresh: Bool[Any, " n"],
        luck: Float[Any, " n"],
        noise: Float[Any, "n d"],
    ) -> tuple[Float[Any, "n d"], Float[Any, " n"]]:
        """For each point, a Crank–Nicolson step within its own component, or else a fresh draw.

        The step is x′ = μ + √(1 − step²) (x − μ) + step · root · noise, for standard normal noise.
        The uniform `luck` chooses the component. Also returns log q(x | x′) − log q(x′ | x).
        """
        xp = numerics()
        shares, before = _shares(self.joint(points))
        chosen = _choose(xp.where(fresh, xp.exp(self.log_weights)[:, None], shares), luck)
        step_size, means = xp.where(fresh, 1, step_size)[:, None], self.means[chosen]
        kicks = (noise @ self.roots.mT)[chosen, xp.arange(len(points))]
        moved = means + xp.sqrt(1 - step_size**2) * (points - means) + step_size * kicks
        return moved, before - _shares(self.joint(moved))[1]


def _shares(joint: Float[Any, "c n"]) -> tuple[Float[Any, "c n"], Float[Any, " n"]]:
    """Each component's share of each point, and the log of the point's density."""
    xp, top = numerics(), joint.max(0)
    # The floor avoids subnormal numbers, which are slow.
    densities = xp.exp(xp.maximum(joint - top, -30))
    return densities / densities.sum(0), top + xp.log(densities.sum(0))


def _choose(weights: Float[Any, "c *n"], luck: Float[Any, "*n"]) -> Int[Any, "*n"]:
    """An index, in proportion to its weight, from one uniform number."""
    totals = weights.cumsum(0)
    return (totals[:-1] < luck * totals[-1]).sum(0)


def _nearest_seeds(points: Float[Any, "n d"], luck: Float[Any, " c"]) -> Float[Any, "c n"]:
    """Which seed each point is nearest to. The seeds are drawn by k-means++."""
    xp = numerics()

    def add_seed(index: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        least, nearest = state
        offsets = points - points[_choose(least, luck[index])]
        distances = xp.einsum("nd,nd->n", offsets, offsets)
        return xp.minimum(least, distances), xp.where(distances < least, index, nearest)

    first = xp.full(len(points), 1e20, points.dtype), xp.zeros(len(points), int)
    nearest = repeat(len(luck), add_seed, first)[1]
    return (nearest == xp.arange(len(luck))[:, None]).astype(points.dtype)


def _moments(
    points: Float[Any, "n d"], weights: Float[Any, "c n"]
) -> tuple[Float[Any, "c d"], Float[Any, "c d d"]]:
    weights = (weights + 1e-9) / (weights + 1e-9).sum(1, keepdims=True)
    means = weights @ points
    centred = points.T - means[..., None]
    return means, (centred * weights[:, None]) @ centred.mT


def _denoised(
    weights: Float[Any, " c"],
    means: Float[Any, "c d"],
    covariances: Float[Any, "c d d"],
    counts: Any,
) -> Mixture:
    """The mixture whose covariances were estimated from `counts` points.

    A correlation matrix's eigenvalues within the Marchenko–Pastur range of their median are taken
    for sampling noise, and replaced by their mean.
    """
    xp, size = numerics(), means.shape[1]
    std = xp.sqrt(xp.diagonal(covariances, axis1=1, axis2=2))[..., None]
    values, vectors = eigh(covariances / std / std.mT)
    ratio = xp.minimum(xp.sqrt(size / (counts + 1)), 0.7)
    relative = values / values[:, size // 2, None]
    noise = ((1 - ratio) ** 2 <= relative) & (relative <= (1 + ratio) ** 2)
    level = (values * noise).sum(1) / xp.maximum(noise.sum(1, dtype=values.dtype), 1)
    values = xp.maximum(xp.where(noise, level[:, None], values), xp.finfo(values.dtype).eps)
    lengths = xp.sqrt(values)[:, None]
    log_volumes = xp.log(std * lengths.mT).sum((1, 2))
    return Mixture(
        xp.log(weights), means, std * vectors * lengths, (vectors / std / lengths).mT, log_volumes
    )
