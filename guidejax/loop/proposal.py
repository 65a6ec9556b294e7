"""`propose`: the next runs, each as likely to work and as unlike the others as it can be."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.spatial import KDTree

from guidejax.errors import require_count
from guidejax.inverse.messages import percent
from guidejax.inverse.posterior import posterior_on
from guidejax.inverse.selection import DISTINCT, as_written, probable_points
from guidejax.inverse.support import chain_starts, find_support
from guidejax.loop.aim import PLAUSIBLE, Aim
from guidejax.model.fitting import fit, require_training
from guidejax.model.model import Model
from guidejax.problem.chart import Encoder
from guidejax.problem.dataset import Dataset
from guidejax.problem.space import Space
from guidejax.problem.spacing import farthest_first
from guidejax.problem.target import Target, require_target
from guidejax.runtime.seeds import generator, key_from, next_key
from guidejax.sampling.base import Point
from guidejax.sampling.smc import SMC
from guidejax.search.pso import PSO
from guidejax.surrogates.base import Surrogate

MAX_BATCH = 2_000
MAX_FALLBACK = 200_000
PASSES = 3
SCOUTS = 512  # The designs by which the aim is set.


class Batch(NamedTuple):
    """Designs to run, their probabilities of meeting the target, and the slack of their aim."""

    vectors: Float[np.ndarray, "n d"]
    probability: Float[np.ndarray, " n"]
    slack: float


def propose(
    data: Dataset,
    target: Target,
    n: int,
    *,
    space: Space | None = None,
    extrapolate: bool = False,
    surrogate: Surrogate | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The next `n` designs to run, the most valuable first. Add their runs, and call again.

    While no design is probable they move toward the target. None repeats a run, so a small,
    discrete space may yield fewer. `.attrs["message"]` says what to expect of them.
    """
    require_count("n", n, 1, MAX_BATCH)
    space = search_space(data, target, space, extrapolate, surrogate)
    model = fit(data, surrogate, seed=seed)
    batch = next_batch(model, data, target, space, n, generator(key_from(seed)))
    designs = space.frame(batch.vectors)
    designs.attrs["message"] = _outlook(batch, n)
    return designs


def search_space(
    data: Dataset, target: Target, space: Space | None, extrapolate: bool, surrogate: object
) -> Space:
    """Where to search. Bad input is refused here, before anything is trained or run."""
    require_training(data, surrogate)
    require_target(target, data.reordered).limits(data.grid)
    space = data.space.narrow(space)
    space = space.widen() if extrapolate else space
    space.sample(1)
    return space


def next_batch(
    model: Model, data: Dataset, target: Target, space: Space, n: int, rng: np.random.Generator
) -> Batch:
    posterior = posterior_on(model, target, space, SMC.points)
    aim, points = _candidates(Aim(posterior), n, rng)
    positions = _spread(aim, points, model, data, space, n)
    if len(positions) < n:  # In a discrete space, the probable designs may all have been run.
        anywhere = posterior.initial(next_key(rng), min(30 * (n + len(data)), MAX_FALLBACK))
        positions = _spread(aim, points.join(aim.posterior.points(anywhere)), model, data, space, n)
    tried = np.vstack([space.vectors(data.designs), space.vectors(data.failed)])
    return Batch(*as_written(model, posterior, positions, tried), aim.slack)


def _spread(
    aim: Aim, points: Point, model: Model, data: Dataset, space: Space, n: int
) -> Float[np.ndarray, "m free"]:
    """Pick by probability times the distance to what is picked, has failed, or already hits.

    A near copy of a run that hits the aim would be sure to work, and worth nothing.
    """
    points = points.take(aim.exact.allows(points.position))
    vectors = aim.exact.vectors(points.position)
    encoder = Encoder.of(space, aim.exact.chart.region.probes())
    features, runs, failed = (
        encoder(table - space.origin)
        for table in (vectors, space.vectors(data.designs), space.vectors(data.failed))
    )
    fresh = KDTree(runs).query(features)[0] > DISTINCT
    hits = aim.posterior.limits.contains(model.standardise(data.responses))
    taken, log_weights = np.vstack([runs[hits], failed]), points.log_likelihood[fresh].astype(float)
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


def _outlook(batch: Batch, n: int) -> str:
    count, expected = len(batch.vectors), batch.probability.sum()
    if not count:
        return "No design was found that has not been run."
    sentences = [f"Proposed {count} design{'s' * (count > 1)}."]
    if count < n:
        sentences.append(f"That is fewer than the {n} asked for: no other untried one was found.")
    if batch.slack:
        sentences.append(
            f"The target is not probable yet (at best {percent(batch.probability.max())}), so "
            f"they move toward it, by aiming at {1 + batch.slack:.3g} times its tolerance."
        )
    else:
        sentences.append(f"Expect about {expected:.1f} of them to meet the target.")
    return " ".join(sentences)
