"""A Gaussian mixture fitted to particles, and moves that leave it invariant."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from scipy.special import softmax

from guidejax.sampling.base import float_type
from guidejax.sampling.metropolis import Proposal

EM_STEPS = 6
DEFENCE = 0.04  # The weight of one broad component, which keeps the tails from being sticky.


class Mixture(NamedTuple):
    log_weights: Float[Any, " c"]
    means: Float[Any, "c d"]
    roots: Float[Any, "c d d"]
    whiteners: Float[Any, "c d d"]
    log_volumes: Float[Any, " c"]

    @classmethod
    def fit(cls, positions: Float[np.ndarray, "n d"], rng: np.random.Generator) -> "Mixture":
        """A few steps of EM from k-means++ seeds. The shapes depend on the dimension alone."""
        points, counts = np.unique(positions.astype(float), axis=0, return_counts=True)
        components = int(np.clip(48 // positions.shape[1], 1, 6))
        whole = _gaussians(points, counts[None])
        white = (points - whole.means[0]) @ whole.whiteners[0].T
        apart = np.ones((1, len(points)))
        for index in range(components):
            odds = apart.min(0) * counts + 1e-300
            seed = white[rng.choice(len(points), p=odds / odds.sum())]
            apart = np.vstack([apart[:index], ((white - seed) ** 2).sum(1)])
        shares = softmax(-10 * apart, axis=0)
        for _ in range(EM_STEPS if components > 1 else 0):
            shares = softmax(_gaussians(points, shares * counts).joint(points).T, axis=0)
        parts = _gaussians(points, shares * counts)
        broad = cls(
            np.log([DEFENCE]),
            whole.means,
            whole.roots * (widening := 1 + 1.5 / np.sqrt(positions.shape[1])),
            whole.whiteners / widening,
            whole.log_volumes + positions.shape[1] * np.log(widening),
        )
        return cls(
            *(np.concatenate(pair).astype(float_type()) for pair in zip(parts, broad, strict=True))
        )

    def joint(self, position: Float[Any, "*n d"]) -> Float[Any, "*n c"]:
        """The log of each component's weight times its density."""
        components, size = self.means.shape
        white = position @ self.whiteners.reshape(-1, size).T
        white = white.reshape(*white.shape[:-1], components, size)
        white -= (self.whiteners * self.means[:, None]).sum(-1)
        return self.log_weights - self.log_volumes - (white**2).sum(-1) / 2

    def propose(
        self, key: PRNGKeyArray, position: Float[Array, " d"], step: Array, fresh: Bool[Array, ""]
    ) -> Proposal:
        """A Crank–Nicolson step within the point's own component, or else a fresh draw."""
        which, noise = jax.random.split(key)
        before = self.joint(position)
        component = jax.random.categorical(which, jnp.where(fresh, self.log_weights, before))
        own = (jnp.arange(len(before)) == component).astype(position.dtype)
        step, mean = jnp.where(fresh, 1, step), own @ self.means
        kick = own @ (self.roots @ jax.random.normal(noise, position.shape, position.dtype))
        moved = mean + jnp.sqrt(1 - step**2) * (position - mean) + step * kick
        return moved, jax.nn.logsumexp(before) - jax.nn.logsumexp(self.joint(moved))


def _gaussians(points: Float[np.ndarray, "n d"], weights: Float[np.ndarray, "c n"]) -> Mixture:
    size = points.shape[1]
    weights = weights + 1e-9
    totals = weights.sum(1)
    effective = (totals**2 / (weights**2).sum(1)).clip(max=totals + 1)
    means = weights @ points / totals[:, None]
    centred = points - means[:, None]
    covariances = (centred * (weights / totals[:, None])[..., None]).mT @ centred
    # A component with too few points to have a shape borrows some from the whole.
    borrowed = 1 / (1 + (effective / (size + 2)) ** 4)[:, None, None]
    overall = np.diag(points.var(0) if len(points) > 1 else np.full(size, 1e-2))
    covariances = (1 - borrowed) * covariances + borrowed * overall + 1e-10 * np.eye(size)
    std = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    values, vectors = np.linalg.eigh(covariances / std[:, None] / std[..., None])
    # Eigenvalues within the Marchenko–Pastur range of the median are taken for sampling noise.
    ratio = np.sqrt(size / effective).clip(max=0.7)[:, None]
    relative = values / np.median(values, axis=1, keepdims=True)
    noise = ((1 - ratio) ** 2 <= relative) & (relative <= (1 + ratio) ** 2)
    level = (values * noise).sum(1, keepdims=True) / np.maximum(noise.sum(1, keepdims=True), 1)
    lengths = np.sqrt(np.where(noise, level, values).clip(1e-8))
    return Mixture(
        np.log((1 - DEFENCE) * totals / totals.sum()),
        means,
        std[..., None] * vectors * lengths[:, None],
        (vectors / std[..., None] / lengths[:, None]).mT,
        np.log(std * lengths).sum(1),
    )
