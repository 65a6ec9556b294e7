"""A model: what predicts the responses of a design, with honest uncertainty.

`model.Model` holds a `response.ResponseModel` for each response. Each of those has a forecaster,
which takes a design through these steps to a `forecast.Forecast`:

    surrogate → `sizing` → `extrapolation` → `calibration`, times the chance of `survival`

The modules here only predict. The folder `fitting` learns each step, in a module of the same name.
"""
