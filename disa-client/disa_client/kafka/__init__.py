"""Reading Kafka, for `Client` and for the service. It needs the extra `kafka`."""
