"""The transitions (b, a, r, b') that the policy learns from, made as a worker would see them.

With requests, a row is a step: its belief once its scenario and gap are known, the δ applied to
it, and its reward. Without, a row starts just after an impression: the δ lasts until the next
impression and earns that one's reward, and a closing row earns 0 where none follows.
"""

from dataclasses import dataclass, fields

import numpy as np

from disa.arrays import Bools, Floats, Ints, first_rows, previous
from disa.estimator.filter import condition, relative
from disa.estimator.parameters import MISSING
from disa.model import Model
from disa.recipes.features import Features
from disa.steps import Trajectories, same_delta

UNKNOWN_ACTION = -1
MONEY_COLUMNS = 2
_BLOCK_STEPS = 50_000
_MAX_REWARD = 1e100  # its square is still finite


@dataclass(frozen=True, kw_only=True, eq=False)
class Transitions:
    """Rows in trajectory order. A trajectory's last row is either `terminal` or `truncated`.

    `action` indexes the deltas, or is `UNKNOWN_ACTION` for any other δ. `reward` is the training
    reward. `context` is empty for `paper`. For `funnel` it is the latest known bid ratio, a flag
    for no price and, with requests, a one-hot of the scenario. `step` is the row of the data at
    which the decision is made, and `paid_step` the one whose money it earns (-1 for none).
    """

    belief: Floats
    context: Floats
    action: Ints
    reward: Floats
    next_belief: Floats
    next_context: Floats
    terminal: Bools
    truncated: Bools
    step: Ints
    paid_step: Ints

    def __len__(self) -> int:
        return len(self.action)

    def take(self, rows: Ints | Bools) -> "Transitions":
        return Transitions(**{each.name: getattr(self, each.name)[rows] for each in fields(self)})


def context_width(features: Features, requests: bool) -> int:
    """What Q sees beside the belief: for `funnel`, the money, and a one-hot of the scenario."""
    if not features.rules.per_price:
        return 0
    return MONEY_COLUMNS + (len(features.scenarios) if requests else 0)


def build_transitions(model: Model, data: Trajectories, deltas: tuple[float, ...]) -> Transitions:
    """The data's transitions, with every belief recomputed under the model's estimator."""
    closing = not model.requests and reports_actions(data)
    block_of = first_rows(data.lengths) // _BLOCK_STEPS
    parts, done = [], 0
    for block in np.split(np.arange(len(data)), np.flatnonzero(np.diff(block_of)) + 1):
        some = data.take(block)
        if model.requests:
            parts.append(_per_request(model, some, deltas, done))
        else:
            parts.append(_per_impression(model, some, deltas, done, closing))
        done += len(some.ts_ms)
    names = [each.name for each in fields(Transitions)]
    return Transitions(**{n: np.concatenate([getattr(p, n) for p in parts]) for n in names})


def reports_actions(data: Trajectories) -> bool:
    """Whether the ad system applies our actions: it names them, or its δ follows ours."""
    issued = previous(data.next_delta, first_rows(data.lengths), np.nan)
    telling = (data.delta != 1) & ~np.isnan(issued)
    followed = same_delta(data.delta[telling], issued[telling])
    return bool(data.reported.any() or 2 * followed.sum() > len(followed))


def decision_rows(data: Trajectories, closing: bool) -> tuple[Ints, Ints]:
    """The steps that a decision follows, and the step whose money each earns.

    With `closing`, one also follows the last step of a trajectory that ended by the window. It
    earns nothing, and its paid step is -1.
    """
    paid, lasts = np.arange(1, len(data.ts_ms) + 1), data.lengths.cumsum() - 1
    paid[lasts] = -1
    step = np.flatnonzero((paid >= 0) | np.repeat(~data.capped & closing, data.lengths))
    return step, paid[step]


def decided(data: Trajectories, step: Ints, paid: Ints) -> tuple[Floats, Floats]:
    """Each decision's δ and propensity. Where no action closed a trajectory, its δ stayed."""
    issued = np.where(np.isnan(data.next_delta), data.delta, data.next_delta)
    return (
        np.where(paid < 0, issued[step], data.delta[paid]),
        np.where(paid < 0, data.next_propensity[step], data.propensity[paid]),
    )


def action_index(applied: Floats, deltas: tuple[float, ...]) -> Ints:
    """Each δ's place in `deltas`."""
    index = np.full(len(applied), UNKNOWN_ACTION)
    for place, delta in enumerate(deltas):
        index[same_delta(applied, delta)] = place
    return index


def training_reward(model: Model, data: Trajectories) -> Floats:
    """The reward; for `funnel` in units of the step's price, where it has one."""
    unit = np.where(data.price > 0, data.price, 1.0) if model.features.rules.per_price else 1.0
    with np.errstate(over="ignore"):
        reward: Floats = np.clip(data.reward / unit, -_MAX_REWARD, _MAX_REWARD)
    return reward


def _per_request(
    model: Model, data: Trajectories, deltas: tuple[float, ...], first_row: int
) -> Transitions:
    rows, firsts = np.arange(len(data.ts_ms)), first_rows(data.lengths)
    after = model.tracker.advance(data, None, rows)
    before = previous(after, firsts, model.start())
    model.tracker.money(before)[firsts] = model.tracker.money(after)[firsts]
    symbols = model.features.chains(data).symbols
    request = {name: symbols[name] for name in ("scenario", "gap") if name in symbols}
    belief, context = _view(model, before, request)
    # No request follows the last step, so one in the same scenario stands in for it.
    lasts = firsts + data.lengths - 1
    next_belief, next_context = np.roll(belief, -1, axis=0), np.roll(context, -1, axis=0)
    imagined = {"scenario": request["scenario"][lasts]}
    next_belief[lasts], next_context[lasts] = _view(model, after[lasts], imagined)
    terminal, truncated = _endings(data, lasts, np.arange(len(data)))
    return Transitions(
        belief=belief,
        context=context,
        action=action_index(data.delta, deltas),
        reward=training_reward(model, data),
        next_belief=next_belief,
        next_context=next_context,
        terminal=terminal,
        truncated=truncated,
        step=rows + first_row,
        paid_step=rows + first_row,
    )


def _per_impression(
    model: Model, data: Trajectories, deltas: tuple[float, ...], first_row: int, closing: bool
) -> Transitions:
    rows, lasts = np.arange(len(data.ts_ms)), data.lengths.cumsum() - 1
    belief, context = _view(model, model.tracker.advance(data, None, rows), {})
    step, paid = decision_rows(data, closing)
    following, closed = np.where(paid < 0, step, paid), ~data.capped & closing
    with_rows = np.flatnonzero(closed | (data.lengths > 1))
    terminal, truncated = _endings(data, (lasts - ~closed)[with_rows], with_rows)
    return Transitions(
        belief=belief[step],
        context=context[step],
        action=action_index(decided(data, step, paid)[0], deltas),
        reward=np.where(paid < 0, 0.0, training_reward(model, data)[paid]),
        next_belief=belief[following],
        next_context=context[following],
        terminal=terminal[step],
        truncated=truncated[step],
        step=step + first_row,
        paid_step=np.where(paid < 0, -1, paid + first_row),
    )


def _endings(data: Trajectories, rows: Ints, trajectories: Ints) -> tuple[Bools, Bools]:
    """The terminal and truncated flags, where these trajectories end at these rows."""
    terminal, truncated = np.zeros((2, len(data.ts_ms)), bool)
    terminal[rows], truncated[rows] = ~data.capped[trajectories], data.capped[trajectories]
    return terminal, truncated


def _view(model: Model, carry: Floats, request: dict[str, Ints]) -> tuple[Floats, Floats]:
    """The belief and context that Q sees after `carry`, given what is known of the request."""
    evidence = model.tracker.filter.log_evidence(model.tracker.inputs(carry), request)
    belief = condition(model.tracker.ahead(carry), relative(evidence)).T
    context = np.zeros((len(carry), context_width(model.features, model.requests)), np.float32)
    if context.shape[1]:
        money = model.tracker.money(carry)
        context[:, : money.shape[1]] = money
        if model.requests:
            known = np.flatnonzero(request["scenario"] != MISSING)
            context[known, money.shape[1] + request["scenario"][known]] = 1
    return np.ascontiguousarray(belief), context
