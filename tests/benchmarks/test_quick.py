"""Each benchmark's `--quick` run, so that none rots."""

import importlib

import pytest

from benchmarks.airfoil import METHODS

RUNS = {
    "likelihood": ([], "speed-up"),
    "sampling": ([], "narrow"),
    "real_data": ([], "forest"),
    "surrogates": ([], "Neural adjoint"),
    "specs": ([], "by kind"),
    "awkward_runs": ([], "claimed"),
    "timing.__main__": ([], "peak GB"),
    "accelerator": ([], "aim on an H100"),
    "extrapolation": ([], "came true"),
    "closed_loop": ([], "DE, distinct"),
    "airfoil": (["--methods", *METHODS[:-1]], "closed loop"),  # BoTorch is not a test dependency.
    "nacre_simulator": ([], "Converged"),
    "thermal_solver": ([], "scikit-fem"),
    "nacre_speed": (["--work", "WORK"], "× emcee"),
    "nacre_paper": (
        [
            "--methods",
            "guidejax, MLP",
            "paper's recipe",
            "GA, guidejax's MLP",
            "diffusion",
            "--work",
            "WORK",
        ],
        "Mechanics",
    ),
}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """The nacre benchmarks share the paper's network."""
    return str(tmp_path_factory.mktemp("work"))


@pytest.mark.script
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.usefixtures("brief_calibration")
def test_a_quick_run_prints_its_table(name, capsys, work):
    arguments, expected = RUNS[name]
    arguments = [work if word == "WORK" else word for word in arguments]
    importlib.import_module(f"benchmarks.{name}").main(["--quick", *arguments])
    assert expected in capsys.readouterr().out
