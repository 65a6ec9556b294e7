"""Samplers from astronomy, on guidejax's own compiled likelihood, which they call in batches.

Each is asked for as many effective samples as `SMC` has particles, and is stopped at a limit in CPU
seconds. It is not charged for compiling. Its own count of its samples ignores their correlation,
so it returns its weighted draws, to be judged as guidejax's are.
"""

import sys
import time
from contextlib import suppress

import numpy as np
from scipy.special import logit

from benchmarks.harness import effective_size

WANTED = 2048
SLOWEST_TRIED = 2  # Later settings get up to so many times the seconds of the quickest.


class OutOfTime(Exception):
    pass


def in_cube(posterior):
    """The log density of rows of the unit cube, in which the prior is flat."""

    def log_likelihood(cube):
        points = posterior.evaluate_all(logit(np.clip(cube, 1e-7, 1 - 1e-7)))
        return np.where(points.violation == 0, points.log_likelihood, -np.inf).astype(float)

    log_likelihood(np.full((1, posterior.chart.dimension), 0.5))
    return log_likelihood


def run_nautilus(posterior, limit, seed, live, networks):
    """With a likelihood this cheap its time goes into its networks, so it gets one or none."""
    import nautilus

    sampler = nautilus.Sampler(
        lambda cube: cube,
        in_cube(posterior),
        n_dim=posterior.chart.dimension,
        n_live=live,
        n_networks=networks,
        n_batch=512,
        vectorized=True,
        seed=seed,
    )
    start, finished = time.process_time(), False
    while not finished and time.process_time() - start < limit:
        finished = sampler.run(n_eff=WANTED, timeout=1)
    seconds, (draws, log_weights, _) = time.process_time() - start, sampler.posterior()
    return draws, np.exp(log_weights), seconds


def run_pocomc(posterior, limit, seed, active, precondition=False):
    """Its manual advises leaving the normalising flow out where the likelihood is cheap.

    With the flow it was over 25 times slower here, with 10 parameters and with 32.
    """
    import pocomc
    from scipy.stats import uniform

    likelihood, start = in_cube(posterior), time.process_time()

    def limited(cube):
        if time.process_time() - start > limit:
            raise OutOfTime
        return likelihood(cube)

    prior = pocomc.Prior([uniform()] * posterior.chart.dimension)
    sampler = pocomc.Sampler(
        prior,
        limited,
        n_active=active,
        n_effective=2 * active,
        vectorize=True,
        precondition=precondition,
        random_state=seed,
    )
    with suppress(OutOfTime):
        sampler.run(n_total=WANTED, n_evidence=0, progress=False)
    seconds = time.process_time() - start
    return *sampler.posterior(trim_importance_weights=False)[:2], seconds


RIVALS = {"nautilus": run_nautilus, "pocoMC": run_pocomc}
SETTINGS = {
    "nautilus": [(500, 1), (1000, 0), (2000, 1)],
    "pocoMC": [(1024,), (256,), (64,)],
}


def at_its_best(name, posterior, limit, seeds):
    """The rival's highest rate of effective samples, its seconds, and the settings that gave it."""
    trials = []
    for settings in SETTINGS[name]:
        runs = [RIVALS[name](posterior, limit, seed, *settings) for seed in range(seeds)]
        draws, weights, seconds = zip(*runs, strict=True)
        seconds = np.median(seconds)
        trials.append((effective_size(draws, weights) / seconds, seconds, settings))
        print(name, trials[-1], file=sys.stderr)
        limit = min(limit, SLOWEST_TRIED * seconds)
    return max(trials)
