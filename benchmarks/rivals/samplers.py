"""Samplers from astronomy, on guidejax's own compiled likelihood, which they call in batches.

Each is asked for as many effective samples as `SMC` has particles, and is taken at its word on how
many it has. It is stopped at a limit in CPU seconds, and is not charged for compiling.
"""

import sys
import time

import numpy as np
from scipy.special import logit

WANTED = 2048


class OutOfTime(Exception):
    pass


def in_cube(posterior):
    """The log density of rows of the unit cube, in which the prior is flat."""

    def log_likelihood(cube):
        points = posterior.points(logit(np.clip(cube, 1e-7, 1 - 1e-7)))
        return np.where(points.violation == 0, points.log_likelihood, -np.inf).astype(float)

    log_likelihood(np.full((1, posterior.chart.dimension), 0.5))
    return log_likelihood


def run_nautilus(posterior, limit, live, networks):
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
        seed=0,
    )
    start, finished = time.process_time(), False
    while not finished and time.process_time() - start < limit:
        finished = sampler.run(n_eff=WANTED, timeout=1)
    return sampler.n_eff, time.process_time() - start, finished


def run_pocomc(posterior, limit, active, precondition):
    """Its manual advises leaving the normalising flow out where the likelihood is cheap."""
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
        random_state=0,
    )
    try:
        sampler.run(n_total=WANTED, n_evidence=0, progress=False)
        finished = True
    except OutOfTime:
        finished = False
    weights = sampler.posterior(trim_importance_weights=False)[1]
    return weights.sum() ** 2 / (weights**2).sum(), time.process_time() - start, finished


RIVALS = {"nautilus": run_nautilus, "pocoMC": run_pocomc}
SETTINGS = {
    "nautilus": [(500, 1), (1000, 0), (2000, 1)],
    "pocoMC": [(256, False), (64, False), (256, True)],
}


def at_its_best(name, posterior, limit):
    """The highest rate among the rival's settings, its seconds, and those settings.

    One that never finishes is credited with all the wanted samples at the limit, which flatters it.
    """
    best = WANTED / limit, None, None
    for settings in SETTINGS[name]:
        ess, seconds, finished = RIVALS[name](posterior, limit, *settings)
        print(name, settings, f"{ess:.0f} in {seconds:.0f} s", finished, file=sys.stderr)
        if finished:
            limit = min(limit, 2 * seconds)  # A far slower setting cannot win.
            if best[1] is None or ess / seconds > best[0]:
                best = ess / seconds, seconds, settings
    return best
