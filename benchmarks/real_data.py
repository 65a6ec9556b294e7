"""The default `fit` beside scikit-learn's forest, GP and MLP ensemble, on tables of runs.

Each split trains on 80% of at most 1,000 rows. Sixty training curves are the targets, and the
tolerance is the 10% quantile of the largest differences between curves. For each held-out run and
target it is known whether the run meets the band, so the claimed probabilities can be scored.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPRegressor

import guidejax as gj
from benchmarks.harness import arguments, show, timed
from benchmarks.problems import oscillator_runs
from guidejax.model.validation import calibration_error, reliability

SAMPLES = 200


def forest(x, y, new, rng):
    """Each tree is a sample."""
    trees = RandomForestRegressor(SAMPLES, random_state=0).fit(x, y).estimators_
    samples = np.stack([tree.predict(new) for tree in trees], axis=1)
    return samples.mean(1), samples


def gaussian_process(x, y, new, rng):
    """On principal components, with a length a feature, in the better of two scalings."""
    pca = PCA(0.999).fit(y)
    scores = pca.transform(y)

    def fitted(unit):
        kernel = ConstantKernel() * Matern(np.full(x.shape[1], 2.0), nu=2.5) + WhiteKernel(0.01)
        process = GaussianProcessRegressor(kernel).fit(x, scores / unit)
        inverse = np.linalg.inv(process.kernel_(x))
        left_out = unit * process.alpha_.reshape(scores.shape) / inverse.diagonal()[:, None]
        return np.linalg.norm(left_out), process, unit

    _, process, unit = min(map(fitted, (scores.std(0), scores.std())), key=lambda fit: fit[0])
    mean, std = (unit * v.reshape(len(new), 1, -1) for v in process.predict(new, return_std=True))
    scores = mean + std * rng.normal(size=(len(new), SAMPLES, mean.shape[-1]))
    return pca.inverse_transform(mean[:, 0]), scores @ pca.components_ + pca.mean_


def networks(x, y, new, rng):
    """Five MLPs, each without a fifth of the runs, whose errors there are the samples."""
    centre, scale, predictions, errors = y.mean(0), y.std(), [], []
    for seed, (rest, held) in enumerate(KFold(5, shuffle=True, random_state=0).split(x)):
        network = MLPRegressor(
            hidden_layer_sizes=(128, 128), max_iter=500, tol=1e-6, random_state=seed
        )
        network.fit(x[rest], (y[rest] - centre) / scale)
        predictions.append(centre + scale * network.predict(new))
        errors.append(y[held] - centre - scale * network.predict(x[held]))
    mean = np.mean(predictions, axis=0)
    return mean, mean[:, None] + rng.choice(np.concatenate(errors), SAMPLES)


def features(train, test):
    table = pd.get_dummies(pd.concat([train.designs, test.designs])).to_numpy(float)
    return np.split((table - table.mean(0)) / table.std(0), [len(train)])


def split(data, seed):
    rows = np.random.default_rng(seed).permutation(len(data))[:1000]
    return [data[part] for part in np.split(rows, [int(0.8 * len(rows))])]


def peer(method):
    def run(train, test, targets, seed):
        x, new = features(train, test)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mean, samples = method(x, train.responses, new, np.random.default_rng(seed))
        return mean, [target.contains(samples).mean(1) for target in targets]

    return run


def ours(surrogate=None):
    def run(train, test, targets, seed):
        model = gj.fit(train, surrogate, seed=seed)
        claims = [gj.probability(model, target, test.designs) for target in targets]
        return model.predict(test.designs).mean, claims

    return run


METHODS = {
    "guidejax": ours(),
    "forest": peer(forest),
    "GP": peer(gaussian_process),
    "MLPs": peer(networks),
    "guidejax MLP()": ours(gj.MLP()),
    "guidejax GP()": ours(gj.GP()),
    "guidejax LSTM()": ours(gj.LSTM()),
}


def score(method, data, seed):
    train, test = split(data, seed)
    tolerance = np.quantile(pdist(train.responses, "chebyshev"), 0.1)
    targets = [gj.Target(curve, tolerance) for curve in train.responses[:60]]
    (mean, claims), seconds = timed(method, train, test, targets, seed)
    claims = np.ravel(claims)
    outcomes = np.ravel([target.contains(test.responses) for target in targets])
    return {
        "RMSE": np.sqrt(np.mean((mean - test.responses) ** 2)),
        "Brier": np.mean((claims - outcomes) ** 2),
        "calibration error": calibration_error(reliability(claims, outcomes)),
        "seconds": seconds,
    }


def main(argv=None):
    parser = arguments(__doc__, data="a folder of CSV tables of runs")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS)[:4])
    options = parser.parse_args(argv)
    files = sorted(options.data.glob("*.csv")) if options.data else []
    sets = {file.stem: gj.read_dataset(file) for file in files} or {
        "oscillator": oscillator_runs(60)
    }
    rows = []
    for name, data in sets.items():
        for method in (
            ["guidejax GP()", "forest", "GP", "MLPs"] if options.quick else options.methods
        ):
            splits = [
                score(METHODS[method], data, seed) for seed in range(1 if options.quick else 3)
            ]
            rows.append({"data": name, "method": method, **pd.DataFrame(splits).mean()})
    show(rows)


if __name__ == "__main__":
    main()
