"""The method for one spec: find the support, sample the posterior, select."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.inverse import messages, refusals
from guidejax.inverse.closest import nearest_miss
from guidejax.inverse.conflicts import find_conflict
from guidejax.inverse.optimisation import optimise
from guidejax.inverse.posterior import Assessment, Posterior
from guidejax.inverse.question import Question
from guidejax.inverse.selection import probable_points, robust_points, select
from guidejax.inverse.support import chain_starts, find_support
from guidejax.model.model import Model
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec
from guidejax.runtime.seeds import generator, key_from, next_key
from guidejax.sampling.base import Draws, Point, Sampler
from guidejax.sampling.diagnostics import complaints, convergence
from guidejax.search.pso import PSO

HOPELESS = 1e-4  # Of min_probability. Sampling seldom improves on the search by more.
# By default a design must be possible; with an objective, probable, as the best lie at the edge.
LEAST_PROBABILITY, LEAST_WITH_OBJECTIVE = 0.01, 0.9


class Request(NamedTuple):
    """All that `design` was given but the specs, checked."""

    model: Model
    space: Space
    sampler: Sampler
    search: PSO
    n: int
    min_probability: float | None
    seed: int

    def least(self, spec: Spec) -> float:
        if self.min_probability is not None:
            return self.min_probability
        return LEAST_WITH_OBJECTIVE if spec.has_objectives else LEAST_PROBABILITY


class Solution(NamedTuple):
    """A result in plain values, which can travel between hosts. `Result` says what they are."""

    message: str
    designs: Float[np.ndarray, "m d"]
    probability: Float[np.ndarray, " m"]
    requirements: Float[np.ndarray, "m requirements"]
    objectives: Float[np.ndarray, "m objectives"]
    draws: Float[np.ndarray, "draws d"]
    closest: Float[np.ndarray, "1 d"]
    diagnostics: dict[str, Any]
    relaxations: dict[str, float]


class Explored(NamedTuple):
    """Scored points to choose from, the draws among them, and how the sampling went."""

    points: Point
    draws: Float[np.ndarray, "draws d"]
    diagnostics: dict[str, Any]
    complaints: list[str]


def solve(request: Request, spec: Spec) -> Solution:
    rng, least = generator(key_from(request.seed)), request.least(spec)
    question = Question.of(request.model, spec, request.space, request.sampler.points)
    floor = min(least, LEAST_PROBABILITY) if spec.has_objectives else least
    points, draws, diagnostics, poor = _explore(question.without_scatter, request, floor, rng)
    found = question.posterior.assess(draws[:0])
    if len(draws):
        found = choose(question, points, request.n, least, rng)
    relaxations: dict[str, float] = {}
    if not len(found.vectors) and spec.lone_band is None and question.checklist.requirements:
        conflict = find_conflict(question.posterior, points, least, rng)
        points = conflict.likeliest
        if np.exp(points.log_likelihood[0]) >= max(least, 1e-12):
            found = choose(question, points, request.n, least, rng)
            poor = ["it missed these designs, which a further search then found"]
    objectives = question.predicted_objectives(found.vectors)
    if len(found.vectors):
        closest = found.vectors[:1]
        message = messages.success(question, found, objectives, request.n, poor)
    else:
        points = points.take(np.argsort(-points.log_likelihood))
        likeliest = question.posterior.assess(question.posterior.vectors(points.position[:8]))
        if not question.checklist.requirements:
            closest, message = likeliest.vectors[:1], refusals.plain(question, likeliest, least)
        elif spec.lone_band is not None:
            closest = nearest_miss(question, points, rng)
            message = refusals.of_band(question, closest, likeliest, least)
        else:
            closest, relaxations = conflict.closest, refusals.relaxations(question, conflict)
            message = refusals.of_spec(question, conflict, likeliest, least)
    return Solution(message, *found, objectives, draws, closest, diagnostics, relaxations)


def choose(
    question: Question, points: Point, n: int, least: float, rng: np.random.Generator
) -> Assessment:
    """The designs to return, from points that were scored without any scatter."""
    if question.objectives is not None:
        return optimise(question, points, n, least, rng)
    climb = robust_points if question.spec.scatter else probable_points
    return select(question, *climb(question.posterior, points, n, least, rng), n, least)


def _explore(
    posterior: Posterior, request: Request, least: float, rng: np.random.Generator
) -> Explored:
    """Search for the support, and sample it unless it is hopeless."""
    floor, sampler = np.log(max(least, 1e-12)), request.sampler
    points, iterations = find_support(posterior, request.search, floor, rng)
    diagnostics = {"sampler": type(sampler).__name__, "search_iterations": iterations}
    if points.log_likelihood[0] < floor + np.log(HOPELESS):
        return Explored(points, posterior.vectors(points.position[:0]), diagnostics, [])
    sampled = Draws(*sampler.sample(posterior, chain_starts(points), next_key(rng)))
    positions, findings = _inspect(posterior, sampled)
    poor = complaints(*(findings[name] for name in ("r_hat", "ess", "divergences", "steps")))
    # The search's best come along, in case the sampler lost a narrow region.
    points = posterior.points(positions).join(points.take(np.s_[:16]))
    return Explored(points, posterior.vectors(positions), diagnostics | findings, poor)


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
