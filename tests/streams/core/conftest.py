import json
from itertools import groupby

import pytest

from streams import Driver


class Harness(Driver):
    """A driver that takes events with their "type"."""

    def feed(self, *events):
        for kind, run in groupby(events, key=lambda event: event["type"]):
            self.send(kind, list(run))

    def finish(self):
        self.advance(2**62)
        return self.read("rewards"), self.read("trajectories")


@pytest.fixture
def make_driver(tmp_path):
    def make(model=None, **settings):
        config = tmp_path / "disa.toml"
        config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))
        return Harness(config=config, model=model)

    return make
