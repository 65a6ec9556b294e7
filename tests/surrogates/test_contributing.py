"""The examples in CONTRIBUTING.md, run as they are printed."""

import re
import textwrap
from pathlib import Path

import jax
import numpy as np
import pytest

from guidejax.problem import curves
from guidejax.storage.trees import flatten, unflatten
from guidejax.surrogates.base import Runs

PAGE = (Path(__file__).parents[2] / "CONTRIBUTING.md").read_text(encoding="utf-8")


def example(name, /, **names):
    (block,) = (b for b in re.findall(r"```python\n(.*?) *```", PAGE, re.S) if f" {name}(" in b)
    exec(textwrap.dedent(block), names := names | {"__name__": __name__})
    return names[name]


def test_the_surrogate_learns_a_parabola_and_can_be_saved():
    x, ones = np.random.default_rng(0).normal(size=(30, 2)), np.ones(2)
    runs, arrays = Runs(x, 1 + x**2, np.arange(30), ones, ones, ones), {}
    predictor = example("Ridge")().train(runs, jax.random.key(0))
    restored = unflatten(flatten(predictor, arrays), arrays)
    assert restored(np.array([1.0, 2.0])).mean == pytest.approx([2, 5], abs=1e-3)


def test_the_derived_quantity_of_a_sine():
    x = np.linspace(0, np.pi, 50)
    assert example("rms", **vars(curves))(curves.Curve(x, np.sin(x))) == pytest.approx(0.5**0.5)
