"""The generators. Each maps noise and a condition to a layout, which draws a field at any size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from guidejax.thermal.ellipses import Ellipses, semi_axes
from guidejax.thermal.fields import SIZE, Field
from guidejax.thermal.layers import (
    CELL,
    CONDITION_FEATURES,
    Condition,
    condition_features,
    from_cells,
    resistance,
    windows,
)

Noise = Float[Array, " noise"]

_WIDTH = 64
_SHARED_NOISE = 4
_PORE_NOISE = 4
_REVISIONS = 3


class _Draft(NamedTuple):
    """Ellipses in free coordinates. `stretch` is log aspect × (cos, sin) of twice the angle."""

    x: Float[Array, " pores"]
    y: Float[Array, " pores"]
    log_area: Float[Array, " pores"]
    quirk: Float[Array, " pores"]
    stretch: Float[Array, " 2"]

    def settled(self) -> Ellipses:
        p, q = self.stretch
        log_aspect = _soft_limit(jnp.sqrt(p**2 + q**2 + 1e-6), 2.6)
        area = jnp.exp(jnp.minimum(self.log_area, 0))
        axes = semi_axes(area, log_aspect * (1 + 0.1 * jnp.tanh(self.quirk)))
        return Ellipses(self.x, self.y, *axes, jnp.arctan2(q, p + 1e-12) / 2).settle(5)


class _Revision(nnx.Module):
    """Lets each pore look at the others, then move. Their order does not matter."""

    def __init__(self, rngs: nnx.Rngs):
        inputs = 9 + _PORE_NOISE + _SHARED_NOISE + CONDITION_FEATURES
        self.read = nnx.Linear(inputs, _WIDTH, rngs=rngs)
        self.send = nnx.Linear(_WIDTH, _WIDTH, rngs=rngs)
        self.offset = nnx.Linear(5, _WIDTH // 2, rngs=rngs)
        self.receive = nnx.Linear(_WIDTH + _WIDTH // 2, _WIDTH, rngs=rngs)
        self.pool = nnx.Linear(_WIDTH, _WIDTH, rngs=rngs)
        self.decide = nnx.Linear(2 * _WIDTH, _WIDTH, rngs=rngs)
        self.each = nnx.Linear(_WIDTH, 5, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, draft: _Draft, given: Float[Array, "pores features"]) -> _Draft:
        now = draft.settled()
        x, y = (now.x - SIZE / 2) / 32, (now.y - SIZE / 2) / 32
        shape = [draft.log_area / 2 + 2, *(extent / 16 - 1 for extent in now.extents())]
        own = jnp.stack(jnp.broadcast_arrays(x, y, x**2 - 1, y**2 - 1, *shape, *draft.stretch), 1)
        state = nnx.silu(self.read(jnp.concatenate([own, given], 1)))

        dx, dy = x[:, None] - x, y[:, None] - y
        offsets = jnp.stack([dx, dy, jnp.abs(dx) - 1, jnp.abs(dy) - 1, dx * dy / 2], -1)
        mine, theirs = jnp.split(self.send(state), 2, -1)
        heard = nnx.silu(2 * self.offset(offsets) + mine[:, None] + theirs).mean(1)
        state = state + nnx.silu(self.receive(jnp.concatenate([state, heard], 1)))
        whole = jnp.broadcast_to(nnx.silu(self.pool(state.mean(0))), state.shape)
        change = self.each(nnx.silu(self.decide(jnp.concatenate([state, whole], 1)))).T
        return _Draft(
            now.x + 12 * change[0],
            now.y + 12 * change[1],
            # One factor for all keeps the variety of sizes, which the solver would train away.
            draft.log_area + 0.3 * change[2].mean(),
            draft.quirk,
            draft.stretch + 0.5 * change[3:].mean(1),
        )


class EllipseGenerator(nnx.Module):
    """Scatters parallel ellipses by the noise, then revises them for the condition."""

    def __init__(self, pores: int, rngs: nnx.Rngs):
        self.noise_size = _SHARED_NOISE + pores * _PORE_NOISE
        keys = jax.random.split(rngs(), _REVISIONS)
        self.revisions = nnx.vmap(lambda key: _Revision(nnx.Rngs(key)))(keys)

    def __call__(self, noise: Noise, condition: Condition) -> Ellipses:
        shared, own = noise[:_SHARED_NOISE], noise[_SHARED_NOISE:].reshape(-1, _PORE_NOISE)
        # The first draft follows Maxwell's estimate for dilute pores.
        along, across = resistance(condition)
        porosity = jnp.exp((along + across) / 2) / 2
        log_area = jnp.log(porosity / (1 + porosity)) + nnx.log_softmax(0.4 * jnp.tanh(own[:, 2]))
        x, y = SIZE / 2 + 0.42 * SIZE * jax.lax.erf(own[:, :2].T / jnp.sqrt(2))
        draft = _Draft(x, y, log_area, own[:, 3], jnp.stack([across - along, 0.6 * shared[0]]))
        common = jnp.concatenate([shared, condition_features(condition)])
        given = jnp.concatenate([own, jnp.tile(common, (len(own), 1))], 1)
        draft, _ = jax.lax.scan(
            lambda now, revise: (revise(now, given), None), draft, self.revisions
        )
        return draft.settled().shrink_to_fit()


class Raster(NamedTuple):
    """A field of any shapes, known at the centres of a coarse grid."""

    values: Field

    def field(self, size: int = SIZE) -> Field:
        """The field at the centres of `size` × `size` cells."""
        return jax.image.resize(self.values, (size, size), "cubic")


class FieldGenerator(nnx.Module):
    """Convolves a grid of noise into a field, and so assumes nothing about the pores' shape."""

    def __init__(self, resolution: int, rngs: nnx.Rngs):
        self.side = resolution // CELL + 4
        self.noise_size = _SHARED_NOISE + 2 * self.side**2
        self.place = nnx.Param(jnp.zeros((self.side, self.side, _WIDTH), jnp.float32))
        self.common = nnx.Linear(_SHARED_NOISE + CONDITION_FEATURES, _WIDTH, rngs=rngs)
        self.read = nnx.Linear(2, _WIDTH, rngs=rngs)
        self.convolutions = nnx.List([nnx.Linear(4 * _WIDTH, _WIDTH, rngs=rngs) for _ in range(3)])
        self.shifts = nnx.List([nnx.Linear(2 * _WIDTH, _WIDTH, rngs=rngs) for _ in range(3)])
        self.level = nnx.Linear(2 * _WIDTH, 1, kernel_init=nnx.initializers.zeros, rngs=rngs)
        self.paint = nnx.Linear(4 * _WIDTH, CELL**2, rngs=rngs)

    def __call__(self, noise: Noise, condition: Condition) -> Raster:
        shared, local = noise[:_SHARED_NOISE], noise[_SHARED_NOISE:]
        common = nnx.silu(self.common(jnp.concatenate([shared, condition_features(condition)])))
        grid = nnx.silu(self.read(local.reshape(self.side, self.side, 2)) + self.place[...])
        for convolve, shift in zip(self.convolutions, self.shifts, strict=True):
            # The grid's mean tells each place what the rest has drawn.
            context = shift(jnp.concatenate([common, grid.mean((0, 1))]))
            grid = nnx.silu(convolve(windows(grid)) + context)
        values = _smooth(from_cells(self.paint(windows(grid))))
        # Noise shapes the pores, but the condition sets how much of the image they take.
        level = (
            self.level(jnp.concatenate([common, grid.mean((0, 1))]))[0] + jnp.sum(condition) - 0.3
        )
        return Raster(jnp.tanh(values - values.mean() + level * values.std()))


Generator = EllipseGenerator | FieldGenerator
Layout = Ellipses | Raster


def build_generator(pores: int | None, resolution: int, rngs: nnx.Rngs) -> Generator:
    """Ellipses for a fixed count of pores, or else a free field."""
    return EllipseGenerator(pores, rngs) if pores else FieldGenerator(resolution, rngs)


def _soft_limit(value: Array, most: float) -> Array:
    return value / (1 + (value / most) ** 6) ** (1 / 6)


def _smooth(values: Field) -> Field:
    """A binomial filter, which removes the seams between cells."""
    for _ in range(2):
        padded = jnp.concatenate([values[:1], values, values[-1:]])
        values = (padded[:-2] + 2 * values + padded[2:]).T / 4
    return values
