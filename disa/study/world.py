"""An invented world of shoppers whose hidden state is known, simulated many episodes at once."""

from dataclasses import dataclass, replace

import numpy as np

from disa.arrays import Bools, Floats, Ints
from disa.reward import shaped_reward

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]


@dataclass(frozen=True, kw_only=True)
class World:
    """Tables have a row for each hidden state: by default awareness, search and interest.

    An episode is one key, in a category drawn evenly from `prices` and `bids`. The ad is shown
    when log δ exceeds a normal draw around the scenario's `rival_mean`. A click costs the bid,
    and a purchase earns the price and ends the episode.
    """

    start: Vector = (0.73, 0.24, 0.03)
    next_unshown: Matrix = ((0.96, 0.04, 0.0), (0.05, 0.75, 0.20), (0.05, 0.05, 0.90))
    next_shown: Matrix = ((0.70, 0.25, 0.05), (0.25, 0.70, 0.05), (0.05, 0.05, 0.90))
    scenarios: tuple[str, ...] = ("home", "feed")
    scenario_chance: Matrix = ((0.85, 0.15), (0.25, 0.75), (0.60, 0.40))
    gap_bounds_ms: tuple[int, ...] = (1_000, 60_000, 900_000, 5_400_000)
    gap_chance: Matrix = ((0.10, 0.25, 0.65), (0.65, 0.25, 0.10), (0.25, 0.55, 0.20))
    click_chance: Matrix = ((0.04, 0.05), (0.20, 0.25), (0.35, 0.40))  # by scenario, if shown
    purchase_chance: Vector = (0.005, 0.02, 0.30)  # if clicked
    prices: Vector = (10.0, 10.0, 100.0, 100.0, 1000.0, 1000.0)
    bids: Vector = (0.2, 1.0, 2.0, 10.0, 20.0, 100.0)
    rival_mean: Vector = (0.2, 0.5)
    rival_deviation: float = 1.0
    continue_chance: float = 0.9
    max_steps: int = 500
    revenue_weight: float = 5.0
    boost_markup: float = 1.2

    def episodes(self, count: int, rng: np.random.Generator) -> "Episodes":
        """Start `count` episodes, each with its first request waiting."""
        return Episodes(self, count, rng)

    def draw_gaps_ms(self, state: Ints, rng: np.random.Generator) -> Ints:
        gap, bounds = draw(np.array(self.gap_chance)[state], rng), np.array(self.gap_bounds_ms)
        return rng.integers(bounds[gap], bounds[gap + 1])

    def reward(self, delta: Floats, revenue: Floats, cost: Floats) -> Floats:
        """λ revenue - cost, with the cost marked up by β under a boost."""
        return shaped_reward(self.revenue_weight, self.boost_markup, delta, revenue, cost)


REFERENCE = World()
# Clicks cost most of the price, so that few purchases pay for the clicks before them.
COSTLY = replace(REFERENCE, bids=(8.0, 12.0, 80.0, 120.0, 800.0, 1200.0))


@dataclass(frozen=True, kw_only=True, eq=False)
class Requests:
    """The waiting request of each live episode.

    `episode` is its number, `scenario` indexes `World.scenarios`, and `gap_ms` is the time since
    its last request (0 at the first). `state` is the hidden truth, which no policy may read.
    """

    episode: Ints
    scenario: Ints
    gap_ms: Ints
    category: Ints
    bid: Floats
    price: Floats
    state: Ints

    def __len__(self) -> int:
        return len(self.episode)


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcomes:
    """What came of each request, in the order of the `Requests` that were answered."""

    shown: Bools
    click: Bools
    purchase: Bools
    done: Bools


class Episodes:
    """Episodes that move in rounds: read `requests`, `apply` a δ to each, and repeat while any.

    `len()` is the number still live.
    """

    def __init__(self, world: World, count: int, rng: np.random.Generator) -> None:
        self.world, self.rounds_done, self._rng = world, 0, rng
        state = draw(np.tile(world.start, (count, 1)), rng)
        category = rng.integers(len(world.prices), size=count)
        self.requests = self._requests(np.arange(count), category, state)

    def __len__(self) -> int:
        return len(self.requests)

    def chances(self, delta: Floats) -> tuple[Floats, Floats]:
        """Of a click and of a purchase, were the waiting auctions held under these δ."""
        from scipy.special import ndtr

        world, now = self.world, self.requests
        wins = ndtr(
            (np.log(delta) - np.take(world.rival_mean, now.scenario)) / world.rival_deviation
        )
        click, purchase = self._responses()
        return wins * click, wins * click * purchase

    def apply(self, delta: Floats) -> Outcomes:
        """Hold the waiting auctions under these δ, and move on to the next requests."""
        world, now, rng = self.world, self.requests, self._rng
        rival = rng.normal(np.take(world.rival_mean, now.scenario), world.rival_deviation)
        shown = np.broadcast_to(delta, len(now)) > np.exp(rival)
        click_chance, purchase_chance = self._responses()
        click = shown & self._happens(click_chance)
        purchase = click & self._happens(purchase_chance)
        self.rounds_done += 1
        return Outcomes(
            shown=shown, click=click, purchase=purchase, done=~self._move(shown, purchase)
        )

    def _responses(self) -> tuple[Floats, Floats]:
        world, now = self.world, self.requests
        click = np.array(world.click_chance)[now.state, now.scenario]
        return click, np.take(world.purchase_chance, now.state)

    def _move(self, shown: Bools, purchase: Bools) -> Bools:
        """Says who stays."""
        world, now, rng = self.world, self.requests, self._rng
        stay_chance = world.continue_chance if self.rounds_done < world.max_steps else 0.0
        stays = ~purchase & self._happens(np.full(len(now), stay_chance))
        moves = np.array([world.next_unshown, world.next_shown])
        state = draw(moves[shown.astype(int), now.state], rng)
        self.requests = self._requests(now.episode[stays], now.category[stays], state[stays])
        return stays

    def _requests(self, episode: Ints, category: Ints, state: Ints) -> Requests:
        world = self.world
        gap_ms = world.draw_gaps_ms(state, self._rng)
        return Requests(
            episode=episode,
            scenario=draw(np.array(world.scenario_chance)[state], self._rng),
            gap_ms=gap_ms if self.rounds_done else np.zeros_like(gap_ms),
            category=category,
            bid=np.array(world.bids, np.float64)[category],
            price=np.array(world.prices, np.float64)[category],
            state=state,
        )

    def _happens(self, chance: Floats) -> Bools:
        return self._rng.random(len(chance)) < chance


def draw(chances: Floats, rng: np.random.Generator) -> Ints:
    """One index from each row of probabilities."""
    passed = rng.random((*chances.shape[:-1], 1)) >= chances.cumsum(axis=-1)[..., :-1]
    drawn: Ints = passed.sum(axis=-1)
    return drawn
