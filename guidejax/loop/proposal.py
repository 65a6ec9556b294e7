"""The next designs to run, each as likely to work and as unlike the others as it can be."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from guidejax.inverse.optimisation import optimise
from guidejax.inverse.question import Question
from guidejax.inverse.selection import DISTINCT, as_written, probable_particles, robust_particles
from guidejax.inverse.support import chain_starts, find_support
from guidejax.loop.aim import PLAUSIBLE, Aim
from guidejax.loop.job import Job
from guidejax.model.model import Model
from guidejax.problem.dataset import Dataset
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Particle
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO

MAX_BATCH = 2_000
# Sampling may find designs for which less slack will do. It is then repeated with that aim.
MAX_PASSES = 3
WORTH_A_PASS = 0.7  # The new slack must be under this share of the old.
AIM_DESIGNS = 512  # The best so many are scored at each slack that is tried.
# The sampler may lose a narrow region. So this many of the best designs join its draws: from the
# search for the support, and from the batch before.
LEADS = 16
# Where the probable designs run out, so many are drawn anywhere for each that is wanted or run.
FALLBACK_DRAWS, MAX_FALLBACK_DRAWS = 30, 200_000
# With an objective, half of the runs test how far it can go, and need only this probability.
RISKY_PROBABILITY = 0.5
# If the objective is itself a prediction, this share of the runs looks elsewhere for a better one.
EXPLORING_SHARE = 1 / 6

Designs = Float[np.ndarray, "n designed"]
Positions = Float[np.ndarray, "n free"]  # Designs in the sampler's coordinates.


class Batch(NamedTuple):
    """Designs to run.

    Attributes:
        probability: That all of a design's runs meet the spec.
        slack: That of their `Aim`.
        leads: The likeliest designs that were seen, for the next batch's search.
    """

    vectors: Designs
    probability: Float[np.ndarray, " n"]
    slack: float
    leads: Positions | None = None


class Known(NamedTuple):
    """Designs that were run or are running, and those of them to keep well away from."""

    tried: Designs
    avoided: Designs

    def avoiding(self, designs: Designs) -> Known:
        return Known(np.vstack([self.tried, designs]), np.vstack([self.avoided, designs]))


def next_batch(
    model: Model,
    data: Dataset,
    job: Job,
    n: int,
    rng: np.random.Generator,
    running: Designs,
    leads: Positions | None = None,
) -> Batch:
    """Up to `n` designs, the most valuable first, away from those that are still `running`."""
    question = Question.of(model, job.spec, job.space, SMC.points)
    aim, candidates = _aim_and_sample(Aim(question.without_scatter), n, leads, rng)
    leads = _likeliest(candidates, LEADS)
    known = _known(question, data, job, aim.slack).avoiding(running)
    chosen = running[:0]
    if question.objectives is not None and aim.slack == 0:
        chosen = _near_the_optimum(question, candidates, known, n, job.wanted_probability, rng)
    elif job.spec.scatter and aim.slack == 0:
        candidates = robust_particles(question.posterior, candidates, n, 0, rng)[0]
    if (rest := n - len(chosen)) > 0:
        others = _spread(question, aim, candidates, known.avoiding(chosen), rest, rng)
        chosen = np.vstack([chosen, others])
    return Batch(chosen, aim.exact.assess(chosen).probability, aim.slack, leads)


def _known(question: Question, data: Dataset, job: Job, slack: float) -> Known:
    """The runs so far. Those that failed are avoided, and so are those that hit the aim.

    A near copy of a hit would be sure to work, and worth nothing.
    """
    designs, combination = job.split(job.space.vectors(data.designs))
    failed = job.split(job.space.vectors(data.failed))[0]
    hits = question.met_by(data, slack) & (combination >= 0)
    return Known(designs[combination >= 0], designs[hits]).avoiding(failed)


def _aim_and_sample(
    aim: Aim, n: int, earlier_leads: Positions | None, rng: np.random.Generator
) -> tuple[Aim, Particle]:
    """The aim, and allowed designs that are probable under it."""
    searched, _ = find_support(aim.exact, PSO(polish=0), np.log(PLAUSIBLE), rng)
    closer = aim.within_reach(searched.position[: 2 * AIM_DESIGNS])
    leads = searched.position[:LEADS]
    if earlier_leads is not None:
        leads = np.vstack([leads, earlier_leads])
    for _ in range(MAX_PASSES):
        aim, posterior = closer, closer.posterior
        draws = np.vstack(SMC().sample(posterior, chain_starts(searched), next_key(rng)).positions)
        candidates = posterior.evaluate_all(draws[posterior.allows(draws)])
        candidates = candidates.join(posterior.evaluate_all(leads))
        candidates, _ = probable_particles(posterior, candidates, n, 0, rng)
        candidates = candidates.take(posterior.allows(candidates.position))
        closer = aim.within_reach(_likeliest(candidates, AIM_DESIGNS))
        if closer.slack >= WORTH_A_PASS * aim.slack:
            break
    return aim, candidates


def _likeliest(candidates: Particle, most: int) -> Positions:
    return candidates.position[np.argsort(-candidates.log_likelihood)[:most]]


def _near_the_optimum(
    question: Question,
    candidates: Particle,
    known: Known,
    n: int,
    least: float,
    rng: np.random.Generator,
) -> Designs:
    """The best designs that are as probable as is wanted, and in turn with them, riskier ones."""
    is_predicted = any(each.formula.reads for each in question.checklist.objectives)
    count = n - int(EXPLORING_SHARE * n) if is_predicted else n
    found = []
    for probability in dict.fromkeys([least, min(RISKY_PROBABILITY, least)]):
        designs = optimise(question, candidates, count // 2 + 1, probability, rng).vectors
        designs = designs[_is_new(question, designs, known)]
        # The first is the best. After it, any first few are spread over all the others.
        found.append(designs[farthest_first(question.features(designs), len(designs), DISTINCT)])
        known = known.avoiding(designs)
    turns = np.concatenate([np.arange(len(designs)) for designs in found])
    return np.vstack(found)[np.argsort(turns, kind="stable")][:count]


def _spread(
    question: Question,
    aim: Aim,
    candidates: Particle,
    known: Known,
    n: int,
    rng: np.random.Generator,
) -> Designs:
    """`n` probable designs that lie apart, with no more digits than they need."""
    positions = candidates.position[_pick(question, candidates, known, n)]
    if len(positions) < n:  # In a discrete space, the probable designs may all have been run.
        count = min(FALLBACK_DRAWS * (n + len(known.tried)), MAX_FALLBACK_DRAWS)
        candidates = candidates.join(
            aim.posterior.evaluate_all(aim.exact.initial(next_key(rng), count))
        )
        positions = candidates.position[_pick(question, candidates, known, n)]
    return as_written(aim.exact, positions, known.tried).vectors


def _pick(question: Question, candidates: Particle, known: Known, n: int) -> Int[np.ndarray, " m"]:
    """One by one, by probability times the distance to the nearest that is picked or avoided."""
    designs = question.posterior.vectors(candidates.position)
    rows = np.flatnonzero(
        question.posterior.allows(candidates.position) & _is_new(question, designs, known)
    )
    order = farthest_first(
        question.features(designs[rows]),
        n,
        DISTINCT,
        taken=question.features(known.avoided),
        log_weights=candidates.log_likelihood[rows].astype(float),
    )
    return rows[order]


def _is_new(question: Question, designs: Designs, known: Known) -> np.ndarray:
    return KDTree(question.features(known.tried)).query(question.features(designs))[0] > DISTINCT
