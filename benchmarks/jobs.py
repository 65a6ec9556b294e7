"""Two made-up jobs, stated as their fields state them: a band-pass filter and a crush tube.

Whether a part passes is worked out here with plain NumPy, and never by the library.
"""

import numpy as np
import pandas as pd
from scipy.stats import qmc

import guidejax as gj

# A fifth-order ladder between 50 Ω ends, with lossy parts. L is in nH, C in pF and f in MHz.
FREQUENCY = np.geomspace(40, 250, 121)
SPREAD = 1.25  # The runs reach this factor to each side of the nominal parts.
PART_TOLERANCE = 0.02
INDUCTANCE = "L1 + L2 + L3 + L4 + L5"


def _chebyshev(prototype=(0.7563, 1.3049, 1.5773, 1.3049, 0.7563), omega=2e8 * np.pi, share=0.42):
    parts = {}
    for index, g in enumerate(prototype, 1):
        henry = 50 * g / (share * omega) if index % 2 else 50 * share / (g * omega)
        parts |= {f"L{index}": 1e9 * henry, f"C{index}": 1e12 / (omega**2 * henry)}
    return pd.Series(parts)


NOMINAL = _chebyshev()
# The limits hold at the swept frequencies from 88 to 114 MHz, up to 62, and from 162.
PASSBAND, BELOW, ABOVE = abs(FREQUENCY - 101) <= 13, FREQUENCY <= 62, FREQUENCY >= 162


def _slice(swept):
    return f"[{FREQUENCY[swept][0]:.5g}:{FREQUENCY[swept][-1]:.5g}]"


FILTER_SPEC = gj.Spec(
    [
        f"min(s21{_slice(PASSBAND)}) >= -1.5",
        f"max(s11{_slice(PASSBAND)}) <= -14",
        f"max(s21{_slice(BELOW)}) <= -32",
        f"max(s21{_slice(ABOVE)}) <= -32",
        f"ptp(delay{_slice(PASSBAND)}) <= 7",
    ],
    scatter=dict.fromkeys(NOMINAL.index, f"{PART_TOLERANCE:.0%}"),
)


def scattering(parts, megahertz):
    """The complex transmission and reflection."""
    omega = 2e6 * np.pi * megahertz
    a, b, c, d = 1, 0, 0, 1
    for index in range(5):
        coil = omega * parts[:, [2 * index]] * 1e-9 * (1j + 1 / (8 * np.sqrt(megahertz)))
        capacitor = omega * parts[:, [2 * index + 1]] * 1e-12 * (1j + 1 / 500)
        if index % 2:
            shunt = 1 / coil + capacitor
            a, c = a + b * shunt, c + d * shunt
        else:
            series = coil + 1 / capacitor
            b, d = b + a * series, d + c * series
    total = a + b / 50 + 50 * c + d
    return 2 / total, (a + b / 50 - 50 * c - d) / total


def band_pass(designs, megahertz=FREQUENCY):
    """s21 and s11 in dB, and the group delay in ns."""
    parts = np.atleast_2d(np.asarray(designs, float))
    through, back = scattering(parts, megahertz)
    turn = np.angle(scattering(parts, 1.0001 * megahertz)[0] / through)
    delay = -1e9 * turn / (200 * np.pi * megahertz)
    return {"s21": 20 * np.log10(abs(through)), "s11": 20 * np.log10(abs(back)), "delay": delay}


def filter_runs(seed, runs=600):
    cube = qmc.LatinHypercube(len(NOMINAL), rng=seed).random(runs)
    designs = pd.DataFrame(NOMINAL.to_numpy() * SPREAD ** (2 * cube - 1), columns=NOMINAL.index)
    units = {"s21": "s21 (dB)", "s11": "s11 (dB)", "delay": "group delay (ns)"}
    axes = {name: ("frequency (MHz)", title) for name, title in units.items()}
    return gj.Dataset(designs, band_pass(designs), FREQUENCY, axes=axes)


def filter_margins(designs):
    """By how much each filter meets each requirement."""
    inside = band_pass(designs, FREQUENCY[PASSBAND])
    # A stopband's worst point is the one nearest to the passband.
    below, above = band_pass(designs, np.array([FREQUENCY[BELOW][-1], FREQUENCY[ABOVE][0]]))[
        "s21"
    ].T
    worst = inside["s21"].min(1), inside["s11"].max(1), np.ptp(inside["delay"], axis=1)
    return np.stack([worst[0] + 1.5, -14 - worst[1], -32 - below, -32 - above, 7 - worst[2]], 1)


def filter_yield(designs, made=1000):
    """The share of made filters that pass, for each design."""
    factors = 1 + np.random.default_rng(0).uniform(-1, 1, (made, len(NOMINAL))) * PART_TOLERANCE
    rows = np.asarray(designs, float).reshape(-1, len(NOMINAL))
    return np.array([(filter_margins(row * factors) >= 0).all(1).mean() for row in rows])


# A foam-filled tube, with the scatter of a test lab. The force is in kN, and the stroke in mm.
STROKE = np.linspace(0, 80, 41)
TEMPERATURES = (-20, 60)
# Flow stress in MPa, density in g/cm³, and softening for each kelvin.
ALLOYS = {"AA6060": (170, 2.7, 8e-4), "AA6082": (260, 2.7, 1e-3), "DC04": (230, 7.85, 1.6e-3)}
TUBE_SPEC = gj.Spec(["max(F) <= 55", "integral(F) >= 2400"], conditions={"temp_C": TEMPERATURES})


def tube_mass(tubes):
    density = np.array([ALLOYS[alloy][1] for alloy in tubes["alloy"]])
    wall, diameter, foam = (np.asarray(tubes[n], float) for n in ("wall_mm", "dia_mm", "foam_kgm3"))
    return 0.13 * np.pi * diameter * (wall * density + diameter * foam / 4000)


def crush(tests, rng):
    """One test of each row, which holds a tube and `temp_C`."""
    stress, _, softening = np.array([ALLOYS[alloy] for alloy in tests["alloy"]]).T[..., None]
    names = ["wall_mm", "dia_mm", "foam_kgm3", "triggers", "temp_C"]
    wall, diameter, foam, triggers, temperature = tests[names].to_numpy(float).T[..., None]
    warmth = temperature - 20
    luck = 1 + rng.normal(0, [0.02, 0.025, 0.03, 0.04], (len(tests), 4)).T[..., None]
    stress = stress * (1 - softening * warmth) * luck[0]
    plateau = 7.5e-3 * stress * wall**1.5 * diameter**0.5 * (1 - 0.025 * triggers)
    peak = np.minimum(0.95e-3 * np.pi * diameter * wall * stress, 2.6 * plateau)
    peak *= (0.45 + 0.55 * np.exp(-triggers / 1.6)) * luck[1]
    folds = 1 + 0.16 * np.cos(2 * np.pi * (STROKE - 3) / (1.9 * np.sqrt(diameter * wall) * luck[2]))
    force = plateau * (1 - np.exp(-STROKE / 1.2)) * folds
    force += np.maximum(peak - 1.07 * plateau, 0) * (STROKE / 3) ** 2 * np.exp(2 - 2 * STROKE / 3)
    area, strain = np.pi * diameter**2 / 4, STROKE / 130
    filling = 0.056 * (foam / 1200) ** 1.5 * (1 - 0.005 * warmth) * luck[3] * area
    packing = 1 + 0.15 * (strain / np.maximum(0.88 - foam * 2.2 / 1200 - strain, 0.06)) ** 1.3
    force += filling * (1 - np.exp(-STROKE / 3)) * packing
    force += rng.normal(0, 0.35, force.shape) * (STROKE > 0)
    return {"F": force, "mass_g": tube_mass(tests)}


def tube_runs(seed, specimens=150, repeats=10):
    """Specimens of stock sizes, a few of them repeats, each crushed at both temperatures."""
    rng, count = np.random.default_rng(seed), specimens - repeats
    tubes = pd.DataFrame(
        {
            "alloy": rng.choice(list(ALLOYS), count),
            "wall_mm": rng.choice([1, 1.2, 1.5, 1.8, 2, 2.5], count),
            "dia_mm": rng.uniform(40, 80, count).round(),
            "foam_kgm3": rng.choice(np.arange(40, 201, 10), count),
            "triggers": rng.integers(0, 5, count),
        }
    )
    tubes = pd.concat([tubes, tubes[:repeats]]).assign(specimen=np.arange(specimens))
    tests = tubes.merge(pd.DataFrame({"temp_C": TEMPERATURES}), how="cross")
    axes = {"F": ("stroke (mm)", "force (kN)"), "mass_g": "mass (g)"}
    # A repeat is the same design, so it stays on the same side of a split as its first.
    groups = tests["specimen"] % count
    designs = tests.drop(columns="specimen")
    return gj.Dataset(designs, crush(tests, rng), STROKE, groups=groups, axes=axes)


def tube_margins(force):
    return np.stack([55 - force.max(1), np.trapezoid(force, STROKE) - 2400], axis=1)


def tube_pass_rate(tubes, tests=400):
    """The share of specimens that pass at both temperatures, for each design."""
    rng, rows = np.random.default_rng(0), tubes.iloc[np.arange(len(tubes)).repeat(tests)]
    passed = [
        (tube_margins(crush(rows.assign(temp_C=temperature), rng)["F"]) >= 0).all(1)
        for temperature in TEMPERATURES
    ]
    return np.all(passed, axis=0).reshape(-1, tests).mean(1)


def distinct(designs, space, most=None):
    """In turn, those that differ from all before in a label or by 2% of some parameter's range."""
    vectors, kept = space.vectors(designs), []
    ranges = np.array([np.ptp(kind.pieces) for kind in space.parameters.values()])
    for row, vector in enumerate(vectors):
        if len(kept) != most and (abs(vectors[kept] - vector) >= 0.02 * ranges).any(1).all():
            kept.append(row)
    return designs.iloc[kept]
