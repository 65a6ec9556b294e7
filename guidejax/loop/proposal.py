"""The next runs, each as likely to work and as unlike the others as it can be."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from guidejax.inverse.question import Question
from guidejax.inverse.selection import DISTINCT, as_written, probable_points
from guidejax.inverse.support import chain_starts, find_support
from guidejax.loop.aim import PLAUSIBLE, Aim
from guidejax.model.model import Model
from guidejax.problem.chart import Encoder
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.spacing import farthest_first
from guidejax.problem.target import Target
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Point
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO

MAX_BATCH = 2_000
MAX_FALLBACK = 200_000
PASSES = 3
SCOUTS = 512  # The designs by which the aim is set.


class Batch(NamedTuple):
    """Designs to run, their probabilities of meeting the target, and the slack of their aim."""

    vectors: Float[np.ndarray, "n d"]
    probability: Float[np.ndarray, " n"]
    slack: float


def next_batch(
    model: Model,
    data: Dataset,
    target: Target,
    space: Space,
    n: int,
    rng: np.random.Generator,
    running: Float[np.ndarray, "r d"],
) -> Batch:
    """Up to `n` designs, the most valuable first, away from those that are still `running`."""
    question = Question.of(model, target, space, SMC.points)
    posterior = question.posterior
    aim, points = _candidates(Aim(posterior), n, rng)
    positions = _spread(aim, points, question, data, space, n, running)
    if len(positions) < n:  # In a discrete space, the probable designs may all have been run.
        anywhere = posterior.initial(next_key(rng), min(30 * (n + len(data)), MAX_FALLBACK))
        positions = _spread(
            aim, points.join(aim.posterior.points(anywhere)), question, data, space, n, running
        )
    tried = np.vstack([space.vectors(data.designs), space.vectors(data.failed), running])
    return Batch(*as_written(posterior, positions, tried)[:2], aim.slack)


def _spread(
    aim: Aim,
    points: Point,
    question: Question,
    data: Dataset,
    space: Space,
    n: int,
    running: Float[np.ndarray, "r d"],
) -> Float[np.ndarray, "m free"]:
    """Pick by probability times the distance to what is picked, running, failed or a hit.

    A near copy of a run that hits the aim would be sure to work, and worth nothing.
    """
    points = points.take(aim.exact.allows(points.position))
    vectors = aim.exact.vectors(points.position)
    encoder = Encoder.of(space, aim.exact.chart.region.probes())
    features, runs, failed, busy = (
        encoder(table - space.origin)
        for table in (vectors, space.vectors(data.designs), space.vectors(data.failed), running)
    )
    fresh = KDTree(runs).query(features)[0] > DISTINCT
    hits = question.met_by(data, aim.slack)
    taken, log_weights = (
        np.vstack([runs[hits], failed, busy]),
        points.log_likelihood[fresh].astype(float),
    )
    order = farthest_first(features[fresh], n, DISTINCT, taken=taken, log_weights=log_weights)
    return points.position[fresh][order]


def _candidates(aim: Aim, n: int, rng: np.random.Generator) -> tuple[Aim, Point]:
    """The aim, and allowed designs scored by it. Sampling can show that less slack will do."""
    scouts, _ = find_support(aim.exact, PSO(polish=0), np.log(PLAUSIBLE), rng)
    closer = aim.within_reach(scouts.position[: 2 * SCOUTS])
    for _ in range(PASSES):
        aim, posterior = closer, closer.posterior
        draws = np.vstack(SMC().sample(posterior, chain_starts(scouts), next_key(rng)).positions)
        points = posterior.points(draws[posterior.allows(draws)])
        points = points.join(posterior.points(scouts.position[:16]))
        points, _ = probable_points(posterior, points, n, 0, rng)
        points = points.take(posterior.allows(points.position))
        closer = aim.within_reach(points.position[np.argsort(-points.log_likelihood)[:SCOUTS]])
        if closer.slack >= 0.7 * aim.slack:
            break
    return aim, points
