"""A decision boundary as a picture."""

from functools import partial

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Scale
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array

from app.console.charts.drawing import COLOURS, canvas, legend, short, svg
from app.core.arrays import Floats
from app.reports.boundary import Axis, Boundary
from app.tables.profile import Value

MARKERS = "o^sDvP"
TINTS = ["#b4c9ee", "#ffffff", "#f3b79f"]
MAX_IN_LEGEND = 20


def boundary_svg(boundary: Boundary) -> Markup:
    titles = (
        f"{axis.feature} (hour, UTC)" if axis.scale == "hour" else axis.feature for axis in (boundary.x, boundary.y)
    )
    axes = canvas(next(titles), next(titles), (6.2, 4.2), left=0.2 if boundary.y.scale == "levels" else 0.13)
    axes.grid(False)
    classes = sorted(boundary.classes, key=lambda label: label == boundary.positive_label)  # it is drawn last, in red
    probabilities = np.array(boundary.probabilities)[..., [boundary.classes.index(label) for label in classes]]
    _shade(axes, boundary, probabilities, classes[-1])

    rng, entries = np.random.default_rng(0), []
    for index, label in enumerate(classes):
        own = [point for point in boundary.points if point.label == label]
        xs, ys = (
            _places(axis, values) + (axis.scale != "number") * rng.uniform(-0.3, 0.3, len(values))
            for axis, values in [(boundary.x, [point.x for point in own]), (boundary.y, [point.y for point in own])]
        )
        marker, colour = MARKERS[index % len(MARKERS)], COLOURS[index % len(COLOURS)]
        [dots] = axes.plot(xs, ys, marker, color=colour, mec="white", mew=0.4, scalex=False, scaley=False)
        entries.append((dots, label))
    if len(classes) > 2:  # there is no colour bar, so the legend has that room
        axes.set_position(axes.get_position().shrunk(0.8, 1))
        title = f"{MAX_IN_LEGEND} of {len(classes)}" if len(classes) > MAX_IN_LEGEND else None
        legend(axes, entries[:MAX_IN_LEGEND], 12, loc="upper left", bbox_to_anchor=(1, 1), title=title)
    elif boundary.points:
        legend(axes, entries, loc="upper right")
    _name_levels(axes.xaxis, boundary.x, 56 // len(boundary.x.values))
    _name_levels(axes.yaxis, boundary.y, 13)
    return svg(axes)


def _shade(axes: Axes, boundary: Boundary, probabilities: Floats, positive: Value) -> None:
    """The likeliest class's colour, the deeper the surer, and a line where it changes."""
    count, winners = probabilities.shape[2], probabilities.argmax(axis=2)
    xs, ys = (_places(axis, axis.values) for axis in (boundary.x, boundary.y))
    paint = partial(axes.imshow, origin="lower", aspect="auto", extent=(*_ends(xs), *_ends(ys)), interpolation="none")
    if count == 2:  # where the positive class never leads, as with fraud, the scale stretches to show its slopes
        scores = probabilities[..., 1]
        tints, top = (TINTS, 1.0) if winners.any() or not scores.any() else (TINTS[1:], scores.max())
        image = paint(scores, LinearSegmentedColormap.from_list("", tints), vmin=0, vmax=top)
        label = f"Probability of {short(positive, 30)}"
        axes.figure.colorbar(image, ax=axes, label=label, format="%.2g", pad=0.02).outline.set_visible(False)
    else:
        colours = to_rgba_array([COLOURS[index % len(COLOURS)] for index in range(count)])[winners]
        colours[..., 3] = 0.04 + 0.28 * np.clip((probabilities.max(axis=2) * count - 1) / (count - 1), 0, 1)
        paint(colours)
    if boundary.x.scale != "number" or boundary.y.scale != "number":
        return
    for index in np.unique(winners)[:-1]:
        lead = probabilities[..., index] - np.delete(probabilities, index, axis=2).max(axis=2)
        if lead.min() < 0 < lead.max():
            axes.contour(xs, ys, lead, [0], colors="#1c2533", linewidths=0.9)


def _places(axis: Axis, values: list[Value]) -> Floats:
    return np.array([axis.values.index(value) for value in values] if axis.scale == "levels" else values, np.float64)


def _ends(places: Floats) -> tuple[float, float]:
    half_step = (places[1] - places[0]) / 2 if len(places) > 1 else 0.5
    return places[0] - half_step, places[-1] + half_step


def _name_levels(scale: Scale, axis: Axis, max_letters: int) -> None:
    if axis.scale == "levels":
        scale.set_ticks(range(len(axis.values)), [short(value, max_letters) for value in axis.values])
