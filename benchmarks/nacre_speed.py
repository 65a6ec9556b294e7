"""Effective samples a CPU second on nacre, beside the paper's recipe, emcee and others.

A rival's chain would take hours on SciPy. So it is run on guidejax's integration, to count its
effective samples and its likelihoods; each likelihood is then charged the time that its network
and SciPy take on points of that chain. The rivals' searches and overheads are not charged at all.
"""

import tempfile
import time
from pathlib import Path

import emcee
import equinox as eqx
import jax
import numpy as np
from blackjax.diagnostics import effective_sample_size
from scipy.stats import hmean
from scipy.stats._qmvnt import _qmvn

import guidejax as gj
from benchmarks.harness import arguments, show
from benchmarks.rivals import paper_recipe
from benchmarks.rivals.samplers import RIVALS, at_its_best
from benchmarks.sampling import effective_rate
from guidejax import nacre
from guidejax.runtime.batching import batch_map

WALKERS = 64
# Its default, and the two that its manual advises.
EMCEE_MOVES = [
    emcee.moves.StretchMove(),
    emcee.moves.DEMove(),
    [(emcee.moves.DEMove(), 0.8), (emcee.moves.DESnookerMove(), 0.2)],
]


def lattice(lower, upper, covariance):
    """What `multivariate_normal.cdf` runs, at its fewest points."""
    return _qmvn(20, covariance, lower, upper, np.random.default_rng(0))


def seconds_each(gaussian, designs):
    """For one likelihood, without the points that are free or certain."""

    def likelihood(design):
        lower, upper, covariance = (np.asarray(x, float) for x in gaussian(design))
        asked = np.isfinite(lower) & (covariance.diagonal() > 0)
        return lattice(lower[asked], upper[asked], covariance[np.ix_(asked, asked)])

    likelihood(designs[0])
    start = time.process_time()
    for design in designs:
        likelihood(design)
    return (time.process_time() - start) / len(designs)


def chain_ess(chains):
    return hmean(
        np.asarray(effective_sample_size((chains - chains.mean((0, 1))) / chains.std((0, 1))))
    )


@eqx.filter_jit
def paper_gaussian(network, band, design):
    mean, covariance = network(design)
    return band.lower - mean, band.upper - mean, covariance


def recipe_rate(network, target, quick):
    band = target.on(nacre.STRAIN)
    moves = (5, 20) if quick else (200, 2000)
    chain, evaluations = paper_recipe.walk(network, target, nacre.model().space, *moves, seed=0)
    if not len(chain):
        return np.nan, np.nan
    visited = chain[:: len(chain) // (2 if quick else 12)]
    cost = seconds_each(lambda x: paper_gaussian(network, band, x), visited)
    return chain_ess(chain[None]) / (evaluations * cost), cost


@eqx.filter_jit
def own_gaussian(posterior, design):
    (view,), (term,) = posterior.likelihood.views, posterior.likelihood.terms
    run = posterior.likelihood.conditions.runs(design - posterior.chart.region.origin)[0]
    forecast = view.forecast(run).extended(term.limits.between)
    return *forecast.residual(jax.numpy.stack(term.limits.band)), forecast.covariance.matrix


def log_density(design, posterior):
    return posterior.log_density(design)


def emcee_rates(model, target, own, steps):
    """With its best moves: on guidejax's likelihood, and on SciPy's; and that one's seconds.

    The walkers start from true posterior draws, and are charged for no burn-in.
    """
    posterior = gj.posterior(model, target, points=own.points)
    starts = gj.design(model, target, sampler=own).draws.drop_duplicates()
    starts = starts.sample(WALKERS, random_state=0).to_numpy()

    def run(moves):
        evaluations = []

        def log_densities(designs):
            values = batch_map(log_density, designs, posterior, chunk=WALKERS // 2)
            evaluations.append(np.isfinite(values).sum())
            return values

        log_densities(starts[:1])  # Compiling is not charged.
        sampler = emcee.EnsembleSampler(WALKERS, 10, log_densities, moves=moves, vectorize=True)
        state = emcee.State(starts, random_state=np.random.RandomState(0).get_state())
        start = time.process_time()
        sampler.run_mcmc(state, steps)
        seconds, ess = time.process_time() - start, chain_ess(sampler.get_chain().swapaxes(0, 1))
        return ess / seconds, ess / sum(evaluations)

    a_second, an_evaluation = np.max([run(moves) for moves in EMCEE_MOVES], axis=0)
    cost = seconds_each(lambda x: own_gaussian(posterior, x), starts[:12])
    return a_second, an_evaluation / cost, cost


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, help="keeps the paper's network")
    parser.add_argument("--rivals", nargs="*", choices=["recipe", "emcee", *RIVALS])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--limit", type=float, default=60, help="CPU seconds for a rival")
    options, rows = parser.parse_args(argv), []
    quick, rivals = options.quick, ["recipe", "emcee"] if options.rivals is None else options.rivals
    if "recipe" in rivals:
        with tempfile.TemporaryDirectory() as scratch:
            paper = paper_recipe.paper_network(options.work or Path(scratch), quick)
    model, sampler = nacre.model(), gj.SMC(256) if quick else gj.SMC()
    for index, target in enumerate(nacre.unseen_targets(1 if quick else 3)):
        ess, seconds, _ = effective_rate(model, target, sampler, 2 if quick else options.seeds)
        row, rates = {"target": index, "guidejax": ess / seconds, "seconds a call": seconds}, {}
        if "recipe" in rivals:
            rates["the recipe"], cost = recipe_rate(paper, target, quick)
            row["its ms a likelihood"] = 1e3 * cost
        if "emcee" in rivals:
            *both, cost = emcee_rates(model, target, sampler, 20 if quick else 1000)
            rates |= zip(["emcee", "emcee on SciPy"], both, strict=True)
            row["SciPy's ms"] = 1e3 * cost
        for name in RIVALS.keys() & rivals:
            posterior = gj.posterior(model, target, points=sampler.points)
            rates[name] = at_its_best(name, posterior, options.limit, options.seeds)[0]
        rows.append(row | rates | {f"× {name}": ess / seconds / rates[name] for name in rates})
    show(rows)


if __name__ == "__main__":
    main()
