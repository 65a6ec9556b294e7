"""BoTorch's composite Bayesian optimisation, which models the curve and not only its miss."""

import warnings
from functools import partial

import numpy as np
import torch
from botorch.acquisition import GenericMCObjective, qLogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.optim import optimize_acqf
from botorch.sampling import SobolQMCNormalSampler
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.rivals.evolution import bounds, worst_gap

COMPONENTS = 8
RADIUS = 0.1  # Of a trust region about the best run. Over the whole cube it does far worse.


def bayesian(data, target, simulate, budget, seed, batch):
    """A process for each principal component, and batches by qLogEI on the largest gap."""
    torch.manual_seed(seed)
    low, high = bounds(data.space)
    cube, curves = (data.designs.to_numpy(float) - low) / (high - low), data.responses
    while (left := len(data) + budget - len(cube)) > 0:
        axes = np.linalg.svd(curves - curves.mean(0), full_matrices=False)[2][:COMPONENTS]
        scores = torch.tensor((curves - target.curve) @ axes.T)
        model = SingleTaskGP(torch.tensor(cube), scores)
        nearness = GenericMCObjective(partial(_nearness, torch.tensor(axes / target.tolerance)))
        best = cube[worst_gap(target, curves).argmin()]
        region = torch.tensor(np.clip([best - RADIUS, best + RADIUS], 0, 1))
        with warnings.catch_warnings(action="ignore"):
            likelihood = ExactMarginalLogLikelihood(model.likelihood, model)
            fit_gpytorch_mll(likelihood, optimizer_kwargs={"options": {"maxiter": 50}})
            sampler = SobolQMCNormalSampler(torch.Size([64]))
            gain = qLogExpectedImprovement(model, nearness(scores).max(), sampler, nearness)
            new, _ = optimize_acqf(gain, region, min(batch, left), 4, 64, {"maxiter": 100})
        cube = np.vstack([cube, new.numpy()])
        curves = np.vstack([curves, simulate(low + new.numpy() * (high - low))])
    return low + cube[len(data) :] * (high - low)


def _nearness(axes, scores, X=None):
    return -abs(scores @ axes).amax(-1)
