"""A figure that needs no pyplot, in a page or in a notebook."""

import io

import matplotlib.figure


class Figure(matplotlib.figure.Figure):
    def png(self, dpi: int) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=dpi, metadata={"Software": None})
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        """A notebook draws a plain matplotlib figure only after pyplot has made one."""
        return self.png(dpi=90)
