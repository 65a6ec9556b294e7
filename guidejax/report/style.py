"""The colours and the finish that all plots share."""

from matplotlib.axes import Axes

BLUE, ORANGE, GREEN, GREY, INK = "#1f5fa8", "#d9730d", "#2f8f5b", "#b4bcc6", "#1c2430"
PALE_BLUE, BAND, EDGE = "#8fb8e6", "#faecc0", "#8a6d1a"


def plain(name: str, longest: int = 28) -> str:
    """A user's name, kept from matplotlib's reading of `$...$` as mathematics."""
    return (name if len(name) <= longest else f"{name[: longest - 1]}…").replace("$", r"\$")


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
