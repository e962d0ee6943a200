"""Plain Kafka clients: connecting, reading, writing and making topics."""
