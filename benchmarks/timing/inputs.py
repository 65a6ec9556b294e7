"""The inputs of the cases, and the process in which a function is timed. Both use the folder."""

import json
import re
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from PIL import Image

import guidejax as gj
from benchmarks.harness import timed
from benchmarks.timing.cases import ONCE
from benchmarks.timing.resonator import spectra

SPEC = """
require = ["max(y[0.5:]) >= 1.2", "abs(argmax(y[:0.5]) - 0.3) <= 0.05"]
scatter = { x1 = 0.02, x2 = 0.02 }
"""


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape)


def runs(n, parameters, points, seed=0):
    designs = uniform(n, parameters, seed=seed)
    return gj.Dataset(designs, spectra(designs, points), np.linspace(0, 1, points))


def unseen(parameters, points):
    return gj.Target(spectra(uniform(parameters, seed=1), points), "10%", np.linspace(0, 1, points))


def blobs(n, side):
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(0)
    return np.stack([gaussian_filter(rng.normal(size=(side, side)), 6) < 0.04 for _ in range(n)])


def covariance(k):
    x = np.linspace(0, 1, k)
    return np.exp(-abs(x[:, None] - x) / 0.5)


def own_table():
    return gj.read_dataset(Path("own").read_text())


VALUES = {
    "gj": lambda: gj,
    "metrics": lambda: gj.metrics,
    "nacre": lambda: gj.nacre,
    "thermal": lambda: gj.thermal,
    "spectra": lambda: spectra,
    "runs_200": partial(runs, 200, 5, 50),
    "runs_5000": partial(runs, 5000, 20, 200),
    "runs_long": partial(runs, 500, 20, 2000),
    "designs_20k": partial(uniform, 20_000, 5),
    "small": lambda: gj.load("small.gjx"),
    "large": lambda: gj.load("large.gjx"),
    "fitted": lambda: gj.load("fitted.gjx"),
    "target": partial(unseen, 5, 50),
    "spec": lambda: gj.read_spec("spec.toml"),
    "key": lambda: jax.random.key(0),
    "far_target": lambda: gj.Target(3 - unseen(5, 50).curve, "10%"),
    "large_target": partial(unseen, 20, 200),
    "targets_8": lambda: gj.read_targets("targets_8.csv", "10%"),
    "own_targets": lambda: [gj.Target(curve, "10%") for curve in own_table().responses[:8]],
    "covariance_30": partial(covariance, 30),
    "covariance_1000": partial(covariance, 1000),
    "laws_200": lambda: gj.nacre.space().sample(200, 7),
    "stresses": lambda: gj.nacre.model().runs.responses,
    "images_1024": partial(blobs, 1024, 128),
    "image_1000px": lambda: blobs(1, 1000)[0],
}


def write_curve(path, x, y):
    pd.DataFrame({"x": x, "y": y}).to_csv(path, index=False)


def write_target(path, points):
    target = unseen(5, points)
    write_curve(path, target.grid, target.curve)


def write_targets(path):
    data = runs(8, 5, 50, seed=1)
    pd.DataFrame(data.responses, columns=data.grid).to_csv(path, index_label="name")


def write_runs(path, data):
    data.to_pandas().to_csv(path, index=False)


def write_images(folder):
    Path(folder).mkdir()
    for index, image in enumerate(blobs(64, 128)):
        Image.fromarray(image).save(f"{folder}/{index}.png")


FILES = {
    "spec.toml": lambda path: Path(path).write_text(SPEC),
    "runs_200.csv": lambda path: write_runs(path, VALUES["runs_200"]()),
    "runs_5000.csv": lambda path: write_runs(path, VALUES["runs_5000"]()),
    "targets_8.csv": write_targets,
    "target.csv": partial(write_target, points=50),
    "target_200k.csv": partial(write_target, points=200_000),
    "small.gjx": lambda path: gj.fit(VALUES["runs_200"](), gj.GP()).save(path),
    "large.gjx": lambda path: gj.fit(VALUES["runs_5000"](), gj.MLP(steps=3000)).save(path),
    "laws_200.csv": lambda path: VALUES["laws_200"]().to_csv(path, index=False),
    "images_64": write_images,
    "image_1000px.png": lambda path: Image.fromarray(VALUES["image_1000px"]()).save(path),
    "own_runs.csv": lambda path: write_runs(path, own_table()[8:]),
    "own_target.csv": lambda path: write_curve(path, (t := own_table()).grid, t.responses[0]),
    "fitted.gjx": lambda path: gj.fit(own_table()[8:]).save(path),
}


def missing_files(case):
    """Those that the case reads, by name or through a value of the same name."""
    words = set(re.findall(r"\w+", case.partition(" -o ")[0]))
    return [name for name in FILES if Path(name).stem in words and not Path(name).exists()]


def call(case):
    """The seconds of a first call and of a second, with the inputs made before."""
    code = compile(case, "case", "eval")
    names = {name: VALUES[name]() for name in code.co_names if name in VALUES}
    cold = timed(eval, code, names)[1]
    return cold, timed(eval, code, names)[1] if cold < ONCE else float("nan")


if __name__ == "__main__":
    task, case = sys.argv[1:]
    if task == "call":
        Path("seconds.json").write_text(json.dumps(call(case)))
    else:
        for name in missing_files(case):
            FILES[name](name)
