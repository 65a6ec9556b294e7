"""The one error that bad input raises."""

from numbers import Integral


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and what to do about it."""


def require_count(name: str, value: object, least: int = 1, most: int = 2**31 - 1) -> None:
    """Refuse anything but a whole number from `least` to `most`."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise InputError(
            f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}."
        )
