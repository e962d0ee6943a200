"""Runs a log through the engine, and words what it finds. The screen and the page share it."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import ceil

from rich.progress import Progress

from disa.report.foresight import Foresight, compare_foresight
from disa.training.estimator import fit_estimator
from streams.assess.gaps import Gap, find_gaps
from streams.assess.outlook import ASSUMED_GAIN, LIFTS_PERCENT, POWER, RAMPS, Outlook, outlook
from streams.assess.tally import Tally
from streams.logs import SortedLog
from streams.replay.in_process import replay_in_process
from streams.serving import learn_config
from streams.settings import Settings
from streams.terminal import moment, printable, table
from streams.treatment import Treatment

MOST_DAYS = 180
"""A shop is too small if, with everyone treated, a policy would take longer."""
_FEWEST_TO_FIT = 500
_WIDTH = 100

Table = tuple[list[str], list[list[str]]]
"""Headings and rows."""


@dataclass(frozen=True)
class Assessment:
    tally: Tally
    skipped: dict[str, int]
    holdout: float
    gaps: list[Gap]
    outlooks: list[Outlook]
    foresight: Foresight | None

    @property
    def verdict(self) -> str:
        everyone = self.outlooks[-1]
        days, confirmed = everyone.until_served, everyone.until_shown[round(100 * ASSUMED_GAIN)]
        is_small = days is not None and days > MOST_DAYS
        if days is None or any(gap.blocks for gap in self.gaps):
            small = " As it stands, the log also shows too little traffic." * is_small
            return f"Not yet: mend what is marked, and assess again.{small}"
        wait = f"with everyone treated, a policy would be served after about {_days(days)} days"
        if is_small:
            return f"This shop is too small, if the log holds all of its traffic: {wait}."
        if confirmed is None or confirmed > MOST_DAYS:
            wait += ". But the holdout would take over half a year to confirm even a lift of 10%"
        return f"Worth trying: {wait}."

    @property
    def read(self) -> Table:
        tally = self.tally
        counts = {name + "s": days.total() for name, days in tally.by_day.items()}
        # Shoppers are counted once a day, so a log of under a day cannot be scaled up.
        a_day = {"shoppers": tally.shopper_days / max(tally.days, 1)}
        a_day |= {name: count / (tally.days or 1) for name, count in counts.items()}
        rows = [
            [name.capitalize(), f"{count:,}", f"{a_day[name]:,.0f}"]
            for name, count in ({"shoppers": tally.shoppers} | counts).items()
        ]
        return ["", "In all", "A day"], rows

    @property
    def about_the_log(self) -> list[str]:
        tally, (first_ms, last_ms) = self.tally, self.tally.span_ms()
        span = (
            f"The log covers {tally.days:,.1f} days, {moment(first_ms)} to {moment(last_ms)} UTC."
        )
        unused = {f"refused as {reason}": count for reason, count in tally.refusals.items()}
        unused |= {f"of the kind {kind!r}": count for kind, count in self.skipped.items()}
        unused["repeated"] = tally.counts["duplicate"]
        listed = ", ".join(f"{count:,} {why}" for why, count in unused.items() if count)
        first = f" The first refusal: {tally.first_refusal}." if tally.first_refusal else ""
        used = f"Not used: {listed}.{first}" if listed else "Every row was used."
        return [span, used] if tally.days else [used]

    @property
    def waits(self) -> Table:
        lifts = [f"A lift of {lift}% is shown" for lift in LIFTS_PERCENT]
        rows = [
            [f"{each.ramp}%", *map(_days, (each.until_served, *each.until_shown.values()))]
            for each in self.outlooks
        ]
        return ["Days, at a ramp of", "A policy is served", *lifts], rows

    @property
    def about_the_waits(self) -> str:
        return (
            "No gain is forecast, as such a log cannot show one. The days until a policy is served "
            f"assume that there is {ASSUMED_GAIN:.0%} to gain; for half of that, allow four times "
            f"as long. A lift is shown with a chance of {POWER:.0%}, against a holdout of "
            f"{self.holdout:.0%}, and later if the same shoppers come back day after day."
        )

    @property
    def about_the_ads(self) -> list[str]:
        tally, sentences = self.tally, []
        in_money = any(tally.credited_revenue.values())
        credit: Mapping[str, float] = tally.credited_revenue if in_money else tally.credited
        if whole := sum(credit.values()):
            what = "revenue that is" if in_money else "purchases that are"
            share = f"{credit['view'] / whole:.0%} of the {what} credited to ads"
            sentences.append(f"{share} had no click. Much of that may have come anyway.")
        if (seen := self.foresight) is None:
            return [*sentences, "Too few bought after an ad to compare beliefs with plain counts."]
        scores = f"AUC {seen.belief:.3f} against {seen.counts:.3f}"
        return [
            *sentences,
            f"Beliefs predict purchases {seen.verdict} than plain counts: {scores}.",
        ]

    def lines(self) -> Iterator[str]:
        """The verdict comes last, where it cannot scroll away."""
        yield from table(*self.read)
        yield from _wrapped(*self.about_the_log)
        if self.gaps:
            yield ""
            yield from _wrapped(*(f"{'Mend' if g.blocks else 'Note'}: {g.text}" for g in self.gaps))
        yield ""
        yield from table(*self.waits)
        yield from _wrapped(self.about_the_waits, "", *self.about_the_ads, "", self.verdict)


def assess(
    log: SortedLog, settings: Settings, catalog: Mapping[str, str], bars: Progress
) -> Assessment:
    tally = Tally(settings)
    for _, (_, letter) in log.dead_letters():
        tally.write("dead-letters", [letter])
    if len(log):
        replay_in_process(log, settings, catalog, tally, bars)
    treatment = Treatment.of(settings, offline=True)
    outlooks = [outlook(tally, treatment, ramp) for ramp in RAMPS]
    bar, foresight = bars.add_task("Fitting beliefs", total=1), None
    if len(tally.sample) >= _FEWEST_TO_FIT and tally.credited:
        data = tally.sample.sample()
        model = fit_estimator(None, data, learn_config(settings), seed=0).model
        foresight = compare_foresight(model, data)
    bars.advance(bar)
    return Assessment(tally, log.skipped, settings.holdout, find_gaps(tally), outlooks, foresight)


def _days(days: float | None) -> str:
    return "unknown" if days is None else f"{ceil(float(f'{days:.2g}')):,}"


def _wrapped(*paragraphs: str) -> Iterator[str]:
    for text in paragraphs:
        yield from textwrap.wrap(printable(text), _WIDTH, subsequent_indent="  ") or [""]
