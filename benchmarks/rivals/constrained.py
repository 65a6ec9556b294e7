"""BoTorch with outcome constraints: a Gaussian process for each requirement's margin.

It is given the same runs, the true margins of each, and the objective as an exact formula.
"""

import warnings

import numpy as np
import pandas as pd
import torch
from botorch.acquisition import GenericMCObjective, qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf_discrete
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.stats import qmc

from benchmarks.jobs import distinct
from guidejax.problem.chart import Chart

POOL, GENERATIONS, ELITE = 256, 20, 32
SHORTLIST = 128  # Candidates among which the acquisition function picks.


class Margins:
    """`runs(designs)` gives the runs that they stand for, and (designs, parts, conditions)."""

    def __init__(self, data, margins, runs):
        self.runs, self.known = runs, data.designs
        self.model = SingleTaskGP(self.features(data.designs), torch.tensor(margins))
        likelihood = ExactMarginalLogLikelihood(self.model.likelihood, self.model)
        fit_gpytorch_mll(likelihood, optimizer_kwargs={"options": {"maxiter": 60}})

    def features(self, table):
        both = pd.get_dummies(pd.concat([self.known, table])).to_numpy(float)
        known, own = np.split(both, [len(self.known)])
        return torch.tensor((own - known.min(0)) / np.ptp(known, axis=0))

    def probability(self, designs):
        table, shape = self.runs(designs)
        with torch.no_grad():
            posteriors = [
                self.model.posterior(block, observation_noise=True)
                for block in self.features(table).split(256)
            ]
            scores = torch.cat([each.mean / each.variance.sqrt() for each in posteriors])
        return torch.special.ndtr(scores).prod(-1).reshape(shape).prod(-1).mean(-1).numpy()


def _candidates(space, margins, objective, rng):
    """A cross-entropy search for the best designs with a chance of 90%, and all that it met."""
    chart, found = Chart.of(space), []
    cube, elite = qmc.Sobol(chart.dimension, rng=rng).random(POOL), None
    for _ in range(GENERATIONS):
        designs = space.frame(chart.vectors(cube))
        found.append(designs.assign(p=margins.probability(designs), cost=objective(designs)))
        merit = np.where(found[-1].p >= 0.9, found[-1].cost, 1e9 - np.log(found[-1].p + 1e-300))
        pool = np.column_stack([merit, cube])
        pool = pool if elite is None else np.vstack([elite, pool])
        elite = pool[np.argsort(pool[:, 0])[:ELITE]]
        best = elite[:, 1:]
        steps = rng.multivariate_normal(np.zeros(chart.dimension), np.cov(best.T), POOL)
        cube = (rng.choice(best, POOL) + 0.8 * steps).clip(1e-6, 1 - 1e-6)
    return pd.concat(found, ignore_index=True).drop_duplicates(list(space.names))


def constrained(data, margins, runs, space, objective, n, seed):
    """`n` designs by each of two set-ups: a batch by qLogEI, and the best with a chance of 90%."""
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        model = Margins(data, margins, runs)
        pool = _candidates(space, model, objective, np.random.default_rng(seed))
        # Where too few reach 90%, the likeliest make up the number.
        order = np.lexsort([pool.cost, -pool.p.clip(upper=0.9)])
        sure = pool.iloc[order][list(space.names)]
        batch = _batch(model, pool, objective(data.designs), (margins >= 0).all(1), n)
    return {
        "BoTorch, qLogEI": batch[list(space.names)],
        "BoTorch, chance of 90%": distinct(sure, space, n),
    }


def _batch(margins, pool, costs, feasible, n):
    """qLogEI picks from the most promising candidates, each at the worst of its runs."""
    incumbent = costs[feasible].min() if feasible.any() else costs.max()
    promise = pool.p * (incumbent - pool.cost).clip(lower=1e-9)
    pool = pool.loc[promise.nlargest(SHORTLIST).index]
    table, (count, *_) = margins.runs(pool.drop(columns=["p", "cost"]))
    features = margins.features(table)
    with torch.no_grad():
        means = torch.cat([margins.model.posterior(block).mean for block in features.split(256)])
    worst = (means / means.std(0)).amin(-1).reshape(count, -1).argmin(1)
    choices = features.reshape(count, -1, features.shape[1])[torch.arange(count), worst]
    gains = -torch.tensor(pool.cost.to_numpy())

    def gain(samples, X):
        return gains[torch.cdist(X, choices).argmin(-1)].expand(samples.shape[:-1])

    acquisition = qLogExpectedImprovement(
        margins.model,
        -incumbent,
        SobolQMCNormalSampler(torch.Size([64])),
        GenericMCObjective(gain),
        constraints=[lambda samples, at=at: -samples[..., at] for at in range(means.shape[1])],
    )
    picked, _ = optimize_acqf_discrete(acquisition, n, choices, max_batch_size=64)
    return pool.iloc[torch.cdist(picked, choices).argmin(-1).numpy()]
