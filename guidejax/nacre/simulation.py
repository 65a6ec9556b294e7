"""Tension tests of interface laws: curves, what lies behind them, and data sets."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from guidejax.errors import InputError, require_count
from guidejax.nacre.curves import STRAIN, properties
from guidejax.nacre.law import Law
from guidejax.nacre.mesh import discretise
from guidejax.nacre.parameters import MOST_DESIGNS, checked, space
from guidejax.nacre.solver import MAX_STEPS, solve
from guidejax.nacre.specimen import Specimen
from guidejax.problem.dataset import Dataset

MOST_NAMED_ROWS = 50  # In a warning.

_mesh = lru_cache(maxsize=4)(discretise)


class ConvergenceWarning(RuntimeWarning):
    """Some runs did not reach equilibrium. Their results are NaN."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """Tension tests, one for each design. A run that did not converge has NaN for its results.

    Attributes:
        curves: Stress in MPa on `STRAIN`; zero once the specimen has broken.
        steps: How many relaxation steps each run took.
        damage: Each interface's mean D at the end, from 0 (intact) to 1 (no stiffness left).
        cracked: Which interfaces ended well into softening, with under half the stiffness that
            either mode has at its peak traction.
        mode_ratio: φ on `STRAIN` (the paper's Eq. 6): total opening over total sliding, both
            weighted by length. It keeps its last value once the specimen has broken.
        normal_energy, shear_energy: Gn and Gs, the areas under the two laws, in J/m².
        modulus, strength, toughness, failure_strain: As in `properties`: GPa, MPa, MPa and %.
    """

    designs: pd.DataFrame
    specimen: Specimen
    curves: Float[np.ndarray, "n 100"]
    converged: Bool[np.ndarray, " n"]
    steps: Int[np.ndarray, " n"]
    damage: Float[np.ndarray, "n interfaces"]
    cracked: Bool[np.ndarray, "n interfaces"]
    mode_ratio: Float[np.ndarray, "n 100"]
    normal_energy: Float[np.ndarray, " n"]
    shear_energy: Float[np.ndarray, " n"]
    modulus: Float[np.ndarray, " n"]
    strength: Float[np.ndarray, " n"]
    toughness: Float[np.ndarray, " n"]
    failure_strain: Float[np.ndarray, " n"]

    def to_pandas(self) -> pd.DataFrame:
        """A row a design: its parameters, whether it converged, and its properties."""
        names = ("converged", "modulus", "strength", "toughness", "failure_strain")
        names_of_law = ("normal_energy", "shear_energy")
        return self.designs.assign(**{name: getattr(self, name) for name in names + names_of_law})

    def __repr__(self) -> str:
        return f"Analysis({len(self.curves)} runs, {self.converged.sum()} converged)"


def simulate(designs: Any, specimen: Specimen | None = None) -> Float[np.ndarray, "n 100"]:
    """Stress in MPa on `STRAIN`, for each interface law.

    A run that does not converge gives a row of NaN, and a `ConvergenceWarning` names the rows.

    Args:
        designs: A DataFrame, matched by name, or an `(n, 10)` array in the order of
            `space().names`, in MPa and nm.
        specimen: The grains; `Specimen.default()` if left out.
    """
    return analyse(designs, specimen).curves


def analyse(
    designs: Any,
    specimen: Specimen | None = None,
    *,
    refinement: int = 1,
    max_steps: int = MAX_STEPS,
) -> Analysis:
    """As `simulate`, with the damage, the mode ratio and the properties of each run.

    Args:
        refinement: Load this many times more slowly, to check that a result has converged.
        max_steps: Give up on a run after this many steps.
    """
    require_count("refinement", refinement, 1, 100)
    require_count("max_steps", max_steps, 1, 100_000_000)
    specimen = Specimen.default() if specimen is None else specimen
    if not isinstance(specimen, Specimen):
        raise InputError(
            f"specimen must be a nacre.Specimen(vertices, grains), not {type(specimen).__name__}."
        )
    table = checked(designs)
    parameters = table.to_numpy(float)
    solution = solve(parameters, _mesh(specimen), refinement, max_steps)
    if not solution.converged.all():
        warnings.warn(_unconverged(solution.converged, max_steps), ConvergenceWarning, stacklevel=2)

    normal, shear = Law.of(parameters.T)
    cracked_integrity = np.minimum(normal.peak_integrity, shear.peak_integrity) / 2
    return Analysis(
        designs=table,
        specimen=specimen,
        curves=solution.curves,
        converged=solution.converged,
        steps=solution.steps,
        damage=np.clip(1 - solution.integrity, 0, 1),
        cracked=solution.integrity < cracked_integrity[:, None],
        mode_ratio=solution.mode_ratio,
        normal_energy=np.asarray(normal.energy),
        shear_energy=np.asarray(shear.energy),
        **{name: column.to_numpy() for name, column in properties(solution.curves).items()},
    )


def dataset(n: int, seed: int = 0) -> Dataset:
    """Simulate `n` laws drawn uniformly from `space()`, on the default specimen."""
    require_count("n", n, 1, MOST_DESIGNS)
    runs = analyse(space().sample(n, seed))
    data = Dataset(runs.designs[runs.converged], runs.curves[runs.converged], STRAIN)
    # The bounds are left as inferred, so that `extrapolate=True` may widen them.
    data.space = data.space.constrain(*space().constraints)
    return data


def _unconverged(converged: Bool[np.ndarray, " n"], max_steps: int) -> str:
    rows = np.flatnonzero(~converged)
    named = ", ".join(map(str, rows[:MOST_NAMED_ROWS])) + ", ..." * (len(rows) > MOST_NAMED_ROWS)
    return (
        f"{len(rows)} of {len(converged)} runs did not converge within {max_steps:,} steps, and "
        f"their results are NaN: row(s) {named} (counting from 0). Very stiff interfaces take "
        "the most steps; raise max_steps in nacre.analyse (--max-steps) to go on."
    )
