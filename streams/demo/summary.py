"""What the demo prints at its end: the forecast, beside the figures of `disa lift`."""

from math import isnan

import numpy as np
from rich.console import Console
from rich.table import Table

from disa.arrays import Floats
from disa.evidence import Change
from disa.lift import Contrast, Lift
from streams.dealing import Dealing
from streams.ops.monitor.comparison import Comparison
from streams.terminal import choice_lines

_ERRORS_95 = 1.96


def summarise(dealing: Dealing, arms: Comparison, console: Console) -> None:
    result, forecast = arms.lift(), dealing.forecast
    for line in ["", *choice_lines(forecast.categories)]:
        console.print(line, markup=False)
    console.print(
        f"\nSince it has been served: about {result.users[0]:,} treated and "
        f"{result.users[1]:,} holdout shoppers, simulated."
    )
    console.print(_table(result))
    if forecast.revenue and forecast.spend:
        share = dealing.deal.experiment.share
        revenue, spend = (_diluted(each, 1 - share) for each in (forecast.revenue, forecast.spend))
        console.print(f"\nWith the {share:.0%} of treated shoppers who still experiment:")
        console.print(f"Forecast: revenue {revenue}, spend {spend}")
    if result.reward.too_few:
        console.print("Too few users came to tell the arms apart.")
    else:
        treated, held = arms.arms()
        revenue, spend = _change(treated.revenue, held.revenue), _change(treated.cost, held.cost)
        console.print(f"Measured: revenue {revenue}, spend {spend}")


def _diluted(change: Change, served: float) -> Change:
    """The experiment is taken to earn and cost what δ = 1 does."""
    return Change(served * change.value, served * change.low, served * change.high)


def _table(result: Lift) -> Table:
    table = Table("Per shopper", box=None, pad_edge=False)
    for heading in ("Treatment", "Holdout", "Difference", "95% interval"):
        table.add_column(heading, justify="right")
    rows: dict[str, Contrast] = {
        "Reward": result.reward,
        "Revenue": result.revenue,
        "Cost": result.cost,
        "ROI": result.roi,
    }
    for name, row in rows.items():
        figures = f"{row.treatment:.2f}", f"{row.holdout:.2f}", f"{row.difference:+.2f}"
        interval = "-" if isnan(row.low) else f"{row.low:+.2f} to {row.high:+.2f}"
        table.add_row(name, *figures, "too few users" if row.too_few else interval)
    return table


def _change(treated: Floats, held: Floats) -> Change:
    """The ratio of the means less 1, and its interval by the delta method on the logarithm."""
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt(
            sum(arm.var(ddof=1) / len(arm) / arm.mean() ** 2 for arm in (treated, held))
        )
        ratios = treated.mean() / held.mean() * np.exp(_ERRORS_95 * error * np.array([0, -1, 1]))
    return Change(*(ratios - 1).tolist())
