"""What every chart has in common: its size, its colours, and the export to SVG. Importing this takes half a second."""

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from app.tables.parsing.values import to_text
from app.tables.profile import Value
from app.wording import format_number

COLOURS = (
    *("#2563c9", "#d9480f", "#0b8a5f", "#8b3fc4", "#b88600"),
    *("#0b8fa8", "#c92a7a", "#6b7d1a", "#7a5545", "#475569"),
)
GREY = "#7c8798"
BASELINE: dict[str, Any] = {"color": GREY, "linestyle": (0, (4, 3)), "linewidth": 1.1}

matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",  # the browser sets the text, in any script
        "svg.hashsalt": "oddsmith",
        "text.parse_math": False,
        "font.size": 9,
        "font.sans-serif": ["DejaVu Sans"],
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.edgecolor": "#c5ccd6",
        "axes.labelcolor": "#3b4656",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e9edf2",
        "xtick.color": "#566172",
        "ytick.color": "#566172",
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "lines.linewidth": 1.8,
        "lines.markersize": 4,
        "legend.fontsize": 8,
        "legend.edgecolor": "none",
        "legend.framealpha": 0.85,
    }
)
warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")  # the browser has them


def new_axes(x_label: str, y_label: str, size: tuple[float, float] = (4.1, 3.0), left: float = 0.17) -> Axes:
    """Margins are fixed, because measuring them would take as long as drawing."""
    axes = Figure(size).add_axes((left, 0.48 / size[1], 0.97 - left, 1 - 0.58 / size[1]))
    axes.set(xlabel=truncate(x_label, 44), ylabel=truncate(y_label, 36))
    for axis in (axes.xaxis, axes.yaxis):
        _format_ticks(axis)
    axes.locator_params(nbins=5)
    return axes


def set_log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(numticks=5))
    axes.xaxis.set_minor_locator(NullLocator())
    _format_ticks(axes.xaxis)


def add_legend(axes: Axes, entries: Sequence[tuple[Artist, Value]], max_length: int = 34, **options: Any) -> None:
    """The labels are passed explicitly, because matplotlib would otherwise drop those that start with an underscore."""
    axes.legend([artist for artist, _ in entries], [truncate(label, max_length) for _, label in entries], **options)


def truncate(value: Value, max_length: int) -> str:
    text = "".join(char if char.isprintable() else " " for char in to_text(value))
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def to_svg(axes: Axes) -> Markup:
    text = io.StringIO()
    axes.figure.canvas.print_figure(text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    drawing = text.getvalue()
    return Markup(re.sub(r'<g id="[^"]*"', "<g", drawing[drawing.index("<svg") :]))  # ids would repeat in a page


def _format_ticks(axis: Axis) -> None:
    """Labels ticks with the fewest digits, from four up, that tell them all apart."""

    def label(value: float, _: int) -> str:
        ticks = axis.get_majorticklocs()
        digits = next((n for n in range(4, 17) if len({format_number(tick, n) for tick in ticks}) == len(ticks)), 4)
        return format_number(value, digits)

    axis.set_major_formatter(FuncFormatter(label))
