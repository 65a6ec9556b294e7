"""The method for one spec: find the support, sample the posterior, select."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from guidejax.inverse import messages, refusals
from guidejax.inverse.closest import nearest_miss
from guidejax.inverse.conflicts import Conflict, find_conflict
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
from guidejax.inverse.selection import probable_particles, robust_particles, select
from guidejax.inverse.support import allowed, polished
from guidejax.model.model import Model
from guidejax.problem.space import Space
from guidejax.problem.spec import Spec
from guidejax.runtime.control import on_accelerator
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import key_from
from guidejax.runtime.threads import meanwhile
from guidejax.sampling.base import Particle, Sampler
from guidejax.sampling.diagnostics import convergence, signs_of_trouble
from guidejax.search.pso import PSO

SEARCHED_KEPT = 16  # The search's best particles, which join the draws.
LIKELIEST_SCORED = 8  # In a refusal, those whose probability is worked out in full.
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

    def min_probability_for(self, spec: Spec) -> float:
        if self.min_probability is not None:
            return self.min_probability
        return LEAST_WITH_OBJECTIVE if spec.has_objectives else LEAST_PROBABILITY

    def sought(self, spec: Spec) -> float:
        """What the search aims for. With an objective, evolution does the rest."""
        min_probability = self.min_probability_for(spec)
        return min(min_probability, LEAST_PROBABILITY) if spec.has_objectives else min_probability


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
    """Scored particles to choose from, the draws among them, and how the sampling went."""

    particles: Particle
    draws: Float[np.ndarray, "draws d"]
    diagnostics: dict[str, Any]
    complaints: list[str]


def solve(request: Request, specs: Sequence[Spec]) -> list[Solution]:
    """A solution for each spec. An accelerator searches and samples for all of them at once."""
    points = request.sampler.points
    questions = [Question.of(request.model, spec, request.space, points) for spec in specs]
    with meanwhile(partial(_compile_scoring, questions[0])):
        explorations = _explore_all(request, questions)
    return list(map(partial(_conclude, request), questions, explorations, strict=True))


def _compile_scoring(question: Question) -> None:
    question.posterior.assess(np.empty((0, len(question.space.names))))


def _explore_all(request: Request, questions: Sequence[Question]) -> list[Exploration]:
    sampler, search, key = request.sampler, request.search, key_from(request.seed)
    posteriors = [question.without_scatter for question in questions]
    sought = [request.sought(question.spec) for question in questions]
    if on_accelerator() and sampler.traceable:
        with progress("Sampling", None):
            return explore_together(posteriors, key, sampler, search, sought)
    pairs = zip(posteriors, sought, strict=True)
    return [explore(posterior, key, sampler, search, goal) for posterior, goal in pairs]


def _conclude(request: Request, question: Question, exploration: Exploration) -> Solution:
    """Select designs from what was found, or look once more and then say why there are none."""
    rng, conflict = np.random.default_rng(request.seed), None
    explored = _inspect(question.without_scatter, request.sampler, exploration)
    if len(explored.draws):
        found = _choose(request, question, explored, rng)
    else:
        found = question.posterior.assess(explored.draws)
    if not len(found.vectors):
        particles, conflict, succeeded = _search_again(request, question, explored.particles, rng)
        explored = explored._replace(particles=particles, complaints=[MISSED])
        if succeeded:
            found = _choose(request, question, explored, rng)
    objectives = question.predicted_objectives(found.vectors)
    if len(found.vectors):
        message = messages.success(question, found, objectives, request.n, explored.complaints)
        closest, relaxations = found.vectors[:1], {}
    else:
        message, closest = _refuse(request, question, explored.particles, conflict, rng)
        relaxations = {} if conflict is None else refusals.relaxations(question, conflict)
    return Solution(
        message, *found, objectives, explored.draws, closest, explored.diagnostics, relaxations
    )


def _search_again(
    request: Request, question: Question, particles: Particle, rng: np.random.Generator
) -> tuple[Particle, Conflict | None, bool]:
    """A dearer search, before a refusal.

    Returns its particles, the conflict among a spec's requirements, and whether it found a design
    that the first search had missed.
    """
    min_probability = request.min_probability_for(question.spec)
    enough = np.log(max(min_probability, LEAST_SOUGHT))
    if question.spec.lone_band is not None:
        better = polished(question.posterior, particles, request.search)
        return better, None, particles.log_likelihood.max() < enough <= better.log_likelihood[0]
    if not question.checklist.requirements:
        return particles, None, False
    conflict = find_conflict(question.posterior, particles, min_probability, rng)
    return conflict.likeliest, conflict, conflict.likeliest.log_likelihood[0] >= enough


def _refuse(
    request: Request,
    question: Question,
    particles: Particle,
    conflict: Conflict | None,
    rng: np.random.Generator,
) -> tuple[str, Float[np.ndarray, "1 d"]]:
    """Why there is no design, and the closest one."""
    min_probability = request.min_probability_for(question.spec)
    posterior, particles = question.posterior, particles.take(np.argsort(-particles.log_likelihood))
    likeliest = posterior.assess(posterior.vectors(particles.position[:LIKELIEST_SCORED]))
    if conflict is not None:
        return refusals.of_spec(question, conflict, likeliest, min_probability), conflict.closest
    if question.spec.lone_band is None:
        return refusals.of_objectives(question, likeliest, min_probability), likeliest.vectors[:1]
    closest = nearest_miss(question, particles, rng)
    return refusals.of_band(question, closest, likeliest, min_probability), closest


def _choose(
    request: Request, question: Question, explored: Explored, rng: np.random.Generator
) -> Assessment:
    """The designs to return, from particles that were scored without any scatter."""
    n, min_probability = request.n, request.min_probability_for(question.spec)
    if question.objectives is not None:
        return optimise(question, explored.particles, n, min_probability, rng)
    arguments = question.posterior, explored.particles, n, min_probability, rng
    if question.spec.scatter:
        top = robust_particles(*arguments)
    else:  # A posterior that the sampler crossed without the level sets is no thin sheet.
        top = probable_particles(*arguments, explored.diagnostics.get("level_set_moves") != 0)
    return select(question, *top, n, min_probability)


def _inspect(posterior: Posterior, sampler: Sampler, exploration: Exploration) -> Explored:
    """The draws within the constraints, in chains of one length, and their diagnostics."""
    searched, draws = allowed(posterior, exploration.searched), exploration.draws
    diagnostics: dict[str, Any] = {
        "sampler": type(sampler).__name__,
        "search_iterations": int(exploration.search_iterations),
    }
    if exploration.status == Status.OUT_OF_REACH or draws is None or draws.particles is None:
        return Explored(searched, posterior.vectors(searched.position[:0]), diagnostics, [])
    chains, drawn = draws.positions, Particle(*map(np.asarray, draws.particles))
    steps, (r_hat, ess) = len(drawn.position), convergence(chains)
    inside = _in_even_chains(posterior.allows(drawn.position).reshape(chains.shape[:2]))
    drawn, ess = drawn.take(inside.ravel()), min(ess, steps) * float(inside.mean())
    divergences = int(draws.divergences)
    diagnostics |= {"r_hat": r_hat, "ess": ess, "divergences": divergences}
    diagnostics |= {"chains": int(inside.any(1).sum()), "steps": steps}
    diagnostics |= {
        name: _as_builtin(value) for name, value in sorted((draws.statistics or {}).items())
    }
    # The search's best come along, in case the sampler lost a narrow region.
    particles = drawn.join(searched.take(np.s_[:SEARCHED_KEPT]))
    complaints = signs_of_trouble(r_hat, ess, divergences, steps)
    return Explored(particles, posterior.vectors(drawn.position), diagnostics, complaints)


def _in_even_chains(inside: Bool[np.ndarray, "chains draws"]) -> Bool[np.ndarray, "chains draws"]:
    """Drop each chain that is mostly outside, and cut the others to the shortest."""
    inside = inside & (2 * inside.sum(1, keepdims=True) >= inside.sum(1).max())
    return inside & (inside.cumsum(1) <= inside.sum(1)[inside.any(1)].min(initial=inside.size))


def _as_builtin(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value
