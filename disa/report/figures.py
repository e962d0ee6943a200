"""The page's figures, as data URIs. No user's text is drawn: captions carry it, in HTML."""

import base64
import io
from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, Polygon

from disa.arrays import Floats
from disa.report.colours import delta_colours, state_colours
from disa.report.names import State
from disa.report.policy_map import Panel, PolicyMap
from disa.report.stages import Projection
from disa.report.wording import percent

MOST_DRAWN_STATES = 8
_INK = "#22303c"
_DOTS = 3000
_GRID = 160
_TRACK_STEPS = 10
_TRIANGLE = np.array([[0.0, 0.0], [0.5, 0.866], [1.0, 0.0]])
_STRIP = np.array([[0.0, 0.0], [0.0, 0.2], [1.0, 0.2], [1.0, 0.0]])
_BESIDE = ((0, 10), (0, -10), (26, 0), (-26, 0), (0, 24), (0, -24))
"""Where a label may stand, in points from what it names."""
_PLATE = {"facecolor": "white", "edgecolor": "none", "boxstyle": "round,pad=0.15", "alpha": 0.9}


def least_arrow(states: int) -> float:
    """The smallest chance that a diagram draws."""
    return 0.02 if states <= 4 else 0.1


def transition_diagram(transition: Floats, states: list[State]) -> str:
    """States on a ring, each with its chance of staying, and arrows as wide as their chance."""
    axes, colours = _canvas(4.2, 4.0), state_colours(states)
    first = np.pi * (7 / 6 if len(states) == 3 else 1)  # a triangle then stands on its base
    angles = first - 2 * np.pi * np.arange(len(states)) / len(states)
    places = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    radius = min(0.4, 1.9 / len(states))
    discs = [Circle(place, radius, alpha=0.55, linewidth=0) for place in places]
    for state, disc, (x, y) in zip(states, discs, places, strict=True):
        disc.set_facecolor(colours[state.index])
        axes.add_patch(disc)
        name = _in_lines(state) if len(states) <= 4 else f"state {state.index}"
        text = f"{name}\nstays {percent(transition[state.index, state.index])}"
        axes.text(x, y, text, ha="center", va="center", size=min(9, 2 + 18 * radius))
    _frame(axes, places, radius + 0.1)
    for source, start in zip(states, discs, strict=True):
        for target, end in zip(states, discs, strict=True):
            chance = transition[source.index, target.index]
            if source != target and chance >= least_arrow(len(states)):
                _arrow(axes, start, end, chance)
    return data_uri(axes)


def belief_scatter(
    projection: Projection, states: list[State], colours: list[str], track: Floats
) -> str:
    """Beliefs on the first two principal components, in the `colours` of their stages.

    Beliefs that coincide make one larger dot. `track` is one user's beliefs [step, state].
    """
    axes = _canvas(5.6, 4.6)
    points = projection.flat(projection.beliefs[:_DOTS])
    _, kept, count = np.unique(points.round(2), axis=0, return_index=True, return_counts=True)
    shades, sizes = np.take(colours, projection.stage[kept]), 12 * count**0.7
    axes.scatter(
        points[kept, 0], points[kept, 1], c=shades, s=sizes, alpha=0.5, lw=0, rasterized=True
    )
    certain = projection.flat(np.eye(len(states)))
    axes.scatter(certain[:, 0], certain[:, 1], marker="+", color=_INK, s=60)
    visited = projection.flat(track[:_TRACK_STEPS])
    axes.plot(*visited.T, color=_INK, linewidth=0.9, marker=".", markersize=4)
    _frame(axes, certain, 0.2)
    axes.set_axis_on()
    axes.set_position((0.06, 0.07, 0.93, 0.92))
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color("#c9d1d8")
    first, second = (f"{share:.0%} of the variance" for share in projection.explained)
    axes.set(xlabel=f"First component, {first}", ylabel=f"Second component, {second}")
    for state in states[:MOST_DRAWN_STATES]:
        _label(axes, f"state {state.index}", certain[state.index], _BESIDE)
    for number, point in enumerate(visited, start=1):
        _label(axes, str(number), point, _BESIDE[:2])
    return data_uri(axes)


def policy_simplex(policy_map: PolicyMap, panel: Panel) -> str:
    """The greedy δ over a triangle of three states or a strip of two, under the log's beliefs."""
    triangle = len(policy_map.corners) == 3
    outline = _TRIANGLE if triangle else _STRIP
    corners, height = (outline if triangle else outline[[0, 3]]), outline[:, 1].max()
    x, y = (each.ravel() for each in np.meshgrid(*[np.linspace(0, 1, _GRID)] * 2))
    weights = np.stack([1 - x - y / 2, y, x - y / 2] if triangle else [1 - x, x], axis=1).clip(0)
    actions = policy_map.actions(weights / weights.sum(axis=1, keepdims=True), panel)
    axes, shades = _canvas(3.4, 2.4 * height + 0.75), delta_colours(policy_map.policy.deltas)
    image = axes.imshow(actions.reshape(_GRID, -1), ListedColormap(shades), origin="lower")
    image.set(extent=(0, 1, 0, height), clim=(-0.5, len(shades) - 0.5), interpolation="nearest")
    image.set_clip_path(axes.add_patch(Polygon(outline, fill=False, color=_INK, linewidth=0.8)))
    dots = panel.beliefs[: _DOTS // 5] @ corners
    if not triangle:
        dots[:, 1] = np.random.default_rng(0).uniform(0.01, height - 0.01, len(dots))
    axes.scatter(dots[:, 0], dots[:, 1], s=4, color=_INK, alpha=0.4, lw=0, rasterized=True)
    for state, (left, up) in zip(policy_map.corners, corners, strict=True):
        text = _in_lines(state)
        axes.text(left, up + (0.07 if up else -0.08), text, ha="center", va="center", size=9)
    axes.set(xlim=(-0.2, 1.2), ylim=(-0.14, height + 0.13))
    return data_uri(axes)


def _label(axes: Axes, text: str, point: Floats, offsets: Sequence[tuple[int, int]]) -> None:
    """Writes it at the first offset where it covers no other label, or else leaves it out."""
    axes.apply_aspect()
    taken = [each.get_window_extent().padded(2) for each in axes.texts]
    for offset in offsets:
        label = axes.annotate(text, tuple(point), offset, textcoords="offset points", bbox=_PLATE)
        label.set(ha="center", va="center", size=10)
        if not label.get_window_extent().count_overlaps(taken):
            return
        label.remove()


def _arrow(axes: Axes, start: Circle, end: Circle, chance: float) -> None:
    source, target, bend = np.array(start.center), np.array(end.center), 0.17
    arrow = FancyArrowPatch(tuple(source), tuple(target), patchA=start, patchB=end, color=_INK)
    arrow.set(connectionstyle=f"arc3,rad={bend}", arrowstyle="-|>", mutation_scale=14)
    arrow.set(linewidth=0.5 + 7 * min(chance, 0.6), joinstyle="miter", capstyle="butt")
    axes.add_patch(arrow)
    along = target - source
    middle = source + 0.45 * along + 0.55 * bend * np.array([along[1], -along[0]])
    _label(axes, f"{chance:.0%}", middle, ((0, 0), *_BESIDE[:2]))


def _canvas(width_in: float, height_in: float) -> Axes:
    figure = FigureCanvasAgg(Figure((width_in, height_in))).figure  # which can measure text
    axes = figure.add_axes((0, 0, 1, 1), aspect="equal")
    axes.set_axis_off()
    return axes


def _frame(axes: Axes, points: Floats, margin: float) -> None:
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))


def data_uri(axes: Axes) -> str:
    figure, svg = axes.get_figure(root=True), io.BytesIO()
    if figure is not None:
        with mpl.rc_context({"svg.hashsalt": "disa"}):  # the same input gives the same bytes
            figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _in_lines(state: State) -> str:
    return state.name.replace(": ", "\n")
