"""The GUIDe paper's own recipe, with the settings that its authors released.

It is the Sec. 4.3 network, the covariance of Eq. 1, a swarm on Eq. 4 and one random-walk chain.
On SciPy's integral the experiments would take days, so the chain gets the same integral from
`box_log_probability`, and SciPy is timed on points that the chain visited.
"""

import pickle
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import norm

import guidejax as gj
from guidejax import nacre
from guidejax.model.fitting.preparation import prepare
from guidejax.problem.chart import Chart
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.batching import batch_map

STD_FACTOR, LENGTH, JITTER = 0.741, 0.35, 0.05
_STRAIN = (nacre.STRAIN - nacre.STRAIN.mean()) / nacre.STRAIN.std()
KERNEL = np.exp(-((_STRAIN[:, None] - _STRAIN) ** 2) / (2 * LENGTH**2))


class Gaussian(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray


class Network(eqx.Module):
    """The dropout ensemble as it comes, without guidejax's calibration."""

    encoder: eqx.Module
    predictor: eqx.Module
    origin: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    grid: ClassVar[np.ndarray] = nacre.STRAIN

    def __call__(self, design):
        moments = self.predictor(self.encoder(design - self.origin))
        std = STD_FACTOR * self.scale * moments.std
        covariance = KERNEL * std * std[:, None] + JITTER * jnp.eye(len(std))
        return Gaussian(self.centre + self.scale * moments.mean, covariance)

    def predict(self, designs):
        return batch_map(_gaussian, designs, self, chunk=40)


def paper_network(folder, quick=False):
    """The Sec. 4.3 network, trained once on all of the shipped models' runs, and then kept.

    `fit` would hold some runs out, and train twice more for a calibration that is not used here.
    """
    path, data = folder / "paper.pickle", nacre.model().runs
    if not path.exists():
        small = {"units": (8,), "dense": (8,), "steps": 40} if quick else {}
        prepared = prepare(data)
        runs = prepared.runs
        predictor = gj.LSTM.paper(**small).train(runs, jax.random.key(0))
        network = Network(prepared.encoder, predictor, data.space.origin, runs.centre, runs.scale)
        path.write_bytes(pickle.dumps(network))
    return pickle.loads(path.read_bytes())


def _gaussian(design, network):
    return network(design)


def _log_likelihood(design, network, band):
    return gj.box_log_probability(*band, *network(design), points=128, pivots=32)


def log_likelihood(network, band, designs):
    return batch_map(_log_likelihood, designs, network, band, chunk=1).astype(float)


def support_score(network, band, designs):
    """Eq. 4, with t = λ = 1."""
    mean, covariance = network.predict(designs)
    asked = band.binding
    lower, upper = (edge[asked] - mean[:, asked] for edge in band)
    covariance = covariance[:, asked][:, :, asked].astype(float)
    std, residual = np.sqrt(covariance.diagonal(0, 1, 2)), (lower + upper) / 2
    squared = (residual * np.linalg.solve(covariance, residual[..., None])[..., 0]).mean(1)
    coverage = np.log(norm.cdf(upper / std) - norm.cdf(lower / std) + 1e-300).mean(1)
    return coverage - np.log(1 + np.sqrt(abs(squared)))


def find_start(network, band, space, rng):
    """The swarm's best, as soon as its likelihood is above zero; or `None`."""
    position = space.sample(80, int(rng.integers(2**31))).to_numpy()
    low, high = np.array([(kind.low, kind.high) for kind in space.parameters.values()]).T
    velocity, best, value = 0 * position, position, np.full(80, -np.inf)
    for _ in range(60):
        allowed = space.contains(position) & (position > 0).all(1)
        score = np.where(allowed, support_score(network, band, position), -np.inf)
        best, value = np.where((score > value)[:, None], position, best), np.fmax(score, value)
        leader = best[value.argmax()]
        if log_likelihood(network, band, leader[None])[0] > np.log(1e-12):
            return leader
        own, social = 1.49445 * rng.random((2, *position.shape))
        velocity = 0.729 * velocity + own * (best - position) + social * (leader - position)
        position = np.clip(position + velocity, low, high)
    return None


def walk(network, target, space, burn_in, kept, seed):
    """The chain after `burn_in` accepted moves, until `kept` more; and the likelihoods computed."""
    rng, band, region = np.random.default_rng(seed), target.on(nacre.STRAIN), Chart.of(space).region
    if (design := find_start(network, band, space, rng)) is None:
        return np.empty((0, 10)), 0
    value, evaluations = log_likelihood(network, band, design[None])[0], 1
    first_guess = np.diag(0.15 * nacre.model().runs.designs.std().to_numpy())
    root = first_guess
    for moves in (burn_in, kept):
        chain, accepted = [], 0
        while accepted < moves and len(chain) < 30 * moves:
            proposal = design + root @ rng.normal(size=10)
            if region.violation(proposal - region.origin) == 0 and proposal.min() > 0:
                proposed = log_likelihood(network, band, proposal[None])[0]
                evaluations += 1
                if np.log(rng.random()) < proposed - value:
                    design, value, accepted = proposal, proposed, accepted + 1
            chain.append(design)
        covariance = np.cov(np.transpose(chain)) + 0.1 * first_guess**2
        root = 2.38 / np.sqrt(10) * np.linalg.cholesky(covariance)
    return np.array(chain), evaluations


def paper_recipe(network):
    def design(target, space, n, seed):
        # Sec. 2.4.1 keeps 50 moves after 20. Sec. 2.4.2 picks 200 of 2,000, after 200.
        chain, _ = walk(network, target, space, *((20, n) if n <= 50 else (n, 10 * n)), seed)
        moves = np.unique(chain, axis=0)
        return moves[farthest_first(moves / nacre.model().runs.designs.std().to_numpy(), n)]

    return design
