"""Nacre designs, checked by simulation, for the report."""

import numpy as np

from guidejax.nacre.simulation import Analysis
from guidejax.report.cracks import draw_cracks
from guidejax.report.design import Check
from guidejax.report.figure import Figure

LABELS = ("strain (%)", "stress (MPa)")
PATTERNS = 4  # The most crack patterns that a page shows.


def nacre_check(analysis: Analysis) -> Check:
    """The simulated curves, and the cracks of a few designs that break in different ways."""
    rows = np.flatnonzero(analysis.converged)
    first = np.unique(analysis.cracked[rows], axis=0, return_index=True)[1]
    shown = rows[np.sort(first)[:PATTERNS]]
    if not len(shown):
        return Check(analysis.curves, LABELS)
    figure = Figure((9, 2.5), layout="constrained")
    for column, row in enumerate(shown):
        axes = figure.add_subplot(1, PATTERNS, column + 1)
        shading = draw_cracks(axes, analysis, int(row))
        axes.set_title(f"design {row + 1}", size=10)
    figure.colorbar(shading, ax=figure.axes, label="share of stiffness lost", shrink=0.8)
    width, height = analysis.specimen.size
    caption = (
        f"Simulated specimens of {width:g} × {height:g} µm, after being pulled from the top. "
        "Cracks are red, and the other interfaces are shaded by their damage. In the designs "
        "below, stresses are in MPa and openings in nm; _n is for opening and _s for sliding."
    )
    return Check(analysis.curves, LABELS, figure, caption)
