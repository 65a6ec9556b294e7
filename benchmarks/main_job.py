"""Wall time and peak memory of `fit` and `design`, from new processes and from Python.

With a table of runs, one run is left out and becomes the target. Without one, `fit` is timed on
analytic tables of growing size.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import guidejax as gj
from benchmarks.harness import arguments, show, timed
from benchmarks.problems import oscillator_runs

SIZES = [(200, 5, 50), (500, 20, 200), (5000, 20, 200), (500, 20, 2000)]


def command(label, folder, *words):
    """Run the command line with the compile cache in `folder`."""
    program = [sys.executable, "-c", "from guidejax.cli.main import run; run()", *map(str, words)]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    environment.pop("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", None)
    start = time.perf_counter()
    with subprocess.Popen(program, cwd=folder, env=environment, stdout=sys.__stderr__) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{label} ended with {process.returncode}.")
    return {
        "step": label,
        "seconds": time.perf_counter() - start,
        "peak GB": usage.ru_maxrss / 2**20,
    }


def main_job(data, folder, surrogates):
    data[10:].to_pandas().to_csv(folder / "runs.csv", index=False)
    pd.DataFrame({"x": data.grid, "y": data.responses[0]}).to_csv(
        folder / "target.csv", index=False
    )
    for kind in surrogates:
        yield command(
            f"fit, {kind}", folder, "fit", "runs.csv", "--surrogate", kind, "-o", f"{kind}.gjx"
        )
    design = (
        "design",
        f"{surrogates[0]}.gjx",
        "target.csv",
        "--tolerance",
        "10%",
        "--force",
        "-o",
        "out",
    )
    yield command("design, compiling", folder, *design)
    yield command("design, from the cache", folder, *design, "--seed", 1)
    model = gj.load(folder / f"{surrogates[0]}.gjx")
    times = [timed(gj.design, model, gj.Target(curve, "10%"))[1] for curve in data.responses[:10]]
    yield {"step": "further targets in Python, median", "seconds": np.median(times[1:])}
    yield {"step": "the slowest of nine", "seconds": max(times[1:])}


def growth(folder):
    for runs, parameters, points in SIZES:
        oscillator_runs(runs, parameters, points).to_pandas().to_csv(
            folder / "runs.csv", index=False
        )
        label = f"fit, {runs:,} × {parameters} → {points:,}"
        yield command(label, folder, "fit", "runs.csv", "--force", "-o", "model.gjx")


def main(argv=None):
    parser = arguments(__doc__, data="a table of runs")
    parser.add_argument("--surrogates", nargs="+", default=["auto", "lstm"])
    parser.add_argument("--demo", action="store_true", help="time `guidejax demo` instead")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.quick:
            oscillator_runs(30, 3, 8).to_pandas().to_csv(folder / "runs.csv", index=False)
            rows = [command("fit", folder, "fit", "runs.csv", "--surrogate", "gp", "-o", "gp.gjx")]
        elif options.demo:
            rows = [
                command(f"demo, {state}", folder, "demo", "--force") for state in ("cold", "warm")
            ]
        elif options.data:
            rows = main_job(gj.read_dataset(options.data), folder, options.surrogates)
        else:
            rows = growth(folder)
        show(rows)


if __name__ == "__main__":
    main()
