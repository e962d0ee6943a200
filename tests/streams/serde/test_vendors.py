import json
import re

import pytest

from streams.serde.decoder import Decoder
from streams.settings import load
from tests.support.paths import ROOT

PAGE = (ROOT / "docs/vendors.md").read_text()
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


@pytest.mark.parametrize("vendor", ["Snowplow", "Segment", "GA4's export", "Debezium"])
def test_the_manuals_mapping_gives_the_manuals_events(vendor, tmp_path):
    mapping, records, events = re.findall(r"```\w+\n(.*?)```", SECTIONS[vendor], re.DOTALL)
    (tmp_path / "disa.toml").write_text(mapping)
    settings = load(tmp_path / "disa.toml")
    decoder = Decoder(settings, settings.source)
    raws = [json.dumps(record).encode() for record in json.loads(records)]
    parts = [part for raw in raws for part in decoder.decode(raw, "at", 2**42)]
    assert [part.refusal or json.loads(part.event) for part in parts] == json.loads(events)
