"""What a deployment needs of Kafka before it starts: topics and ACLs."""
