"""What results may replace, through `save` and through the commands."""

import json
import os
import shlex
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import guidejax as gj
from guidejax.problem.checklist import Checklist
from guidejax.report.design import Check, save_result
from guidejax.report.summary import save_results
from guidejax.storage.destinations import check_folder, results_folder
from guidejax.storage.inputs import note_input, separate_inputs
from guidejax.thermal.folders import write_folder

OUT = Path("out")
DESIGN = {"designs.csv", "curves.csv", "run.json", "report.html"}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("guidejax.report.design._page", lambda *_: "A page takes a second to draw.")
    with separate_inputs():
        yield


@pytest.fixture(scope="module")
def result(line_model):
    designs = line_model.space.sample(2)
    target = gj.Target(line_model.grid, 0.1, line_model.grid)
    return gj.Result(
        message="Found.",
        designs=designs,
        probability=np.ones(2),
        requirements=pd.DataFrame({"y": np.ones(2)}),
        objectives=designs[[]],
        draws=designs[:0],
        closest=designs[:1],
        diagnostics={},
        model=line_model,
        target=target,
        checklist=Checklist(gj.Spec(bands=target), line_model.space, line_model.layout),
        space=line_model.space,
    )


@pytest.fixture
def refinement(result, monkeypatch):
    def save(model, path, save=gj.Model.save):
        """A model that is made from a function cannot be saved."""
        return path.write_text("A model.") if model is result.model else save(model, path)

    monkeypatch.setattr(gj.Model, "save", save)

    def of(count):
        designs, curves = result.space.sample(9)[:count], np.arange(4.0 * count).reshape(-1, 4)
        history = designs.assign(round=1, claimed=0.5, miss=0.0, failure="")
        own = {field.name: getattr(result, field.name) for field in fields(result)}
        data = gj.Dataset(designs, curves, result.model.grid, space=result.space)
        own["settings"] = {"budget": count}
        return gj.Refinement(**own, curves=curves[:2], data=data, history=history)

    return of


@pytest.fixture(params=["listed", "of the first release"])
def age(request):
    def forget_lists():
        for path in OUT.rglob("run.json") if request.param != "listed" else ():
            record = json.loads(path.read_text())
            del record["files"]
            path.write_text(json.dumps(record))

    return forget_lists


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def names():
    return {path.relative_to(OUT).as_posix() for path in OUT.rglob("*")}


def test_a_folder_holds_one_set_of_results_and_the_users_own_files(result, age):
    save_result(result, OUT, check=Check(np.zeros((2, 4)), ("x", "y")))
    (OUT / "notes.txt").write_text("mine")
    age()
    save_results(["a", "b"], [result] * 2, OUT, overwrite=True)
    many = {f"{target}/{name}" for target in "ab" for name in DESIGN}
    assert names() == {"notes.txt", "summary.csv", "a", "b", *many}
    (OUT / "a/notes.txt").write_text("mine")
    age()
    with results_folder(OUT, overwrite=True) as scratch:
        write_folder(scratch, np.ones((1, 2, 2), bool), pd.DataFrame({"kx": [1], "ky": [1]}))
    mine = {"notes.txt", "a", "a/notes.txt"}
    assert names() == {*mine, "image-000001.png", "microstructures.csv"}
    (OUT / "simulated.csv").write_text("mine")
    for _ in range(2):
        result.save(OUT, overwrite=True)
        age()
    assert names() == {*mine, "simulated.csv", *DESIGN}


@pytest.mark.parametrize("claim", [note_input, lambda path: path.write_text("changed")])
def test_an_earlier_result_that_is_read_or_changed_is_not_removed(result, claim):
    save_result(result, OUT, check=Check(np.zeros((2, 4)), ("x", "y")))
    claim(OUT / "simulated.csv")
    result.save(OUT, overwrite=True)
    assert names() == {"simulated.csv", *DESIGN}


def test_a_record_can_name_no_file_outside_its_folder(result):
    result.save(OUT)
    Path("mine").write_text("mine")
    (OUT / "run.json").write_text(json.dumps({"guidejax": "0", "files": {"../mine": None}}))
    result.save(OUT, overwrite=True)
    assert Path("mine").exists()


def test_no_row_of_the_runs_is_ever_lost(result, refinement, age):
    refinement(3).save(OUT)
    age()
    refinement(5).save(OUT, overwrite=True)
    assert len(pd.read_csv(OUT / "runs.csv")) == 5
    age()
    with (OUT / "runs.csv").open("a") as file:
        file.write("0.5,0.5,1,2,3,4\n")
    before = contents()
    with pytest.raises(gj.InputError, match="runs that would be lost"):
        refinement(7).save(OUT, overwrite=True)
    with pytest.raises(gj.InputError, match="runs of a closed loop"):
        result.save(OUT, overwrite=True)
    assert contents() == before


def test_a_resumed_job_replaces_only_its_own_unchanged_results(result):
    result.save(OUT)
    check_folder(OUT, DESIGN, overwrite=False, resuming=True)
    (OUT / "designs.csv").write_text("annotated")
    with pytest.raises(gj.InputError, match=r"designs\.csv is not as guidejax wrote it"):
        check_folder(OUT, DESIGN, overwrite=False, resuming=True)


def test_no_save_replaces_a_file_that_was_read(result, refinement, model):
    Image.new("1", (4, 4)).save("scan.png")
    gj.thermal.read_image("scan.png")
    for name in "curves.csv", "runs.csv":
        Path(name).write_text("mine")
    note_input(Path("curves.csv"))
    before = contents()
    with pytest.raises(gj.InputError, match=r"scan\.png is also an input"):
        model.save("scan.png")
    with pytest.raises(gj.InputError, match=r"curves\.csv is also an input"):
        result.save(".", overwrite=True)
    assert contents() == before
    os.remove("curves.csv")
    with pytest.raises(gj.InputError, match="runs that would be lost"):
        refinement(3).save(".", overwrite=True)


LOOP = "--budget 4 --command 'sh solver.sh {design} {curve}'"


@pytest.mark.parametrize(
    "line",
    [
        "thermal measure scans/a.png -o scans/a.png",
        "thermal measure scans -o scans/a.png",
        "thermal train scans -o scans/a.png",
        "thermal generate --kx 0.7 --ky 0.7 --model out/report.html -o out",
        "nacre simulate table.csv -o table.csv",
        "nacre simulate table.csv -o new.csv --properties link.csv",
        "nacre simulate table.csv --specimen target.csv -o target.csv",
        "demo --target out/curves.csv -o out",
        "fit table.csv -o link.csv",
        "fit runs -o runs/deep/1.csv",
        "predict table.csv target.csv -o new.csv --std target.csv",
        "propose runs target.csv -o runs/parameters.csv",
        "propose runs target.csv -o runs/next.csv",
        "propose table.csv target.csv --curves runs/deep -o runs/deep/1.csv",
        f"refine runs target.csv {LOOP} -o runs",
        f"refine table.csv out/curves.csv {LOOP} -o out",
    ],
)
def test_no_command_writes_over_or_among_its_inputs(command, line):
    files = "scans/a.png table.csv target.csv runs/parameters.csv runs/deep/1.csv out/curves.csv"
    for path in map(Path, [*files.split(), "out/report.html"]):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    os.link("table.csv", "link.csv")
    before = contents()
    code, _, err = command(*shlex.split(line), "--force")
    assert (code, "also an input" in err or "among the input files" in err) == (2, True)
    assert contents() == before
