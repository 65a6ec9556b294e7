import jax
import numpy as np
import pandas as pd
import pytest

import guidejax as gj
from guidejax import nacre
from guidejax.nacre.targets import MODULI
from guidejax.report import design as design_report

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fresh():
    return nacre.dataset(32, seed=7)


@pytest.mark.parametrize("kind", ["mlp", "lstm"])
def test_a_shipped_model_predicts_todays_simulator(kind, fresh):
    model = nacre.model(kind)
    assert len(model.runs) == 1669
    predicted = model.predict(fresh.designs).mean
    met = [
        nacre.target(true).contains(curve)
        for true, curve in zip(fresh.responses, predicted, strict=True)
    ]
    assert np.mean(met) >= 0.85
    posterior = gj.posterior(model, nacre.target(fresh.responses[0]))
    # For one design, optimising the code would take most of the time.
    unoptimised = {"xla_backend_optimization_level": 0}
    log_likelihood = jax.jit(gj.Posterior.log_likelihood, compiler_options=unoptimised)
    own = log_likelihood(posterior, fresh.designs.to_numpy()[0])
    assert np.exp(own) > 0.5


def test_the_papers_targets_have_its_figures():
    targets = nacre.paper_targets()
    found = nacre.properties([targets["brittle"].curve, targets["plateau"].curve])
    figures = found[["modulus", "strength", "toughness"]]
    np.testing.assert_allclose(figures, [[77, 362, 2.82], [80.7, 401, 8.53]], rtol=0.03)
    moduli = nacre.properties(nacre.model().runs.responses).modulus
    assert (moduli.min(), moduli.max()) == pytest.approx(MODULI, abs=0.5)


@pytest.mark.parametrize("name", ["parabola", "noise"])
def test_the_demo_refuses_curves_that_no_law_gives(name, command, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(design_report, "embed", lambda figure: figures.append(figure) or "")
    code, out, _ = command("demo", "--target", name, "-o", tmp_path / "demo")
    assert code == 3
    assert "In the simulator" not in out
    assert pd.read_csv(tmp_path / "demo/designs.csv").empty
    assert figures[0].axes[0].get_ylabel() == "stress (MPa)"
