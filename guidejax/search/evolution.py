"""Differential evolution on the unit cube, in which each member may have a goal of its own.

It needs no gradient, moves discrete coordinates too, and spends far fewer evaluations than a
sampler would on reaching a corner. With one goal it optimises, and with many it finds a trade-off.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.search.pso import FACE_GAP

LEADERS = 0.12  # The share of the population from which a member picks the one to follow.
STEP_RANGE = 0.4, 0.9  # Of the differential weight, F.
CROSSOVERS = 0.3, 0.9, 1.0  # Each child takes one of these rates, CR.
CHECK_EVERY = 8  # Generations.
LEAST_PROGRESS = 0.003  # In cost, from one check to the next.
INFEASIBLE = 1e6  # Added to the cost of a member that breaks a limit, so that any other beats it.

Cube = Float[np.ndarray, "n d"]
Table = Float[np.ndarray, "n columns"]
# From m rows of the table to their cost for each member, or for all alike.
Costs = Callable[[Table], Float[np.ndarray, "#members m"]]


class Members(NamedTuple):
    """Points of the cube, and what was measured at each."""

    cube: Cube
    table: Table

    def take(self, rows: np.ndarray) -> Members:
        return Members(self.cube[rows], self.table[rows])

    def join(self, other: Members) -> Members:
        return Members(*map(np.concatenate, zip(self, other, strict=True)))


class Evolution:
    """A population, and all that it has ever `seen`."""

    def __init__(self, measure: Callable[[Cube], Table], starts: Cube, rng: np.random.Generator):
        self._measure, self._rng = measure, rng
        self.population = self.seen = Members(starts, measure(starts))

    def run(self, costs: Costs, generations: int, *, until_settled: bool = True) -> None:
        """A child replaces its parent on a tie too, so a population spreads over level ground."""
        count, earlier = len(self.population.cube), self.population
        members = np.arange(count)
        for generation in range(1, generations + 1):
            cube = self._children(np.broadcast_to(costs(self.population.table), (count, count)))
            children = Members(cube, self._measure(cube))
            self.seen, both = self.seen.join(children), self.population.join(children)
            ranked = np.broadcast_to(costs(both.table), (count, 2 * count))
            wins = ranked[members, members + count] <= ranked[members, members]
            self.population = both.take(members + count * wins)
            if until_settled and generation % CHECK_EVERY == 0:
                before, now = np.split(costs(earlier.join(self.population).table), 2, axis=1)
                if np.mean(_leading(before) - _leading(now)) < LEAST_PROGRESS:
                    return
                earlier = self.population

    def _children(self, costs: Float[np.ndarray, "n n"]) -> Cube:
        """Each member moves toward a leader by its own costs, and along a random difference."""
        rng, parents = self._rng, self.population.cube
        count = len(parents)
        order = np.lexsort(np.stack([rng.random(costs.shape), costs]))
        leaders = order[np.arange(count), rng.integers(math.ceil(LEADERS * count), size=count)]
        differences = rng.permutation(parents) - rng.permutation(parents)
        moved = parents + rng.uniform(*STEP_RANGE, (count, 1)) * (
            parents[leaders] - parents + differences
        )
        chances = rng.random(parents.shape)
        crossed = chances <= np.maximum(rng.choice(CROSSOVERS, count), chances.min(1))[:, None]
        # Past a face, a child goes most of the way there, since the best often lies on one.
        inside = moved.clip(FACE_GAP, 1 - FACE_GAP)
        moved = np.where(inside == moved, moved, inside + (parents - inside) * chances**2)
        return np.where(crossed, moved, parents)


def penalised(
    costs: Float[np.ndarray, "*#n"], excess: Float[np.ndarray, "*#n"]
) -> Float[np.ndarray, "*n"]:
    """The costs where `excess` is not above 0. Elsewhere, less excess is all that counts."""
    costs = np.nan_to_num(costs, nan=INFEASIBLE).clip(-INFEASIBLE, INFEASIBLE)
    return np.where(excess > 0, INFEASIBLE + np.log1p(np.clip(excess, 0, 1e30)), costs)


def _leading(costs: Float[np.ndarray, "members n"]) -> Float[np.ndarray, " members"]:
    """The mean cost of the leaders."""
    return np.sort(costs)[:, : int(np.ceil(LEADERS * costs.shape[1]))].mean(1)
