"""What the demo prints of its two arms."""

import numpy as np
from rich.console import Console
from rich.table import Table

from disa.arrays import Floats
from disa.lift import Contrast, Lift
from streams.demo.ad_system import AdSystem
from streams.errors import DisaError

_ERRORS_95 = 1.96


def progress_line(ads: AdSystem, hours: float) -> str:
    line = f"hour {hours:5.1f}  {ads.events:>9,} events  model {ads.model or '-':>3}  "
    result = ads.lift()
    if min(result.users) < 100:
        return line + "exploring, until there is a policy"
    reward = result.reward
    return line + (
        f"reward a shopper: treatment {reward.treatment:6.1f}, holdout {reward.holdout:6.1f}"
    )


def summarise(ads: AdSystem, console: Console, *, aimed: bool) -> None:
    result = ads.lift()
    if min(result.users) < 2:
        raise DisaError(
            "there is nothing to compare: no policy was learned in time (try more --seconds), "
            "or the settings leave an arm empty"
        )
    console.print(
        f"\nSince the first policy (model {ads.policy_model}; now model {ads.model}): "
        f"{result.users[0]:,} treated and {result.users[1]:,} held-out shoppers, simulated."
    )
    console.print(_table(result))
    if aimed:
        console.print(_verdict(ads))
    elif result.reward.low > 0:
        console.print("Treatment beats the holdout on reward: the interval is clear of zero.")
    else:
        console.print("This run does not show that treatment beats the holdout on reward.")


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
        table.add_row(name, *figures, f"{row.low:+.2f} to {row.high:+.2f}")
    return table


def _verdict(ads: AdSystem) -> str:
    treated, held = ads.totals("treatment"), ads.totals("holdout")
    gain, low, high = _change(treated.revenue, held.revenue)
    spent, least, most = _change(treated.cost, held.cost)
    spend = "the same spend" if least <= 0 <= most else "more spend" if spent > 0 else "less spend"
    return (
        f"In simulation, treatment earned {abs(gain):.0%} {'more' if gain >= 0 else 'less'} "
        f"revenue (95% interval {low:+.0%} to {high:+.0%}) at {spend} "
        f"({spent:+.0%}, interval {least:+.0%} to {most:+.0%})."
    )


def _change(treated: Floats, held: Floats) -> list[float]:
    """The ratio of the means less 1, and its interval by the delta method on the logarithm."""
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt(
            sum(arm.var(ddof=1) / len(arm) / arm.mean() ** 2 for arm in (treated, held))
        )
        ratios = treated.mean() / held.mean() * np.exp(_ERRORS_95 * error * np.array([0, -1, 1]))
    return [float(ratio - 1) for ratio in ratios]
