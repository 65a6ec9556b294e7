"""BoTorch's composite Bayesian optimisation, which models the curve and not only its miss.

Each method takes `(data, target, simulate, budget, seed, batch)`, and returns the designs it ran.
"""

import warnings
from functools import partial

import numpy as np
import torch
from botorch.acquisition import GenericMCObjective, qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.generation import MaxPosteriorSampling
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.spatial.distance import cdist

from benchmarks.rivals.evolution import bounds, worst_gap

COMPONENTS = 8  # The curves' principal components that are modelled.
RADIUS = 0.1  # Of a trust region about the best run. Over the whole cube it does far worse.
CANDIDATES = 600


def bayesian(data, target, simulate, budget, seed, batch):
    """Batches by qLogEI on the largest gap, in a trust region about the best run."""

    def choose(model, nearness, cube, gaps, count):
        best = cube[gaps.argmin()]
        region = torch.tensor(np.clip([best - RADIUS, best + RADIUS], 0, 1))
        sampler = SobolQMCNormalSampler(torch.Size([64]))
        reached = nearness(model.outcome_transform.untransform(model.train_targets.T)[0]).max()
        gain = qLogExpectedImprovement(model, reached, sampler, nearness)
        return optimize_acqf(gain, region, count, 4, 64, {"maxiter": 100})[0].numpy()

    return _loop(choose, data, target, simulate, budget, seed, batch, COMPONENTS)


def thompson(data, target, simulate, budget, seed, batch, apart, radius, components):
    """Thompson sampling, among candidates that are `apart` from the runs in the band.

    They lie about those runs, or about the best one, at up to `radius` in each parameter.
    """
    rng = np.random.default_rng(seed)

    def choose(model, nearness, cube, gaps, count):
        hits = cube[gaps <= 1]
        centres = rng.choice(hits if len(hits) else cube[[gaps.argmin()]], 8 * CANDIDATES)
        reach = radius * rng.uniform(0.1, 1, (len(centres), 1))
        candidates = np.clip(centres + reach * rng.uniform(-1, 1, centres.shape), 0, 1)
        if len(hits):
            candidates = candidates[cdist(candidates, hits).min(1) > apart]
        with torch.no_grad():
            # Only the most promising are drawn jointly, whose cost is cubic in their number.
            candidates = torch.tensor(candidates)
            promise = nearness(model.posterior(candidates[:, None]).mean[:, 0])
            candidates = candidates[promise.argsort(descending=True)[: CANDIDATES // 2]]
            sampling = MaxPosteriorSampling(model, nearness, replacement=False)
            return sampling(candidates, count).numpy()

    return _loop(choose, data, target, simulate, budget, seed, batch, components)


def _loop(choose, data, target, simulate, budget, seed, batch, components):
    """Before each batch, a process is fitted to each principal component of the curves."""
    torch.manual_seed(seed)
    low, high = bounds(data.space)
    cube, curves = (data.designs.to_numpy(float) - low) / (high - low), data.responses
    while (left := len(data) + budget - len(cube)) > 0:
        axes = np.linalg.svd(curves - curves.mean(0), full_matrices=False)[2][:components]
        scores = torch.tensor((curves - target.curve) @ axes.T)
        model = SingleTaskGP(torch.tensor(cube), scores)
        nearness = GenericMCObjective(partial(_nearness, torch.tensor(axes / target.tolerance)))
        with warnings.catch_warnings(action="ignore"):
            likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
            fit_gpytorch_mll(likelihood, optimizer_kwargs={"options": {"maxiter": 50}})
            new = choose(model, nearness, cube, worst_gap(target, curves), min(batch, left))
        cube = np.vstack([cube, new])
        curves = np.vstack([curves, simulate(low + new * (high - low))])
    return low + cube[len(data) :] * (high - low)


def _nearness(axes, scores, X=None):
    """Minus the largest gap from the target, in tolerances. BoTorch passes the designs as `X`."""
    return -abs(scores @ axes).amax(-1)
