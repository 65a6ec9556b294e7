"""Whether the default `fit` claims too much on tables as labs and solvers leave them.

Each case has a trap: runs that failed, results among the parameters, near replicates, a break
whose place scatters, or a limit between two points of the grid. The returned designs are simulated.
"""

import warnings

import numpy as np
import pandas as pd

import guidejax as gj
from benchmarks.harness import arguments, show

X = np.linspace(0, 3, 16)
FINE = np.linspace(0, 3, 301)
RANGES = {"gain": (2, 5), "lag": (0.3, 1.5), "drift": (-0.5, 0.5), "bleed": (0, 0.3)}


def respond(designs, x=X):
    gain, lag, drift, bleed = (designs[[name]].to_numpy() for name in RANGES)
    return gain * (1 - np.exp(-x / lag)) * np.exp(-bleed * x) + drift * x


def draw(n, rng):
    return pd.DataFrame({name: rng.uniform(*ends, n) for name, ends in RANGES.items()})


def around_a_run(tolerance):
    return lambda rng: gj.Target(respond(draw(1, rng))[0], tolerance, X)


def above_a_floor(rng):
    return gj.Target.bands([(round(rng.uniform(0.42, 0.58), 2), 3, rng.uniform(1, 1.6), None)])


def failed_runs(rng):
    """The solver diverges at a high gain with little bleed, and one run in twenty is lost."""

    def ends_well(designs):
        return 0.95 * (designs.gain - 6 * designs.bleed < 3.2).to_numpy()

    def outcome(target, found):
        return ends_well(found) * target.contains(respond(found))

    designs = draw(140, rng)
    good = rng.random(140) < ends_well(designs)
    data = gj.Dataset(designs[good], respond(designs[good]), X, failed=designs[~good])
    return data, around_a_run("8%"), outcome


def results_among_the_parameters(rng):
    def measure(designs):
        return respond(designs) * rng.normal(1, 0.03, (len(designs), 1))

    designs = draw(150, rng)
    curves = measure(designs)
    table = designs.assign(
        top=curves.max(1), dose=curves.sum(1), cost=designs.gain**2 / designs.lag
    )

    def outcome(target, found):
        return np.mean([target.contains(measure(found)) for _ in range(100)], axis=0)

    return gj.Dataset(table[rng.permutation(table.columns)], curves, X), around_a_run("6%"), outcome


def near_replicates(rng):
    """Forty specimens, each with an offset of its own, and each recorded three times."""
    designs = draw(40, rng).loc[np.arange(40).repeat(3)]
    designs += rng.normal(0, 0.005, designs.shape) * np.ptp(list(RANGES.values()), axis=1)
    curves = respond(designs) + rng.normal(0, 0.15, (40, 1)).repeat(3, axis=0)

    def outcome(target, found):
        return target.contains(respond(found) + rng.normal(0, 0.15, (200, 1, 1))).mean(0)

    return gj.Dataset(designs, curves, X), around_a_run("8%"), outcome


def break_at_a_scattered_place(rng):
    """Each target asks for the break within a few points, about as far as its place scatters."""
    x = np.linspace(0, 3, 46)

    def measure(designs):
        place = 1 + 0.9 * designs.lag + 2 * designs.bleed - 0.1 * designs.gain
        place = place.to_numpy()[:, None] + rng.normal(0, 0.1, (len(designs), 1))
        return respond(designs, x) * (x < place)

    def breaking_between(rng):
        first, points = rng.integers(18, 30), rng.integers(3, 7)
        return gj.Target.bands([(x[10], x[first], 0.5, None), (x[first + points], 3, None, 0.3)])

    def outcome(target, found):
        return np.mean([target.contains(measure(found), x) for _ in range(100)], axis=0)

    designs = draw(200, rng)
    return gj.Dataset(designs, measure(designs), x), breaking_between, outcome


def limit_between_two_points(rng):
    """The curves rise steeply where the floor begins. It is checked on the true curve."""
    designs = draw(120, rng)
    data = gj.Dataset(designs, respond(designs), X)
    return data, above_a_floor, lambda target, found: target.contains(respond(found, FINE), FINE)


CASES = (
    failed_runs,
    results_among_the_parameters,
    near_replicates,
    break_at_a_scattered_place,
    limit_between_two_points,
)


def measure_case(case, seed, quick):
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        data, draw_target, outcome = case(rng)
    model = gj.fit(data, gj.GP() if quick else None, seed=seed)
    for _ in range(1 if quick else 6):
        target = draw_target(rng)
        if (result := gj.design(model, target, 30, seed=seed)).found:
            yield result.probability.mean(), outcome(target, result.designs).mean()


def main(argv=None):
    quick = arguments(__doc__).parse_args(argv).quick
    rows = []
    for case in CASES[-1:] if quick else CASES:
        pairs = [pair for seed in range(2 - quick) for pair in measure_case(case, seed, quick)]
        claimed, actual = 100 * np.mean(pairs, axis=0)
        name = case.__name__.replace("_", " ")
        rows.append({"case": name, "targets": len(pairs), "claimed, %": claimed, "true, %": actual})
    show(rows)


if __name__ == "__main__":
    main()
