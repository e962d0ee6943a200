from itertools import groupby

import pytest

from streams import Driver
from tests.support.shop import write_config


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
        return Harness(config=write_config(tmp_path / "disa.toml", **settings), model=model)

    return make
