import numpy as np
import pytest

import guidejax as gj

WHOLE = """
require = ["max(F) <= 55"]
Minimize = "mass"
constraints = ["a < 0.9"]

[bands]
F = [{ from = 14, to = 80, lower = 26 }, [0, 14, -inf, 60]]
G = { file = "g.csv", tolerance = "10%" }

[conditions]
temp = [-20, 60]

[scatter]
a = 0.05
b = "5%"
c = { distribution = "normal", scale = 0.02 }

[parameters]
a = [0, 1]
b = { low = 1, high = 100, log = true }
c = { choices = [1, 2] }
n = { low = 0, high = 4, integer = true }
metal = ["Au", "Ag"]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_gives_the_spec_and_the_space_that_python_would(tmp_path, encoding):
    (tmp_path / "g.csv").write_text("x,y\n0,1\n1,2\n2,4\n")
    (path := tmp_path / "spec.toml").write_text(WHOLE, encoding, newline="\r\n")
    spec, space = gj.read_spec(path), gj.read_space(path)
    assert spec.describe() == [
        "require: max(F) <= 55",
        "F: at least 26 from x = 14 to 80; at most 60 from x = 0 to 14",
        "G: a curve, to within 10% of its peak (±0.4), from x = 0 to 2",
        "at every temp of: -20, 60",
        "made to ±0.05: a",
        "made to ±5%: b",
        "made to a Normal deviation, with a spread of 0.02: c",
        "minimise: mass",
    ]
    np.testing.assert_allclose(spec.bands["G"].upper, [1.4, 2.4, 4.4])
    stated = {"a": (0, 1), "b": gj.Real(1, 100, log=True), "c": [1, 2], "n": gj.Integer(0, 4)}
    assert space.describe() == gj.Space(stated | {"metal": ["Au", "Ag"]}, ["a < 0.9"]).describe()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("require = max(F) < 1", "is not TOML.*line 1"),
        ('requires = ["a < 1"]', "'requires' is not one of the keys"),
        ('[scatter]\na = 1\nminimise = "a"', r"minimise stands under \[scatter\]"),
        ("bands = 3", "must be a table"),
        ("[bands]\nF = [{ from = 1, max = 2 }]", "'max' is not one of the keys"),
        ('[bands]\nF = "lost.csv"', "no such file"),
        ('[scatter]\na = { distribution = "Bell" }', "distribution must be one of"),
        ('[scatter]\na = { distribution = "Normal", width = 1 }', "width"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, text, cause):
    (path := tmp_path / "spec.toml").write_text(text)
    with pytest.raises(gj.InputError, match=cause):
        gj.read_spec(path)
