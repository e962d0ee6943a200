"""DQN and ADRQN, with SPOVA's batch size, target network, optimiser and number of updates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from disa.arrays import Floats, Ints, first_rows
from disa.methods.spova.q_learning import BATCH_ROWS, HIDDEN, SYNC_EVERY
from disa.steps import Steps
from disa.study.compare.experience import Experience
from disa.study.compare.observers import Observer
from disa.study.envs.simulator import piece_lengths

_LSTM_UNITS = 32
_UNROLLED_STEPS = 12
_ADVANTAGE_SHARE = 0.3
# The network's arguments, actions, targets and weights, each with one entry per update.
_Lesson = tuple[Tensor, Tensor, Tensor, Tensor]


class _Head(nn.Module):
    """A duelling head. As in SPOVA, what actions share is learned sooner than how they differ."""

    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, actions)
        self.mixing = _ADVANTAGE_SHARE * torch.eye(actions) + (1 - _ADVANTAGE_SHARE) / actions

    def forward(self, hidden: Tensor) -> Tensor:
        weight = self.mixing @ self.linear.weight
        return nn.functional.linear(hidden, weight, self.mixing @ self.linear.bias)


class _Recurrent(nn.Module):
    def __init__(self, width: int, actions: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, _LSTM_UNITS, batch_first=True)
        self.head = _layers((_LSTM_UNITS + width, HIDDEN[-1]), actions)

    def forward(self, seen: Tensor) -> Tensor:
        return self.values(self.lstm(seen)[0], seen)

    def values(self, hidden: Tensor, seen: Tensor) -> Tensor:
        values: Tensor = self.head(torch.cat([hidden, seen], dim=-1))
        return values


def _layers(widths: tuple[int, ...], actions: int) -> nn.Sequential:
    network = nn.Sequential()
    for index in range(len(widths) - 1):
        network.append(nn.Linear(widths[index], widths[index + 1])).append(nn.ReLU(inplace=True))
    return network.append(_Head(widths[-1], actions))


@contextmanager
def _seeded(rng: np.random.Generator) -> Iterator[None]:
    torch.set_num_threads(1)
    with torch.random.fork_rng():
        torch.manual_seed(int(rng.integers(2**31)))
        yield


def _fit(network: nn.Module, lessons: Callable[[int], _Lesson], updates: int, rate: float) -> None:
    """Targets are worked out for `SYNC_EVERY` updates at once, which is a frozen target network."""
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for done in range(0, updates, SYNC_EVERY):
        with torch.no_grad():
            lesson = lessons(min(SYNC_EVERY, updates - done))
        for step, (seen, action, target, weight) in enumerate(zip(*lesson, strict=True), done):
            taken = network(seen).gather(-1, action[..., None])[..., 0]
            optimiser.zero_grad()
            torch.autograd.backward(((taken - target).square() * weight).mean())
            optimiser.param_groups[0]["lr"] = rate * (1 - step / updates)
            optimiser.step()
    network.requires_grad_(False)


def _columns(rows: Experience) -> tuple[Floats, Tensor, Tensor, Tensor, Tensor]:
    centre = rows.seen.mean(axis=0, dtype=np.float64).astype(np.float32)
    seen, action, reward = map(torch.from_numpy, (rows.seen - centre, rows.action, rows.reward))
    return centre, seen, action, reward, torch.from_numpy(~rows.last)


def fit_dqn(
    rows: Experience, discount: float, updates: int, rate: float, rng: np.random.Generator
) -> Callable[[Floats], Ints]:
    """The greedy choice of a Q network. With no discount it is a neural contextual bandit."""
    centre, seen, action, reward, goes_on = _columns(rows)
    with _seeded(rng):
        network = _layers((seen.shape[1], *HIDDEN), rows.actions)

    def lessons(count: int) -> _Lesson:
        drawn = torch.from_numpy(rng.choice(rows.chosen, (count, BATCH_ROWS)))
        target = reward[drawn]
        if discount:
            onward = network(seen[(drawn + 1) % len(seen)]).amax(dim=-1)
            target += discount * goes_on[drawn] * onward
        return seen[drawn], action[drawn], target, torch.ones(count)

    _fit(network, lessons, updates, rate)
    return lambda now: network(torch.from_numpy(now - centre)).numpy().argmax(axis=1)


class Adrqn:
    """An LSTM over observations and last actions, trained on pieces of trajectories."""

    def __init__(
        self,
        observer: Observer,
        rows: Experience,
        discount: float,
        updates: int,
        rate: float,
        rng: np.random.Generator,
    ) -> None:
        self._observer = observer
        self._centre, seen, action, reward, goes_on = _columns(rows)
        with _seeded(rng):
            self._network = network = _Recurrent(seen.shape[1], rows.actions)
        lengths = piece_lengths(rows.lengths, _UNROLLED_STEPS)
        firsts, offsets = first_rows(lengths), np.arange(lengths.max() + 1)
        pieces = round(BATCH_ROWS / lengths.mean())  # as many real steps as the others' batches

        def lessons(count: int) -> _Lesson:
            drawn = rng.integers(len(lengths), size=(count, pieces, 1))
            window = torch.from_numpy((firsts[drawn] + offsets) % len(seen))
            own, real = window[..., :-1], torch.from_numpy(offsets[:-1] < lengths[drawn])
            onward = torch.stack([network(seen[each])[:, 1:].amax(dim=-1) for each in window])
            return seen[own], action[own], reward[own] + discount * goes_on[own] * onward, real

        _fit(network, lessons, updates, rate)

    def reset(self, count: int) -> None:
        self._observer.reset(count)
        self._hidden, self._cell = torch.zeros(2, 1, count, _LSTM_UNITS)

    def act(self, episode: Ints, request: Steps) -> Ints:
        seen = torch.from_numpy(self._observer.see(episode, request) - self._centre)
        index = torch.from_numpy(episode)
        memory = (self._hidden.index_select(1, index), self._cell.index_select(1, index))
        _, (hidden, cell) = self._network.lstm(seen[:, None], memory)
        self._hidden.index_copy_(1, index, hidden)
        self._cell.index_copy_(1, index, cell)
        action: Ints = self._network.values(hidden[0], seen).numpy().argmax(axis=1)
        return action

    def note(self, episode: Ints, step: Steps) -> None:
        self._observer.note(episode, step)
