"""The operator's changes to the live model. Each yields sentences as its steps are done."""

import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from disa.lineage import Lineage
from disa.model import Model
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.kafka.control import send_control
from streams.kafka.writer import Writer
from streams.messages.status import LearnerStatus
from streams.models.files import misfit, read_model
from streams.models.history import ModelHistory, read_history
from streams.models.live import LiveState, open_live
from streams.models.publisher import OvertakenError, publish, settle
from streams.rollout.witnesses import confirmation, running
from streams.settings import DEFAULT_DELTAS, Settings

_ATTEMPTS = 5
_PINNED = "The learner publishes nothing until `disa models unpin`."


async def roll_back(
    settings: Settings, version: int | None, reason: str, *, pin: bool
) -> AsyncIterator[str]:
    """Publishes an earlier model again, and sets aside the trajectories sealed so far."""
    history = await read_history(settings)
    settings = history.settings
    target = history.previous() if version is None else history.find(version)
    _check_deltas(target, history)
    async with open_live(settings) as live:
        if pin:
            await send_control(settings, {"pin": True}, reason)
        floor = await _trajectory_ends(settings)
        notes = Lineage("rollback", target.origin, reason, floor=floor)
        model = await _publish(live, target, notes)
        yield f"Model {model.version} is live: it restores model {target.origin}."
        resumes = "The learner goes on from it, with trajectories sealed from now on only."
        yield _PINNED if live.pinned else resumes
    yield await _taken_up(settings, model)


async def publish_file(
    settings: Settings, path: Path, reason: str, *, pin: bool
) -> AsyncIterator[str]:
    outside = read_model(path)
    history = await read_history(settings)
    settings = history.settings
    if problem := misfit(outside, settings):
        raise DisaError(f"{path} was not published: {problem}. Give the deployment's --config")
    _check_deltas(outside, history)
    async with open_live(settings) as live:
        if pin:
            await send_control(settings, {"pin": True}, reason)
        model = await _publish(live, outside.handed_over(), Lineage("file", reason=reason))
        yield f"Model {model.version} is live, from {path}."
        if model.on_trial:
            yield "Its policy is served while the experiment tests it."
        elif model.policy is None:
            yield "It has no policy."
        yield _PINNED if live.pinned else "The learner goes on from it."
    yield await _taken_up(settings, model)


async def pin(settings: Settings, version: int | None, reason: str) -> AsyncIterator[str]:
    history = await read_history(settings)
    wanted = history.find(version)
    _check_deltas(wanted, history)
    await send_control(settings, {"pin": True}, reason)
    async with open_live(history.settings) as live:
        await settle(live)
        held = live.model or wanted
    if version is None or held.origin == wanted.origin:
        yield f"Model {held.version} is pinned. {_PINNED}"
    else:
        async for sentence in roll_back(settings, version, reason, pin=False):
            yield sentence


async def unpin(settings: Settings, reason: str) -> AsyncIterator[str]:
    await send_control(settings, {"pin": False}, reason)
    yield "Nothing is pinned. The learner goes on from the live model."


async def refit(settings: Settings, reason: str) -> AsyncIterator[str]:
    async with open_live((await read_history(settings)).settings) as live:
        if live.pinned:
            raise DisaError("the live model is pinned: run `disa models unpin` first")
    await send_control(settings, {"refit": secrets.token_hex(8)}, reason)
    yield "Asked for a fit from nothing. `disa models list` shows when it is live."
    learners = [each for each in await running(settings) if isinstance(each, LearnerStatus)]
    if learners:
        yield (
            f"The learner holds {learners[0].sample:,} trajectories, "
            "and refits as soon as it has first_fit_trajectories."
        )
    else:
        yield "No learner is running; the request waits for one."


def _check_deltas(model: Model, history: ModelHistory) -> None:
    """Workers would take such a model and quietly leave its policy unserved."""
    settings, live = history.settings, next(history.usable(), None)
    served = settings.deltas
    if served == DEFAULT_DELTAS and live and live.policy:
        served = live.policy.deltas
    if model.policy and model.policy.deltas != served:
        raise DisaError(
            f"the model's policy has deltas = {list(model.policy.deltas)}, "
            f"but the deployment serves {list(served)}"
        )


async def _trajectory_ends(settings: Settings) -> dict[str, int]:
    async with Reader.of(settings, await partition_counts(settings, ["trajectories"])) as reader:
        return {str(partition): end for (_, partition), end in (await reader.ends()).items()}


async def _publish(live: LiveState, model: Model, notes: Lineage) -> Model:
    """The operator's model wins over a round that ends at the same moment, and over a refit."""
    notes = structs.replace(notes, replaced=secrets.token_hex(8))
    async with Writer(live.settings, f"{live.settings.group_id}-operator") as writer:
        for _ in range(_ATTEMPTS):
            await live.catch_up()
            lineage = structs.replace(notes.after(live.lineage), refit=live.refit_request)
            with suppress(OvertakenError):
                return await publish(writer, live, replace(model, lineage=lineage), live.model)
    raise DisaError("other models kept coming first: run `disa models pin`, and try again")


async def _taken_up(settings: Settings, model: Model) -> str:
    return await confirmation(settings, lambda worker: (worker.model or 0) >= model.version)
