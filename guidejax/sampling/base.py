"""What a sampler is, and what it samples. Subclass `Sampler` to bring your own."""

import abc
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from guidejax.runtime.batching import batch_map
from guidejax.runtime.control import numerics
from guidejax.runtime.hosts import on_this_host

CHUNK = 64  # Designs that are scored at a time. More would not stay in a core's cache.
JACOBIAN_CHUNK, PRIOR_CHUNK = 8, 512


class Particle(NamedTuple):
    """A position in free coordinates, with the terms of its density.

    The prior's term leaves out the constraints: `violation` is 0 where they hold.
    """

    position: Float[Any, "*n d"]
    log_prior: Float[Any, "*n"]
    log_likelihood: Float[Any, "*n"]
    violation: Float[Any, "*n"]

    def log_density(self, power: Any = 1.0) -> Float[Array, "*n"]:
        return jnp.where(
            self.violation == 0, self.log_prior + power * self.log_likelihood, -jnp.inf
        )

    def take(self, rows: Any) -> Particle:
        return Particle(*(leaf[rows] for leaf in self))

    def join(self, other: Particle) -> Particle:
        return Particle(*map(numerics().concatenate, zip(self, other, strict=True)))


class Linearised(NamedTuple):
    """The residuals with their Jacobian, and the constraints' violation with its gradient."""

    residuals: Float[Any, "*n m"]
    jacobian: Float[Any, "*n m d"]
    violation: Float[Any, "*n"]
    violation_gradient: Float[Any, "*n d"]


class Density(eqx.Module):
    """A prior times a likelihood, on coordinates in which a flat prior is standard logistic."""

    highest_log_likelihood: ClassVar[float] = 0.0
    """A proposal that would be rejected even at this value is not scored."""

    @abc.abstractmethod
    def evaluate(self, position: Float[Array, " d"]) -> Particle: ...

    @abc.abstractmethod
    def residuals(self, position: Float[Array, " d"]) -> Float[Array, " m"]:
        """A smooth, cheap vector r such that −|r|² / 2 roughly follows the log-likelihood.

        It only guides searches and proposals, so a poor one is slow and never wrong.
        """

    def prior_terms(self, position: Float[Array, " d"]) -> tuple[Array, Array]:
        """A particle's `log_prior` and `violation`. Override it to spare tracing the likelihood."""
        particle = self.evaluate(position)
        return particle.log_prior, particle.violation

    @abc.abstractmethod
    def initial(self, key: PRNGKeyArray, n: int) -> Float[Array, "n d"]:
        """Draws from the prior."""

    @property
    @abc.abstractmethod
    def discrete(self) -> np.ndarray:
        """Which coordinates matter only through a step function."""

    @property
    def stepped(self) -> np.ndarray:
        """Which coordinates the likelihood jumps along: the discrete ones, and those with gaps."""
        return self.discrete

    def free_log_density(self, position: Float[Array, " d"]) -> Float[Array, ""]:
        """The log density in free coordinates, with its Jacobian; −inf outside the constraints."""
        return self.evaluate(position).log_density()

    def evaluate_all(self, positions: Float[Any, "n d"], only: Any = None) -> Particle:
        """`evaluate` for a batch, or for the rows that `only` marks."""
        return batch_map(_evaluate, _as_floats(positions), self, chunk=CHUNK, only=only)

    def priors(self, positions: Float[Any, "n d"]) -> tuple[Float[Any, " n"], Float[Any, " n"]]:
        """`prior_terms` for a batch. That is too little work to share among hosts."""
        with on_this_host():
            return batch_map(_prior_terms, _as_floats(positions), self, chunk=PRIOR_CHUNK)

    def linearised(self, positions: Float[Any, "n d"]) -> Linearised:
        return batch_map(_linearised, _as_floats(positions), self, chunk=JACOBIAN_CHUNK)


class Draws(NamedTuple):
    """Equally weighted draws in free coordinates, and anything that the sampler has to report.

    A sampler that has scored its draws may give them as `particles`, one chain after another.
    """

    positions: Float[Any, "chains draws d"]
    divergences: Any = 0
    statistics: dict[str, Any] | None = None
    particles: Particle | None = None


class Sampler(eqx.Module):
    """The settings of a way to draw from a density."""

    points: ClassVar[int] = 128
    """Quasi-random points for each likelihood. Fewer are faster, and rougher."""
    regions: ClassVar[int] = 16
    """How many probable particles the search looks for, to give as starts."""
    traceable: ClassVar[bool] = False
    """Whether `sample` works under `jit` and `vmap`. An accelerator then runs it as one program."""

    @abc.abstractmethod
    def sample(self, density: Density, starts: Float[Any, "starts d"], key: PRNGKeyArray) -> Draws:
        """Draw from `density`. `starts` are positions all over its support, the best first."""


def float_type() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(float)


def _evaluate(position: Float[Array, " d"], density: Density) -> Particle:
    return density.evaluate(position)


def _prior_terms(position: Float[Array, " d"], density: Density) -> tuple[Array, Array]:
    return density.prior_terms(position)


def _linearised(position: Float[Array, " d"], density: Density) -> Linearised:
    residuals, tangent = jax.linearize(density.residuals, position)
    jacobian = jax.vmap(tangent, out_axes=1)(jnp.eye(len(position), dtype=position.dtype))
    violation, gradient = jax.value_and_grad(lambda at: density.prior_terms(at)[1])(position)
    return Linearised(residuals, jnp.nan_to_num(jacobian), violation, jnp.nan_to_num(gradient))


def _as_floats(positions: Float[Any, "n d"]) -> Float[Any, "n d"]:
    return positions if isinstance(positions, jax.Array) else np.asarray(positions, float_type())
