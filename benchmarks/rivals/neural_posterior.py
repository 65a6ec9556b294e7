"""Neural posterior estimation, from sbi."""

from functools import cache

import numpy as np
import torch
from sbi.inference import NPE
from sbi.neural_nets import posterior_nn
from sbi.neural_nets.embedding_nets import FCEmbedding

STRESS = 150.0
# In epochs. With sbi's own patience of 20, a noisy validation loss ends the training far too soon.
PATIENCE, MAX_EPOCHS = 100, 1000
torch.set_num_threads(1)  # The flow is too small for more to help.


class NoLog:
    """sbi's tracker, which would otherwise write TensorBoard files into the working folder."""

    log_dir = None

    def __getattr__(self, name):
        return lambda *_, **__: None


def neural_posterior(runs):
    mean, std = runs.designs.mean().to_numpy(), runs.designs.std().to_numpy()

    @cache
    def estimator(points):
        """One flow for each length of target."""
        torch.manual_seed(0)
        designs = torch.tensor((runs.designs.to_numpy() - mean) / std, dtype=torch.float32)
        curves = torch.tensor(runs.responses[:, :points] / STRESS, dtype=torch.float32)
        flow = posterior_nn(
            "maf", z_score_x="structured", embedding_net=FCEmbedding(points, 16, 2, 64)
        )
        inference = NPE(density_estimator=flow, show_progress_bars=False, tracker=NoLog())
        inference.append_simulations(designs, curves)
        length = {"stop_after_epochs": PATIENCE, "max_num_epochs": MAX_EPOCHS}
        return inference.train(training_batch_size=100, learning_rate=1e-3, **length)

    def design(target, space, n, seed):
        flow = estimator(len(target.curve))
        torch.manual_seed(seed)
        with torch.no_grad():
            draws = flow.sample(
                (2 * n,), torch.tensor(target.curve / STRESS, dtype=torch.float32)[None]
            )
        return mean + std * np.asarray(draws[:, 0])

    return design
