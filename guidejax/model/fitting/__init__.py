"""Fitting a model to runs. `training` takes one response through all the steps, in order."""

from guidejax.model.fitting.responses import Training, fit, train

__all__ = ["Training", "fit", "train"]
