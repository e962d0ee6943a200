"""The reward, for one step or for arrays of them. Single numbers never pass through NumPy."""

from typing import Any, TypeVar

from disa.arrays import Floats

Amount = TypeVar("Amount", float, Floats)


def markup(delta: Any, boost_markup: float) -> Any:
    """β where the applied δ is above 1, else 1."""
    return (delta > 1) * boost_markup + (delta <= 1)


def shaped_reward(
    revenue_weight: float, boost_markup: float, delta: Amount, revenue: Amount, cost: Amount
) -> Amount:
    """λ revenue - cost, with the cost marked up by β under a boost."""
    reward: Amount = revenue_weight * revenue - markup(delta, boost_markup) * cost
    return reward
