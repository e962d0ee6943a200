"""What `make fuzz` found: bundles that parse, but that no worker could have written."""

from collections import deque

import pytest

from streams.core.partition import Partition
from streams.core.repartition.bundles import (
    Bundle,
    Flow,
    Mapped,
    ProgressMarker,
    encode_bundle,
    input_topics,
)
from streams.core.state.store import MemoryStore
from streams.errors import DisaError
from streams.settings import Settings


@pytest.mark.parametrize(
    "fields",
    [
        {"markers": [ProgressMarker(4_001, 0, 0, Flow.CURRENT)]},
        {"topics": ["other"]},
        {"entries": [(1, 0, Mapped([("click", b"\xd3")]), None)]},
    ],
)
def test_it_is_an_error_that_names_the_offset(fields):
    sound = {"topics": input_topics(Settings()), "entries": [], "markers": []}
    bundle = Bundle(1, 0, 0, partition_counts=[0, 1, 1, 1], **sound | fields)
    with pytest.raises(DisaError, match="no worker wrote, at offset 7"):
        Partition(Settings(), MemoryStore(), "").process(deque([(7, encode_bundle(bundle))]))
