"""Fitting, calibrating, validating and saving a model."""
