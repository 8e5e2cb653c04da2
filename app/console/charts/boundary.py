"""A decision boundary as a picture."""

from functools import partial

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis as PlotAxis
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array

from app.console.charts.drawing import COLOURS, add_legend, new_axes, to_svg, truncate
from app.core.arrays import Floats
from app.reports.boundary import Axis, Boundary
from app.tables.profile import Value

MARKERS = "o^sDvP"
TINTS = ["#b4c9ee", "#ffffff", "#f3b79f"]
MAX_IN_LEGEND = 20


def boundary_svg(boundary: Boundary) -> Markup:
    left_margin = 0.2 if boundary.y.scale == "levels" else 0.13
    axes = new_axes(_axis_label(boundary.x), _axis_label(boundary.y), (6.2, 4.2), left_margin)
    axes.grid(False)
    classes = sorted(boundary.classes, key=lambda label: label == boundary.positive_label)  # it is drawn last, in red
    probabilities = np.array(boundary.probabilities)[..., [boundary.classes.index(label) for label in classes]]
    _shade(axes, boundary, probabilities, classes[-1])

    rng = np.random.default_rng(0)
    entries = []
    for index, label in enumerate(classes):
        points = [point for point in boundary.points if point.label == label]
        xs = _jittered(boundary.x, [point.x for point in points], rng)
        ys = _jittered(boundary.y, [point.y for point in points], rng)
        marker = MARKERS[index % len(MARKERS)]
        colour = COLOURS[index % len(COLOURS)]
        [dots] = axes.plot(xs, ys, marker, color=colour, mec="white", mew=0.4, scalex=False, scaley=False)
        entries.append((dots, label))
    if len(classes) > 2:  # there is no colour bar, so the legend has that room
        axes.set_position(axes.get_position().shrunk(0.8, 1))
        title = f"{MAX_IN_LEGEND} of {len(classes)}" if len(classes) > MAX_IN_LEGEND else None
        add_legend(axes, entries[:MAX_IN_LEGEND], 12, loc="upper left", bbox_to_anchor=(1, 1), title=title)
    elif boundary.points:
        add_legend(axes, entries, loc="upper right")
    _label_levels(axes.xaxis, boundary.x, 56 // len(boundary.x.values))
    _label_levels(axes.yaxis, boundary.y, 13)
    return to_svg(axes)


def _axis_label(axis: Axis) -> str:
    return f"{axis.feature} (hour, UTC)" if axis.scale == "hour" else axis.feature


def _jittered(axis: Axis, values: list[Value], rng: np.random.Generator) -> Floats:
    """Positions on the axis, spread a little where it is discrete so that points do not hide each other."""
    return _positions(axis, values) + (axis.scale != "number") * rng.uniform(-0.3, 0.3, len(values))


def _shade(axes: Axes, boundary: Boundary, probabilities: Floats, positive: Value) -> None:
    """Fills the background with the likeliest class's colour, darker where it is surer, and draws the boundary."""
    n_classes = probabilities.shape[2]
    predicted = probabilities.argmax(axis=2)
    xs, ys = (_positions(axis, axis.values) for axis in (boundary.x, boundary.y))
    imshow = partial(
        axes.imshow, origin="lower", aspect="auto", extent=(*_extent(xs), *_extent(ys)), interpolation="none"
    )
    if n_classes == 2:  # where the positive class never leads, as with fraud, the scale stretches to show its slopes
        scores = probabilities[..., 1]
        tints, max_score = (TINTS, 1.0) if predicted.any() or not scores.any() else (TINTS[1:], scores.max())
        image = imshow(scores, LinearSegmentedColormap.from_list("", tints), vmin=0, vmax=max_score)
        label = f"Probability of {truncate(positive, 30)}"
        axes.figure.colorbar(image, ax=axes, label=label, format="%.2g", pad=0.02).outline.set_visible(False)
    else:
        colours = to_rgba_array([COLOURS[index % len(COLOURS)] for index in range(n_classes)])[predicted]
        colours[..., 3] = 0.04 + 0.28 * np.clip((probabilities.max(axis=2) * n_classes - 1) / (n_classes - 1), 0, 1)
        imshow(colours)
    if boundary.x.scale != "number" or boundary.y.scale != "number":
        return
    for index in np.unique(predicted)[:-1]:
        margin = probabilities[..., index] - np.delete(probabilities, index, axis=2).max(axis=2)
        if margin.min() < 0 < margin.max():
            axes.contour(xs, ys, margin, [0], colors="#1c2533", linewidths=0.9)


def _positions(axis: Axis, values: list[Value]) -> Floats:
    return np.array([axis.values.index(value) for value in values] if axis.scale == "levels" else values, np.float64)


def _extent(positions: Floats) -> tuple[float, float]:
    half_step = (positions[1] - positions[0]) / 2 if len(positions) > 1 else 0.5
    return positions[0] - half_step, positions[-1] + half_step


def _label_levels(plot_axis: PlotAxis, axis: Axis, max_length: int) -> None:
    if axis.scale == "levels":
        plot_axis.set_ticks(range(len(axis.values)), [truncate(value, max_length) for value in axis.values])
