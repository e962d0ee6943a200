"""What it means when one of the deployment's own topics is deleted and made again.

The status topic is not here: it holds nothing that is not said again within seconds.
"""

from typing import NamedTuple

from streams.errors import NEW_DEPLOYMENT

_ACKNOWLEDGE = "run `disa acknowledge`"


class Consequence(NamedTuple):
    stops_workers: bool
    lost: str
    cure: str


CONSEQUENCES = {
    "changelog": Consequence(True, "the open keys' state is gone", f"Now {NEW_DEPLOYMENT}"),
    "events": Consequence(
        True,
        "the events that were on their way are gone",
        f"Now {_ACKNOWLEDGE}, and send the inputs of that time again",
    ),
    "control": Consequence(
        True,
        "the mode, the ramp, the pin and the advertisers' choices are gone",
        f"Give them again with `disa mode`, `models pin` and `advertisers`, then {_ACKNOWLEDGE}",
    ),
    "erasures": Consequence(
        True,
        "the requests to forget are gone",
        f"Give them again with `disa forget`, then {_ACKNOWLEDGE}",
    ),
    "models": Consequence(
        True,
        "the models are gone, and workers would explore as on their first day",
        f"Publish the learner's model.json with `disa models publish`, then {_ACKNOWLEDGE}",
    ),
    "actions": Consequence(
        False,
        "an ad server that starts now lacks the older actions",
        f"Set the mode again with `disa mode`, which issues them anew, then {_ACKNOWLEDGE}",
    ),
    **{
        role: Consequence(
            False,
            "what its readers had not read is gone",
            f"Have them start at its beginning, then {_ACKNOWLEDGE}",
        )
        for role in ("rewards", "trajectories", "dead-letters")
    },
}


def remade_sentence(role: str, topic: str) -> str:
    stops_workers, lost, cure = CONSEQUENCES[role]
    workers = ", so the workers do not go on" * stops_workers
    return f"{topic} was deleted and made again: {lost}{workers}. {cure}."
