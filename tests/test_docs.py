"""The guide's commands and the README's example, run as they are printed."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import guidejax as gj
from examples.airfoil import solver

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.script
def test_the_guide(command, tmp_path, monkeypatch):
    # A notebook's test trains the default candidates in full.
    monkeypatch.setattr(
        "guidejax.model.fitting.training.default_candidates", lambda _: {"GP": gj.GP()}
    )
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples") / "mounts")
    for line in "".join(blocks("docs/guide.md", "sh")).splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    designs = pd.read_csv("short/designs.csv")
    assert list(designs) == ["rubber", "pads", "height_mm", "diameter_mm", "probability"]
    assert (
        len(designs.query("pads * diameter_mm < 200 and height_mm <= 18 and probability > 0.5"))
        == 20
    )
    Path("spec.toml").write_text(*blocks("README.md", "toml"))
    assert gj.read_spec("spec.toml").describe() == gj.read_spec("../tube/spec.toml").describe()
    for page in ("docs/guide.md", "README.md"):
        exec(blocks(page, "python")[0], names := {})
        assert names["result"].found


def test_the_airfoil_solver_works_as_a_command():
    designs, curves = solver.random_runs(1, seed=2)
    x, y = gj.Command([sys.executable, solver.__file__, "{design}", "{curve}"])(designs.iloc[0])
    np.testing.assert_allclose([x, y], [solver.ALPHA, curves[0]])
    assert gj.read_target(ROOT / "examples/airfoil/target.csv", 0.025).contains(y, x)
