"""The method for one target: find the support, sample the posterior, select."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.inverse import messages
from guidejax.inverse.closest import descend, nearest_miss
from guidejax.inverse.posterior import Posterior, posterior_on
from guidejax.inverse.selection import probable_points, select
from guidejax.inverse.support import chain_starts, find_support
from guidejax.model.model import Model
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.runtime.seeds import generator, key_from, next_key
from guidejax.sampling.base import Draws, Sampler
from guidejax.sampling.diagnostics import complaints, convergence
from guidejax.search.pso import PSO

HOPELESS = 1e-4  # Of min_probability. Sampling seldom improves on the search by more.


class Request(NamedTuple):
    """All that `design` was given but the targets, checked."""

    model: Model
    space: Space
    sampler: Sampler
    search: PSO
    n: int
    min_probability: float
    seed: int


class Solution(NamedTuple):
    """A result in plain values, which can travel between hosts."""

    message: str
    designs: Float[np.ndarray, "m d"]
    probability: Float[np.ndarray, " m"]
    draws: Float[np.ndarray, "draws d"]
    closest: Float[np.ndarray, "1 d"]
    diagnostics: dict[str, Any]


def solve(request: Request, target: Target) -> Solution:
    model, space, sampler, search, n, min_probability, seed = request
    rng = generator(key_from(seed))
    posterior = posterior_on(model, target, space, sampler.points)
    floor = np.log(max(min_probability, 1e-12))
    points, iterations = find_support(posterior, search, floor, rng)
    diagnostics: dict[str, Any] = {
        "sampler": type(sampler).__name__,
        "search_iterations": iterations,
    }
    draws = vectors = np.empty((0, len(space.names)))
    probability = np.empty(0)
    if points.log_likelihood[0] >= floor + np.log(HOPELESS):
        sampled = Draws(*sampler.sample(posterior, chain_starts(points), next_key(rng)))
        positions, findings = _inspect(posterior, sampled)
        draws, diagnostics = posterior.vectors(positions), diagnostics | findings
        # The search's best come along, in case the sampler lost a narrow region.
        points = posterior.points(positions).join(points.take(np.s_[:16]))
        points, bar = probable_points(posterior, points, n, min_probability, rng)
        vectors, probability = select(model, space, posterior, points, bar, n, min_probability)
        poor = complaints(*(diagnostics[name] for name in ("r_hat", "ess", "divergences", "steps")))
    if not len(vectors):
        descended = descend(model, posterior, search, rng)
        points = descended.join(points)
        if (descended.log_likelihood >= floor).any():
            likely = descended.take(descended.log_likelihood >= floor)
            likely, bar = probable_points(posterior, likely, n, min_probability, rng)
            vectors, probability = select(model, space, posterior, likely, bar, n, min_probability)
            draws, poor = draws[:0], ["it missed these designs, which a descent then found"]
    if len(vectors):
        closest = vectors[:1]
        message = messages.success(model, space.frame(vectors), probability, n, poor)
    else:
        points = points.take(np.argsort(-points.log_likelihood))
        closest = nearest_miss(model, space, posterior, search, points, rng)
        likeliest = np.vstack([closest, posterior.vectors(points.position[:7])])
        best = model.probability(posterior.limits, likeliest - model.space.origin).max()
        message = messages.refusal(
            model, target, space, space.frame(closest), best, min_probability
        )
    return Solution(message, vectors, probability, draws, closest, diagnostics)


def _inspect(
    posterior: Posterior, draws: Draws
) -> tuple[Float[np.ndarray, "n free"], dict[str, Any]]:
    """The draws within the constraints, in chains of one length, and their diagnostics."""
    chains = np.asarray(draws.positions)
    if chains.ndim != 3 or chains.shape[2] != posterior.chart.dimension or chains.shape[1] < 4:
        raise InputError(
            f"A sampler must return positions of shape (chains, 4 or more draws, "
            f"{posterior.chart.dimension}), not {chains.shape}."
        )
    r_hat, ess = map(float, convergence(chains))
    inside = [chain[posterior.allows(chain)] for chain in chains]
    inside = [chain for chain in inside if 2 * len(chain) >= max(map(len, inside))]
    length = min(map(len, inside))
    steps, kept = chains[..., 0].size, len(inside) * length
    findings = {
        "r_hat": r_hat,
        "ess": min(ess, steps) * kept / steps,
        "divergences": int(draws.divergences),
    }
    findings |= {"chains": len(inside), "steps": steps, **(draws.statistics or {})}
    return np.concatenate([chain[:length] for chain in inside]), findings
