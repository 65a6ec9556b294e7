"""Errors and warnings. They name an option as a flag, and its keyword in Python is added."""

import re
import warnings
from collections.abc import Iterable

from guidejax.errors import InputError

LONGEST_ITEM = 80  # Characters of a user's text that a message repeats.
LONG_LIST = 20  # Items that are named in a list of what was left out.

_FLAG = re.compile(
    r" --(x|y|run|name|outputs|response|parameters|categorical|groups|curves|branch|grid|fill"
    r"|tolerance|sheet|lines|separator|decimal|encoding|solid)\b(?! \()"
)


def with_keywords(message: str) -> str:
    return _FLAG.sub(r" --\1 (\1= in Python)", message)


def refusal(message: str) -> InputError:
    return InputError(with_keywords(message))


def warn(notes: list[str], sentence: str) -> None:
    """Note a loss of data, and warn as well: in a notebook nobody prints the notes."""
    notes.append(with_keywords(sentence))
    warnings.warn(notes[-1], stacklevel=3)


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and a count of the rest."""
    texts = [str(item)[:LONGEST_ITEM] for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")
