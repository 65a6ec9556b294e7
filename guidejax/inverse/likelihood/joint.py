"""The likelihood: all terms at all conditions, averaged over the scatter of made parts."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from guidejax.inverse.likelihood.noise import Dependence, NoiseBlocks
from guidejax.inverse.likelihood.outcome import Outcome, Sketch
from guidejax.inverse.likelihood.runs import Conditions, Scatter
from guidejax.inverse.likelihood.smoothing import log_mean_exp
from guidejax.inverse.likelihood.terms import Chance, Effort, Term
from guidejax.inverse.likelihood.views import View
from guidejax.model.forecast import IMPOSSIBLE
from guidejax.model.response import REPORTED_POINTS
from guidejax.runtime.batching import batch_map

DRAWS_A_POINT = 4
LEAST_DRAWS, MOST_DRAWS = 128, 4096
MOST_DRAWN_VALUES = 2**22  # For one design. Long curves get fewer draws.
SMOOTHING = 0.3  # With the fewest draws. It falls with the root of their number.
# With fewer points, as in a search, there are the fewest draws, and scatter enters only through its
# mean and covariance.
FINE_FROM = 256
POINTS_A_PART = 4
PART_POINTS = 64  # For a band of one made part.
PARTS_AT_ONCE, SCORED_AT_ONCE = 8, 8
NO_FAILURES = 1e-4  # Where hardly a draw fails, the terms count as independent.
ROOT_FLOOR = 1e-6  # Keeps the slope of a square root finite at 0.


class Scores(NamedTuple):
    """Log probabilities: of the whole spec, of each requirement alone, and of all but that one."""

    whole: Float[Any, "*n"]
    alone: Float[Any, "*n requirements"]
    others: Float[Any, "*n requirements"]


class Likelihood(eqx.Module):
    """A pytree of pure functions of one design, given as offsets in the search space.

    Attributes:
        owners: The requirement that each term belongs to.
        dependence: `None` for a lone band, which needs no draws.
        points: Sets the accuracy. From `REPORTED_POINTS` on, draws are counted and not smoothed.
    """

    views: tuple[View, ...]
    terms: tuple[Term, ...]
    conditions: Conditions
    scatter: Scatter | None
    dependence: Dependence | None
    owners: tuple[int, ...] = eqx.field(static=True)
    points: int = eqx.field(static=True, default=0)
    draws: NoiseBlocks | None = None

    @property
    def requirement_count(self) -> int:
        return len(set(self.owners))

    def __call__(self, offsets: Float[Array, " d"]) -> Float[Array, ""]:
        """The log probability that a made part meets the whole spec. It is always finite."""
        return self._log_probabilities(offsets, np.ones((1, len(self.terms)), bool))[0]

    def scores(self, offsets: Float[Array, " d"]) -> Scores:
        """The whole spec's log probability, with each requirement's part in it."""
        own = np.unique(self.owners)[:, None] == np.array(self.owners)
        groups = np.vstack([np.ones(len(self.terms), bool), own, ~own])
        whole, alone, others = jnp.split(
            self._log_probabilities(offsets, groups), [1, 1 + len(own)]
        )
        return Scores(whole[0], alone, others)

    def shortfalls(self, offsets: Float[Array, " d"]) -> Float[Array, " requirements"]:
        """About how far each requirement would have to give, in its units, at its worst."""

        def of_run(outcome: Outcome) -> Float[Array, " terms"]:
            return jnp.stack([term.shortfall(outcome) for term in self.terms])

        by_term = self._each_run(of_run, self.conditions.runs(offsets), self._block(0)).max(0)
        return jax.ops.segment_max(by_term, np.array(self.owners), self.requirement_count)

    def residuals(self, offsets: Float[Array, " d"]) -> Float[Array, " m"]:
        """Each bounded quantity's distance from where it is wanted, as drawn and as predicted."""

        def of_run(outcome: Outcome) -> Float[Array, " m"]:
            failing = jnp.sqrt(ROOT_FLOOR - 2 * _log_survival(outcome))
            return jnp.concatenate(
                [*(term.residuals(outcome) for term in self.terms), failing[None]]
            )

        return self._each_run(of_run, self.conditions.runs(offsets), None).ravel()

    def score_all(
        self,
        offsets: Float[np.ndarray, "n d"],
        given: Float[np.ndarray, "n requirements"] | None = None,
    ) -> Scores:
        """`scores` for a batch, on the host, at the accuracy of reported probabilities.

        `given` is how much each requirement gives for each design, in its own units.
        """
        given = np.zeros((len(offsets), self.requirement_count)) if given is None else given
        items, label = (offsets, given), "Scoring" if len(offsets) else None
        return batch_map(_scores, items, self.as_reported(), chunk=SCORED_AT_ONCE, label=label)

    def with_points(self, points: int) -> Likelihood:
        """The same at another accuracy. It runs on the host."""
        if self.dependence is None or points == self.points:
            return replace(self, points=points)
        total = self._affordable_draws(points) if points >= FINE_FROM else LEAST_DRAWS
        # Made parts take turns at several blocks of draws. Without them, there is one block.
        averaged = self.scatter is not None and points >= FINE_FROM
        count = LEAST_DRAWS if averaged else total
        few = 0 if self.scatter is None or averaged else len(self.scatter.sketch)
        return replace(self, points=points, draws=self.dependence.draws(total // count, count, few))

    def as_reported(self) -> Likelihood:
        """At the accuracy of reported probabilities. Keep it, to spare drawing its noise anew."""
        return self.with_points(REPORTED_POINTS)

    def without_scatter(self) -> Likelihood:
        """That of a part which is made exactly as drawn."""
        return replace(self, scatter=None, points=0).with_points(self.points)

    def widened(self, slack: float) -> Likelihood:
        """With every limit moved out by `slack` tolerances."""
        return replace(self, terms=tuple(term.widened(slack) for term in self.terms))

    def loosened(self, amounts: Float[Array, " requirements"]) -> Likelihood:
        """With each requirement's limits moved out by its amount, in its own units."""
        pairs = zip(self.terms, self.owners, strict=True)
        return replace(self, terms=tuple(term.loosened(amounts[owner]) for term, owner in pairs))

    def _affordable_draws(self, points: int) -> int:
        """A power of two, in step with the points, and fewer for long curves."""
        values = sum(len(view.centre) for view in self.views) * len(self.conditions.bases)
        most = min(MOST_DRAWS, DRAWS_A_POINT * points, MOST_DRAWN_VALUES // max(values, 1))
        return 2 ** (max(most, LEAST_DRAWS).bit_length() - 1)

    def _log_probabilities(
        self, offsets: Float[Array, " d"], groups: Bool[np.ndarray, "groups terms"]
    ) -> Float[Array, " groups"]:
        """For each group of terms, the log probability that all of them hold."""
        runs, scatter = self.conditions.runs(offsets), self.scatter
        if scatter is None or self.draws is None or self.points < FINE_FROM:
            return self._of_part(runs, self._block(0), groups, self.points)
        blocks, parts = len(self.draws.weights), scatter.parts[: self.points // POINTS_A_PART]

        def of_part(part: tuple[Array, Array]) -> Float[Array, " groups"]:
            made = scatter.made(runs, part[0], self.conditions.origin)
            return self._of_part(made, self._block(part[1]), groups, PART_POINTS)

        numbered = parts, jnp.arange(len(parts)) % blocks
        return log_mean_exp(jax.lax.map(of_part, numbered, batch_size=PARTS_AT_ONCE).T)

    def _of_part(
        self,
        runs: Float[Array, "conditions D"],
        draws: NoiseBlocks | None,
        groups: Bool[np.ndarray, "groups terms"],
        points: int,
    ) -> Float[Array, " groups"]:
        """The same for one made part, whose run must end well at every condition."""
        total = LEAST_DRAWS if self.draws is None else np.prod(self.draws.weights.shape[:2])
        smoothing = (
            0.0 if self.points >= REPORTED_POINTS else SMOOTHING * float(LEAST_DRAWS / total) ** 0.5
        )

        def of_run(outcome: Outcome) -> tuple[list[Chance], Array]:
            chances = [term.chance(outcome, Effort(points, smoothing)) for term in self.terms]
            return chances, _log_survival(outcome)

        chances, log_survival = self._each_run(of_run, runs, draws)
        together = _log_joint_probability(chances, np.repeat(groups, len(runs), axis=1))
        value = together + log_survival.sum()
        return jnp.where(value > IMPOSSIBLE, value, IMPOSSIBLE)

    def _block(self, index: Any) -> NoiseBlocks | None:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.draws)

    def _each_run(
        self,
        function: Callable[[Outcome], Any],
        runs: Float[Array, "c D"],
        draws: NoiseBlocks | None,
    ) -> Any:
        """The function's values at each of the conditions, stacked."""

        def of_run(run: Float[Array, " D"], noise: Any) -> Any:
            forecasts = [view.forecast(run) for view in self.views]
            sketch, origin = self._sketch(run, draws), self.conditions.origin
            return function(Outcome.of(self.views, forecasts, run, origin, noise, sketch))

        arguments = runs, draws and draws.errors
        with jax.default_matmul_precision("highest"):  # Under the user's own `jit` as well.
            if len(runs) > 1:
                return jax.vmap(of_run)(*arguments)
            # A batch axis of one would keep XLA from its fastest matrix products.
            alone = of_run(*jax.tree.map(lambda leaf: leaf[0], arguments))
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], alone)

    def _sketch(self, run: Float[Array, " D"], draws: NoiseBlocks | None) -> Sketch | None:
        """A few made parts that stand for the scatter, unless it is averaged over in full."""
        if self.scatter is None or draws is None or not draws.weights.shape[-1]:
            return None
        origin = self.conditions.origin
        made = self.scatter.made(run, self.scatter.sketch, origin)
        return Sketch(made + origin, [jax.vmap(v.mean)(made) for v in self.views], draws.weights)


def _log_joint_probability(
    chances: list[Chance], groups: Bool[np.ndarray, "groups m"]
) -> Float[Array, " groups"]:
    """The log probability that all of a group hold, from each term's own at each condition.

    It is κ Σ log pᵢ, with κ = log q / Σ log qᵢ, where q and qᵢ are the same probabilities by the
    draws alone. So κ is 1 for independent terms and 1/m for m equal ones, and each term keeps its
    own calibration.
    """
    if not chances:
        return jnp.zeros(len(groups))
    own = jnp.concatenate([chance.log_probability for chance in chances])
    product = jnp.where(groups, own, 0).sum(1)
    if len(own) == 1:
        return product
    log_holds = jnp.concatenate(jnp.broadcast_arrays(*(chance.log_holds for chance in chances)))
    jointly = log_mean_exp(jnp.where(groups[..., None], log_holds, 0).sum(1))
    apart = jnp.where(groups, log_mean_exp(log_holds), 0).sum(1)
    exponent = (NO_FAILURES - jointly) / (NO_FAILURES - apart)
    return jnp.minimum(exponent * product, jnp.where(groups, own, 0).min(1))


def _log_survival(outcome: Outcome) -> Float[Array, ""]:
    """The responses learnt it from the same failed runs, so the least of their chances counts."""
    return jnp.array([0.0, *(forecast.log_survival for forecast in outcome.forecasts)]).min()


def _scores(item: tuple[Array, Array], likelihood: Likelihood) -> Scores:
    offsets, given = item
    return likelihood.loosened(given).scores(offsets)
