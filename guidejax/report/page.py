"""Self-contained HTML pages: one file, with its styles and pictures inside it."""

import base64
from functools import cache
from typing import Any

import jinja2

from guidejax.report.figure import Figure


def render(template_name: str, **context: Any) -> str:
    """Fill a template from `templates/`. Every value is escaped, so users' text stays text."""
    return _environment().get_template(template_name).render(**context)


def embed(figure: Figure) -> str:
    """The figure as a data URI, for the `src` of an image."""
    return "data:image/png;base64," + base64.b64encode(figure.png(dpi=140)).decode("ascii")


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("guidejax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
