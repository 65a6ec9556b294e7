"""Each benchmark's `--quick` run, so that none rots."""

import importlib

import pytest

RUNS = {
    "likelihood": ([], "speed-up"),
    "sampling": ([], "narrow"),
    "real_data": ([], "forest"),
    "main_job": ([], "peak GB"),
    "extrapolation": ([], "came true"),
    "nacre_simulator": ([], "Converged"),
    "thermal_solver": ([], "scikit-fem"),
    "nacre_speed": ([], "× emcee"),
    "nacre_paper": (
        ["--methods", "guidejax, MLP", "paper's recipe", "GA, guidejax's MLP", "diffusion"],
        "Mechanics",
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RUNS)
def test_a_quick_run_prints_its_table(name, capsys):
    arguments, expected = RUNS[name]
    importlib.import_module(f"benchmarks.{name}").main(["--quick", *arguments])
    assert expected in capsys.readouterr().out
