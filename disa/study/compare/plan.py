"""Which cells a study holds. A cell is one method trained once and scored once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from disa.config import LearnConfig
from disa.study.envs.interface import Environment
from disa.study.world import World

TUNING_SEED = 0  # the seeds that are reported start at 1
_RATES = (3e-3, 1e-2, 1e-3)
# What each baseline's tuning tries: Adam's first rate, or the elite's share. The first wins a tie.
CANDIDATES = {
    "bandit": _RATES,
    "cem": (0.15, 0.05, 0.4),
    "dqn": _RATES,
    "em-dqn": _RATES,
    "adrqn": (1e-2, 3e-3, 3e-2),
}
DISCOUNTED = ("dqn", "em-dqn", "adrqn", "disa")
SWEEPS: dict[str, tuple[float, ...]] = {
    "discount": (0.1, 0.3, 0.5, 0.7, 0.9),
    "vectors": (1, 2, 3, 4, 5),
    "markup": (1.0, 1.2, 2.0, 5.0),
    "states": (1, 2, 3, 4, 5),
    "share": (0.125, 0.25, 0.5, 1.0),
}


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What every method gets: a log of `episodes`, and `updates` batches of 512 steps."""

    episodes: int
    updates: int
    test_episodes: int
    simulator_epochs: int


QUICK = Budget(episodes=20_000, updates=400, test_episodes=20_000, simulator_epochs=5)
FULL = Budget(episodes=50_000, updates=1500, test_episodes=100_000, simulator_epochs=10)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """`view` is what the method observes: "paper", "funnel", or "ten" for the appendix's features.

    `markup` is the β that it trains under, `share` its part of the budget, and `knob` the
    candidate under trial in a tuning cell.
    """

    env: str
    method: str
    view: str
    seed: int
    discount: float
    vectors: int
    states: int
    markup: float
    share: float = 1.0
    knob: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    """The environments in `swept` get the sweeps. `ad_features` adds the view "ten" throughout."""

    envs: dict[str, Environment]
    swept: tuple[str, ...]
    budget: Budget
    config: LearnConfig
    seeds: int = 3
    ad_features: bool = False

    def cell(self, env: str, method: str, view: str = "") -> Cell:
        """A method at its recipe's own settings, for the first seed."""
        return Cell(
            env=env,
            method=method,
            view=view,
            seed=1,
            discount=LearnConfig(recipe=recipe_of(view)).gamma,
            vectors=self.config.vectors,
            states=self.config.states,
            markup=self.config.boost_markup,
        )

    def headline(self, env: str) -> list[Cell]:
        """The rows of an environment's main table."""
        rows = [("manual", ""), ("boost", ""), ("restrain", "")]
        for view in ("paper", "ten", "funnel"):
            if view != "ten" or self.ad_features:
                rows += [(method, view) for method in (*CANDIDATES, "disa")]
            elif env == "market":
                rows.append(("disa", view))
            if view == "paper":
                rows.append(("online", view))
        rows.append(("censored", ""))
        if isinstance(self.envs[env], World):
            rows.append(("optimum", ""))
        return [self.cell(env, method, view) for method, view in rows]

    def sweep(self, env: str, name: str) -> list[list[Cell]]:
        """For each method of a sweep, its cell at each of the values."""
        methods = DISCOUNTED if name in ("discount", "share") else ("disa",)
        rows = [(method, "paper") for method in methods] + [("disa", "funnel")]
        changes: list[dict[str, Any]] = [{name: value} for value in SWEEPS[name]]
        return [[replace(self.cell(env, *row), **change) for change in changes] for row in rows]

    def over_seeds(self, cell: Cell) -> list[Cell]:
        return [replace(cell, seed=seed) for seed in range(1, self.seeds + 1)]

    def trials(self, cell: Cell) -> list[Cell]:
        """The tuning cells that decide this cell's knob."""
        base = replace(self.cell(cell.env, cell.method, cell.view), seed=TUNING_SEED)
        return [replace(base, knob=knob) for knob in CANDIDATES.get(cell.method, ())]

    def stages(self) -> Iterator[list[Cell]]:
        """All cells, in lists that need only earlier lists, with the users of a log together."""
        for env in self.envs:
            rows = self.headline(env)
            yield [trial for row in rows for trial in self.trials(row)]
            if env in self.swept:
                rows += [cell for name in SWEEPS for line in self.sweep(env, name) for cell in line]
            cells = [cell for row in dict.fromkeys(rows) for cell in self.over_seeds(row)]
            yield sorted(cells, key=lambda cell: (cell.seed, cell.share, cell.view))


def recipe_of(view: str) -> str:
    return "funnel" if view == "funnel" else "paper"
