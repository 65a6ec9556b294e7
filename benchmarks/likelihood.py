"""`box_log_probability` under `jit(vmap(...))`, beside SciPy's `multivariate_normal.cdf`.

Times are CPU seconds. Run it on one core, as with `taskset -c 0`, since SciPy uses only one.
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp
from scipy.stats import binom, multivariate_normal, norm

import guidejax as gj
from benchmarks.harness import arguments, show

FEW_PIVOTS = {"points": 256, "pivots": 32}
# SciPy's `maxpts`, from its smallest lattice, which has two points in each of ten batches.
SCIPY_POINTS = (14, 50, 100, 200, 400, 800, 1600, 3200, 6400)
REPEATS = 9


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


def take_turns(calls, repeats=REPEATS):
    """Each call's result and least CPU seconds. In turns, a busy spell slows all of them alike."""
    results, seconds = [None] * len(calls), np.full(len(calls), np.inf)
    for _ in range(repeats):
        for index, call in enumerate(calls):
            start = time.process_time()
            results[index] = jax.block_until_ready(call())
            seconds[index] = min(seconds[index], time.process_time() - start)
    return results, seconds


def ours(function, problems, batch):
    """One call for a float32 batch that repeats the problems."""
    stacks = [np.float32(stack) for stack in zip(*problems, strict=True)]
    items = [jnp.asarray(np.resize(stack, (batch, *stack.shape[1:]))) for stack in stacks]
    return partial(jax.jit(jax.vmap(function)), *items)


def theirs(problems, points):
    """A call of SciPy for each problem."""
    return [partial(scipy_log_probability, *p, points, seed) for seed, p in enumerate(problems)]


def rms(errors):
    return float(np.sqrt(np.mean(np.square(errors))))


def compare(name, settings, problems, truth, batch):
    """SciPy gets the most points that still leave its error above ours, or else its fewest."""
    function = partial(gj.box_log_probability, **settings)
    value = ours(partial(function, return_error=True), problems, batch)
    gradient = ours(jax.value_and_grad(function, (0, 1, 2, 3)), problems, batch)
    found, stated = value()
    errors, points = found[: len(truth)] - truth, SCIPY_POINTS[0]
    for more in SCIPY_POINTS[1:]:
        if rms([call() for call in theirs(problems, more)] - truth) < rms(errors):
            break
        points = more
    results, seconds = take_turns([value, gradient, *theirs(problems, points)])
    own_seconds, peer_seconds = seconds[0] / batch, np.median(seconds[2:])
    return {
        "covariance": name,
        "log p": f"{truth.max():.2f} to {truth.min():.0f}",
        "error": f"{rms(errors):.3f} (worst {abs(errors).max():.3f})",
        "stated error": rms(stated),
        "guidejax, ms": 1e3 * own_seconds,
        "gradient / value": seconds[1] / seconds[0],
        "SciPy's maxpts": points,
        "SciPy's error": rms(results[2:] - truth),
        "SciPy, ms": 1e3 * peer_seconds,
        "speed-up": peer_seconds / own_seconds,
    }


def comparisons(kind, settings, k, count, batch, reference_points):
    problems = list(cases(kind, k, count))
    truth = np.array([scipy_log_probability(*p, reference_points, count) for p in problems])
    return [compare(name, each, problems, truth, batch) for name, each in settings.items()]


def growth(k, batch):
    row = {"k": k}
    for kind, settings in {"smooth": FEW_PIVOTS, "rough": {}}.items():
        problems, function = list(cases(kind, k, 3)), partial(gj.box_log_probability, **settings)
        calls = [ours(function, problems, batch), *theirs(problems[:1], SCIPY_POINTS[0])]
        own_seconds, peer_seconds = take_turns(calls, repeats=3)[1]
        row[f"{kind}: SciPy, ms"] = 1e3 * peer_seconds
        row[f"{kind}: guidejax, ms"] = 1e3 * own_seconds / batch
    return row


def equicorrelated(lower, upper, rho, k):
    """The covariance and log p. Given their common factor, the variables are independent."""
    z, step = np.linspace(-12, 12, 4801, retstep=True)
    a, b = ((end - rho**0.5 * z) / (1 - rho) ** 0.5 for end in (lower, upper))
    mass = np.maximum(norm.cdf(b) - norm.cdf(a), 1e-300)
    return rho + (1 - rho) * np.eye(k), logsumexp(k * np.log(mass) + norm.logpdf(z), b=step)


def autoregressive(lower, upper, rho, k):
    """The covariance and log p of a Markov chain, by quadrature from each variable to the next."""
    nodes, weights = np.polynomial.legendre.leggauss(300)
    half_width = (min(upper, 8) - lower) / 2
    x, weights = lower + half_width * (nodes + 1), half_width * weights
    transition = norm.pdf(x[:, None], rho * x, (1 - rho**2) ** 0.5) * weights
    density = np.linalg.matrix_power(transition, k - 1) @ norm.pdf(x)
    return rho ** abs(np.arange(k)[:, None] - np.arange(k)), np.log(weights @ density)


def known_answers(k):
    """Names, bounds, covariances and exact values of log p."""
    for family, rhos in (equicorrelated, (0.1, 0.5, 0.9)), (autoregressive, (0.5, 0.9, 0.99)):
        for rho in rhos:
            for bounds in (0.0, np.inf), (-2.0, 2.0), (-3.0, 3.0):
                yield f"{family.__name__}, ρ = {rho}", bounds, *family(*bounds, rho, k)
    steps = np.arange(1.0, k + 1)
    yield "random walk", (0.0, np.inf), np.minimum.outer(steps, steps), binom.logpmf(k, 2 * k, 0.5)


def accuracy(k):
    for name, bounds, covariance, exact in known_answers(k):
        found, stated = gj.box_log_probability(*bounds, 0.0, covariance, return_error=True)
        yield {
            "covariance": name,
            "bounds": bounds,
            "log p": exact,
            "error of p": f"{np.expm1(found - exact):+.1%}",
            "stated error": f"{stated:.1%}",
        }


def main(argv=None):
    if arguments(__doc__).parse_args(argv).quick:
        return show(comparisons("smooth", {"smooth": FEW_PIVOTS}, 30, 2, 8, 1000))
    sizes = 100, 12, 384, 200_000
    rows = comparisons("smooth", {"smooth": FEW_PIVOTS, "smooth, defaults": {}}, *sizes)
    show(rows + comparisons("rough", {"rough, defaults": {}}, *sizes), "k = 100")
    show([growth(k, batch) for k, batch in ((30, 384), (300, 48), (1000, 6))], "Growth")
    for k in (100, 1200):
        show(list(accuracy(k)), f"Known answers at the defaults, k = {k}")
    return None


if __name__ == "__main__":
    main()
