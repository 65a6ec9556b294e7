"""The search for designs whose probability is not negligible (Sec. 2.3).

It scores draws from the prior, and goes on only as far as it must: to Gauss–Newton descents on the
residuals, which have wide basins where a precise model's likelihood is a needle; and then to
swarms on the likelihood itself, which can also change discrete parameters.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from guidejax.errors import InputError
from guidejax.inverse.posterior import Posterior, to_free
from guidejax.runtime.control import numerics, repeat, run_program, when, while_loop
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import next_key, split
from guidejax.sampling.base import Density, Particle
from guidejax.sampling.coordinates import from_cube, to_cube
from guidejax.search.gauss_newton import UNIT_VIOLATION, gauss_newton
from guidejax.search.polish import polish
from guidejax.search.pso import PSO, Swarm

DESCENTS = 32  # At a time.
DESCENT_ROUNDS = 4
PATIENCE = 12  # Iterations that the swarms get in which to make progress.
LEAST_PROGRESS = 0.05  # The share of its log-likelihood that their best must shed in that time.
STARTS = 64  # That a sampler is given.
STEPS_BACK = np.append(0, np.geomspace(1e-4, 0.5, 15))  # As shares of the way to a summit.
START_RANGE = 4.0  # How far below the best log-likelihood a chain may start.


class Support(NamedTuple):
    """What a search found, the likeliest first, and the iterations that its swarms took."""

    particles: Particle
    iterations: Int[Any, ""]


class _Flying(NamedTuple):
    swarm: Swarm
    record: Float[Any, ""]
    waited: Int[Any, ""]


def search_support(
    density: Density, search: PSO, floor: Any, key: PRNGKeyArray, wanted: int = 1
) -> Support:
    """Look for `wanted` particles with a log-likelihood of `floor` or more. It is pure."""
    drawing, flying = split(key, 2)
    drawn = ranked(density.evaluate_all(density.initial(drawing, search.swarms * search.particles)))
    size = min(DESCENTS, len(drawn.position))

    def goes_on(state: tuple[Particle, Any]) -> Bool[Any, ""]:
        return (state[1] < DESCENT_ROUNDS) & ((merit(state[0]) >= floor).sum() < wanted)

    def descend(state: tuple[Particle, Any]) -> tuple[Particle, Any]:
        # The first in the queue descend, and join its end.
        queue, rounds = state
        ends = density.evaluate_all(gauss_newton(density.linearised, queue.position[:size]))
        return queue.take(np.s_[size:]).join(ends), rounds + 1

    found, _ = while_loop(goes_on, descend, (drawn, 0))

    def fly(_: Support) -> Support:
        swarm = _run_swarms(density, search, found, floor, flying)
        best = _positions(swarm.best)
        log_prior, violation = density.priors(best)
        return Support(
            Particle(best, log_prior, swarm.best_value.ravel(), violation), swarm.iteration
        )

    flown, iterations = when(merit(found).max() < floor, fly, Support(drawn, 0))
    # A swarm ends in a tight cluster, which would crowd the other regions out.
    return Support(ranked(found.join(ranked(flown).take(np.s_[:size]))), iterations)


def merit(particles: Particle) -> Float[Any, " n"]:
    """The log-likelihood, or −inf where the prior rules a particle out."""
    allowed = (particles.violation == 0) & (particles.log_prior > -np.inf)
    return numerics().where(allowed, particles.log_likelihood, -np.inf)


def ranked(particles: Particle) -> Particle:
    """The particles in the order of their merit, the best first."""
    return particles.take(numerics().argsort(-merit(particles), stable=True))


def _run_swarms(
    density: Density, search: PSO, starts: Particle, floor: Any, key: PRNGKeyArray
) -> Swarm:
    """Fly until a particle reaches the floor, or the best has stopped rising."""
    xp = numerics()

    def goes_on(state: _Flying) -> Bool[Any, ""]:
        patient = (state.waited < PATIENCE) & (state.swarm.iteration < search.iterations)
        return patient & (state.swarm.best_value.max() < floor)

    def iterate(state: _Flying) -> _Flying:
        values = merit(density.evaluate_all(_positions(state.swarm.position)))
        swarm = search.fly(state.swarm, values, key)
        best = swarm.best_value.max()
        rose = best > (1 - LEAST_PROGRESS) * state.record
        return _Flying(
            swarm, xp.where(rose, best, state.record), xp.where(rose, 0, state.waited + 1)
        )

    first = _Flying(search.start(to_cube(starts.position), merit(starts)), -np.inf, 0)
    return while_loop(goes_on, iterate, first).swarm


def _positions(cube: Float[Any, "swarms particles d"]) -> Float[Any, "n d"]:
    return from_cube(cube.reshape(-1, cube.shape[-1]))


def chain_starts(found: Particle) -> Float[Any, "starts d"]:
    """Among the likeliest particles, the best and then each time the farthest from those taken.

    So every region that the search found gets a start. With too few particles, they are repeated.
    """
    xp, cube = numerics(), to_cube(found.position)
    likely = merit(found) >= merit(found)[0] - START_RANGE

    def take(index: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        rows, nearest = state
        row = xp.where(nearest.max() > 0, nearest.argmax(), -1)
        nearest = xp.minimum(nearest, ((cube - cube[row]) ** 2).sum(1))
        return xp.where(xp.arange(STARTS) == index, row, rows), nearest

    rows, _ = repeat(STARTS, take, (xp.zeros(STARTS, int), xp.where(likely, np.inf, 0)))
    return found.position[rows[xp.arange(STARTS) % (rows >= 0).sum()]]


def find_support(
    posterior: Posterior, search: PSO, floor: float, rng: np.random.Generator
) -> tuple[Particle, int]:
    """On the host: allowed particles, the likeliest first, and the swarms' iterations."""
    with progress("Searching", None):
        found = run_program(search_support, posterior, search, np.asarray(floor), next_key(rng))
    return allowed(posterior, found.particles), int(found.iterations)


def allowed(posterior: Posterior, particles: Particle) -> Particle:
    """The particles that meet the constraints in float64 too."""
    kept = (merit(particles) > -np.inf) & posterior.allows(particles.position)
    if not kept.any():
        raise InputError(
            "The constraints hold only by less than single precision can tell. State the "
            "parameters as differences from a nominal value."
        )
    return particles.take(kept)


class Ascent(eqx.Module):
    """The log-likelihood itself, compressed so that L-BFGS-B copes far out, behind a soft wall."""

    density: Density

    def __call__(self, cube: Float[Array, " free"]) -> Float[Array, ""]:
        particle = self.density.evaluate(from_cube(cube))
        return -jnp.log1p(-particle.log_likelihood) - (particle.violation / UNIT_VIOLATION) ** 2


def polished(posterior: Posterior, particles: Particle, search: PSO) -> Particle:
    """The particles, and the likelihood's local maxima near the best, the likeliest first."""
    particles = ranked(particles)
    if not search.polish:
        return particles
    leaders = to_cube(chain_starts(particles)[: search.swarms].astype(float))
    summits = polish(Ascent(posterior), leaders, search.polish)
    # A summit may lie just past a constraint, so the way there is tried as well.
    way = 1 - STEPS_BACK[:, None, None]
    on_the_way = posterior.evaluate_all(to_free(np.vstack(leaders + way * (summits - leaders))))
    return allowed(posterior, ranked(particles.join(on_the_way)))
