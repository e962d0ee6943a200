"""One colour for each state and each δ, the same in every figure and table."""

from itertools import cycle

from matplotlib import colormaps
from matplotlib.colors import to_hex

from disa.report.names import State
from disa.report.stages import Stage

_NAMED = {"awareness": "#56b4e9", "search": "#e69f00", "interest": "#009e73"}
_GREYS = ("#8c969e", "#3d4852", "#c3cad0")
_OTHERS = ("#cc79a7", "#3f8fa3", "#c2a94e", "#9c6b4f", "#5b6fc0", "#b5c44a", "#c9a3e0", "#6cc9c0")


def state_colours(states: list[State]) -> dict[int, str]:
    """By the state's index. The first state of a name has that name's colour."""
    named, others = dict(_NAMED), cycle(_OTHERS)
    return {state.index: named.pop(state.role or "", "") or next(others) for state in states}


def stage_colours(stages: list[Stage], states: list[State]) -> list[str]:
    """A stage has its leading state's colour, unless an earlier stage has taken that."""
    unused, spare = state_colours(states), cycle(_GREYS)
    return [unused.pop(stage.state.index, "") or next(spare) for stage in stages]


def delta_colours(deltas: tuple[float, ...]) -> list[str]:
    """Purples restrain, grey leaves alone and reds boost; the stronger, the darker."""
    colours = []
    for delta in deltas:
        side = sorted((d for d in deltas if (d - 1) * (delta - 1) > 0), reverse=delta < 1)
        shade = 0.15 + 0.35 * (side.index(delta) + 1) / len(side) if side else 0.25
        hue = "Reds" if delta > 1 else "Purples" if side else "Greys"
        colours.append(to_hex(colormaps[hue](shade)))
    return colours
