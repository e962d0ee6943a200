"""The δ that the policy chooses over the belief simplex, and at the log's own beliefs."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats, Ints
from disa.methods.spova.q_network import QNetwork
from disa.model import Model
from disa.report.names import State
from disa.steps import Trajectories
from disa.transitions import MONEY_COLUMNS, Transitions, build_transitions

_MOST_SCENARIOS = 3
_MOST_RATIOS = 3
_ON_THE_FACE = 0.9


@dataclass(frozen=True, eq=False)
class Panel:
    """One case of what Q sees beside the belief. A field is None where Q does not see it.

    `ratio` is bid / price, or the bid itself where `unpriced`. `beliefs` [n, corner] are those
    that the log holds in this scenario.
    """

    scenario: str | None
    ratio: float | None
    unpriced: bool
    context: Floats
    beliefs: Floats


@dataclass(frozen=True, eq=False)
class PolicyMap:
    """The simplex of up to three `corners`, with the other states at zero.

    `choices` [state, action] counts the greedy actions on the log, by most likely state.
    """

    policy: QNetwork
    corners: list[State]
    panels: list[Panel]
    choices: Ints

    def actions(self, weights: Floats, panel: Panel) -> Ints:
        """The greedy action for beliefs given as weights [n, corner]."""
        beliefs = np.zeros((len(weights), len(self.choices)))
        beliefs[:, [state.index for state in self.corners]] = weights
        return self.policy.greedy(beliefs, np.tile(panel.context, (len(weights), 1)))


def map_policy(
    model: Model, data: Trajectories, states: list[State], share: Floats
) -> PolicyMap | None:
    """None without a Q network, or where the log holds no decision."""
    if not isinstance(model.policy, QNetwork):
        return None
    if not len(rows := build_transitions(model, data, model.policy.deltas)):
        return None
    choices = np.zeros((model.states, len(model.policy.deltas)), np.int64)
    greedy = model.policy.greedy(rows.belief, rows.context)
    np.add.at(choices, (rows.belief.argmax(axis=1), greedy), 1)
    corners = _corners(states, share)
    panels = _panels(model, rows, corners) if len(corners) > 1 else []
    return PolicyMap(model.policy, corners, panels, choices)


def _corners(states: list[State], share: Floats) -> list[State]:
    """The busiest state of each name, and then the busiest of the others."""
    busiest = sorted(states, key=lambda state: -share[state.index])
    leaders = {state.role: state for state in reversed(busiest) if state.role}.values()
    chosen = sorted(busiest, key=lambda state: state not in leaders)[:3]
    return [state for state in states if state in chosen]


def _panels(model: Model, rows: Transitions, corners: list[State]) -> list[Panel]:
    weights = rows.belief[:, [state.index for state in corners]]
    near = weights.sum(axis=1) >= _ON_THE_FACE
    weights[near] /= weights[near].sum(axis=1, keepdims=True)
    if not rows.context.shape[1]:
        return [Panel(None, None, False, np.empty(0), weights[near])]
    unpriced = bool(rows.context[:, 1].mean() > 0.5)
    ratios = _typical(rows.context[rows.context[:, 1] == unpriced, 0])
    one_hots, panels = rows.context[:, MONEY_COLUMNS:], []
    commonest = np.argsort(-one_hots.sum(axis=0), kind="stable")[:_MOST_SCENARIOS].tolist()
    for code in commonest or [None]:
        name = None if code is None else model.scenarios[code]
        seen = weights[near if code is None else near & (one_hots[:, code] > 0)]
        for ratio in ratios:
            context = np.array([ratio, unpriced, *(np.arange(one_hots.shape[1]) == code)], float)
            panels.append(Panel(name, ratio, unpriced, context, seen))
    return panels


def _typical(ratios: Floats) -> list[float]:
    """A low, a middling and a high value that occur, without repeats."""
    levels = np.quantile(ratios, np.linspace(0.1, 0.9, _MOST_RATIOS), method="lower")
    return sorted({float(f"{level:.2g}") for level in levels})
