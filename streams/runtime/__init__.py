"""Everything that talks to Kafka: the only code that imports Faust or aiokafka."""
