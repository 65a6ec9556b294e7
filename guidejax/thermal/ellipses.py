"""Parallel ellipses in a square of 128 pixels: keeping them apart, and drawing them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from guidejax.thermal.fields import RANGE, SIZE, Field

# In pixels.
GAP = 3.0
MARGIN = 2.0
THINNEST = 2.0

Pairs = Float[Array, "pores pores"]


class Ellipses(NamedTuple):
    """Centres and semi-axes in pixels. `angle` turns the major axis from x towards y."""

    x: Float[Array, " pores"]
    y: Float[Array, " pores"]
    major: Float[Array, " pores"]
    minor: Float[Array, " pores"]
    angle: Float[Array, ""]

    def field(self, size: int = SIZE) -> Field:
        """The field at the centres of `size` × `size` cells. Its sign is exact."""
        grid = (jnp.arange(size, dtype=self.x.dtype) + 0.5) * (SIZE / size)
        x, y, major, minor = (value[:, None, None] for value in self[:4])
        along, across = _turn(grid - x, grid[:, None] - y, -self.angle)
        along, across = (along * (1 / major)) ** 2, (across * (1 / minor)) ** 2
        square = along + across + 1e-6
        slope = along * major**-2 + across * minor**-2 + 1e-9
        # The level over its slope is the distance, to first order at the wall.
        distance = (square - square * jax.lax.rsqrt(square)) * jax.lax.rsqrt(slope)
        return jnp.tanh(jnp.maximum(distance, -minor).min(0) / RANGE)

    def settle(self, steps: int) -> "Ellipses":
        """Push overlapping ellipses apart, and back inside the square."""

        def push(_: int, now: Ellipses) -> Ellipses:
            normal_x, normal_y, apart, widths = now._contacts()
            overlap = 0.45 * jax.nn.relu(widths + GAP - apart)
            x, y = now.x + (overlap * normal_x).sum(1), now.y + (overlap * normal_y).sum(1)
            return now._replace(x=x, y=y)._enclose()

        return jax.lax.fori_loop(0, steps, push, self._enclose())

    def shrink_to_fit(self) -> "Ellipses":
        """Shrink each ellipse just enough to clear its neighbours and the edges."""
        scale = jnp.minimum(self.room(), 1)
        major, minor = (jnp.maximum(scale * axis, THINNEST) for axis in (self.major, self.minor))
        return self._replace(major=major, minor=minor)

    def room(self) -> Float[Array, " pores"]:
        """The factor by which each ellipse could grow; under 1 where it is too large."""
        _, _, apart, widths = self._contacts()
        to_edges = [
            (SIZE / 2 - MARGIN - jnp.abs(centre - SIZE / 2)) / extent
            for centre, extent in zip((self.x, self.y), self.extents(), strict=True)
        ]
        return jnp.minimum(((apart - GAP) / widths).min(1), jnp.minimum(*to_edges))

    def _contacts(self) -> tuple[Pairs, Pairs, Pairs, Pairs]:
        """For each pair a direction, and along it the centres' distance and the two half-widths.

        Clearance along any direction proves that two convex shapes are apart.
        """
        along, across = _turn(self.x[:, None] - self.x, self.y[:, None] - self.y, -self.angle)
        # Ellipses that share a centre part along their minor axes.
        order = jnp.arange(len(self.x))
        across = across + 1e-3 * (order[:, None] - order + 0.5)
        u = along / (self.major[:, None] + self.major) ** 2
        v = across / (self.minor[:, None] + self.minor) ** 2
        length = jnp.sqrt(u**2 + v**2 + 1e-20)
        # Near the best direction the clearance is stationary, and the direction's own derivative
        # would make `settle` chaotic.
        u, v = jax.lax.stop_gradient((u / length, v / length))
        width = jnp.sqrt((u * self.major[:, None]) ** 2 + (v * self.minor[:, None]) ** 2)
        apart = jnp.where(order[:, None] == order, 10.0 * SIZE, u * along + v * across)
        return *_turn(u, v, self.angle), apart, width + width.T

    def extents(self) -> tuple[Float[Array, " pores"], Float[Array, " pores"]]:
        cos, sin = jnp.cos(self.angle), jnp.sin(self.angle)
        return (
            jnp.sqrt((self.major * cos) ** 2 + (self.minor * sin) ** 2),
            jnp.sqrt((self.major * sin) ** 2 + (self.minor * cos) ** 2),
        )

    def _enclose(self) -> "Ellipses":
        free_x, free_y = (jax.nn.relu(SIZE / 2 - MARGIN - extent) for extent in self.extents())
        return self._replace(
            x=jnp.clip(self.x, SIZE / 2 - free_x, SIZE / 2 + free_x),
            y=jnp.clip(self.y, SIZE / 2 - free_y, SIZE / 2 + free_y),
        )


def semi_axes(area: Array, log_aspect: Array) -> tuple[Array, Array]:
    """Major and minor, of an ellipse that covers the share `area` of the square."""
    radius = SIZE * jnp.sqrt(area / jnp.pi)
    major, minor = radius * jnp.exp(log_aspect / 2), radius * jnp.exp(-log_aspect / 2)
    return jnp.maximum(major, THINNEST), jnp.maximum(minor, THINNEST)


def _turn(x: Array, y: Array, angle: Array) -> tuple[Array, Array]:
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return cos * x - sin * y, sin * x + cos * y
