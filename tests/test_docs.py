"""The guide's commands and the README's example, run as they are printed."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_guide(command, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/mounts", tmp_path / "mounts"))
    for line in "".join(blocks("docs/guide.md", "sh")).splitlines():
        assert command(*shlex.split(line)[1:])[0] == 0, line
    designs = pd.read_csv("short/designs.csv")
    assert list(designs) == ["rubber", "pads", "height_mm", "diameter_mm", "probability"]
    assert (
        len(designs.query("pads * diameter_mm < 200 and height_mm <= 18 and probability > 0.5"))
        == 20
    )
    for page in ("docs/guide.md", "README.md"):
        exec(blocks(page, "python")[0], names := {})
        assert names["result"].found
