"""Sweeps as simulators write them read back, whichever way their `name=value` text is placed."""

import sys

import numpy as np
import pandas as pd
import pytest

from guidejax.errors import InputError
from guidejax.readers.runs import read_dataset
from guidejax.readers.statements import statements
from guidejax.readers.targets import read_target

SPELLINGS = [
    "{{slot={0}; arm={1}}}",
    "slot='{0}mm' arm='{1}mm'",
    "slot = {0} mm, arm = {1} mm",
    "slot={0} arm={1} width=2",
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def lines(separator, *columns):
    return "".join(separator.join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def as_blocks(rng, folder, said, grid, curves):
    separator = pick(rng, ["\t", ",", ";", " ", "   "])
    header = f"time{separator}V(out)\n"
    top, above = pick(
        rng,
        [
            (header, "Step {said}  (Run: {n}/9)\n"),
            ("", f'#Parameters = {{said}}\n#"Freq / GHz"{separator}"S1,1 ({{n}})"\n#------\n'),
            ("Solver 2.1\ntolerance=1e-6\n", "\n% {said}\n" + header),
            ("", "# {said}\n"),
        ],
    )
    blocks = (
        above.format(said=text, n=n) + lines(separator, grid, curve)
        for n, (text, curve) in enumerate(zip(said, curves, strict=True))
    )
    (folder / "sweep.txt").write_text(top + "".join(blocks))
    return folder / "sweep.txt", {}


def as_columns(rng, folder, said, grid, curves):
    columns, options = {pick(rng, ["Freq [GHz]", "Theta [deg]"]): grid}, {}
    columns |= {
        f"dB(S(1,1)) [] - {text.strip('{}')}": y for text, y in zip(said, curves, strict=True)
    }
    if rng.random() < 0.5:
        columns |= {f"gain [] - {text.strip('{}')}": grid * 0 for text in said}
        options = {"outputs": ["dB(S(1,1)) []"]}
    pd.DataFrame(columns).to_csv(folder / "report.csv", index=False, sep=pick(rng, ",\t;"))
    return folder / "report.csv", options


def as_files(rng, folder, said, grid, curves):
    for n, (text, curve) in enumerate(zip(said, curves, strict=True)):
        (folder / f"run{n}.dat").write_text(f"# {text}\nx y\n" + lines(" ", grid, curve))
    return folder, {}


def as_touchstone(rng, folder, said, grid, curves):
    form = pick(rng, ["DB", "MA", "RI"])
    for n, (text, curve) in enumerate(zip(said, curves, strict=True)):
        s21 = 10 ** (curve / 20) * np.exp(0.5j)
        pair = {"DB": (curve, grid * 0 + 9), "MA": (abs(s21), grid * 0), "RI": (s21.real, s21.imag)}
        rows = lines(" ", grid, grid, grid, *pair[form], grid, grid, grid, grid)
        (folder / f"f{n}.s2p").write_text(f"! {text}\n# MHz S {form} R 50\n{rows}")
    return folder, {"outputs": "s21"}


def as_complex_blocks(rng, folder, said, grid, curves):
    cell, part = pick(rng, [("({:e}dB,12°)", None), ("{:e},1.0", "V real"), ("2{:+}i", "V imag")])
    blocks = (
        f"Step Information: {text.replace('mm', '')}\n" + lines("\t", grid, map(cell.format, curve))
        for text, curve in zip(said, curves, strict=True)
    )
    (folder / "ac.txt").write_text("Freq.\tV\n" + "".join(blocks), encoding="cp1252")
    return folder / "ac.txt", {"outputs": part}


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize(
    "layout", [as_blocks, as_columns, as_files, as_touchstone, as_complex_blocks]
)
def test_sweeps_read_back(tmp_path, layout, seed):
    rng = np.random.default_rng(seed)
    designs = rng.uniform(1, 9, (rng.integers(5, 10), 2)).round(2)
    grid = np.cumsum(rng.uniform(0.1, 1, rng.integers(3, 12))).round(4)
    curves = rng.normal(0, 10, (len(designs), len(grid))).round(4)
    curves[2] = curves[1]  # Two designs may give the same curve.
    spelling = SPELLINGS[seed % len(SPELLINGS)]
    path, options = layout(rng, tmp_path, [spelling.format(*d) for d in designs], grid, curves)
    data = read_dataset(path, **options)
    assert data.designs.to_dict("list") == {"slot": [*designs[:, 0]], "arm": [*designs[:, 1]]}
    np.testing.assert_allclose(data.grid, grid)
    np.testing.assert_allclose(data.responses, curves, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Mach =   0.000     Re =     1.000 e 6", {"Mach": "0.000", "Re": "1.000e6"}),
        ("a=1 m=2", {"a": "1", "m": "2"}),
        ("slot width = 1,5; arm width = 2", {"slot width": "1,5", "arm width": "2"}),
        ("alloy=Ti 6Al gap (mm)=3", {"alloy": "Ti 6Al", "gap (mm)": "3"}),
        ("freq=200 Hz, abs(p2)^2", {"freq": "200 Hz"}),
        ("mix=50:50, w=2*a", {"mix": "50:50", "w": "2*a"}),
    ],
)
def test_statements(text, found):
    assert statements(text) == found


def stepped(lead, values):
    return "t,v\n" + "".join(f"{lead}{v}\n0,{n}\n1,{n + 1}\n2,0\n" for n, v in enumerate(values))


@pytest.mark.parametrize(
    ("lead", "values", "numbers"),
    [
        ("Step Information: R=", ["1K", "4.7K", "10K"], [1000, 4700, 10_000]),
        ("R=", ["470", "4.7K", "1Meg"], [470, 4700, 1e6]),
        ("C=", ["1n", "2.2n", "5n"], [1e-9, 2.2e-9, 5e-9]),
        ("T=", ["280K", "300K", "350K"], [280, 300, 350]),
        ("gap=", ["0", "500um", "1mm", "1.5 mm"], [0, 0.5, 1, 1.5]),
        ("metal=", ["Au", "Ag", "Cu"], ["Au", "Ag", "Cu"]),
    ],
)
def test_units_and_prefixes(saved, lead, values, numbers):
    assert read_dataset(saved(stepped(lead, values))).designs.iloc[:, 0].tolist() == numbers


def test_units_that_do_not_convert_are_refused(saved):
    path = saved(stepped("gap=", ["1mil", "2mm", "3mm"]))
    with pytest.raises(InputError, match=r"mixes 'mil', 'mm'.*--categorical"):
        read_dataset(path)
    assert read_dataset(path, categorical="gap").designs.gap.tolist() == ["1mil", "2mm", "3mm"]


def test_an_outer_loop_holds_and_an_empty_block_is_a_failed_run(saved):
    def block(t, gap):
        return f"gap={gap}\n" + f"0,{t}\n1,{gap}\n2,0\npeak={t * gap}\n" * ((t, gap) != (20, 3))

    text = "".join(f"T={t}\n" + "".join(block(t, gap) for gap in (1, 3, 4)) for t in (20, 60))
    with pytest.warns(UserWarning, match="1 of 6 runs.*: T=20 gap=3"):
        data = read_dataset(saved("x,y\n" + text))
    assert data.designs.values.tolist() == [[20, 1], [20, 4], [60, 1], [60, 3], [60, 4]]
    assert data.responses[:, :2].tolist() == data.designs.values.tolist()
    assert data.failed.values.tolist() == [[20, 3]]


def test_a_file_without_points_keeps_its_stated_design(saved):
    for speed in (1, 2, 4, 7):
        points = f"0 {speed}\n1 2\n2 5\n" * (speed != 4)
        path = saved(f"Solver 6.99\n\nspeed = {speed}\n\nx y\n{points}", f"p{speed}.pol")
    with pytest.warns(UserWarning, match="1 of 4 runs.*p4.pol"):
        data = read_dataset(path.parent)
    assert (data.designs.speed.tolist(), data.failed.speed.tolist()) == ([1, 2, 7], [4])


def test_blocks_of_a_wide_table_keep_what_is_stated_above_them(saved):
    data = read_dataset(saved("a,0,1,2\n# T=20\n1,1,2,3\n2,2,3,5\n# T=60\n1,4,5,6\n3,5,7,9\n"))
    assert data.designs.to_dict("list") == {"a": [1, 2, 1, 3], "T": [20, 20, 60, 60]}


def test_a_header_that_only_mentions_settings_is_still_the_header(saved):
    data = read_dataset(saved("E (T=20),k (p=1),y1,y2,y3\n1,5,1,2,3\n2,7,2,3,5\n4,6,3,5,6\n"))
    assert list(data.designs) == ["E (T=20)", "k (p=1)"]


ROWS = "1,0.1,0.2,0.4\n2,0.3,0.5,0.6\n4,0.7,0.8,0.9\n8,1.1,1.2,1.5\n"


def test_x_inside_the_header(saved):
    names = ",".join(f'"freq={f}, abs(p2)^2 (Pa^2)"' for f in ("200 Hz", "500 Hz", "1 kHz"))
    for options in ({}, {"response": "1:3"}, {"outputs": "abs(p2)^2 (Pa^2)"}, {"x": "freq"}):
        data = read_dataset(saved(f"% Model,duct\n% gap (mm),{names}\n{ROWS}"), **options)
        assert (data.grid.tolist(), data.responses[0].tolist()) == (
            [200, 500, 1000],
            [0.1, 0.2, 0.4],
        )
        assert data.designs.to_dict("list") == {"gap (mm)": [1, 2, 4, 8]}


def test_it_asks_whether_the_header_holds_x_or_a_parameter(saved):
    path = saved("u,q - w=1,q - w=3,q - w=7\n" + ROWS)
    for options in ({}, {"response": "1:3"}):
        with pytest.raises(InputError, match=r"'u', 'w' could be x.*--x"):
            read_dataset(path, **options)
    assert read_dataset(path, x="w").grid.tolist() == [1, 3, 7]
    assert read_dataset(path, parameters="u").grid.tolist() == [1, 3, 7]
    for options in ({}, {"response": "1:3"}, {"y": 2}):
        assert read_dataset(path, x="u", **options).responses[0].tolist() == [0.1, 0.3, 0.7, 1.1]


def test_a_header_may_hold_both_x_and_a_parameter(saved):
    names = ",".join(f"p freq={f}Hz gap={gap}" for gap in (1, 3) for f in (10, 20, 50))
    data = read_dataset(saved(f"a,{names}\n5,1,2,3,4,5,6\n7,7,8,9,10,11,12\n"))
    assert data.grid.tolist() == [10, 20, 50]
    runs = dict(zip(map(tuple, data.designs.values), data.responses[:, 0], strict=True))
    assert runs == {(5, 1): 1, (5, 3): 4, (7, 1): 7, (7, 3): 10}


def test_complex_cells_under_a_header_of_x(saved):
    path = saved("gap,p freq=1,p freq=2,p freq=5\n1,3+4i,0,1-2i\n2,6+8i,0+2i,0\n4,1+0i,3-4i,0+1i\n")
    with pytest.raises(InputError, match="name a part"):
        read_dataset(path)
    assert read_dataset(path, outputs="p magnitude").responses[:, 0].tolist() == [5, 10, 1]


def test_a_complex_target_offers_its_parts(saved):
    path = saved("Freq.\tV(a)\n1\t3.0e+00,4.0e+00\n10\t0.0e+00,-1.0e+01\n")
    for options in ({}, {"x": 0, "y": 1}):
        with pytest.raises(InputError, match=r"'V\(a\) real', 'V\(a\) imag'"):
            read_target(path, **options)
    for part, curve in {"real": [3, 0], "imag": [4, -10], "magnitude": [5, 10]}.items():
        assert read_target(path, y=f"V(a) {part}").curve.tolist() == curve
    assert read_target(path, y="V(a) phase").curve[1] == -90
    assert read_target(path, y="V(a) dB").curve[1] == 20


def test_outputs_takes_one_response_in_any_layout(saved):
    path = saved(
        "a,F_0,F_1,F_3,u_0,u_1,u_3,mass\n1,1,2,3,4,5,6,9\n2,2,3,4,5,6,8,7\n4,0,1,1,2,2,3,5\n"
    )
    assert read_dataset(path, outputs=["u"], parameters="a").responses[0].tolist() == [4, 5, 6]
    assert read_dataset(path, response="mass").responses.tolist() == [[9], [7], [5]]


def test_x_is_the_first_column_of_a_sweep_with_several_responses(saved):
    path = saved("v1,u,w\n" + "".join(f"gap={n}\n0,9,{n}\n1,8,5\n3,7,6\n" for n in (1, 2, 4)))
    data = read_dataset(path, outputs="w")
    assert (data.grid.tolist(), data.responses[:, 0].tolist()) == ([0, 1, 3], [1, 2, 4])


def test_touchstone_files_are_matched_by_the_number_before_their_suffix(saved):
    for n in (1, 2, 10):
        saved(f"# GHz S DB R 50\n1 -{n} 10\n2 -0.25 20\n", f"curves/stub_{n}.s1p")
    table = saved("Run ID,gap\n10,0.5\n1,0.75\n2,2\n")
    data = read_dataset(table, curves=table.parent / "curves", x=0, y=1)
    assert data.responses.tolist() == [[-10, -0.25], [-1, -0.25], [-2, -0.25]]
    assert read_dataset(table.parent, outputs="s11 phase").responses[0].tolist() == [10, 20]


def test_ports_keep_their_order(saved):
    row = " ".join(f"-{n} 0" for n in range(1, 5))
    two = saved(f"# GHz S DB R 50\n1 {row}\n2 {row}\n", "a.s2p")
    assert [read_target(two, y=y).curve[0] for y in ("s21", "s12", 3)] == [-2, -3, -2]
    with pytest.raises(InputError, match="'s11', 's21', 's12', 's22'"):
        read_target(two)
    rows = "-1 0 -2 0 -3 0\n-4 0 -5 0 -6 0\n-7 0 -8 0 -9 0\n"
    assert read_target(saved(f"# GHz S DB R 50\n1 {rows}2 {rows}", "a.s3p"), y="s21").curve[0] == -4


JCAMP = """##TITLE=film
##JCAMP-DX=4.24
##YFACTOR=0.5
##FIRSTX=500
##LASTX=505
##NPOINTS=6
##XYDATA=(X++(Y..Y))
{}
##END=
"""


@pytest.mark.parametrize("rows", ["500 10 12 14\n503 14 3 8 $$ checked", "500A0KT\n502A4%j1N"])
def test_jcamp(saved, rows):
    target = read_target(saved(JCAMP.format(rows), "film.jdx"))
    assert target.grid.tolist() == [500, 501, 502, 503, 504, 505]
    assert target.curve.tolist() == [5, 6, 7, 7, 1.5, 4]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("f;V\n1;1+2i\n2;1+?i\n3;2+2i\n4;3+1i\n", "a.csv", "line 3: .* is not a complex number"),
        (JCAMP.format("500 10 12 14"), "a.jdx", "cannot be unpacked: Mismatch"),
        (JCAMP.format("500A0KT\n502A5%j1N"), "a.jdx", "cannot be unpacked: Y-Check"),
        (JCAMP.format("500A0KKA4CH"), "a.jdx", "mixes differences and values"),
        (JCAMP.format("500 10 ? 14"), "a.jdx", "cannot be read as JCAMP-DX"),
        (JCAMP.replace("=6", "=6000000000"), "a.jdx", "the limit is"),
        ("# GHz S DB R 50\n1 -1 0\n2 -1\n", "a.s1p", "not a whole Touchstone"),
        ("# GHz S DB R 50\n", "a.s1p", "no rows of data"),
        ("# GHz S DB R 50\n1 -1 0\n", "a.s9999p", "the limit is"),
    ],
)
def test_damaged_files_are_refused(saved, text, name, message):
    with pytest.raises(InputError, match=message):
        read_target(saved(text, name))


def test_a_missing_library_names_its_extra(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "jcamp", None)
    with pytest.raises(InputError, match=r"guidejax\[jcamp\]"):
        read_target(saved(JCAMP, "film.jdx"))


def test_resampling_keeps_a_narrow_peak(saved):
    text = ""
    for gap in (1, 2, 3):
        x = np.linspace(0, 1, 3000 + gap)
        text += f"gap={gap}\n" + lines(",", x, 1 / (1 + ((x - gap / 4.003) / 1e-3) ** 2))
    assert read_dataset(saved("x,y\n" + text)).responses.max(1).min() > 0.9
