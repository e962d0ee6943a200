import pytest
from aiokafka.record.memory_records import MemoryRecords

from streams.kafka.batches import BATCH_BYTES, CODECS, record_batches


@pytest.mark.parametrize("compression", CODECS.values())
def test_records_of_any_size_come_out_whole_and_in_order(compression):
    sizes = [0, 1, BATCH_BYTES // 2, BATCH_BYTES // 2, BATCH_BYTES + 1, 3]
    records = [(b"%d" % size, b"x" * size) for size in sizes] + [(b"gone", None), (None, b"x")]
    found = []
    for builder in record_batches(records, compression, transactional=True):
        count, batch = builder.record_count(), MemoryRecords(bytes(builder._build())).next_batch()
        assert (batch.compression_type, batch.is_transactional) == (compression, True)
        read = list(batch)
        assert [record.offset for record in read] == list(range(count))
        found.append([(record.key, record.value) for record in read])
    assert len(found) == 4
    assert [record for batch in found for record in batch] == records


def test_no_records_make_no_batch():
    assert not list(record_batches([], CODECS["snappy"], transactional=False))
