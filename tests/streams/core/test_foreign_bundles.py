"""What `make fuzz` found: bundles that parse, but that no worker could have written."""

from collections import deque

import pytest

from streams.core.repartition.bundles import (
    Bundle,
    Flow,
    Mapped,
    ProgressMarker,
    encode_bundle,
)
from streams.core.repartition.inputs import source_id
from streams.core.state.store import MemoryStore
from streams.errors import DisaError
from streams.settings import Settings
from tests.support.pipeline import Pipeline, open_partition


@pytest.mark.parametrize(
    "fields",
    [
        {"markers": [ProgressMarker(source_id("ads.clicks", 9), 0, 0, Flow.CURRENT)]},
        {"entries": [(source_id("ads.clicks"), 0, Mapped([("click", b"\xd3")]), None)]},
    ],
)
def test_it_is_an_error_that_names_the_offset(fields):
    sound = {"topics": Pipeline(Settings(), [0, 1, 1, 1]).topics, "entries": [], "markers": []}
    bundle = Bundle(3, 0, 0, **sound | fields)
    with pytest.raises(DisaError, match="no worker wrote, at offset 7"):
        open_partition(Settings(), MemoryStore()).process(deque([(7, encode_bundle(bundle))]))
