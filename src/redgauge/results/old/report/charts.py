"""Charts as SVG images that a page can hold inline."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from redgauge.results.old.report.page import Chart

_PHONE_INCHES = 3.7
_COLOURS = ["#b3261e", "#1f5fa8", "#d98a00", "#2a7d62", "#7a4fa3", "#5c6470"]
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=_COLOURS),
    "axes.edgecolor": "#c9ccd1",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#eceef0",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "redgauge",
    "text.parse_math": False,
}


def chart(description: str, draw: Callable[[Axes], None], size: tuple[float, float]) -> Chart:
    """A chart whose y axis is a rate. `draw` fills it in.

    A wide one is drawn again for phones, where shrinking it would leave its text too small.
    """
    narrow = _drawn(draw, (_PHONE_INCHES, size[1])) if size[0] > _PHONE_INCHES else ""
    return Chart(description, _drawn(draw, size), narrow)


def legend_below(axes: Axes) -> None:
    columns = int(axes.figure.bbox.width / axes.figure.dpi / 1.8)
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside lower left", ncols=columns)


def _drawn(draw: Callable[[Axes], None], size: tuple[float, float]) -> str:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser supplies the fonts
        warnings.filterwarnings("ignore", "constrained_layout")  # long names only crowd it
        figure = Figure(figsize=size, layout="constrained")
        axes = figure.add_subplot()
        axes.yaxis.set_major_formatter(lambda rate, _: f"{rate * 100:.3g}%")
        draw(axes)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
