"""`disa worker`: the core, run on Kafka and RocksDB."""
