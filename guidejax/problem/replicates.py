"""Runs that repeat one another, and so must stay on one side of every split."""

import numpy as np
import scipy
from jaxtyping import Float, Int

SAMPLED_DESIGNS = 500  # Their nearest neighbours show whether there are replicates.
RECORDING_ERROR = 0.025  # Of a parameter's range: how two records of one specimen may differ.
CHANCE_NEIGHBOURS = 0.01  # The share of independent designs that may lie as near by chance.
LEAST_SHARE = 0.05  # Of the designs, beyond chance, for the table to count as having replicates.
RADIUS_FACTORS = (1.5, 1, 0.5, 0.25)  # Clusters that run together may part at a shorter radius.
WIDEST_CLUSTER = 3  # In radii. A longer chain of near designs is a sweep, and no specimen.
# The largest radius, in median spacings: the first, or the second over the number of dimensions.
MAX_RADIUS, MAX_RADIUS_IN_ONE = 0.7, 1.5


def replicate_groups(designs: Float[np.ndarray, "n d"]) -> Int[np.ndarray, " n"]:
    """One number for each cluster of identical or nearly identical designs.

    In `designs` a parameter's range is 1, and two labels lie at least that far apart.
    """
    distinct, index = np.unique(designs, axis=0, return_inverse=True)
    distinct = distinct[:, np.ptp(distinct, axis=0) > 0]
    if len(distinct) <= 2:
        return index
    independent = _independent(distinct)
    spacings = _nearest(independent)
    radius = _radius(np.median(spacings), distinct.shape[1])
    chance = (spacings < radius).mean()
    margin = min(chance, 1 - chance) / 2  # The chance is itself only an estimate.
    if (_nearest(distinct) < radius).mean() < LEAST_SHARE + chance + margin:
        return index
    pairs = np.vstack([_compact_pairs(distinct, factor * radius) for factor in RADIUS_FACTORS])
    return components(pairs, len(distinct))[index]


def _compact_pairs(designs: Float[np.ndarray, "n d"], radius: float) -> Int[np.ndarray, "m 2"]:
    """The pairs of designs within `radius`, but for those that link up into long chains."""
    pairs = scipy.spatial.KDTree(designs).query_pairs(radius, output_type="ndarray")
    clusters = components(pairs, len(designs))
    totals = np.stack([np.bincount(clusters, column) for column in designs.T], axis=1)
    centres = totals / np.bincount(clusters)[:, None]
    far = np.linalg.norm(designs - centres[clusters], axis=1) > WIDEST_CLUSTER * radius / 2
    return pairs[~np.isin(clusters[pairs[:, 0]], clusters[far])]


def _independent(designs: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
    """As many designs, with each parameter spread as it is here, but with no clusters."""
    rng = np.random.default_rng(0)
    if designs.shape[1] <= 2:  # Shuffling so few columns would leave the clusters in place.
        return rng.uniform(designs.min(0), designs.max(0), designs.shape)
    return np.unique(rng.permuted(designs, axis=0), axis=0)


def _radius(spacing: float, dimension: int) -> float:
    """The distance within which two designs are suspiciously near."""
    # The share of designs with a neighbour within r grows as r^d, and is a half at the spacing.
    by_chance = spacing * min((2 * CHANCE_NEIGHBOURS) ** (1 / dimension), 0.5)
    # In few dimensions chance neighbours are as near as replicates, and have to be taken in.
    most = spacing * max(MAX_RADIUS, MAX_RADIUS_IN_ONE / dimension)
    return max(by_chance, min(RECORDING_ERROR * dimension**0.5, most))


def _nearest(designs: Float[np.ndarray, "n d"]) -> Float[np.ndarray, " some"]:
    """How far some of the designs are from their nearest neighbours."""
    some = np.random.default_rng(0).permutation(designs)[:SAMPLED_DESIGNS]
    return scipy.spatial.KDTree(designs).query(some, [2])[0][:, 0]


def components(pairs: Int[np.ndarray, "m 2"], count: int) -> Int[np.ndarray, " count"]:
    """A number for each of `count` items, shared by all that a chain of pairs joins."""
    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]
