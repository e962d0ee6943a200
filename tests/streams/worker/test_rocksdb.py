import random

from streams.worker.rocksdb import RocksDBStore


def test_a_scan_gives_the_rows_with_its_prefix_and_no_others(tmp_path):
    rng, store = random.Random(0), RocksDBStore(tmp_path / "table")

    def key(most):
        return bytes([rng.choice(b"krs"), *rng.choices(b"\0a\xfe\xff", k=rng.randrange(most))])

    rows = {key(5): rng.randbytes(3) for _ in range(500)}
    store.write(rows)
    store.write({deleted: None for deleted in rng.sample(sorted(rows), 100) if rows.pop(deleted)})
    for prefix in [b"", *(key(4) for _ in range(200))]:
        start = rng.choice([b"", b"a"])
        wanted = [row for row in sorted(rows.items()) if row[0].startswith(prefix)]
        assert list(store.scan(prefix, start)) == [r for r in wanted if r[0] >= prefix + start]
    store.close()
