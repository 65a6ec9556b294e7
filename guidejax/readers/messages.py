"""Wording that the readers share."""

import re
import warnings
from collections.abc import Iterable

from guidejax.errors import InputError

_OPTION = re.compile(
    r" --(x|y|run|name|outputs|response|parameters|categorical|curves|branch|grid|fill|tolerance"
    r"|sheet|lines|separator|decimal|encoding)\b(?! \()"
)


def with_keywords(message: str) -> str:
    """Follow each flag of the command line with its keyword in Python."""
    return _OPTION.sub(r" --\1 (\1= in Python)", message)


def refusal(message: str) -> InputError:
    return InputError(with_keywords(message))


def warn(notes: list[str], sentence: str) -> None:
    """Note a loss of data, and warn as well: in a notebook nobody prints the notes."""
    notes.append(with_keywords(sentence))
    warnings.warn(notes[-1], stacklevel=3)


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item)[:80] for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")
