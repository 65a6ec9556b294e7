"""Learning where runs fail."""

from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr
from scipy.stats import norm

from guidejax.model.survival import Survival
from guidejax.problem.spacing import farthest_first, squared_distances
from guidejax.surrogates.gp import matern, tune_rates

ANCHORS = 128
MAX_GOOD_RUNS = 3_000  # More are thinned at random, with the failures in proportion.
TUNING_RUNS = 200
AMPLITUDES = (2.0, 8.0, 32.0)  # The standard deviations of f that are tried: soft to sharp borders.
STRETCHES = (1.0, 3.0)  # Factors on the lengths of a regression, which are short beside a step.
SWEEPS = 25
DAMPING = 0.5
CERTAIN = 10.0  # A value of f at which no run fails but by accident.
EVIDENCE = 2.0  # In log probability: how much better than one rate everywhere a region must do.


class Trial(NamedTuple):
    log_probability: float  # Of the outcomes, with each left out in turn.
    survival: Survival


def learn_survival(
    good: Float[np.ndarray, "n features"], failed: Float[np.ndarray, "f features"]
) -> Survival:
    rng, rate = np.random.default_rng(0), len(failed) / (len(good) + len(failed))
    if len(good) > MAX_GOOD_RUNS:
        failed = rng.permutation(failed)[: -(-len(failed) * MAX_GOOD_RUNS // len(good))]
        good = rng.permutation(good)[:MAX_GOOD_RUNS]
    features, worked = np.vstack([good, failed]), np.arange(len(good) + len(failed)) < len(good)
    some = _balanced(rng.permutation(len(worked)), worked, TUNING_RUNS)
    rates = tune_rates(features[some], worked[some].astype(float))
    trials = [
        _trial(features, worked, rates / stretch, amplitude)
        for stretch, amplitude in product(STRETCHES, AMPLITUDES)
    ]
    best = max(trials, key=lambda trial: trial.log_probability)
    # Leaving each run out costs a constant rate about 1 in log probability.
    if best.log_probability > np.log(np.where(worked, 1 - rate, rate)).sum() - 1 + EVIDENCE:
        return best.survival
    zeros = [np.zeros_like(leaf) for leaf in (best.survival.weights, best.survival.shrink)]
    numbers = (np.asarray(number, np.float32) for number in (CERTAIN, 0, rate))
    return Survival(best.survival.rates, best.survival.anchors, *zeros, *numbers)


def _balanced(order: np.ndarray, worked: Bool[np.ndarray, " n"], count: int) -> np.ndarray:
    """The first rows in this order, of which up to half are failures."""
    failures = order[~worked[order]][: count // 2]
    return np.append(failures, order[worked[order]][: count - len(failures)])


def _trial(
    features: Float[np.ndarray, "n features"],
    worked: Bool[np.ndarray, " n"],
    rates: Float[np.ndarray, " features"],
    amplitude: float,
) -> Trial:
    inputs = features * rates
    failures = inputs[~worked][farthest_first(inputs[~worked], ANCHORS // 2)]
    others = farthest_first(inputs[worked], ANCHORS - len(failures), taken=failures)
    anchors = np.vstack([failures, inputs[worked][others]])
    values, vectors = np.linalg.eigh(matern(squared_distances(anchors, anchors), np))
    whiten = amplitude * vectors / np.sqrt(np.maximum(values, 0) + 1e-4)
    basis = matern(squared_distances(inputs, anchors), np) @ whiten
    # Far from every run, the chance is the share of runs that worked.
    offset = norm.ppf(worked.mean()) * np.hypot(1, amplitude)
    rest = np.maximum(amplitude**2 - (basis**2).sum(1), 0)
    mean, covariance, accident_rate, left_out = _propagate(basis, offset, 1 + rest, worked)
    values, vectors = np.linalg.eigh(np.eye(len(anchors)) - covariance)
    shrink = (whiten @ vectors * np.sqrt(np.maximum(values, 0))).T
    # Zeros change nothing, and let every refit share one compiled program.
    spare = (0, ANCHORS - len(anchors))
    padded = np.pad(anchors, [spare, (0, 0)]), np.pad(whiten @ mean, spare), np.pad(shrink, spare)
    parts = rates, *padded, offset, amplitude**2, accident_rate
    return Trial(left_out, Survival(*(np.asarray(part, np.float32) for part in parts)))


def _propagate(
    basis: Float[np.ndarray, "n m"],
    offset: float,
    noise: Float[np.ndarray, " n"],
    worked: Bool[np.ndarray, " n"],
) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, "m m"], float, float]:
    """The weights' mean and covariance, ε, and the outcomes' leave-one-out log probability.

    Each run's likelihood is replaced by the Gaussian site that gives the same first two moments.
    """
    precision, pull = np.zeros((2, len(basis)))
    accident_rate = (1 - worked.mean()) / 4
    for _ in range(SWEEPS):
        covariance = np.linalg.inv(np.eye(basis.shape[1]) + (basis.T * precision) @ basis)
        weights = covariance @ (basis.T @ pull)
        variance = ((basis @ covariance) * basis).sum(1) + 1e-9
        # The cavity is the belief about f at a run, without that run's own site.
        cavity_variance = 1 / np.maximum(1 / variance - precision, 1e-9)
        cavity_mean = cavity_variance * (basis @ weights / variance - pull)
        width = np.sqrt(noise + cavity_variance)
        score = (offset + cavity_mean) / width
        success = (1 - accident_rate) * ndtr(score)
        chance = np.maximum(np.where(worked, success, 1 - success), 1e-12)
        slope = np.where(worked, 1, -1) * (1 - accident_rate) * norm.pdf(score) / (chance * width)
        curvature = np.clip(slope * (slope + score / width), 0, 1 / width**2)
        site = curvature / (1 - curvature * cavity_variance)
        site_pull = site * cavity_mean + slope * (1 + site * cavity_variance)
        precision += DAMPING * (site - precision)
        pull += DAMPING * (site_pull - pull)
        accidents = (accident_rate * ndtr(score) / chance)[~worked].sum()
        accident_rate = accidents / (worked.sum() + accidents)
    return weights, covariance, accident_rate, float(np.log(chance).sum())
