"""The generator of parallel ellipses or ellipsoids, separate and enclosed by construction.

Noise scatters a first draft, with the sizes and shapes that Maxwell's formula suggests. A few graph
networks revise it in turn. Last, the pores are pushed apart and shrunk until they fit.
"""

from itertools import combinations
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.conditions import Condition, conductivity_feature_count
from guidejax.thermal.ellipsoids import Ellipsoids, Vectors, semi_axes
from guidejax.thermal.fields import SIDE
from guidejax.thermal.layers import SettingEncoder
from guidejax.thermal.stretches import (
    Stretch,
    principal_stretches,
    semi_axis_exponent,
    stretch_basis,
)

# Saved weights were trained with every number in this file, and are stored in the order of their
# layers' names, so a change to either needs a new format.
WIDTH = 64
SHARED_NOISE = 4  # Random numbers that all the pores of an image read.
REVISIONS = 3
SEPARATING_STEPS = 5
LARGEST_STRETCH = 2.6  # An aspect ratio of 13.
# How sharply the smooth limits bend: that on the stretch, and that at a porosity deficit of 0.
STRETCH_SHARPNESS, DEFICIT_SHARPNESS = 6, 40
# What the noise does to the first draft.
CENTRE_SPREAD = 0.42  # Of the side, either way from the middle.
LOG_SIZE_SPREAD = 0.4
STRETCH_SPREAD = 0.1
TILT_SPREAD = 0.6
# What an output of 1 does in a revision.
CENTRE_STEP = 3 / 32  # Of the side.
LOG_SIZE_STEP = 0.3
STRETCH_STEP = 0.5


class _Draft(NamedTuple):
    """Pores that may still overlap. Each fills exp(`log_share`) of the whole."""

    centres: Vectors
    log_share: Float[Array, " pores"]
    stretch_noise: Float[Array, " pores"]
    stretch: Stretch

    def separated(self, condition: Condition) -> Ellipsoids:
        """The draft's ellipsoids, after a few steps of pushing them apart."""
        length = jnp.sqrt(jnp.sum(self.stretch**2) + 1e-6)
        excess = (length / LARGEST_STRETCH) ** STRETCH_SHARPNESS
        limited = self.stretch / (1 + excess) ** (1 / STRETCH_SHARPNESS)
        log_axes, rotation = principal_stretches(limited, len(self.centres))
        own = log_axes[:, None] * (1 + STRETCH_SPREAD * jnp.tanh(self.stretch_noise))
        axes = semi_axes(jnp.exp(jnp.minimum(self.log_share, 0)), own)
        pores = Ellipsoids(self.centres, axes, rotation, condition.gap, condition.pore_count)
        return pores.separated(SEPARATING_STEPS)


class _Revision(nnx.Module):
    """Lets each pore look at the others, then move. Their order does not matter."""

    def __init__(self, dimensions: int, is_mixed: bool, rngs: nnx.Rngs):
        stretches = len(stretch_basis(dimensions))
        geometry, noise = 3 * dimensions + 1 + stretches, pore_noise(dimensions) + SHARED_NOISE
        inputs = geometry + noise + conductivity_feature_count(dimensions)
        self.read = nnx.Linear(inputs, WIDTH, rngs=rngs)
        self.send = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.offset = nnx.Linear(dimensions * (dimensions + 3) // 2, WIDTH // 2, rngs=rngs)
        self.receive = nnx.Linear(WIDTH + WIDTH // 2, WIDTH, rngs=rngs)
        self.pool = nnx.Linear(WIDTH, WIDTH, rngs=rngs)
        self.decide = nnx.Linear(2 * WIDTH, WIDTH, rngs=rngs)
        changes = dimensions + 1 + stretches
        self.each = nnx.Linear(WIDTH, changes, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.settings = SettingEncoder(dimensions, WIDTH, rngs) if is_mixed else None

    def __call__(
        self, draft: _Draft, inputs: Float[Array, "pores inputs"], condition: Condition
    ) -> _Draft:
        pores = draft.separated(condition)
        dimensions, weights = len(pores.centres), pores.exists() / pores.pore_count
        # The numbers in these three lines centre each feature and scale it to about 1.
        places = 4 * pores.centres / pores.side - 2
        sizes = [draft.log_share / 2 + 2, *(8 * pores.half_extents() / pores.side - 1)]
        geometry = jnp.broadcast_arrays(*places, *(places**2 - 1), *sizes, *draft.stretch)
        shift = 0 if self.settings is None else self.settings(condition)
        state = nnx.silu(self.read(jnp.hstack([jnp.stack(geometry, 1), inputs])) + shift)

        state = state + self._pass_messages(state, places, weights)
        pooled = jnp.broadcast_to(nnx.silu(self.pool(weights @ state)), state.shape)
        # For each pore: a move, a change of size, and a change of stretch.
        change = self.each(nnx.silu(self.decide(jnp.hstack([state, pooled])))).T
        # One change of size for all keeps the variety of sizes, which the solver would train away.
        common = change[dimensions:] @ weights
        return _Draft(
            pores.centres + CENTRE_STEP * pores.side * change[:dimensions],
            draft.log_share + LOG_SIZE_STEP * common[0],
            draft.stretch_noise,
            draft.stretch + STRETCH_STEP * common[1:],
        )

    def _pass_messages(
        self, state: Float[Array, "pores width"], places: Vectors, weights: Float[Array, " pores"]
    ) -> Float[Array, "pores width"]:
        """What each pore learns from the mean of the others' messages."""
        offsets = places[:, :, None] - places[:, None]
        diagonals = [one * other / 2 for one, other in combinations(offsets, 2)]
        relation = self.offset(jnp.stack([*offsets, *(jnp.abs(offsets) - 1), *diagonals], -1))
        as_receiver, as_sender = jnp.split(self.send(state), 2, -1)
        messages = nnx.silu(2 * relation + as_receiver[:, None] + as_sender)
        mean_message = jnp.sum(messages * weights[:, None], 1)
        return nnx.silu(self.receive(jnp.hstack([state, mean_message])))


class EllipsoidGenerator(nnx.Module):
    """Scatters up to `pores` pores by the noise, then revises them for the condition."""

    def __init__(self, dimensions: int, pores: int, is_mixed: bool, rngs: nnx.Rngs):
        self.noise_size = noise_size(dimensions, pores)
        keys = jax.random.split(rngs(), REVISIONS)
        self.revisions = nnx.vmap(lambda key: _Revision(dimensions, is_mixed, nnx.Rngs(key)))(keys)

    def __call__(self, noise: Float[Array, " noise"], condition: Condition) -> Ellipsoids:
        shared = noise[:SHARED_NOISE]
        own = noise[SHARED_NOISE:].reshape(-1, pore_noise(condition.dimensions))
        common = jnp.concatenate([shared, condition.conductivity_features()])
        inputs = jnp.hstack([own, jnp.tile(common, (len(own), 1))])
        draft, _ = jax.lax.scan(
            lambda draft, revise: (revise(draft, inputs, condition), None),
            _first_draft(shared, own.T, condition),
            self.revisions,
        )
        return draft.separated(condition).shrunk_to_fit()


def pore_noise(dimensions: int) -> int:
    """How many random numbers each pore has: its place, its size and its stretch."""
    return dimensions + 2


def noise_size(dimensions: int, pores: int) -> int:
    """How many random numbers make one image."""
    return SHARED_NOISE + pores * pore_noise(dimensions)


def _first_draft(shared: Array, own: Float[Array, "noise pores"], condition: Condition) -> _Draft:
    """Pores at random places, of the size and shape that Maxwell's formula suggests."""
    dimensions = condition.dimensions
    place_noise, (size_noise, stretch_noise) = own[:dimensions], own[dimensions:]
    uniform = jax.lax.erf(place_noise / jnp.sqrt(2))  # From −1 to 1.
    centres = SIDE[dimensions] * (0.5 + CENTRE_SPREAD * uniform)
    log_share = _first_log_shares(size_noise, condition)
    return _Draft(centres, log_share, stretch_noise, _first_stretch(shared, condition))


def _first_log_shares(noise: Float[Array, " pores"], condition: Condition) -> Array:
    """Random shares of the porosity that is asked for, or else of the one that round pores need."""
    dimensions = condition.dimensions
    odds_if_round = jnp.exp(condition.log_resistance().mean()) * (dimensions - 1) / dimensions
    if_round = odds_if_round / (1 + odds_if_round)
    porosity = jnp.where(condition.porosity > 0, condition.porosity, if_round)
    exists = jnp.arange(len(noise)) < condition.pore_count
    log_sizes = LOG_SIZE_SPREAD * jnp.tanh(noise)
    return jnp.log(porosity) + log_sizes - jax.nn.logsumexp(log_sizes, where=exists)


def _first_stretch(noise: Float[Array, " shared"], condition: Condition) -> Stretch:
    """Maxwell's shape along the axes, with a random tilt that makes up any porosity deficit."""
    dimensions = condition.dimensions
    log_axes = -condition.log_depolarising() / semi_axis_exponent(dimensions)
    basis = stretch_basis(dimensions)
    along_axes = basis[: dimensions - 1].diagonal(0, 1, 2) @ log_axes
    tilt_noise = noise[: len(basis) - len(along_axes)]
    # A tilt t lowers the porosity that the conductivities need by about t² / 4 in log odds.
    deficit = jax.nn.softplus(DEFICIT_SHARPNESS * condition.porosity_deficit()) / DEFICIT_SHARPNESS
    to_needed_size = 2 * jnp.sqrt(deficit + 1e-6) * jax.lax.rsqrt(jnp.sum(tilt_noise**2) + 1e-4)
    scale = jnp.where(condition.porosity > 0, to_needed_size, TILT_SPREAD)
    return jnp.concatenate([along_axes, scale * tilt_noise])
