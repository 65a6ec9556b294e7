"""Fitting a `Survival` to the runs that worked and those that failed.

Expectation propagation fits the process. It also gives each run's probability with that run left
out, by which the kernel is chosen.
"""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri

from guidejax.model.survival import Survival
from guidejax.problem.spacing import farthest_first
from guidejax.surrogates.matern import nystrom_basis, tune

ANCHORS = 128  # Up to half of them are failed runs.
JITTER = 1e-4
MAX_GOOD_RUNS = 3_000  # More are thinned at random, with the failures in proportion.
TUNING_RUNS = 200
AMPLITUDES = (2.0, 8.0, 32.0)  # The standard deviations of f that are tried: soft to sharp borders.
LENGTH_FACTORS = (1.0, 3.0)  # A regression's lengths are tried longer too: a step shortens them.
SWEEPS, DAMPING = 25, 0.5
FIRST_ACCIDENTS = 0.25  # The share of the failures that start out as accidents.
CERTAIN = 10.0  # A value of f at which no run fails but by accident.
LEAST_GAIN = 2.0  # In log probability: how much better than one rate everywhere a region must do.


class _Candidate(NamedTuple):
    log_probability: float  # Of the outcomes, with each left out in turn.
    survival: Survival


def learn_survival(
    good: Float[np.ndarray, "n features"], failed: Float[np.ndarray, "f features"]
) -> Survival:
    """From the features of the runs that worked, and of those that failed."""
    rng, failure_rate = np.random.default_rng(0), len(failed) / (len(good) + len(failed))
    if len(good) > MAX_GOOD_RUNS:
        failed = rng.permutation(failed)[: math.ceil(len(failed) * MAX_GOOD_RUNS / len(good))]
        good = rng.permutation(good)[:MAX_GOOD_RUNS]
    features, worked = np.vstack([good, failed]), np.arange(len(good) + len(failed)) < len(good)
    rates = _regression_rates(features, worked, rng.permutation(len(worked)))
    candidates = [
        _fit(features, worked, rates / factor, amplitude)
        for factor, amplitude in product(LENGTH_FACTORS, AMPLITUDES)
    ]
    best = max(candidates, key=lambda candidate: candidate.log_probability)
    # Leaving each run out costs a constant rate about 1 in log probability.
    by_one_rate = np.log(np.where(worked, 1 - failure_rate, failure_rate)).sum() - 1
    if best.log_probability > by_one_rate + LEAST_GAIN:
        return best.survival
    return _only_accidents(best.survival, failure_rate)


def _regression_rates(
    features: Float[np.ndarray, "n features"],
    worked: Bool[np.ndarray, " n"],
    order: Int[np.ndarray, " n"],
) -> Float[np.ndarray, " features"]:
    """The inverse lengths of a plain regression on the first runs, of which up to half failed."""
    failures = order[~worked[order]][: TUNING_RUNS // 2]
    rows = np.append(failures, order[worked[order]][: TUNING_RUNS - len(failures)])
    outcomes = worked[rows].astype(float)
    standardised = (outcomes - outcomes.mean()) / (outcomes.std() or 1)
    return tune(features[rows], standardised[:, None], np.ones(1)).rates


def _only_accidents(survival: Survival, rate: float) -> Survival:
    """The same chance everywhere, in the same shapes."""
    return replace(
        survival,
        weights=np.zeros_like(survival.weights),
        shrink=np.zeros_like(survival.shrink),
        offset=np.asarray(CERTAIN, np.float32),
        prior=np.zeros((), np.float32),
        accident_rate=np.asarray(rate, np.float32),
    )


def _fit(
    features: Float[np.ndarray, "n features"],
    worked: Bool[np.ndarray, " n"],
    rates: Float[np.ndarray, " features"],
    amplitude: float,
) -> _Candidate:
    inputs = features * rates
    failures = inputs[~worked][farthest_first(inputs[~worked], ANCHORS // 2)]
    others = farthest_first(inputs[worked], ANCHORS - len(failures), taken=failures)
    anchors = np.vstack([failures, inputs[worked][others]])
    basis, whiten = (amplitude * part for part in nystrom_basis(inputs, anchors, JITTER))
    # Far from every run, the chance is the share of runs that worked.
    offset = ndtri(worked.mean()) * np.hypot(1, amplitude)
    unrepresented = np.maximum(amplitude**2 - (basis**2).sum(1), 0)
    mean, covariance, accident_rate, left_out = _propagate(basis, offset, 1 + unrepresented, worked)
    values, vectors = np.linalg.eigh(np.eye(len(anchors)) - covariance)
    shrink = (whiten @ vectors * np.sqrt(np.maximum(values, 0))).T
    # Zeros change nothing, and let every refit share one compiled program.
    spare = (0, ANCHORS - len(anchors))
    padded = np.pad(anchors, [spare, (0, 0)]), np.pad(whiten @ mean, spare), np.pad(shrink, spare)
    parts = rates, *padded, offset, amplitude**2, accident_rate
    return _Candidate(left_out, Survival(*(np.asarray(part, np.float32) for part in parts)))


def _propagate(
    basis: Float[np.ndarray, "n m"],
    offset: float,
    noise: Float[np.ndarray, " n"],
    worked: Bool[np.ndarray, " n"],
) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, "m m"], float, float]:
    """The weights' mean and covariance, ε, and the outcomes' leave-one-out log probability.

    Each run's likelihood is replaced by a Gaussian site, exp(shift · f − precision · f² / 2), that
    gives the same first two moments. Those follow from the gradient and the curvature of the log
    of the outcome's chance, by the cavity's mean. ε is updated by expectation–maximisation.
    """
    precision, shift = np.zeros((2, len(basis)))
    accident_rate = FIRST_ACCIDENTS * (1 - worked.mean())
    for _ in range(SWEEPS):
        covariance = np.linalg.inv(np.eye(basis.shape[1]) + (basis.T * precision) @ basis)
        weights = covariance @ (basis.T @ shift)
        variance = ((basis @ covariance) * basis).sum(1) + 1e-9
        # The cavity is the belief about f at a run, without that run's own site.
        cavity_variance = 1 / np.maximum(1 / variance - precision, 1e-9)
        cavity_mean = cavity_variance * (basis @ weights / variance - shift)

        width = np.sqrt(noise + cavity_variance)
        score = (offset + cavity_mean) / width
        success = (1 - accident_rate) * ndtr(score)
        chance = np.maximum(np.where(worked, success, 1 - success), 1e-12)
        density = np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
        gradient = np.where(worked, 1, -1) * (1 - accident_rate) * density / (chance * width)
        curvature = np.clip(gradient * (gradient + score / width), 0, 1 / width**2)

        new_precision = curvature / (1 - curvature * cavity_variance)
        new_shift = new_precision * cavity_mean + gradient * (1 + new_precision * cavity_variance)
        precision += DAMPING * (new_precision - precision)
        shift += DAMPING * (new_shift - shift)
        accidents = (accident_rate * ndtr(score) / chance)[~worked].sum()
        accident_rate = accidents / (worked.sum() + accidents)
    return weights, covariance, accident_rate, float(np.log(chance).sum())
