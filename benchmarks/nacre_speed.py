"""Effective samples a second on nacre, beside the paper's recipe and emcee on SciPy.

It needs SciPy 1.15, the last with `mvnun`: `pip install ".[benchmarks]"`.

A rival's chain would take hours on SciPy. So it is run on guidejax's integration, to count its
effective samples and its likelihoods; each likelihood is then charged the time that its network
and SciPy take on points of that chain. The rivals' searches and overheads are not charged at all.
"""

import tempfile
from pathlib import Path

import emcee
import equinox as eqx
import jax
import numpy as np
from blackjax.diagnostics import effective_sample_size
from scipy.stats import hmean
from scipy.stats._qmvnt import _qmvn

import guidejax as gj
from benchmarks.harness import arguments, show, timed
from benchmarks.rivals import paper_recipe
from benchmarks.sampling import effective_rate
from guidejax import nacre
from guidejax.runtime.batching import batch_map

try:
    from scipy.stats._mvn import mvnun
except ImportError:
    mvnun = None

WALKERS = 32


def lattice(lower, upper, covariance):
    """What `multivariate_normal.cdf` runs from SciPy 1.16 on, at its fewest points."""
    return _qmvn(20, covariance, lower, upper, np.random.default_rng(0))


def fortran(points):
    return lambda lower, upper, covariance: mvnun(lower, upper, 0 * lower, covariance, points)


def seconds_each(gaussian, designs, integrate):
    """For one likelihood, without the points that are free or certain."""

    def likelihood(design):
        lower, upper, covariance = (np.asarray(x, float) for x in gaussian(design))
        asked = np.isfinite(lower) & (covariance.diagonal() > 0)
        return integrate(lower[asked], upper[asked], covariance[np.ix_(asked, asked)])

    likelihood(designs[0])
    return np.mean([timed(likelihood, design)[1] for design in designs])


def chain_ess(chains):
    return hmean(
        np.asarray(effective_sample_size((chains - chains.mean((0, 1))) / chains.std((0, 1))))
    )


@eqx.filter_jit
def paper_gaussian(network, band, design):
    mean, covariance = network(design)
    return band.lower - mean, band.upper - mean, covariance


def recipe_rate(model, target, quick):
    network, band = paper_recipe.Network.of(model), target.on(nacre.STRAIN)
    moves = (5, 20) if quick else (200, 2000)
    chain, evaluations = paper_recipe.walk(network, target, model.space, *moves, seed=0)
    if not len(chain):
        return np.nan, np.nan
    visited = chain[:: len(chain) // (2 if quick else 12)]
    integrate = lattice if quick else fortran(paper_recipe.MVNUN_POINTS)
    cost = seconds_each(lambda x: paper_gaussian(network, band, x), visited, integrate)
    return chain_ess(chain[None]) / (evaluations * cost), cost


@eqx.filter_jit
def own_gaussian(posterior, design):
    forecast = posterior.forecast(design - posterior.chart.region.origin)
    return *forecast.residual(jax.numpy.stack(posterior.band)), forecast.covariance.matrix


def log_density(design, posterior):
    return posterior.log_density(design)


def emcee_rate(model, target, own, steps):
    """The walkers start from true posterior draws, and are charged for no burn-in."""
    posterior, evaluations = gj.posterior(model, target, points=64), []

    def log_densities(designs):
        values = batch_map(log_density, designs, posterior, chunk=WALKERS // 2)
        evaluations.append(np.isfinite(values).sum())
        return values

    starts = gj.design(model, target, sampler=own).draws.drop_duplicates()
    starts = starts.sample(WALKERS, random_state=0)
    sampler = emcee.EnsembleSampler(WALKERS, 10, log_densities, vectorize=True)
    sampler.run_mcmc(
        emcee.State(starts.to_numpy(), random_state=np.random.RandomState(0).get_state()), steps
    )
    chains = sampler.get_chain().swapaxes(0, 1)
    routines = [lattice, *([fortran(1)] if mvnun else [])]
    cost = min(
        seconds_each(lambda x: own_gaussian(posterior, x), chains[:12, -1], r) for r in routines
    )
    return chain_ess(chains) / (sum(evaluations) * cost), cost


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, help="keeps the paper's network")
    options, rows = parser.parse_args(argv), []
    quick = options.quick
    if mvnun is None and not quick:
        parser.error("this SciPy has no mvnun; install scipy==1.15.*")
    with tempfile.TemporaryDirectory() as scratch:
        paper = paper_recipe.paper_model(options.work or Path(scratch), quick)
    sampler = gj.SMC(256) if quick else gj.SMC()
    for index, target in enumerate(nacre.unseen_targets(1 if quick else 3)):
        ess, seconds, _ = effective_rate(nacre.model(), target, sampler, 2 if quick else 10)
        recipe, recipe_cost = recipe_rate(paper, target, quick)
        walkers, emcee_cost = emcee_rate(nacre.model(), target, sampler, 20 if quick else 2000)
        rows.append(
            {
                "target": index,
                "guidejax": ess / seconds,
                "seconds a call": seconds,
                "paper's recipe": recipe,
                "its ms a likelihood": 1e3 * recipe_cost,
                "emcee": walkers,
                "its ms": 1e3 * emcee_cost,
                "× the recipe": ess / seconds / recipe,
                "× emcee": ess / seconds / walkers,
            }
        )
    show(rows)


if __name__ == "__main__":
    main()
