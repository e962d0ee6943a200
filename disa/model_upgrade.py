"""The one place that knows older formats of the model file."""

from contextlib import suppress
from typing import Any

import msgspec

from disa.lineage import Lineage


def upgrade(document: dict[str, Any]) -> dict[str, Any]:
    """A model's JSON object, in today's format."""
    return _from_format_2(document) if document["v"] <= 2 else document


def _from_format_2(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 is a part of it. Each kind of policy had its own key, and `info` the lineage.

    Any policy was served then, so it goes on being served while the experiment tests it.
    """
    for key, tag in (("policy", "q_network"), ("plan_set", "plan_set")):
        if isinstance(document.get(key), dict):
            document["policy"] = document[key] | {"type": tag}
            document["on_trial"] = True
    if isinstance(info := document.get("info"), dict):
        document["lineage"] = {}
        for name in Lineage.__struct_fields__:
            # `info` was free JSON, so a key of the same name may hold anything.
            with suppress(KeyError, msgspec.ValidationError):
                msgspec.convert({name: info[name]}, Lineage)
                document["lineage"][name] = info.pop(name)
    return document
