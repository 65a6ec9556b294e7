"""SMT's kriging and AutoEmulate, as functions from runs and new designs to predicted curves."""

import numpy as np
from sklearn.decomposition import PCA

OWN_LENGTHS = 4  # The leading components, which each get a kriging model with its own lengths.
MOST_COMPONENTS = 40


def kriging(x, y, new, rng):
    """Matérn 5/2 on principal components, with the noise estimated."""
    from smt.surrogate_models import KRG

    pca = PCA(min(MOST_COMPONENTS, *y.shape)).fit(y)
    scores, predicted = pca.transform(y), []
    parts = [*scores.T[:OWN_LENGTHS, :, None], scores[:, OWN_LENGTHS:]]
    settings = {"corr": "matern52", "eval_noise": True, "n_start": 1, "print_global": False}
    for part in parts:
        model = KRG(theta0=[0.1], hyper_opt="Cobyla", seed=0, **settings)
        model.set_training_values(x, part)
        model.train()
        predicted.append(model.predict_values(new))
    return pca.inverse_transform(np.hstack(predicted)), None


def autoemulate(x, y, new, rng):
    """Its own comparison of a GP, radial bases and an MLP, on principal components.

    Each has its default settings. Its search over settings would multiply the wait by fifty.
    """
    import torch
    from autoemulate import AutoEmulate

    pca = PCA(min(MOST_COMPONENTS, *y.shape)).fit(y)
    unit = pca.transform(y).std()
    runs = torch.tensor(x).float(), torch.tensor(pca.transform(y) / unit).float()
    search = AutoEmulate(
        *runs,
        models=["GaussianProcessMatern32", "RadialBasisFunctions", "MLP"],
        y_transforms_list=[[]],
        model_params={},
        n_bootstraps=None,
        tuning_metric="rmse",
        evaluation_metrics=["rmse"],
        random_seed=0,
        log_level="error",
    )
    scores = search.fit_from_reinitialized(*runs).predict_mean(torch.tensor(new).float())
    scores = scores.detach().numpy()
    return pca.inverse_transform(unit * scores), None
