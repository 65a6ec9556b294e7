"""Self-contained HTML pages: one file, with its styles and pictures inside it."""

import base64
import io
from functools import cache
from typing import Any

import jinja2
from matplotlib.figure import Figure


def render(template_name: str, **context: Any) -> str:
    """Fill a template from `templates/`. Every value is escaped, so users' text stays text."""
    return _environment().get_template(template_name).render(**context)


def embed(figure: Figure) -> str:
    """The figure as a data URI, for the `src` of an image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=140, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode("ascii")


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("guidejax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
