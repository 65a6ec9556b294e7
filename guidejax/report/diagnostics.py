"""A search's diagnostics, in words that need no statistics."""

import math
from collections.abc import Mapping
from typing import Any

from guidejax.sampling.diagnostics import LEAST_ESS, MAX_R_HAT

# For each diagnostic, its title and what it tells. The others of a sampler are in `run.json`.
MEANINGS = {
    "sampler": ("Sampler", "The method that explored the designs."),
    "steps": ("Designs drawn", "Those shown were picked from these, and from others near them."),
    "ess": ("Worth in independent draws", f"{LEAST_ESS} or more are enough."),
    "r_hat": (
        "Disagreement between groups of draws (R-hat)",
        f"Up to {MAX_R_HAT}, separate groups found the same designs, so few are likely missed.",
    ),
}
ONLY_IN_THE_RECORD = {
    *("chains", "correlation", "divergences", "level_set_moves", "log_evidence", "moves"),
    *("search_iterations", "stages"),
}
MOST_LOG_ODDS = 700  # Beyond it the odds would overflow.


def explained(diagnostics: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Rows of a title, a value and its meaning. One of a user's own keeps its name."""
    rows = []
    for name, value in diagnostics.items():
        if name not in ONLY_IN_THE_RECORD:
            title, meaning = MEANINGS.get(name, (name.replace("_", " ").capitalize(), ""))
            rows.append((title, _number(value), meaning))
    if "log_evidence" in diagnostics:
        odds = math.exp(min(-diagnostics["log_evidence"], MOST_LOG_ODDS))
        meaning = "How hard the target is: about this share of all allowed designs would meet it."
        rows.append(("Chance of a design picked at random", f"1 in {_number(odds)}", meaning))
    return rows


def _number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"
