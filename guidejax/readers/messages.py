"""Wording that the readers share."""

import warnings
from collections.abc import Iterable


def option(name: str) -> str:
    """An option as the command line and Python spell it."""
    return f"--{name} ({name}= in Python)"


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item)[:80] for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")


def warn(notes: list[str], sentence: str) -> None:
    """Note a loss of data, and warn as well: in a notebook nobody prints the notes."""
    notes.append(sentence)
    warnings.warn(sentence, stacklevel=3)
