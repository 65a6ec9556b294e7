"""`box_log_probability` beside SciPy's `multivariate_normal.cdf` at its fewest points."""

import jax
import numpy as np
from scipy.stats import multivariate_normal

import guidejax as gj
from benchmarks.harness import arguments, show, timed, warm
from guidejax.runtime.batching import batch_map

SETTINGS = {"smooth": {"points": 256, "pivots": 32}, "rough": {}}
CHUNK = 8
FEWEST = 14  # SciPy's smallest lattice: two points in each of ten batches.


def cases(kind, k, count, seed=0):
    """Bands about a wandering mean, from loose to tight, with σ that varies along the curve."""
    rng = np.random.default_rng(seed)
    s = np.linspace(0, 1, k)
    apart = abs(s[:, None] - s)
    for index, width in enumerate(np.geomspace(3.5, 0.9 if kind == "smooth" else 1.4, count)):
        if kind == "smooth":
            correlation = np.exp(-0.5 * (apart / rng.uniform(0.1, 0.2)) ** 2) + 1e-3 * np.eye(k)
        elif index % 3 == 0:
            correlation = np.exp(-apart / rng.uniform(0.05, 0.5))
        elif index % 3 == 1:
            correlation = (rho := rng.uniform(0.2, 0.8)) + (1 - rho) * np.eye(k)
        else:
            correlation = np.corrcoef(rng.normal(size=(k, k + 20)))
        std = np.exp(0.4 * np.sin(2 * np.pi * (rng.uniform(0.5, 2) * s + rng.random())))
        mean = rng.uniform(0.3, 1.5) * np.sin(2 * np.pi * (rng.uniform(0.5, 2) * s + rng.random()))
        yield np.full(k, -width), np.full(k, width), mean, correlation * std * std[:, None]


def scipy_log_probability(lower, upper, mean, covariance, points, seed=0):
    options = {"lower_limit": lower, "maxpts": points, "abseps": 1e-300, "rng": seed}
    return np.log(multivariate_normal.cdf(upper, mean, covariance, **options))


def value(case, settings):
    return gj.box_log_probability(*case, **settings)


def gradient(case, settings):
    return jax.value_and_grad(value)(case, settings)


def ours(function, problems, kind, batch):
    """The results, and seconds each in a batch."""
    items = [np.resize(np.float32(x), (batch, *x[0].shape)) for x in zip(*problems, strict=True)]
    result, seconds = warm(batch_map, function, items, SETTINGS[kind], chunk=CHUNK)
    return result, seconds / batch


def theirs(problems, points=FEWEST):
    runs = [timed(scipy_log_probability, *problem, points) for problem in problems]
    results, seconds = zip(*runs, strict=True)
    return np.array(results), np.median(seconds)


def compare(kind, k, count, batch, reference_points):
    problems = list(cases(kind, k, count))
    truth = np.array([scipy_log_probability(*p, reference_points, 1) for p in problems])
    peer, peer_seconds = theirs(problems)
    found, seconds = ours(value, problems, kind, batch)
    _, gradient_seconds = ours(gradient, problems, kind, batch)
    return {
        "covariance": kind,
        "log p": f"{truth.max():.2f} to {truth.min():.0f}",
        "SciPy, ms": 1e3 * peer_seconds,
        "guidejax, ms": 1e3 * seconds,
        "speed-up": peer_seconds / seconds,
        "gradient / value": gradient_seconds / seconds,
        "error": error(found[:count], truth),
        "SciPy's error": error(peer, truth),
        "SciPy's at maxpts=1000": error(theirs(problems, 1000)[0], truth),
    }


def error(found, truth):
    return f"{np.sqrt(np.mean((found - truth) ** 2)):.3f} (worst {abs(found - truth).max():.3f})"


def growth(k, batch):
    row = {"k": k}
    for kind in SETTINGS:
        problems = list(cases(kind, k, 3))
        row[f"{kind}: SciPy, ms"] = 1e3 * theirs(problems)[1]
        row[f"{kind}: guidejax, ms"] = 1e3 * ours(value, problems, kind, batch)[1]
    return row


def main(argv=None):
    if arguments(__doc__).parse_args(argv).quick:
        return show([compare("smooth", 30, 2, 8, 1000)])
    show([compare(kind, 100, 12, 384, 200_000) for kind in SETTINGS], "k = 100")
    return show(
        [growth(k, max(16, 20_000 // k // 16 * 16)) for k in (30, 100, 300, 1000)], "Growth"
    )


if __name__ == "__main__":
    main()
