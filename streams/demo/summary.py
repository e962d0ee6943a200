"""What the demo prints of its two arms: the figures of its dashboard and of `disa lift`."""

from contextlib import suppress
from math import isnan
from urllib.request import ProxyHandler, build_opener

import numpy as np
import orjson
from rich.console import Console
from rich.table import Table

from disa.arrays import Floats
from disa.lift import Contrast, Lift
from streams.demo.ad_system import AdSystem
from streams.errors import DisaError
from streams.ops.monitor.comparison import Comparison

_ERRORS_95 = 1.96


def progress_line(ads: AdSystem, hours: float, dashboard: str) -> str:
    line = f"hour {hours:5.1f}  {ads.events:>9,} events  model {ads.model or '-':>3}  "
    if not ads.serving_policy:
        return line + "exploring, until there is a policy"
    with (
        suppress(OSError),
        build_opener(ProxyHandler({})).open(dashboard + "view.json", timeout=2) as page,
    ):
        if (lift := (orjson.loads(page.read()) or {}).get("lift")) is not None:
            treated, held = lift["reward"]["treatment"], lift["reward"]["holdout"]
            return line + f"reward a shopper: treatment {treated:6.1f}, holdout {held:6.1f}"
    return line + "serving a policy"


def require_policy(ads: AdSystem) -> None:
    if not ads.measured:
        raise DisaError(
            "there is nothing to compare: no policy was learned in time (try more --seconds)"
        )


def summarise(ads: AdSystem, arms: Comparison, console: Console, *, aimed: bool) -> None:
    result = arms.lift()
    console.print(
        f"\nSince the first policy (model {ads.policy_model}; now model {ads.model}): "
        f"about {result.users[0]:,} treated and {result.users[1]:,} held-out shoppers, simulated."
    )
    console.print(_table(result))
    if result.reward.too_few:
        console.print("Too few users came to tell the arms apart.")
    elif aimed:
        console.print(_verdict(arms))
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
        interval = "-" if isnan(row.low) else f"{row.low:+.2f} to {row.high:+.2f}"
        table.add_row(name, *figures, "too few users" if row.too_few else interval)
    return table


def _verdict(arms: Comparison) -> str:
    treated, held = arms.arms()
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
