"""The row of a table that says how far it has got, and under which settings it was made."""

from msgspec import Struct

from streams.core.repartition.watermark import NO_WATERMARK, WatermarkTracker
from streams.errors import NEW_DEPLOYMENT, DisaError
from streams.messages.forgotten import Progress
from streams.settings import Settings

FIXED_SETTINGS = (
    "partitions",
    "requests",
    "topic_requests",
    "topic_impressions",
    "topic_clicks",
    "topic_purchases",
)
OTHER_TOPICS = "the topics of sources and refunds"


class Checkpoint(Struct, omit_defaults=True, gc=False):
    format: int
    lineage: str
    """Random, drawn once: tells this table from that of another deployment."""
    settings: dict[str, int | str | bool]
    offset: int
    clock: WatermarkTracker
    totals: dict[str, int]
    order: str = ""
    """The last of the operator's orders that withdraw the published actions."""
    reissue_from: bytes | None = None
    """While the actions are issued anew for that order: the next row."""
    topic_ids: dict[str, list[int]] = {}
    erased_before: int = 0
    """As `erased`, for the requests that release 0.1 wrote to the control topic."""
    erased: Progress = Progress()
    epoch: int = -1
    cut_ms: int = 0
    """As in `SourceState`, for the events topic."""
    receipts_since_ms: int = NO_WATERMARK
    currency: str | None = None
    """The first that the deployment saw, where no setting names one."""


def changed_setting(name: str, stored: object, wanted: object) -> DisaError:
    return DisaError(
        f"the stored state was made with {name} = {stored!r}, but the setting is {wanted!r}. "
        f"Set {name} back, or {NEW_DEPLOYMENT}"
    )


def fixed_settings(settings: Settings) -> dict[str, int | str | bool]:
    """Those whose change would make the stored state wrong."""
    others = {*settings.source_topics, *[settings.topic("refunds")] * settings.reads("refund")}
    names = ", ".join(topic.removeprefix(settings.topic_prefix) for topic in sorted(others))
    return {name: getattr(settings, name) for name in FIXED_SETTINGS} | {OTHER_TOPICS: names}
