"""Fits the `censored` recipe's θ by stochastic gradient ascent on its exact likelihood.

An episode's likelihood is the product of its impressions' matrices, times the chance that no more
came, over the chance of being seen at all. Each table is the start's, tilted by sums of logits.
Logits that only one scenario or response has are penalised, so thin evidence borrows from the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disa.arrays import Floats, Ints, first_rows
from disa.estimator.filter import rounds
from disa.estimator.parameters import Estimator, normalised
from disa.methods.planning.auctions import LOST, Auctions
from disa.methods.planning.episodes import CUT, GONE, Episodes
from disa.recipes.features import Features

_SHARED, _LOOSE, _OWN = 0.01, 0.05, 0.5
"""Penalties on squared logits."""
_BATCH_STEPS = 4_000
_SCORED_EPISODES = 5_000
_SURE = 12.0


@dataclass(frozen=True)
class Effort:
    steps: int
    rate: float
    full_at: int
    """A log with fewer impressions than this takes fewer steps."""


COLD, WARM, BRIEF = Effort(500, 0.1, 60_000), Effort(80, 0.05, 60_000), Effort(60, 0.1, 2_000)


def cold_start(
    features: Features, episodes: Episodes, states: int, rng: np.random.Generator
) -> Estimator:
    """Sticky states that range from fast to slow, around the symbols' frequencies.

    Where no plan is applied, nothing tells of lost auctions, and the model has none.
    """

    def around(logits: Any, *shape: int) -> Floats:
        return normalised(np.exp(logits + rng.normal(0, 0.3, shape)))

    def frequencies(symbols: Ints, size: int) -> Floats:
        logits: Floats = np.log(np.bincount(symbols % size, minlength=size) + 0.1)
        return logits

    def coin(logit: Any) -> Floats:
        return normalised(np.exp(np.multiply.outer(logit, [0, 1])))

    shapes, spread = features.emission_shapes(states), np.linspace(-1, 1, states)[:, None]
    scenarios, gaps = shapes["win"][0], shapes["gap"][1]
    keenness = frequencies(episodes.response, 3) + rng.permutation(spread) * [0, 0.5, 1]
    strength = 3 * np.log10(np.clip(features.input_deltas, 0.05, 20))
    emission = {
        "scenario": around(frequencies(episodes.scenario, scenarios), states, scenarios),
        "gap": around(spread * np.linspace(-1, 1, gaps), states, gaps),
        "response": np.tile(around(keenness, states, 3), (scenarios, 1, 1)),
        "stay": coin(np.full(shapes["stay"][:-1], 2.2)),
        "win": coin(np.tile(np.where(episodes.followed, strength, _SURE), (scenarios, 1))),
    }
    transition = around(3 * np.eye(states), 2, states, states)[[0, 1, 1, 1]]
    return Estimator(around(0, states), transition, emission)


def fit_censored(
    start: Estimator,
    features: Features,
    episodes: Episodes,
    effort: Effort,
    rng: np.random.Generator,
) -> Estimator:
    torch.set_num_threads(1)
    tilts = _Tilts(start, learns_wins=episodes.followed)
    optimiser = torch.optim.Adam([tilts.logits], betas=(0.9, 0.98))
    steps = round(effort.steps * np.clip(np.sqrt(len(episodes.gap) / effort.full_at), 0.2, 1))
    for done, batch in enumerate(islice(cycle(_batches(episodes, rng)), steps)):
        scores = batch.log_likelihood(Auctions.of(tilts.estimator(), features.bounds_ms, torch))
        loss = tilts.penalty() / len(episodes) - (batch.weight * scores).mean()
        optimiser.param_groups[0]["lr"] = effort.rate * min(1, 2 * (1 - done / steps))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    tables: list[Any] = tilts.estimator().tables
    return start.with_tables([table.detach().numpy() for table in tables])


def episode_likelihoods(estimator: Estimator, features: Features, episodes: Episodes) -> Floats:
    """The log-likelihood of each episode."""
    tables: list[Any] = [torch.tensor(table) for table in estimator.tables]
    auctions = Auctions.of(estimator.with_tables(tables), features.bounds_ms, torch)
    scores = np.empty(len(episodes))
    for part in np.array_split(np.arange(len(episodes)), 1 + len(episodes) // _SCORED_EPISODES):
        batch = _Batch(episodes.take(part))
        scores[part[batch.order]] = batch.log_likelihood(auctions).numpy()
    return scores


def _batches(episodes: Episodes, rng: np.random.Generator) -> Iterator["_Batch"]:
    count = np.clip(episodes.lengths.sum() // _BATCH_STEPS, 1, len(episodes))
    return (_Batch(episodes.take(p)) for p in np.array_split(rng.permutation(len(episodes)), count))


class _Tilts:
    """One vector of logits, and a linear map from it to the logits of each table."""

    def __init__(self, start: Estimator, *, learns_wins: bool) -> None:
        self._start = start
        self._bases = [torch.tensor(table).clamp(min=1e-12).log() for table in start.tables]
        terms = _terms(start, learns_wins)
        sizes = np.array([places.max() + 1 for each in terms for places, _ in each])
        offsets = iter(1 + first_rows(sizes))  # logit 0 stays at 0
        self._places = [
            torch.tensor(np.array([np.where(p < 0, 0, p + next(offsets)) for p, _ in each]))
            for each in terms
        ]
        weights = np.repeat([w for each in terms for _, w in each], sizes)
        self._weights = torch.tensor(weights)
        self.logits = torch.zeros(len(weights), dtype=torch.float64, requires_grad=True)

    def estimator(self) -> Estimator:
        logits = torch.nn.functional.pad(self.logits, (1, 0))
        tilted = zip(self._bases, self._places, strict=True)
        tables: list[Any] = [(base + logits[at].sum(dim=0)).softmax(dim=-1) for base, at in tilted]
        return self._start.with_tables(tables)

    def penalty(self) -> Tensor:
        return (self._weights * self.logits.square()).sum()


def _terms(start: Estimator, learns_wins: bool) -> list[list[tuple[Ints, float]]]:
    """For each table, its terms: which of the term's logits each cell takes (-1 for none)."""

    def term(penalty: float, *axes: Any, where: Any = True) -> tuple[Ints, float]:
        *keys, chosen = np.broadcast_arrays(*axes, where, table)[:-1]
        codes = np.unique(np.stack(keys, -1).reshape(-1, len(keys)), axis=0, return_inverse=True)[1]
        return np.where(chosen, codes.reshape(table.shape), -1), penalty

    terms = []
    for name, table in zip(("initial", "moves", *start.emission), start.tables, strict=True):
        axes: list[Any] = list(np.indices(table.shape, sparse=True))
        first, last = axes[0], axes[-1]
        if name == "moves":
            own = [term(_SHARED, first == LOST, *axes[1:]), term(_OWN, *axes, where=first != LOST)]
        elif name == "stay":
            own = [term(_SHARED, first == LOST, axes[1], where=last == 1)]
            own.append(term(_SHARED, first, where=(last == 1) & (first != LOST)))
            own.append(term(_OWN, *axes[:2], where=(last == 1) & (first != LOST)))
        elif name == "response":
            own = [term(_SHARED, *axes[1:]), term(_LOOSE, first, where=last > 0)]
            own += [term(_OWN, *axes[:2], where=last > 0), term(_OWN, first, where=last == 2)]
        elif name == "win":
            won = (last == 1) & learns_wins
            own = [term(_SHARED, axes[1], where=won), term(_LOOSE, *axes[:2], where=won)]
        else:
            own = [term(_SHARED, *axes)]
        terms.append(own)
    return terms


class _Batch:
    """Episodes laid out in rounds, longest first, with only the waits that they use."""

    def __init__(self, episodes: Episodes) -> None:
        self.order = np.argsort(-episodes.lengths, kind="stable")
        self._episodes = episodes = episodes.take(self.order)
        self.weight = torch.tensor(episodes.weight)
        by_round = list(rounds(episodes.lengths))
        self._counts, rows = [len(each) for each in by_round], np.concatenate(by_round)
        self._owner = torch.from_numpy(np.concatenate([np.arange(each) for each in self._counts]))
        used, waits = np.unique(np.append(episodes.wait, episodes.last_wait), return_inverse=True)
        self._cells, self._wait, self._last_wait = (
            episodes.cells[used],
            waits[rows],
            waits[len(rows) :],
        )
        self._gap, self._scenario = (
            episodes.gap[rows],
            episodes.scenario[rows] % self._cells.shape[2],
        )
        self._response, self._response_before = episodes.response[rows], episodes.response[rows - 1]
        self._choice = self._cells[self._wait, self._gap, self._scenario].astype(np.int64)

    def log_likelihood(self, auctions: Auctions) -> Tensor:
        count, cells, episodes = self._counts[0], self._cells, self._episodes
        shown, opening = auctions.shown(cells), auctions.opening(cells[:, -1])
        seen = _rows((opening * shown[:, -1]).sum(dim=1), self._wait[:count])

        # From the state at an impression with that response, to the auctions that follow it
        waits = torch.einsum("rij,pfjk->rpfik", auctions.moves[1:], auctions.between(cells))
        places = self._response_before[count:], self._wait[count:], self._gap[count:]
        observed = (auctions.scenario.T[..., None] * auctions.response).transpose(1, 2)
        evidence = _rows(observed, self._scenario, self._response)
        last, logs = self._filter(
            _rows(opening, self._wait[:count]), _rows(waits, *places), evidence
        )
        logs = logs + _rows(auctions.win.log(), self._scenario, self._choice)

        arrivals = (waits * shown[:, :, None]).sum(dim=4).cumsum(dim=2)[:, :, -2:]
        responses = episodes.response[episodes.lengths.cumsum() - 1]
        more = _rows(arrivals, responses, self._last_wait, episodes.ending == GONE)
        silent = 1 - more.clamp(max=1 - 1e-9) * torch.from_numpy(episodes.ending != CUT)[:, None]
        return ((last * silent).sum(dim=1) / seen).log().index_add(0, self._owner, logs)

    def _filter(self, opening: Tensor, waits: Tensor, evidence: Tensor) -> tuple[Tensor, Tensor]:
        """Each episode's last forward vector, and the log of the factor taken out at each step."""
        count = self._counts[0]
        sizes = evidence.detach().amax(dim=1)
        sizes[count:] *= waits.detach().flatten(1).amax(dim=1)
        first, *later = torch.split((evidence / sizes[:, None])[:, None], self._counts)
        vector, ends = opening[:, None] * first, []
        for wait, weigh in zip(torch.split(waits, self._counts[1:] or 1), later, strict=False):
            vector, ended = torch.split(vector, [len(wait), len(vector) - len(wait)])
            vector = torch.bmm(vector, wait) * weigh
            ends.append(ended)
        return torch.cat([vector, *reversed(ends)])[:, 0], sizes.log()


def _rows(table: Tensor, *places: NDArray[Any]) -> Tensor:
    """As indexing the first axes, whose gradient is slower."""
    flat = np.ravel_multi_index(places, table.shape[: len(places)])
    return table.flatten(0, len(places) - 1).index_select(0, torch.from_numpy(flat))
