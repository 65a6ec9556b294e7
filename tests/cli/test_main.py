import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import guidejax as gj

ODD = "=<b>$x_</b>"


@pytest.fixture
def files(tmp_path, monkeypatch, model, target):
    monkeypatch.chdir(tmp_path)
    model.save("model.gjx")
    pd.DataFrame({"x": target.grid, "y": target.curve}).to_csv("target.csv", index=False)
    return tmp_path


@pytest.mark.slow
@pytest.mark.usefixtures("brief_calibration")
def test_from_runs_to_designs_with_names_that_stay_text(command, files, runs, target, simulate):
    runs.to_pandas().rename(columns={"x1": ODD}).to_csv("runs.csv", index=False)
    code, out, _ = command("fit", "runs.csv", "-o", "own.gjx", "--surrogate", "gp")
    assert (code, "120 runs" in out, "supports design" in out) == (0, True, True)
    assert (files / "own-reliability.png").stat().st_size > 1000

    options = (
        "--tolerance",
        "0.05",
        "-n",
        "7",
        "--constraint",
        f"`{ODD}` > x2",
        "--bound",
        "x3=0.9:",
    )
    code, out, err = command("design", "own.gjx", "target.csv", *options, "-o", "out")
    assert (code, err, "within ±0.05 of a curve, from x = 0 to 1" in out) == (0, "", True)
    designs = pd.read_csv("out/designs.csv")
    assert list(designs) == [f"'{ODD}", "x2", "x3", "probability"]
    assert (designs.iloc[:, 0] > designs.x2).all()
    assert designs.x3.min() >= 0.9
    assert target.contains(simulate(designs)).all()
    assert json.loads((files / "out/run.json").read_text())["designs"] == 7
    page = (files / "out/report.html").read_text()
    assert ("<b>$x_" in page, "&lt;b&gt;$x_" in page, page.count("data:image/png")) == (
        False,
        True,
        4,
    )

    assert command("predict", "own.gjx", "out/designs.csv", "-o", "curves.csv")[0] == 0
    np.testing.assert_allclose(
        pd.read_csv("curves.csv").iloc[:, 3:], pd.read_csv("out/curves.csv"), atol=1e-6
    )


@pytest.mark.slow
def test_out_of_reach_exits_with_3_and_replaces_older_designs_only_by_force(command, files):
    (files / "out").mkdir()
    (files / "out/designs.csv").write_text("precious")
    arguments = "design", "model.gjx", "target.csv", "--tolerance", "1e-4", "-o", "out"
    assert command(*arguments)[0] == 2
    assert (files / "out/designs.csv").read_text() == "precious"
    code, out, _ = command(*arguments, "--force")
    assert (code, "No design reaches" in out) == (3, True)
    assert pd.read_csv("out/designs.csv").empty


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("design model.gjx target.csv --tolerance -1", "negative"),
        ("design model.gjx target.csv", "no tolerance"),
        ("design target.csv target.csv --tolerance 1", "damaged"),
        ("design absent.gjx target.csv --tolerance 1", "absent.gjx"),
        ("design model.gjx target.csv --tolerance 1 --constraint x1>9", "empty"),
        ("design model.gjx target.csv --tolerance 1 --fix x1=wide", "'wide'"),
        ("design model.gjx target.csv --tolerance 1 --bound z=0:1", "NAME=LOW:HIGH"),
        ("predict model.gjx target.csv", "'x1'"),
        ("fit absent.csv", "absent.csv"),
        ("demo --target steel", "'steel'"),
    ],
)
def test_bad_input_is_one_message_and_writes_nothing(command, files, arguments, cause):
    before = set(files.iterdir())
    code, _, err = command(*arguments.split(), "-o", "out")
    assert (code, err.count("\n"), cause in err) == (2, 1, True)
    assert set(files.iterdir()) == before


def test_force_never_writes_over_an_input(command, files):
    assert command("predict", "model.gjx", "target.csv", "-o", "model.gjx", "--force")[0] == 2
    assert len(gj.load("model.gjx").grid) == 12


@pytest.mark.slow
def test_the_demo_checks_its_designs_by_simulation(command, tmp_path):
    code, out, _ = command("demo", "-n", "20", "-o", tmp_path / "demo")
    designs = pd.read_csv(tmp_path / "demo/designs.csv")
    assert (code, len(designs)) == (0, 20)
    assert f"({designs.feasible.sum()} of 20)" in out
    assert designs.feasible.mean() >= 0.9
    assert (tmp_path / "demo/report.html").read_text().count("data:image/png") == 5


@pytest.mark.slow
def test_importing_is_lazy_and_changes_no_setting():
    program = (
        "import sys, guidejax.cli.main; assert not {'jax', 'pandas'} & set(sys.modules);"
        "import jax, guidejax as gj; before = dict(jax.config.values);"
        "[getattr(gj, name) for name in gj.__all__];"
        "assert all(jax.config.values[name] == value for name, value in before.items())"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        *(
            (f"{name} --help", "Usage")
            for name in ("", "demo", "fit", "design", "predict", "propose", "refine")
        ),
        *((f"nacre {name} --help", "Usage") for name in ("dataset", "simulate", "rebuild")),
        *((f"thermal {n} --help", "Usage") for n in ("measure", "generate", "dataset", "train")),
        ("predict model.gjx designs.csv -o σ.csv", r"Wrote \u03c3.csv"),
    ],
)
def test_output_survives_a_windows_code_page(command, files, runs, monkeypatch, line, shown):
    runs.designs[:2].to_csv("designs.csv", index=False)
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command(*line.split())[0] == 0
    stream.seek(0)
    text = stream.read()
    assert (shown in text, text.count("\\u")) == (True, shown.count("\\u"))


def test_groups_reach_the_fit(command, files, runs, monkeypatch):
    def fit(data, *_, **__):
        raise gj.InputError(f"{len(set(data.groups))} groups of {', '.join(data.space.names)}.")

    monkeypatch.setattr(gj, "fit", fit)
    runs.to_pandas().assign(melt=np.arange(120) // 4).to_csv("runs.csv", index=False)
    _, _, err = command("fit", "runs.csv", "--groups", "melt", "-o", "own.gjx")
    assert "30 groups of x1, x2, x3." in err


def test_outputs_picks_the_response(command, files, monkeypatch):
    def fit(data, *_, **__):
        raise gj.InputError(f"It starts {data.responses[:, 0].tolist()}.")

    monkeypatch.setattr(gj, "fit", fit)
    with open("steps.csv", "w") as file:
        file.write("t,u,v\n" + "".join(f"gap={n}\n0,9,{n}\n1,8,5\n2,7,6\n" for n in (1, 2, 4)))
    _, _, err = command("fit", "steps.csv", "--outputs", "v", "-o", "own.gjx")
    assert "It starts [1.0, 2.0, 4.0]." in err
