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
from guidejax.runtime.compiling import tracing
from guidejax.runtime.control import numerics, on_accelerator
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import split
from guidejax.sampling.base import Density, Draws, Particle, Sampler, float_type
from guidejax.sampling.metric import Whitened
from guidejax.sampling.metropolis import metropolis, redraw

SEGMENT = 25  # Draws between two updates of the progress bar.
ACCELERATOR_CHAINS = 16  # For each one on a CPU. Fewer would leave the device idle.
FIRST_STEP_SIZE = 0.1  # From which a gradient sampler starts to adapt.
WALL_WIDTH = 0.06  # The softness of a constraint under gradients, as a share of its range.
STEEPEST_WALL = 3.0  # In those widths. Farther out its slope stays the same, so no path diverges.
HELD_VARIANCE = 3.0  # About that of the prior, so held coordinates need no step size of their own.

Positions = Float[Array, "chains d"]
LogDensity = Callable[[Float[Array, " d"]], Float[Array, ""]]


class Chains(Sampler):
    """A sampler that warms up and then draws.

    Args:
        chains: By default `cpu_chains`, and 16 times as many on an accelerator.
    """

    group: ClassVar[int]
    cpu_chains: ClassVar[int]
    traceable: ClassVar[bool] = True
    chains: int | None
    warmup: int
    draws: int

    def __check_init__(self) -> None:
        require_count("chains", 1 if self.chains is None else self.chains, 1, 2**16)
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

    def sample(self, density: Density, starts: Float[Any, "starts d"], key: PRNGKeyArray) -> Draws:
        xp, widening = numerics(), ACCELERATOR_CHAINS if on_accelerator() else 1
        chains = self.chains or self.cpu_chains * widening
        # Adaptation pools a group's chains, so even one chain is run in company.
        groups = -(-chains // self.group)
        rows = np.arange(groups * self.group).reshape(self.group, groups).T % len(starts)
        positions, parts = starts[rows].astype(float_type()), []
        # Discrete coordinates only start to mix after the adaptation.
        settling = self.warmup // 2 if density.stepped.any() else 0
        total = settling + self.draws
        segment = total if tracing() else SEGMENT
        with progress("Sampling", self.warmup + total) as advance:
            adapting, key = split(key, 2)
            positions, tuning = batch_map(_adapt, positions, self, density, chunk=1, key=adapting)
            advance(self.warmup)
            for _ in range(0, total, segment):
                running, key = split(key, 2)
                items = positions, tuning
                parts.append(batch_map(_run, items, self, density, segment, chunk=1, key=running))
                positions = parts[-1][0][:, :, -1]
                advance(segment)
        draws, diverged = (
            xp.concatenate(xp.concatenate(leaves, axis=2))[:chains, settling:total]
            for leaves in zip(*parts, strict=True)
        )
        return Draws(draws, diverged.sum())


def _adapt(positions: Positions, key: PRNGKeyArray, sampler: Chains, density: Density) -> PyTree:
    return sampler.adapt(density, positions, key)


def _run(group: PyTree, key: PRNGKeyArray, sampler: Chains, density: Density, draws: int) -> PyTree:
    keys = jax.random.split(key, (sampler.group, draws))
    return jax.vmap(lambda *chain: sampler.run(density, *chain))(*group, keys)


class GradientChains(Chains):
    """Chains that follow the gradient, with Gibbs moves for the discrete coordinates.

    A hard constraint would stop their trajectories dead, so they see a steep slope in its place.
    The density inside is unchanged, and the few draws outside are dropped afterwards.
    """

    def sample(self, density: Density, starts: Float[Any, "starts d"], key: PRNGKeyArray) -> Draws:
        with jax.default_matmul_precision("highest"):
            whitened = Whitened.at(density, starts)
            draws = super().sample(whitened, starts @ whitened.inverse, key)
            return draws._replace(positions=draws.positions @ whitened.root)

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
                uniforms = jax.random.uniform(choosing, (2,), moved.dtype)
                proposal = redraw(uniforms, moved, density.stepped)
                particle, _ = metropolis(
                    accepting, density.evaluate(moved), proposal, density, _soft_log_density
                )
                state = start(particle.position, restarting)
            return state, (state.position, info.is_divergent)

        def start(position: Array, key: PRNGKeyArray) -> Any:
            return self.kernel(softened(density, position), tuning).init(position, key)

        return jax.lax.scan(advance, start(position, jax.random.fold_in(keys[0], 4)), keys)[1]


def softened(density: Density, held: Float[Array, " d"]) -> LogDensity:
    """The density with soft constraints, and its discrete coordinates held at those of `held`."""

    def log_density(position: Array) -> Array:
        value = _soft_log_density(density.evaluate(jnp.where(density.discrete, held, position)))
        # The held coordinates drift harmlessly on a density of their own, and are then put back.
        return value - (density.discrete * position**2).sum() / (2 * HELD_VARIANCE)

    return log_density


def _soft_log_density(particle: Particle) -> Float[Array, ""]:
    wall = optax.huber_loss(particle.violation / WALL_WIDTH, delta=STEEPEST_WALL)
    return particle.log_prior + particle.log_likelihood - wall
