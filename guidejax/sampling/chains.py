"""Markov chains in groups. Each group adapts on its own, and runs on its own core or device."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from guidejax.errors import require_count
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import generator, next_key
from guidejax.sampling.base import Density, Draws, Point, Sampler, float_type
from guidejax.sampling.metropolis import metropolis, redraw

SEGMENT = 25  # Draws between two updates of the progress bar.
WALL = 0.06  # The softness of a constraint under gradients, as a share of its range.

Positions = Float[Array, "chains d"]
LogDensity = Callable[[Float[Array, " d"]], Float[Array, ""]]


class Chains(Sampler):
    """A sampler that warms up and then draws."""

    group: ClassVar[int]
    chains: int
    warmup: int
    draws: int

    def __check_init__(self) -> None:
        require_count("chains", self.chains, 1, 2**16)
        require_count("warmup", self.warmup, 20)
        require_count("draws", self.draws, 4)

    @abc.abstractmethod
    def adapt(
        self, density: Density, positions: Positions, key: PRNGKeyArray
    ) -> tuple[Positions, PyTree]:
        """Warm a group up. Returns its positions, and each chain's tuning."""

    @abc.abstractmethod
    def run(
        self, density: Density, position: Float[Array, " d"], tuning: PyTree, keys: PRNGKeyArray
    ) -> tuple[Float[Array, "draws d"], Bool[Array, " draws"]]:
        """One chain's next draws, one for each key, and whether each diverged."""

    def sample(self, density: Density, starts: np.ndarray, key: PRNGKeyArray) -> Draws:
        rng = generator(key)
        # Adaptation pools a group's chains, so even one chain is run in company.
        groups = -(-self.chains // self.group)
        rows = np.arange(groups * self.group).reshape(self.group, groups).T % len(starts)
        positions, parts = starts[rows].astype(float_type()), []
        # Discrete coordinates only start to mix after the adaptation.
        settling = -(-self.warmup // SEGMENT // 2) if density.stepped.any() else 0
        segments = settling + -(-self.draws // SEGMENT)
        with progress("Sampling", self.warmup + segments * SEGMENT) as advance:
            positions, tuning = batch_map(
                _adapt, positions, self, density, chunk=1, key=next_key(rng)
            )
            advance(self.warmup)
            for _ in range(segments):
                items = positions, tuning
                parts.append(batch_map(_run, items, self, density, chunk=1, key=next_key(rng)))
                positions = parts[-1][0][:, :, -1]
                advance(SEGMENT)
        draws, diverged = (
            np.concatenate(np.concatenate(leaves, axis=2))[: self.chains, : self.draws]
            for leaves in zip(*parts[settling:], strict=True)
        )
        return Draws(draws, int(diverged.sum()))


def _adapt(positions: Positions, key: PRNGKeyArray, sampler: Chains, density: Density) -> PyTree:
    return sampler.adapt(density, positions, key)


def _run(group: PyTree, key: PRNGKeyArray, sampler: Chains, density: Density) -> PyTree:
    keys = jax.random.split(key, (sampler.group, SEGMENT))
    return jax.vmap(lambda *chain: sampler.run(density, *chain))(*group, keys)


class GradientChains(Chains):
    """Chains that follow the gradient, with Gibbs moves for the discrete coordinates.

    A hard constraint would stop their trajectories dead, so they see a steep slope in its place.
    The density inside is unchanged, and the few draws outside are dropped afterwards.
    """

    @abc.abstractmethod
    def kernel(self, log_density: LogDensity, tuning: PyTree) -> Any:
        """The BlackJAX algorithm."""

    def run(
        self, density: Density, position: Float[Array, " d"], tuning: PyTree, keys: PRNGKeyArray
    ) -> tuple[Array, Array]:
        def advance(state: Any, key: PRNGKeyArray) -> tuple[Any, tuple[Array, Array]]:
            moving, choosing, accepting, restarting = jax.random.split(key, 4)
            before = state.position
            state, info = self.kernel(softened(density, before), tuning).step(moving, state)
            if density.stepped.any():
                moved = jnp.where(density.discrete, before, state.position)
                proposal = redraw(choosing, moved, density.stepped)
                point, _ = metropolis(accepting, density.point(moved), proposal, density, _soft)
                state = start(point.position, restarting)
            return state, (state.position, info.is_divergent)

        def start(position: Array, key: PRNGKeyArray) -> Any:
            return self.kernel(softened(density, position), tuning).init(position, key)

        return jax.lax.scan(advance, start(position, jax.random.fold_in(keys[0], 4)), keys)[1]


def softened(density: Density, held: Float[Array, " d"]) -> LogDensity:
    """The density with soft constraints, and its discrete coordinates held at those of `held`."""

    def log_density(position: Array) -> Array:
        value = _soft(density.point(jnp.where(density.discrete, held, position)))
        # The held coordinates drift harmlessly on a density of their own, and are then put back.
        return value - (density.discrete * position**2).sum() / 6

    return log_density


def _soft(point: Point) -> Float[Array, ""]:
    wall = optax.huber_loss(point.violation / WALL, delta=3.0)
    return point.log_prior + point.log_likelihood - wall
