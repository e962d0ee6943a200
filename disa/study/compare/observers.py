"""What a method sees at a request: a recipe's observations as they are, or its beliefs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.filter import condition, relative, rounds
from disa.model import Model
from disa.recipes.features import Features
from disa.recipes.funnel import RESPONSES
from disa.recipes.recipe import Past
from disa.steps import Steps
from disa.tracker import bid_ratio
from disa.transitions import action_index

_RATIO_UNIT = 0.01


class Observer(Protocol):
    def reset(self, count: int) -> None: ...

    def see(self, episode: Ints, request: Steps) -> Floats:
        """[n, column], from the request and the past, and never from the step's own response."""

    def note(self, episode: Ints, step: Steps) -> None: ...


class Symbols:
    """A recipe's symbols and the last δ. `funnel` adds the last response and the bid ratio."""

    def __init__(self, features: Features, deltas: tuple[float, ...]) -> None:
        self._features, self._deltas = features, deltas
        self._sizes = {name: shape[-1] for name, shape in features.emission_shapes(1).items()}

    def reset(self, count: int) -> None:
        self._past = self._features.empty_past(count)
        self._action, self._response = np.full((2, count), -1)

    def see(self, episode: Ints, request: Steps) -> Floats:
        symbols = dict(self._encode(episode, request)[0])
        columns = [_one_hot(self._action[episode], len(self._deltas))]
        if self._features.recipe == "funnel":
            del symbols["response"]
            columns.append(_one_hot(self._response[episode], len(RESPONSES)))
            columns.append(_squashed(bid_ratio(request.bid, request.price))[:, None])
        for name, values in symbols.items():
            code = _thermometer if name in self._features.bin_edges else _one_hot
            columns.append(code(values, self._sizes[name]))
        return np.hstack(columns, dtype=np.float32)

    def note(self, episode: Ints, step: Steps) -> None:
        symbols, after = self._encode(episode, step)
        for kept, new in zip(self._past, after, strict=True):
            kept[episode] = new
        self._action[episode] = action_index(step.delta, self._deltas)
        self._response[episode] = symbols.get("response", -1)

    def _encode(self, episode: Ints, steps: Steps) -> tuple[dict[str, Ints], Past]:
        ts_ms, inputs, totals = self._past
        past = Past(ts_ms[episode], inputs[episode], totals[episode])
        chains, after = self._features.encode(steps, past)
        return dict(chains.symbols), after


class Beliefs:
    """The belief, then the context, that a worker's plan gives SPOVA for this request.

    With `squash` the bid ratio is put on a log scale, which SPOVA does for itself.
    """

    def __init__(self, model: Model, *, squash: bool) -> None:
        self._model, self._squash = model, squash

    def reset(self, count: int) -> None:
        self._carry = np.tile(self._model.start(), (count, 1))
        self._last_ms = np.zeros(count)

    def see(self, episode: Ints, request: Steps) -> Floats:
        model, carry = self._model, self._carry[episode]
        features, tracker = model.features, model.tracker
        scenario, inputs = features.scenario_codes(request), tracker.inputs(carry)
        symbols = {"scenario": scenario}
        if model.recipe == "funnel":
            past = Past(self._last_ms[episode], inputs, carry[:, :0])
            symbols["gap"] = features.encode(request, past)[0].symbols["gap"]
        evidence = relative(model.estimator.log_evidence(inputs, symbols))
        columns = [condition(tracker.ahead(carry), evidence).T]
        if model.recipe == "funnel":
            ratio, unpriced = np.hsplit(tracker.money(carry), 2)
            ratio = _squashed(ratio) if self._squash else ratio
            columns += [ratio, unpriced, _one_hot(scenario, len(features.scenarios))]
        return np.hstack(columns, dtype=np.float32)

    def note(self, episode: Ints, step: Steps) -> None:
        self._carry[episode] = self._model.track(step, self._carry[episode])
        self._last_ms[episode] = step.ts_ms


def _one_hot(values: Ints, size: int) -> Floats:
    """A missing value is all zeros."""
    return np.eye(size + 1, size, dtype=np.float32).take(values, axis=0)


def _thermometer(values: Ints, size: int) -> Floats:
    """Ordered bins, so that a network sees which are neighbours."""
    return (values[:, None] > np.arange(size - 1)).astype(np.float32)


def _squashed(ratio: Floats) -> Floats:
    squashed: Floats = np.log1p(ratio / _RATIO_UNIT) / 2
    return squashed


def observe_log(observer: Observer, log: Steps) -> Floats:
    """What the observer would have seen at each step, had it been there."""
    owner = np.repeat(np.arange(len(log)), log.lengths)
    columns = {name: getattr(log, name) for name in Steps.__dataclass_fields__}
    del columns["lengths"], columns["scenario_names"], columns["plan"], columns["plans"]
    observer.reset(len(log))
    order, seen = list(rounds(log.lengths)), []
    for rows in order:
        facts = {name: each[rows] for name, each in columns.items() if each is not None}
        step = Steps(lengths=np.ones(len(rows), int), scenario_names=log.scenario_names, **facts)
        seen.append(observer.see(owner[rows], step))
        observer.note(owner[rows], step)
    return np.concatenate(seen)[np.argsort(np.concatenate(order))]


@dataclass(frozen=True)
class Reactive:
    """An agent with no memory but its observer's."""

    observer: Observer
    choose: Callable[[Floats], Ints]

    def reset(self, count: int) -> None:
        self.observer.reset(count)

    def act(self, episode: Ints, request: Steps) -> Ints:
        return self.choose(self.observer.see(episode, request))

    def note(self, episode: Ints, step: Steps) -> None:
        self.observer.note(episode, step)
