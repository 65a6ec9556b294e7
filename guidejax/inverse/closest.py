"""The nearest miss of a lone band.

Far from a band, the likeliest design is often just the one that the model knows least. So the
nearest miss has a search of its own, for the design that needs the band widened least.
"""

from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.inverse.evolving import starts_from
from guidejax.inverse.likelihood.joint import Likelihood
from guidejax.inverse.likelihood.terms import BandTerm
from guidejax.inverse.question import Question
from guidejax.problem.digits import rounded
from guidejax.runtime.batching import batch_map
from guidejax.sampling.base import Particle
from guidejax.search.evolution import Costs, Cube, Evolution, Table, penalised

CAUTION = 1.0  # In standard deviations: a miss that the model is unsure of counts as larger.
LEAST_SURVIVAL = 0.2  # Of the best chance of a run ending well. No miss is nearest without a curve.
MOST_RUNS = 5_000
GENERATIONS, GENERATIONS_A_PARAMETER = 32, 4


def nearest_miss(
    question: Question, particles: Particle, rng: np.random.Generator
) -> Float[np.ndarray, "1 d"]:
    """The best of a search from the `particles` seen so far, and of the runs in the space."""
    chart, runs = question.posterior.chart, question.model.runs

    def measure_offsets(offsets: Float[np.ndarray, "n d"]) -> Table:
        measured = batch_map(_miss_and_survival, offsets, question.posterior.likelihood, chunk=64)
        return np.column_stack([*measured, chart.region.violation(offsets)])

    def measure(cube: Cube) -> Table:
        return measure_offsets(chart.offsets(cube))

    search = Evolution(measure, starts_from(particles, rng), rng)
    costs = _costs(search.seen.table)
    search.run(costs, GENERATIONS + GENERATIONS_A_PARAMETER * chart.dimension)
    candidates = rounded(chart, search.population.cube, 0)
    if runs is not None:
        candidates = np.vstack([candidates, question.space.vectors(runs.designs[:MOST_RUNS])])
    candidates = np.vstack([candidates, question.posterior.vectors(particles.position[:1])])
    return candidates[costs(measure_offsets(candidates - chart.region.origin)).argmin(1)]


def _costs(first: Table) -> Costs:
    """The miss, on the scale of the first population's least. Constraints come before survival."""
    usual, least = np.nanmin(abs(first[:, 0])) + 1e-30, first[:, 1].max() + np.log(LEAST_SURVIVAL)

    def costs(table: Table) -> Float[np.ndarray, "1 n"]:
        miss, log_survival, violation = table.T
        excess = np.where(violation > 0, 1e9 * (1 + violation), least - log_survival)
        return penalised(miss / usual, excess)[None]

    return costs


def _miss_and_survival(offsets: Float[Array, " d"], likelihood: Likelihood) -> tuple[Array, Any]:
    """The largest miss of the band, on the scale on which the curves were learnt."""
    (view,), ((lower, upper), between) = (
        likelihood.views,
        cast(BandTerm, likelihood.terms[0]).limits,
    )
    forecast = view.forecast(likelihood.conditions.runs(offsets)[0]).extended(between)
    miss = jnp.maximum(lower - forecast.mean, forecast.mean - upper)
    miss = (miss + CAUTION * jnp.sqrt(forecast.total_variance())) * between.extend(view.scale)
    return miss.max(), jnp.asarray(forecast.log_survival)
