"""The next designs to run, each as likely to work and as unlike the others as it can be."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from guidejax.inverse.optimisation import optimise
from guidejax.inverse.question import Question
from guidejax.inverse.selection import DISTINCT, as_written, probable_points, robust_points
from guidejax.inverse.support import chain_starts, find_support
from guidejax.loop.aim import PLAUSIBLE, Aim
from guidejax.loop.job import Job
from guidejax.model.model import Model
from guidejax.problem.dataset import Dataset
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Point
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO

MAX_BATCH = 2_000
PASSES = 3  # Of sampling, while each shows that the aim can be set nearer to the target.
PROGRESS = 0.7  # A further pass is made only if the slack has fallen below this share.
SCOUTS = 512  # The designs by which the aim is set.
BEST_SCOUTS = 16  # They join the draws, in case the sampler lost a narrow region.
# Where the probable designs run out, so many are drawn anywhere for each that is wanted or run.
FALLBACK_DRAWS, MAX_FALLBACK = 30, 200_000
# With an objective, half of the runs test how far it can go, at this probability.
BOLD = 0.5
# If the objective is itself a prediction, this share of the runs looks elsewhere for a better one.
EXPLORING = 1 / 6

Designs = Float[np.ndarray, "n designed"]


class Batch(NamedTuple):
    """Designs to run, the probability that their runs meet the spec, and the slack of their aim."""

    vectors: Designs
    probability: Float[np.ndarray, " n"]
    slack: float


class Known(NamedTuple):
    """Designs that were run or are running, and those of them to keep well away from."""

    tried: Designs
    avoided: Designs

    def joined(self, designs: Designs) -> "Known":
        return Known(*(np.vstack([own, designs]) for own in self))


def next_batch(
    model: Model, data: Dataset, job: Job, n: int, rng: np.random.Generator, running: Designs
) -> Batch:
    """Up to `n` designs, the most valuable first, away from those that are still `running`."""
    question = Question.of(model, job.spec, job.space, SMC.points)
    aim, points = _candidates(Aim(question.without_scatter), n, rng)
    known = _known(question, data, job, aim.slack).joined(running)
    chosen = running[:0]
    if question.objectives is not None and not aim.slack:
        chosen = _near_the_optimum(question, points, known, n, job.wanted_probability, rng)
    elif job.spec.scatter and not aim.slack:
        points = robust_points(question.posterior, points, n, 0, rng)[0]
    if (rest := n - len(chosen)) > 0:
        chosen = np.vstack(
            [chosen, _spread(question, aim, points, known.joined(chosen), rest, rng)]
        )
    return Batch(chosen, aim.exact.assess(chosen).probability, aim.slack)


def _known(question: Question, data: Dataset, job: Job, slack: float) -> Known:
    """A near copy of a run that hits the aim would be sure to work, and worth nothing."""
    designs, combination = job.split(job.space.vectors(data.designs))
    failed = job.split(job.space.vectors(data.failed))[0]
    hits = question.met_by(data, slack) & (combination >= 0)
    return Known(designs[combination >= 0], designs[hits]).joined(failed)


def _candidates(aim: Aim, n: int, rng: np.random.Generator) -> tuple[Aim, Point]:
    """The aim, and allowed designs scored by it. Sampling can show that less slack will do."""
    scouts, _ = find_support(aim.exact, PSO(polish=0), np.log(PLAUSIBLE), rng)
    closer = aim.within_reach(scouts.position[: 2 * SCOUTS])
    for _ in range(PASSES):
        aim, posterior = closer, closer.posterior
        draws = np.vstack(SMC().sample(posterior, chain_starts(scouts), next_key(rng)).positions)
        points = posterior.points(draws[posterior.allows(draws)])
        points = points.join(posterior.points(scouts.position[:BEST_SCOUTS]))
        points, _ = probable_points(posterior, points, n, 0, rng)
        points = points.take(posterior.allows(points.position))
        closer = aim.within_reach(points.position[np.argsort(-points.log_likelihood)[:SCOUTS]])
        if closer.slack >= PROGRESS * aim.slack:
            break
    return aim, points


def _near_the_optimum(
    question: Question, points: Point, known: Known, n: int, least: float, rng: np.random.Generator
) -> Designs:
    """The best designs that are as probable as is wanted, and in turn with them, bolder ones."""
    is_predicted = any(each.formula.reads for each in question.checklist.objectives)
    count, found = n - int(EXPLORING * n) * is_predicted, []
    for probability in dict.fromkeys([least, min(BOLD, least)]):
        designs = optimise(question, points, count // 2 + 1, probability, rng).vectors
        designs = designs[_is_new(question, designs, known)]
        # The first is the best. After it, any first few are spread over all the others.
        found.append(designs[farthest_first(question.features(designs), len(designs), DISTINCT)])
        known = known.joined(designs)
    turns = np.concatenate([np.arange(len(designs)) for designs in found])
    return np.vstack(found)[np.argsort(turns, kind="stable")][:count]


def _spread(
    question: Question, aim: Aim, points: Point, known: Known, n: int, rng: np.random.Generator
) -> Designs:
    positions = points.position[_pick(question, points, known, n)]
    if len(positions) < n:  # In a discrete space, the probable designs may all have been run.
        count = min(FALLBACK_DRAWS * (n + len(known.tried)), MAX_FALLBACK)
        points = points.join(aim.posterior.points(aim.exact.initial(next_key(rng), count)))
        positions = points.position[_pick(question, points, known, n)]
    return as_written(aim.exact, positions, known.tried).vectors


def _pick(question: Question, points: Point, known: Known, n: int) -> Int[np.ndarray, " m"]:
    """One by one, by probability times the distance to the nearest that is picked or avoided."""
    designs = question.posterior.vectors(points.position)
    rows = np.flatnonzero(
        question.posterior.allows(points.position) & _is_new(question, designs, known)
    )
    order = farthest_first(
        question.features(designs[rows]),
        n,
        DISTINCT,
        taken=question.features(known.avoided),
        log_weights=points.log_likelihood[rows].astype(float),
    )
    return rows[order]


def _is_new(question: Question, designs: Designs, known: Known) -> np.ndarray:
    return KDTree(question.features(known.tried)).query(question.features(designs))[0] > DISTINCT
