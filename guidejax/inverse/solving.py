"""The method for one spec: find the support, sample the posterior, select."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.inverse import messages, refusals
from guidejax.inverse.closest import nearest_miss
from guidejax.inverse.conflicts import find_conflict
from guidejax.inverse.exploration import (
    LEAST_SOUGHT,
    Exploration,
    Status,
    explore,
    explore_together,
)
from guidejax.inverse.optimisation import optimise
from guidejax.inverse.posterior import Assessment, Posterior
from guidejax.inverse.question import Question
from guidejax.inverse.selection import probable_points, robust_points, select
from guidejax.inverse.support import allowed, polished
from guidejax.model.model import Model
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec
from guidejax.runtime.control import on_accelerator
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import key_from
from guidejax.sampling.base import Point, Sampler
from guidejax.sampling.diagnostics import complaints, convergence
from guidejax.search.pso import PSO

SEARCHED_KEPT = 16
MISSED = "it missed these designs, which a further search then found"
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

    def sought(self, spec: Spec) -> float:
        """What the search aims for. With an objective, evolution does the rest."""
        least = self.least(spec)
        return min(least, LEAST_PROBABILITY) if spec.has_objectives else least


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


def solve(request: Request, specs: Sequence[Spec]) -> list[Solution]:
    """A solution for each spec. An accelerator searches and samples for all of them at once."""
    sampler, search, key = request.sampler, request.search, key_from(request.seed)
    questions = [Question.of(request.model, spec, request.space, sampler.points) for spec in specs]
    posteriors = [question.without_scatter for question in questions]
    sought = [request.sought(spec) for spec in specs]
    if on_accelerator() and sampler.traceable:
        with progress("Sampling", None):
            explorations = explore_together(posteriors, key, sampler, search, sought)
    else:
        pairs = zip(posteriors, sought, strict=True)
        explorations = [explore(each, key, sampler, search, least) for each, least in pairs]
    return list(map(partial(_conclude, request), questions, explorations))


def _conclude(request: Request, question: Question, exploration: Exploration) -> Solution:
    """Select designs from what was found, or look once more and then say why there are none."""
    spec, rng = question.spec, np.random.default_rng(request.seed)
    least = request.least(spec)
    explored = _inspect(question.without_scatter, request.sampler, exploration)
    points, draws, diagnostics, poor = explored
    if len(draws):
        found = choose(question, points, request.n, least, rng)
    else:
        found = question.posterior.assess(draws)
    if not len(found.vectors) and spec.lone_band is not None:
        best = points.log_likelihood.max()
        points = polished(question.posterior, points, request.search)
        if best < np.log(max(least, LEAST_SOUGHT)) <= points.log_likelihood[0]:
            found, poor = choose(question, points, request.n, least, rng), [MISSED]
    relaxations: dict[str, float] = {}
    if not len(found.vectors) and spec.lone_band is None and question.checklist.requirements:
        conflict = find_conflict(question.posterior, points, least, rng)
        points = conflict.likeliest
        if np.exp(points.log_likelihood[0]) >= max(least, LEAST_SOUGHT):
            found = choose(question, points, request.n, least, rng)
            poor = [MISSED]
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


def _inspect(posterior: Posterior, sampler: Sampler, exploration: Exploration) -> Explored:
    """The draws within the constraints, in chains of one length, and their diagnostics."""
    searched, draws = allowed(posterior, exploration.searched), exploration.draws
    diagnostics: dict[str, Any] = {
        "sampler": type(sampler).__name__,
        "search_iterations": int(exploration.search_iterations),
    }
    if exploration.status == Status.OUT_OF_REACH or draws is None or draws.points is None:
        return Explored(searched, posterior.vectors(searched.position[:0]), diagnostics, [])
    chains, drawn = draws.positions, Point(*map(np.asarray, draws.points))
    steps, (r_hat, ess) = len(drawn.position), convergence(chains)
    inside = posterior.allows(drawn.position).reshape(chains.shape[:2])
    # A chain that is mostly outside is dropped, and the others are cut to the shortest.
    inside &= 2 * inside.sum(1, keepdims=True) >= inside.sum(1).max()
    used = inside.any(1)
    inside &= inside.cumsum(1) <= inside.sum(1)[used].min(initial=steps)
    drawn, ess = drawn.take(inside.ravel()), min(ess, steps) * float(inside.mean())
    divergences = int(draws.divergences)
    diagnostics |= {"r_hat": r_hat, "ess": ess, "divergences": divergences}
    diagnostics |= {"chains": int(used.sum()), "steps": steps}
    diagnostics |= {name: _plain(value) for name, value in sorted((draws.statistics or {}).items())}
    # The search's best come along, in case the sampler lost a narrow region.
    points = drawn.join(searched.take(np.s_[:SEARCHED_KEPT]))
    poor = complaints(r_hat, ess, divergences, steps)
    return Explored(points, posterior.vectors(drawn.position), diagnostics, poor)


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value
