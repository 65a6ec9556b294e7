"""`design`: find the support, sample the posterior, select."""

from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError, require_count
from guidejax.inverse import messages
from guidejax.inverse.posterior import Posterior, posterior_on
from guidejax.inverse.probability import require_model
from guidejax.inverse.result import Result
from guidejax.inverse.selection import probable_points, select
from guidejax.inverse.support import chain_starts, find_support
from guidejax.model.model import Model
from guidejax.problem.space import Space
from guidejax.problem.target import Target
from guidejax.runtime.seeds import generator, key_from, next_key
from guidejax.sampling.base import Draws, Sampler
from guidejax.sampling.diagnostics import complaints, convergence
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO

MAX_DESIGNS = 10_000
HOPELESS = 1e-4  # Of min_probability. Sampling seldom improves on the search by more.


def design(
    model: Model,
    target: Target,
    n: int = 100,
    *,
    space: Space | None = None,
    sampler: Sampler | None = None,
    init: PSO | None = None,
    extrapolate: bool = False,
    min_probability: float = 0.01,
    seed: int = 0,
) -> Result:
    """Up to `n` varied designs that probably meet the target, or the reason why there are none.

    Args:
        space: Where to search; the model's own by default. The model's constraints still hold.
        sampler: `SMC()` by default; or `NUTS()`, `HMC()`, `RandomWalk()`, or your own.
        init: The support search.
        extrapolate: Widen the bounds that came from the data to mean ± 4σ.
        min_probability: Return fewer designs rather than any under this.
    """
    sampler, search = SMC() if sampler is None else sampler, PSO() if init is None else init
    _check(model, n, sampler, search, min_probability)
    rng = generator(key_from(seed))
    space = model.space.narrow(space)
    space = space.widen() if extrapolate else space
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
    if len(vectors):
        closest = space.frame(vectors[:1])
        poor = complaints(*(diagnostics[name] for name in ("r_hat", "ess", "divergences", "steps")))
        message = messages.success(model, probability, n, poor)
    else:
        candidates = posterior.vectors(points.position[np.argsort(-points.log_likelihood)[:2048]])
        closest = space.frame(_nearest_miss(model, target, space, candidates))
        best = model.probability(posterior.band, candidates[:8] - model.space.origin).max()
        message = messages.refusal(model, target, space, closest, best, min_probability)
    settings = {
        "n": int(n),
        "extrapolate": bool(extrapolate),
        "min_probability": float(min_probability),
        "seed": int(seed),
    }
    designs, draws_table = space.frame(vectors), space.frame(draws)
    return Result(
        message,
        designs,
        probability,
        draws_table,
        closest,
        diagnostics,
        model,
        target,
        space,
        settings,
    )


def _check(model: Any, n: Any, sampler: Any, search: Any, min_probability: Any) -> None:
    require_model(model)
    require_count("n", n, 1, MAX_DESIGNS)
    if not isinstance(sampler, Sampler):
        raise InputError(f"sampler must be an instance, such as SMC(), not {sampler!r}.")
    if not isinstance(search, PSO):
        raise InputError(f"init must be an instance of PSO, not {search!r}.")
    if not (isinstance(min_probability, int | float | np.number) and 0 <= min_probability <= 1):
        raise InputError(f"min_probability must lie from 0 to 1, not be {min_probability!r}.")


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


def _nearest_miss(
    model: Model, target: Target, space: Space, candidates: Float[np.ndarray, "n d"]
) -> Float[np.ndarray, "1 d"]:
    """Far from a band, the likeliest design is often just the one that the model knows least."""
    miss = target.on(model.grid).miss(model.predict(space.frame(candidates)).mean)
    return candidates[[np.nan_to_num(miss.max(1), nan=np.inf).argmin()]]
