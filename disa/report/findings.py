"""Everything that the report says, worked out from a model and a log."""

import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from disa.model import Model
from disa.records import TrajectoryRecord
from disa.report.attribution import Chances, buying_chances
from disa.report.check import Check, check_states
from disa.report.credits import CreditTotals, total_credits
from disa.report.foresight import Foresight, compare_foresight
from disa.report.names import State, name_states
from disa.report.paths import Path, examples, follow
from disa.report.plan_map import PlanMap, map_plans
from disa.report.policy_map import PolicyMap, map_policy
from disa.report.profile import Profile, profile_states
from disa.report.reading import Log, ReportError, Totals, read_log
from disa.report.stages import Projection, Stage, find_stages
from disa.state_names import state_names
from disa.steps import Trajectories


@dataclass(frozen=True, kw_only=True, eq=False)
class Findings:
    """`totals` and `credits` cover the whole log, and the rest `sampled` trajectories of it.

    `warnings` say where the log is not what the model was made for.
    """

    model: Model
    totals: Totals
    sampled: int
    other_scenarios: int
    warnings: list[str]
    check: Check
    foresight: Foresight | None
    profile: Profile
    states: list[State]
    stages: list[Stage]
    projection: Projection | None
    policy_map: PolicyMap | None
    plan_map: PlanMap | None
    chances: Chances
    paths: list[Path]
    credits: CreditTotals


def examine(
    model: Model, records: Iterable[TrajectoryRecord], users: Collection[str] = ()
) -> Findings:
    """Read the trajectory records once. The paths are those of `users`, or else examples."""
    with tempfile.TemporaryFile() as spool:
        log = read_log(records, spool, users)
        if absent := sorted(set(users) - set(log.chosen.keys[:, 0])):
            raise ReportError(f"the data holds no trajectory of the user {absent[0]!r}")
        data = log.sample.data
        check, profile = check_states(model, data), profile_states(model, data)
        states = name_states(profile, check.verdict == "found", state_names(model))
        chances = buying_chances(profile, data, real=check.verdict != "none")
        stages, projection = find_stages(model.beliefs(data), data, states)
        return Findings(
            model=model,
            totals=log.totals,
            sampled=len(data),
            other_scenarios=len(_seen_scenarios(data) - set(model.scenarios)),
            warnings=_warnings(model, log),
            check=check,
            foresight=compare_foresight(model, data),
            profile=profile,
            states=states,
            stages=stages,
            projection=projection,
            policy_map=map_policy(model, data, states, profile.share),
            plan_map=map_plans(model, data),
            chances=chances,
            paths=follow(model, chances, log.chosen if users else examples(log.sample)),
            credits=total_credits(model, chances, log.buyers(), states, log.totals.revenue > 0),
        )


def _seen_scenarios(data: Trajectories) -> set[str]:
    return {data.scenario_names[code] for code in set(data.scenario.tolist())}


def _warnings(model: Model, log: Log) -> list[str]:
    warnings, all_shown = [], log.totals.exposures == log.totals.steps
    if (unknown := (model.features.scenario_codes(log.sample.data) < 0).mean()) >= 0.01:
        warnings.append(
            f"{unknown:.0%} of the steps are in scenarios that the model does not know. "
            "Their scenario is ignored in the beliefs."
        )
    if not model.requests and not all_shown:
        warnings.append(
            "The log has steps with no ad shown, but the model was learned from impressions "
            "alone. Train one on this log for beliefs that can be trusted."
        )
    if model.requests and all_shown:
        warnings.append(
            "The model was learned with lost auctions, but this log has none. If it holds "
            "impressions alone, train a model on it for beliefs that can be trusted."
        )
    return warnings
