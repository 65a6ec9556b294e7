"""What every benchmark needs: its arguments, a stopwatch and a table."""

import argparse
import json
import time
from pathlib import Path


def arguments(description, data=None):
    """A parser with `--quick`, and with a data folder if `data` says what it holds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a small run, to see that it works")
    if data:
        parser.add_argument("data", type=Path, nargs="?", help=data)
    return parser


def timed(function, *args, **kwargs):
    """The result and the seconds that it took."""
    import jax  # Here, so that a benchmark that only starts other processes stays small.

    start = time.perf_counter()
    result = jax.block_until_ready(function(*args, **kwargs))
    return result, time.perf_counter() - start


def warm(function, *args, repeats=3, **kwargs):
    """The result and the best time, after a first call that compiles."""
    runs = [timed(function, *args, **kwargs) for _ in range(repeats + 1)]
    return runs[-1][0], min(seconds for _, seconds in runs[1:])


def effective_size(draws, weights):
    """How many independent draws one run is worth, from runs with different seeds.

    It is the posterior's variance over that of its mean between the runs, pooled over the
    parameters. Unlike an autocorrelation, that cannot be fooled by a sampler that stays put.
    """
    import numpy as np

    def means(power):
        pairs = zip(draws, weights, strict=True)
        return np.array([np.average(each**power, 0, weight) for each, weight in pairs])

    variance = means(2).mean(0) - means(1).mean(0) ** 2
    return 1 / np.mean(means(1).var(0, ddof=1) / variance)


def kept(folder, name, compute):
    """A result from the work folder, or else computed and put there, so a stopped run resumes."""
    path = folder / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(compute(), default=float))
    return json.loads(path.read_text())


def show(rows, title=None):
    """Print rows as a Markdown table, ready for the docs."""
    import pandas as pd

    table = pd.DataFrame(rows)

    def cell(value):
        if not isinstance(value, float):
            return str(value)
        return "–" if value != value else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"

    lines = [list(map(str, table.columns)), ["---"] * table.shape[1]]
    lines += [[cell(value) for value in row] for row in table.itertuples(index=False)]
    print(f"\n{title}\n" if title else "")
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)
