"""Keeps a few users or purchases from deciding a policy. What was published is left as it is."""

from dataclasses import replace
from typing import Any

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.reward import shaped_reward
from disa.steps import Trajectories

_BOT_FACTOR = 10
_FEWEST_BOT_STEPS = 200
_TOP_SHARE, _TOP_FEWEST = 0.01, 5
_HEADROOM = 2.0
_MOST_MONEY = 1e100  # its square is still finite


def cleaned(data: Trajectories, config: LearnConfig) -> tuple[Trajectories, dict[str, int]]:
    """The data to learn from, and counts of what was changed."""
    _, user = np.unique(data.users, return_inverse=True)
    steps = np.bincount(user, data.lengths)
    bots = steps > max(_BOT_FACTOR * np.quantile(steps, 0.99, method="lower"), _FEWEST_BOT_STEPS)
    data = data.take(~bots[user]) if bots.any() else data
    revenue, cost = (_capped(money, data.price) for money in (data.revenue, data.cost))
    top = ceiling(data.price)
    scale = top / np.maximum(data.price, top)  # an absurdly dear item keeps its proportions
    capped = int(((revenue != data.revenue) | (cost != data.cost) | (scale < 1)).sum())
    money = {"revenue": revenue, "cost": cost, "bid": data.bid, "price": data.price}
    scaled: dict[str, Any] = {name: scale * column for name, column in money.items()}
    data = replace(data, **scaled)
    counts = {"users_left_out": int(bots.sum()), "steps_capped": capped}
    return replace(data, reward=settled_reward(data, config)), counts


def ceiling(values: Floats) -> float:
    """Twice the largest positive value, once the top hundredth, or five, are set aside."""
    positive = np.sort(values[values > 0])
    aside = max(_TOP_FEWEST, int(_TOP_SHARE * len(positive)))
    return _HEADROOM * float(positive[-aside - 1]) if len(positive) > 2 * aside else _MOST_MONEY


def _capped(money: Floats, price: Floats) -> Floats:
    """Winsorised as a multiple of the price, so that a dear item is no outlier."""
    priced, capped = price > 0, money.copy()
    with np.errstate(over="ignore"):
        for rows, unit in ((priced, price[priced]), (~priced, 1.0)):
            capped[rows] = np.minimum(money[rows], ceiling(money[rows] / unit) * unit)
    return capped


def settled_reward(data: Trajectories, config: LearnConfig) -> Floats:
    """Each step's reward from its real money, so that a damaged `reward` cannot vouch for itself.

    A log with no revenue or cost at all is taken at its word.
    """
    if not data.revenue.any() and not data.cost.any():
        return data.reward
    revenue, cost = np.minimum(data.revenue, _MOST_MONEY), np.minimum(data.cost, _MOST_MONEY)
    return shaped_reward(config.revenue_weight, config.boost_markup, data.delta, revenue, cost)
